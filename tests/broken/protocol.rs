//! Executors that say something wrong, or are no longer welcome.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use axum::{Json, Router, http::StatusCode};
use slackwater_client::Client;
use slackwater_model::Registration;

use super::*;

#[tokio::test]
async fn revoking_a_token_ends_the_executors_that_it_registered_and_no_others() {
    let app = TestApp::with_external_group().await;
    let token =
        app.post("/tokens", json!({ "name": "rack", "role": "executor", "groups": ["g"] })).await.expect(201);
    let mut command = app.executor_command(&app.url, "revoked");
    let (mut process, revoked) =
        app.start_executor(command.env("SLACKWATER_TOKEN", text(&token["token"]))).await;
    let (_process, other) = app.external_executor("other").await;

    app.delete(&format!("/tokens/{}", text(&token["id"]))).await.expect(204);
    assert_eq!(
        app.read(&revoked).await["explanation"],
        "Removed because the token that registered it was revoked."
    );
    process.exit().await;
    assert_eq!(app.read(&other).await["state"], "active");
}

#[tokio::test]
async fn a_revocation_that_its_server_did_not_live_to_finish_still_ends_them() {
    let app = TestApp::with_external_group().await;
    let token =
        app.post("/tokens", json!({ "name": "rack", "role": "executor", "groups": ["g"] })).await.expect(201);
    let executor = Scripted::register(&app.with_token(text(&token["token"])), 1).await;
    app.database.execute("DELETE FROM tokens").await;
    assert_eq!(app.reaches(&executor.path, "stopping").await["gone_reason"], "stopped");
}

#[tokio::test]
async fn a_malformed_entry_is_refused_alone_and_costs_no_copy_that_is_known() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let copy = |index: u32, change: Value| {
        let mut copy = json!({ "dataset": "d", "index": index, "total": 4, "bytes": 1 });
        json_patch::merge(&mut copy, &change);
        copy
    };
    let stored = [copy(0, json!({})), copy(1, json!({ "sha256": "abc" })), copy(2, json!({ "bytes": -1 }))];
    let rejected = executor.sync(json!({ "stored": stored })).await["rejected"].take();
    assert_eq!(
        each(rejected, "reason"),
        json!(["sha256 must be 64 hexadecimal digits", "bytes must be a whole number"])
    );

    let inventory =
        [copy(0, json!({ "sha256": 7 })), copy(1, json!({ "sha256": "abc" })), copy(3, json!({}))];
    assert_eq!(
        each(executor.sync(json!({ "inventory": inventory })).await["rejected"].take(), "index"),
        json!([0, 1])
    );
    assert_eq!(each(app.list("/datasets/d/partitions").await, "index"), json!([0, 3]));
}

#[tokio::test]
async fn the_client_registers_again_after_a_503() {
    let tries = Arc::new(AtomicU32::new(0));
    let counted = tries.clone();
    let answer = move || async move {
        let registered =
            json!({ "id": uuid::Uuid::nil(), "token": "t", "data_key": "k", "heartbeat_interval_ms": 1 });
        match counted.fetch_add(1, Ordering::Relaxed) {
            0 | 1 => Err(StatusCode::SERVICE_UNAVAILABLE),
            _ => Ok(Json(registered)),
        }
    };
    let (url, _server) = serve_on_loopback(Router::new().fallback(answer)).await;
    let registered = Client::new(&url, "token").unwrap().register(&Registration::default()).await.unwrap();
    assert_eq!((registered.token.as_str(), tries.load(Ordering::Relaxed)), ("t", 3));
}
