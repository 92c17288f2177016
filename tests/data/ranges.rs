//! Ranges, as RFC 9110 has them.

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use slackwater_client::Client;

use crate::harness::*;

#[tokio::test]
async fn a_range_is_cut_to_the_bytes_and_one_outside_them_is_told_their_length() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(json!({ "command": ["printf", "0123456789"] })).await;
    app.ends(&job, "succeeded").await;
    for path in [format!("{job}/result"), format!("{}/partitions/0", app.dataset_of(&job, 0).await)] {
        for (asked, status, sent) in [
            ("bytes=7-99", 206, "bytes 7-9/10"),
            ("bytes=-3", 206, "bytes 7-9/10"),
            ("bytes=-99", 206, "bytes 0-9/10"),
            ("bytes=10-", 416, "bytes */10"),
        ] {
            let reply = Reply::to(app.request(Method::GET, &path).header("range", asked)).await;
            assert_eq!((reply.status, reply.header("content-range")), (status, sent), "{asked}");
        }
    }
}

/// Breaks off in the middle of four bytes, and answers every range with the first two.
async fn misplacing(headers: HeaderMap) -> axum::response::Response {
    if headers.contains_key("range") {
        return (StatusCode::PARTIAL_CONTENT, [("content-range", "bytes 0-1/4")], "ab").into_response();
    }
    // Yielding lets what came before be sent.
    let cut =
        stream::once(async { Err(std::io::Error::other(format!("{:?}", tokio::task::yield_now().await))) });
    let body = axum::body::Body::from_stream(stream::iter([Ok("ab")]).chain(cut));
    ([("content-length", "4"), ("etag", "\"1\"")], body).into_response()
}

#[tokio::test]
async fn the_server_refuses_another_range_than_it_asked_a_holder_for() {
    let app = TestApp::with_external_group().await;
    let (url, _holder) = serve_on_loopback(Router::new().fallback(misplacing)).await;
    let mut holder = Scripted::register_as(&app, json!({ "group": "g", "slots": 1, "data_url": url })).await;
    holder.sync(json!({ "stored": [{ "dataset": "d", "index": 0, "total": 1, "bytes": 4 }] })).await;
    let reply =
        Reply::to(app.request(Method::GET, "/datasets/d/partitions/0").header("range", "bytes=2-")).await;
    assert!(
        reply.status >= 400 && reply.text().contains("another range than was asked for"),
        "{}",
        reply.text()
    );
}

#[tokio::test]
async fn the_client_refuses_another_range_than_it_resumed_with() {
    let (url, _server) = serve_on_loopback(Router::new().fallback(misplacing)).await;
    let partition =
        json!({ "index": 0, "bytes": 4, "sha256": null, "executors": [], "release_pending": false });
    let read = Client::new(&url, "token")
        .unwrap()
        .read_partition(&"d".parse().unwrap(), serde_json::from_value(partition).unwrap());
    assert_eq!(read.try_collect::<Vec<_>>().await.unwrap_err().code(), Some("unexpected_answer"));
}
