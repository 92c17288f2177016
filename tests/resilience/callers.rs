//! One caller, however slow, greedy or repetitive, does not hurt the rest.

use futures_util::future::join_all;
use reqwest::Method;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::*;

async fn send(app: &TestApp, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(app.url.replace("http://", "")).await.unwrap();
    stream.write_all(text.as_bytes()).await.unwrap();
    stream
}

async fn rest_of(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    let read = tokio::time::timeout(std::time::Duration::from_secs(90), stream.read_to_string(&mut answer));
    read.await.expect("the connection was kept").unwrap();
    answer
}

#[tokio::test]
async fn submits_at_once_under_one_key_make_one_job_and_fail_no_parked_sync() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" }, "paused": true })).await.expect(201);
    let mut neighbour = Scripted::register(&app, 1).await;
    let parked = neighbour.park(&app, json!([])).await;

    // Each has looked for the key, and found none, before the first is applied.
    let lock = app.database.hold_open("LOCK TABLE stage_items").await;
    let job = json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"], "items": ["a"] }] });
    let submit = || Reply::to(app.request(Method::POST, "/jobs").header("idempotency-key", "one").json(&job));
    let unlock = async {
        let blocked = "SELECT query FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        until("several wait", async || app.database.column(blocked).await.len() >= 6).await;
        drop(lock);
    };
    let (replies, ()) = tokio::join!(join_all((0..12).map(|_| submit())), unlock);
    let ids = Vec::from_iter(replies.iter().map(|reply| reply.expect(201)["id"].take()));
    assert_eq!(ids, vec![app.list("/jobs").await[0]["id"].take(); 12]);
    assert_eq!(app.list("/jobs").await.len(), 1);

    app.patch("/groups/g", json!({ "paused": false })).await.expect(200);
    assert_eq!(parked.await.unwrap().expect(200)["start"][0]["item"], "a");
}

#[tokio::test]
async fn a_request_that_the_database_refuses_fails_no_parked_sync() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut neighbour = Scripted::register(&app, 1).await;
    let parked = neighbour.park(&app, json!([])).await;
    app.database.execute("CREATE UNIQUE INDEX ON executors (name)").await;
    let name = app.read(&neighbour.path).await["name"].take();
    app.post("/executors", json!({ "group": "g", "slots": 1, "name": name })).await.expect(409);

    app.submit_stage(json!({ "command": ["true"] })).await;
    assert_eq!(parked.await.unwrap().expect(200)["start"][0]["stage"], "s");
}

#[tokio::test]
async fn strangers_that_stall_keep_nobody_out_and_are_cut_off() {
    allow_many_files();
    let app = TestApp::with_external_group().await;
    let mut stalled = Vec::new();
    for _ in 0..600 {
        stalled
            .push(send(&app, "POST /sign-in HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\nx").await);
    }
    let (silent, slow) = (send(&app, "").await, send(&app, "GET / HTTP/1.1\r\nHo").await);
    let answered =
        send(&app, "GET /api/v1/jobs HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer no\r\n\r\n").await;

    assert!(rest_of(answered).await.starts_with("HTTP/1.1 401"));
    app.get("/groups").await.expect(200);
    Browser::of_admin(&app).await.page("/").await;
    assert!(rest_of(stalled.remove(0)).await.starts_with("HTTP/1.1 408"));
    assert_eq!([rest_of(silent).await, rest_of(slow).await], ["", ""]);
}

/// This one takes real time: a socket's timeout does not follow the database's clock.
#[tokio::test]
async fn a_reader_that_takes_nothing_is_cut_off_and_may_resume() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(json!({ "command": ["head", "-c", "30000000", "/dev/zero"] })).await;
    app.ends(&job, "succeeded").await;
    let holds = format!("{}/holds", app.dataset_of(&job, 0).await);
    let mut stalled = begin_request(&app, &format!("GET {job}/result"), 0, "").await;
    until("it holds the result", async || app.list(&holds).await.len() == 1).await;
    until("it no longer does", async || app.list(&holds).await.is_empty()).await;

    let mut received = Vec::new();
    drop(stalled.read_to_end(&mut received).await);
    assert!(received.len() < 30_000_000);
    let rest =
        Reply::to(app.request(Method::GET, &format!("{job}/result")).header("range", "bytes=29000000-"))
            .await;
    assert_eq!((rest.status, rest.body.len()), (206, 1_000_000));
}

#[tokio::test]
async fn answers_and_pages_are_cut_by_bytes_and_the_rest_follows() {
    let app = TestApp::with_external_group().await;
    let items = Vec::from_iter((0..300).map(|index| format!("{index:>32000}")));
    let job =
        app.submit_stage(json!({ "payload": "p".repeat(100_000), "items": items, "output": false })).await;
    let mut executor = Scripted::register(&app, 2000).await;
    let mut tasks = Vec::new();
    while tasks.len() < items.len() {
        let answer = executor.try_sync(json!({ "running": each(tasks.clone(), "attempt") })).await;
        assert!(answer.body.len() < 5 << 20, "{} bytes", answer.body.len());
        let start = answer.expect(200)["start"].as_array().unwrap().clone();
        tasks.extend(start.iter().map(|task| json!({ "attempt": task["attempt"], "item": task["item"] })));
    }
    assert_eq!(each(tasks, "item"), json!(items));

    let listing = format!("{job}/tasks?limit=1000");
    assert!(app.get(&listing).await.body.len() < 5 << 20);
    assert_eq!(each(app.list(&listing).await, "item"), json!(items));
}

#[tokio::test]
async fn a_page_of_tasks_with_many_attempts_is_cut_between_two_tasks() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 100 })).await;
    let attempts = "INSERT INTO closed_attempts
        SELECT gen_random_uuid(), id, id, 0, number / 60, now(), now(), 'failed', repeat('e', 1000)
        FROM jobs, generate_series(0, 5999) AS number";
    app.database.execute(attempts).await;
    let listing = format!("{job}/tasks?limit=1000");
    assert!(app.get(&listing).await.body.len() < 5 << 20);
    let counts = Vec::from_iter(
        app.list(&listing).await.iter().map(|task| task["attempts"].as_array().unwrap().len()),
    );
    assert_eq!(counts, [60; 100]);
}
