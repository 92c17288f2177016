use std::time::Duration;

use futures_util::{StreamExt, stream};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::harness::*;

/// Fault 22.
#[tokio::test]
async fn requests_that_are_aborted_at_any_moment_leave_no_transaction_open() {
    let app = TestApp::start(&["--database-connections", "2", "--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut executor = Scripted::register(&app, 10).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 1000 })).await;
    let submit =
        json!({ "group": "g", "stages": [{ "name": "s", "command": ["echo", "{item}"], "items": ["a"] }] })
            .to_string();
    let mut random = StdRng::seed_from_u64(22);
    let requests = (1..=3000).map(|seq| {
        let (api, line, body) = match seq % 3 {
            0 => (&executor.api, format!("POST {}/sync", executor.path), json!({ "seq": seq }).to_string()),
            1 => (&*app, "POST /jobs".to_owned(), submit.clone()),
            _ => (&*app, format!("GET {job}/tasks?limit=5"), String::new()),
        };
        let patience = Duration::from_micros(random.random_range(0..30_000));
        async move {
            let mut stream = begin_request(api, &line, body.len(), &body).await;
            tokio::time::timeout(patience, stream.read_u8()).await.is_err()
        }
    });
    let aborted =
        stream::iter(requests).buffer_unordered(4).filter(|was_aborted| std::future::ready(*was_aborted));
    assert!(aborted.count().await > 0);

    // The writer's connection is used again for this, and the other for the reads.
    executor.sync(json!({ "seq": 10_000 })).await;
    assert_eq!(app.read(&job).await["stages"][0]["tasks"]["total"], 1000);
    let idle =
        "SELECT query FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'";
    until("no connection is idle in a transaction", async || app.database.column(idle).await.is_empty())
        .await;
    let ended_by_postgres = "SELECT (sessions_fatal + sessions_killed)::text FROM pg_stat_database WHERE datname = current_database()";
    assert_eq!(app.database.column(ended_by_postgres).await, ["0"]);
}

/// Opens such requests until `probe` is refused as one too many, and returns the refusal's detail.
async fn fill(
    app: &TestApp,
    limit: usize,
    (line, length): (&str, usize),
    probe: impl AsyncFn() -> Reply,
) -> (Vec<TcpStream>, String) {
    allow_many_files();
    let mut open = Vec::new();
    for _ in 0..limit {
        open.push(begin_request(app, line, length, "").await);
    }
    // The probe takes a place for a moment too, and one that finds it taken is refused instead.
    let refusal = eventually("the server is full", async || {
        open.push(begin_request(app, line, length, "").await);
        Some(probe().await).filter(|reply| reply.status == 503 && reply.expect(503)["code"] == "overloaded")
    });
    let refusal = refusal.await;
    assert_eq!(refusal.header("retry-after"), "1");
    (open, refusal.expect_problem(503, "overloaded"))
}

#[tokio::test]
async fn a_full_server_refuses_reads_and_submits_and_still_answers_syncs() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let (open, detail) = fill(&app, 512, ("POST /jobs", 10), async || app.get("/groups").await).await;
    assert!(detail.contains("512 requests"), "{detail}");
    app.post("/jobs", json!({})).await.expect_problem(503, "overloaded");
    assert_eq!(executor.take().await.len(), 1);
    app.visit("/readyz").await.expect(200);
    drop(open);
    until("it has room again", async || app.get(&job).await.status == 200).await;
}

#[tokio::test]
async fn waits_and_large_bodies_have_limits_of_their_own() {
    let app = TestApp::with_external_group().await;
    let large = async || app.post("/jobs", json!({ "name": "x".repeat(2 << 20) })).await;
    let (_large, detail) = fill(&app, 4, ("POST /jobs", 2 << 20), large).await;
    assert!(detail.contains("4 large requests"), "{detail}");
    // These wait for their body, which costs the database nothing.
    let (_waits, detail) =
        fill(&app, 2000, ("POST /jobs?wait=1s", 10), async || app.get("/jobs?wait=1s").await).await;
    assert!(detail.contains("2000 requests that wait"), "{detail}");
    app.submit_stage(json!({ "command": ["true"] })).await;
}

#[tokio::test]
async fn reads_that_take_every_connection_leave_those_of_the_executors_alone() {
    let app = TestApp::start(&["--database-connections", "2"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut executor = Scripted::register(&app, 1).await;
    app.submit_stage(json!({ "command": ["echo", "{item}"], "items": ["a"] })).await;
    let _lock = app.database.hold_open("LOCK TABLE tokens").await;
    let _stuck =
        [begin_request(&app, "GET /tokens", 0, "").await, begin_request(&app, "GET /tokens", 0, "").await];
    let blocked =
        "SELECT query FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("a read is stuck", async || !app.database.column(blocked).await.is_empty()).await;
    assert_eq!(executor.take().await[0]["item"], "a");
}

#[tokio::test]
async fn a_body_that_is_too_large_is_refused_before_it_is_sent() {
    let app = TestApp::with_external_group().await;
    for (line, length) in [("PUT /groups/g", (1 << 20) + 1), ("POST /jobs", (128 << 20) + 1)] {
        let mut answer = String::new();
        begin_request(&app, line, length, "").await.read_to_string(&mut answer).await.unwrap();
        assert!(
            answer.starts_with("HTTP/1.1 413") && answer.contains(&format!("at most {} bytes", length - 1)),
            "{answer}"
        );
    }
}

#[tokio::test]
async fn nesting_and_the_lists_of_a_sync_have_limits() {
    let app = TestApp::with_external_group().await;
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let job = |depth| json!({ "group": "g", "stages": [{ "name": "s", "payload": nested(depth) }] });
    assert_eq!(app.post("/jobs", job(33)).await.invalid_fields(), json!(["stages[0].payload"]));
    let endless = app.request(reqwest::Method::POST, "/jobs").body("[".repeat(100_000));
    assert!(Reply::to(endless).await.expect_problem(400, "invalid_json").contains("recursion limit"));
    app.post("/jobs", job(32)).await.expect(201);

    let mut executor = Scripted::register(&app, 1).await;
    let task = executor.take().await.remove(0);
    assert_eq!(task["payload"], nested(32));
    let copies = format!("[{}]", vec![r#"{"dataset":"d","index":0}"#; 500_001].join(","));
    let body = format!(
        r#"{{"seq": 9, "running": {}, "inventory": {copies}}}"#,
        json!(vec![&task["attempt"]; 20_001])
    );
    let sync = executor.api.request(reqwest::Method::POST, &format!("{}/sync", executor.path)).body(body);
    assert_eq!(Reply::to(sync).await.invalid_fields(), json!(["running", "inventory"]));
}
