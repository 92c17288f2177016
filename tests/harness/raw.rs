//! HTTP as no client library would speak it, and small servers that answer as a test likes.

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use super::Api;

/// Sends a request whose body has `length` bytes, of which only `body` come.
pub async fn begin_request(api: &Api, line: &str, length: usize, body: &str) -> TcpStream {
    let (method, path) = line.split_once(' ').unwrap();
    let head = format!(
        "{method} /api/v1{path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {}\r\nContent-Length: {length}",
        api.token
    );
    let mut stream = TcpStream::connect(api.url.replace("http://", "")).await.unwrap();
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    stream
}

pub fn allow_many_files() {
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, hard.min(10_240), hard).unwrap();
}

/// Returns its URL. It serves until the handle is dropped.
pub async fn serve_on_loopback(router: axum::Router) -> (String, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (url, AbortOnDropHandle::new(tokio::spawn(async move { axum::serve(listener, router).await.unwrap() })))
}
