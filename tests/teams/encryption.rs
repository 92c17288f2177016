use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

const CONTENT: &str = "for our eyes only";

/// An executor whose readers come through a tap, which keeps all that it sends them.
struct Tapped {
    path: String,
    sent: Arc<Mutex<Vec<u8>>>,
    _parts: (Process, AbortOnDropHandle<()>),
}

impl Tapped {
    async fn start(app: &TestApp, name: &str, encryption: &str) -> Self {
        let (listener, own) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), free_address());
        let mut command = app.executor_command(&app.url, name);
        command.args(["--listen", &own, "--encryption", encryption]);
        command.args(["--data-url", &format!("http://{}", listener.local_addr().unwrap())]);
        let sent = Arc::<Mutex<Vec<u8>>>::default();
        let kept = sent.clone();
        let tap = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((reader, _)) = listener.accept().await {
                tokio::spawn(pass_on(reader, own.clone(), kept.clone()));
            }
        }));
        let (process, path) = app.start_executor(&mut command).await;
        Self { path, sent, _parts: (process, tap) }
    }

    fn has_shown(&self) -> bool {
        let sent = self.sent.lock().unwrap();
        assert!(sent.len() > CONTENT.len());
        String::from_utf8_lossy(&sent).contains(CONTENT)
    }
}

async fn pass_on(reader: TcpStream, holder: String, kept: Arc<Mutex<Vec<u8>>>) -> std::io::Result<()> {
    let (mut from_reader, mut to_reader) = reader.into_split();
    let (mut from_holder, mut to_holder) = TcpStream::connect(holder).await?.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_reader, &mut to_holder).await });
    let mut buffer = [0; 4096];
    while let count @ 1.. = from_holder.read(&mut buffer).await? {
        kept.lock().unwrap().extend(&buffer[..count]);
        to_reader.write_all(&buffer[..count]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_result_log_or_hand_off_can_be_read_on_the_wire_unless_encryption_is_off() {
    for (encryption, is_readable) in [("on", false), ("off", true)] {
        let app = TestApp::with_external_group().await;
        let (holder, gate) = (Tapped::start(&app, "holder", encryption).await, Gate::new(&app, "gate"));
        let script = format!("echo {CONTENT} >&2; {}", gate.script(&format!("echo {CONTENT}")));
        let job = app.submit_stage(json!({ "command": ["sh", "-c", script] })).await;
        gate.arrivals(1).await;
        let log = format!("/attempts/{}/log", text(&app.attempts(&job).await[0]["id"]));
        until("the log is there", async || app.get(&log).await.text().contains(CONTENT)).await;
        gate.open();
        assert_eq!(app.result(&job).await.trim(), CONTENT);

        let (_peer, peer) = app.external_executor("peer").await;
        app.post(&format!("{}/drain", holder.path), json!({})).await.expect(202);
        app.reaches(&holder.path, "gone").await;
        assert_eq!(app.result(&job).await.trim(), CONTENT);
        assert_eq!(holder.has_shown(), is_readable);
        assert_eq!(app.read(&holder.path).await["is_encrypted"], !is_readable);
        assert_eq!(app.read(&peer).await["is_encrypted"], true, "with no flag at all");
    }
}

#[tokio::test]
async fn whoever_answers_with_another_certificate_or_with_none_gets_no_key() {
    let app = TestApp::with_external_group().await;
    let calls = Arc::new(Mutex::new(0));
    let counted = calls.clone();
    let (plain, _server) =
        serve_on_loopback(axum::Router::new().fallback(async move || *counted.lock().unwrap() += 1)).await;
    let address = free_address();
    let _other =
        app.start_executor(app.executor_command(&app.url, "other").args(["--listen", &address])).await;

    for (dataset, url, cause) in [("a", plain, ""), ("b", format!("http://{address}"), "certificate")] {
        let registration =
            json!({ "group": "g", "slots": 1, "data_url": url, "fingerprint": "ab".repeat(32) });
        let stored = json!([{ "dataset": dataset, "total": 1, "index": 0, "bytes": 1 }]);
        Scripted::register_as(&app, registration).await.sync(json!({ "stored": stored })).await;
        let refusal = app.get(&format!("/datasets/{dataset}/partitions/0")).await;
        assert!(refusal.status >= 400 && refusal.text().contains(cause), "{}", refusal.text());
    }
    assert_eq!(*calls.lock().unwrap(), 0);
}
