//! A TCP proxy on loopback that can lose an answer.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

pub struct Proxy {
    pub url: String,
    cut_at: Arc<Mutex<Vec<&'static str>>>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(url: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (own_url, target) =
            (format!("http://{}", listener.local_addr().unwrap()), url.replace("http://", ""));
        let cut_at = Arc::new(Mutex::new(Vec::new()));
        let shared = cut_at.clone();
        let task = tokio::spawn(async move {
            loop {
                tokio::spawn(relay(listener.accept().await.unwrap().0, target.clone(), shared.clone()));
            }
        });
        Self { url: own_url, cut_at, _task: AbortOnDropHandle::new(task) }
    }

    /// Closes the connection instead of passing on each of the next `times` answers that have `text` in them.
    pub fn cut_at(&self, text: &'static str, times: usize) {
        *self.cut_at.lock().unwrap() = vec![text; times];
    }

    pub fn has_cut(&self) -> bool {
        self.cut_at.lock().unwrap().is_empty()
    }
}

async fn relay(
    mut client: TcpStream,
    target: String,
    cut_at: Arc<Mutex<Vec<&'static str>>>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let answers = async {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from_server.read(&mut buffer).await?;
            let answer = String::from_utf8_lossy(&buffer[..length]);
            if length == 0 || cut_at.lock().unwrap().pop_if(|text| answer.contains(*text)).is_some() {
                return Ok(());
            }
            to_client.write_all(&buffer[..length]).await?;
        }
    };
    tokio::select! {
        ended = answers => ended,
        ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
    }
}
