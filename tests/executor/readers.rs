//! Those who read from an executor cannot keep it from its work, or from other readers.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::executor_through;
use crate::harness::*;

/// More than the buffers of a connection hold.
const BYTES: usize = 30_000_000;

struct Held {
    url: url::Url,
    key: String,
}

impl Held {
    /// A partition, which a task that is still running keeps there.
    async fn by(app: &TestApp) -> Self {
        let gate = Gate::new(app, "gate");
        let stages = json!([
            { "name": "a", "command": ["head", "-c", BYTES.to_string(), "/dev/zero"] },
            { "name": "b", "command": gate.command("true"), "inputs": [{ "stage": "a" }] },
        ]);
        let source = super::first_input(app, &app.submit(json!({ "stages": stages })).await, &gate).await;
        Self { url: text(&source["url"]).parse().unwrap(), key: text(&source["key"]).to_owned() }
    }

    async fn send(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.authority()).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    async fn ask(&self, key: &str) -> TcpStream {
        let path = &self.url[url::Position::BeforePath..];
        self.send(&format!("GET {path} HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {key}\r\n\r\n")).await
    }
}

/// What comes until the executor closes the connection.
async fn rest(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let closed =
        tokio::time::timeout(std::time::Duration::from_secs(90), stream.read_to_end(&mut bytes)).await;
    drop(closed.expect("the connection stays open"));
    bytes
}

#[tokio::test]
async fn stalled_readers_and_silent_strangers_leave_open_files_for_tasks_and_places_for_readers() {
    let app = TestApp::with_external_group().await;
    let _executor =
        app.start_executor(&mut executor_through(&app, r#"ulimit -n 80; exec "$@" --slots 2"#)).await;
    let held = Held::by(&app).await;
    let mut crowd = Vec::new();
    for _ in 0..40 {
        crowd.extend([held.ask(&held.key).await, held.send("GET /").await]);
    }
    let job = app.submit_stage(json!({ "command": ["echo", "served"], "count": 5, "max_attempts": 1 })).await;
    assert_eq!(app.result(&job).await, "served\n".repeat(5));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn connections_that_make_no_progress_are_closed_and_a_reader_can_resume() {
    let app = TestApp::with_external_group().await;
    let (executor, _) = app.external_executor("holder").await;
    let held = Held::by(&app).await;
    assert!(rest(held.ask("wrong").await).await.starts_with(b"HTTP/1.1 401"));

    let (mut stalled, silent, slow) =
        (held.ask(&held.key).await, held.send("").await, held.send("GET /").await);
    stalled.read_u8().await.unwrap();
    let has_partition_open = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", executor.pid())).unwrap().flatten();
        files
            .filter_map(|file| file.path().read_link().ok())
            .any(|file| file.to_string_lossy().contains("/partitions/"))
    };
    until("the reader is cut off", async || !has_partition_open()).await;
    assert_eq!((rest(silent).await, rest(slow).await), (vec![], vec![]));

    let had = rest(stalled).await.into_iter().filter(|byte| *byte == 0).count();
    let resume =
        app.http.get(held.url.clone()).bearer_auth(&held.key).header("range", format!("bytes={had}-"));
    let resumed = Reply::to(resume).await;
    assert_eq!((resumed.status, had + resumed.body.len()), (206, BYTES));
}
