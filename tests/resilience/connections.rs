//! A connection is the same to its caller after a parked sync, during which the server gives up its buffers.

use nix::sys::signal::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

const LAST_REQUEST: &str = "GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n";

async fn start() -> (TestApp, Scripted) {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let executor = Scripted::register(&app, 1).await;
    (app, executor)
}

fn sync(executor: &Scripted, seq: u32, wait_ms: u32, version_and_headers: &str) -> String {
    let (path, token, body) =
        (&executor.path, &executor.api.token, json!({ "seq": seq, "wait_ms": wait_ms }));
    format!(
        "POST /api/v1{path}/sync {version_and_headers}\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n{body}",
        body.to_string().len()
    )
}

/// Returns once a sync has been applied.
async fn send(app: &TestApp, executor: &Scripted, text: &str) -> TcpStream {
    let heartbeat = app.read(&executor.path).await["heartbeat_at"].take();
    let mut stream = TcpStream::connect(app.url.replace("http://", "")).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    until("it is applied", async || app.read(&executor.path).await["heartbeat_at"] != heartbeat).await;
    stream
}

async fn answers(mut stream: TcpStream) -> Vec<String> {
    let mut text = String::new();
    let read = tokio::time::timeout(std::time::Duration::from_secs(90), stream.read_to_string(&mut text));
    read.await.expect("the connection was kept").unwrap();
    text.split("HTTP/").skip(1).map(str::to_owned).collect()
}

#[tokio::test]
async fn requests_sent_with_it_or_while_it_waits_are_answered_after_it_in_order() {
    let (app, executor) = start().await;
    let both = sync(&executor, 1, 20, "HTTP/1.1") + &sync(&executor, 2, 20, "HTTP/1.1") + LAST_REQUEST;
    let got = answers(send(&app, &executor, &both).await).await;
    assert!(got.len() == 3 && got.iter().all(|answer| answer.starts_with("1.1 200")), "{got:?}");
    assert!(got[1].contains(r#""state":"active""#), "{got:?}");

    let mut stream = send(&app, &executor, &sync(&executor, 3, u32::MAX, "HTTP/1.1")).await;
    stream.write_all(LAST_REQUEST.as_bytes()).await.unwrap();
    app.submit_stage(json!({ "command": ["the-task"] })).await;
    let got = answers(stream).await;
    assert!(got.len() == 2 && got[0].contains("the-task") && got[1].starts_with("1.1 200"), "{got:?}");
}

#[tokio::test]
async fn it_is_closed_after_the_answer_if_the_caller_asked_for_that_or_the_server_stops() {
    let (app, executor) = start().await;
    for (seq, how, status) in
        [(1, "HTTP/1.0", "1.0 200"), (2, "HTTP/1.1\r\nConnection: TE, Close", "1.1 200")]
    {
        let got = answers(send(&app, &executor, &sync(&executor, seq, 20, how)).await).await;
        assert!(got.len() == 1 && got[0].starts_with(status), "{got:?}");
    }

    let stream = send(&app, &executor, &sync(&executor, 3, u32::MAX, "HTTP/1.1")).await;
    kill(app.server.pid(), Signal::SIGTERM);
    let got = answers(stream).await;
    assert!(
        got.len() == 1 && got[0].starts_with("1.1 200") && got[0].contains("connection: close"),
        "{got:?}"
    );
}

#[tokio::test]
async fn a_caller_that_hangs_up_gets_no_answer_and_no_task() {
    let (app, executor) = start().await;
    let mut stream = send(&app, &executor, &sync(&executor, 1, u32::MAX, "HTTP/1.1")).await;
    stream.shutdown().await.unwrap();
    assert_eq!(answers(stream).await, [""; 0]);
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    assert_eq!(app.read(&job).await["stages"][0]["tasks"]["running"], 0);
}
