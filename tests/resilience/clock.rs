//! A step of the database's clock delays nothing.

use crate::harness::*;

#[tokio::test]
async fn an_executor_that_dies_after_the_clock_was_set_back_expires_in_time_and_its_task_runs_again() {
    let app = TestApp::start(&["--heartbeat-timeout", "3s"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let job = app.submit_stage(json!({ "command": ["echo", "again"] })).await;
    let mut dead = Scripted::register(&app, 1).await;
    assert_eq!(dead.take().await.len(), 1);
    app.set_clock_back("10min").await;

    let _peer = app.external_executor("peer").await;
    assert_eq!(app.result(&job).await, "again\n");
    assert_eq!(app.read(&dead.path).await["gone_reason"], "heartbeat_expired");
    assert_eq!(app.outcomes(&job).await, json!([["lost", "succeeded"]]));
}

#[tokio::test]
async fn a_retry_a_hold_a_time_to_live_and_a_drain_keep_the_time_that_they_had_left() {
    let app = TestApp::with_external_group().await;
    let (mut executor, mut holder) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
    let copy = |dataset: &str| json!({ "dataset": dataset, "index": 0, "total": 1, "bytes": 0 });
    holder.sync(json!({ "stored": [copy("short"), copy("kept")] })).await;
    app.patch("/datasets/short", json!({ "ttl": "10min" })).await.expect(200);
    app.post("/datasets/short/holds", json!({ "ttl": "15min" })).await.expect(201);
    app.post(&format!("{}/drain", holder.path), json!({ "timeout": "20min" })).await.expect(202);
    app.submit_stage(json!({ "command": ["true"], "output": false })).await;
    let failed = json!({ "attempt": executor.take().await[0]["attempt"], "outcome": "failed" });
    executor.sync(json!({ "finished": [failed] })).await;

    app.set_clock_back("2h").await;
    app.patch("/groups/g", json!({})).await.expect(200);
    app.pass("1s").await;
    assert_eq!(executor.take().await.len(), 1);
    app.pass("11min").await;
    assert_eq!(app.read("/datasets/short").await["release_pending"], true);
    app.pass("5min").await;
    assert_eq!(app.read("/datasets/short").await["release_reason"], "expired");
    assert_eq!(app.read(&holder.path).await["state"], "draining");
    app.pass("5min").await;
    assert_eq!(app.read(&holder.path).await["gone_reason"], "drain_timeout");
}

#[tokio::test]
async fn a_group_that_has_nothing_costs_no_transaction_and_still_shows_a_working_keeper() {
    let app = TestApp::start(&["--heartbeat-timeout", "300ms"]).await;
    for name in ["g", "empty"] {
        app.put(&format!("/groups/{name}"), json!({ "launcher": { "kind": "external" } })).await.expect(201);
    }
    app.submit_stage(json!({ "command": ["true"] })).await;
    let revisions = async || {
        let revisions = app.database.column("SELECT revision::text FROM groups ORDER BY id").await;
        Vec::from_iter(revisions.iter().map(|revision| revision.parse::<u32>().unwrap()))
    };
    let (before, looked_at) =
        (revisions().await, app.read("/groups/empty/status").await["last_round_at"].take());
    until("the other has had twenty rounds", async || revisions().await[0] > before[0] + 20).await;
    assert_eq!(revisions().await[1], before[1]);
    assert_ne!(app.read("/groups/empty/status").await["last_round_at"], looked_at);
}
