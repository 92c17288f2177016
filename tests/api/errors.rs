use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn every_kind_of_bad_request_gets_a_problem_document() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;

    for path in [
        "/nothing",
        "/jobs/not-an-id",
        "/groups/a%00b",
        "/groups/%ff",
        "/datasets/a%2Fb",
        "/datasets/d/partitions/-1",
    ] {
        app.get(path).await.expect_problem(404, "not_found");
    }
    app.visit("/nothing").await.expect_problem(404, "not_found");
    app.put("/jobs", json!({})).await.expect_problem(405, "method_not_allowed");
    for (path, field) in [
        ("/jobs?limit=0", "limit"),
        ("/jobs?limit=99999999999999999999", "limit"),
        ("/jobs?cursor=x", "cursor"),
        ("/jobs?state=done", "state"),
        ("/jobs?stat=failed", "stat"),
        ("/events?group=%00", "group"),
        (&format!("{job}?wait=30"), "wait"),
        (&format!("{job}/tasks?cursor=0-4294967295"), "cursor"),
        (&format!("{job}/tasks?stage=other"), "stage"),
    ] {
        assert_eq!(app.get(path).await.invalid_fields(), json!([field]), "{path}");
    }

    let put = |body: Vec<u8>| Reply::to(app.request(Method::PUT, "/groups/g").body(body));
    let utf16 = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (body, cause) in [
        (b"{\n\"a\": }".to_vec(), "line 2 column 6"),
        (utf16, "UTF-16"),
        (b"{\n\"\xe9\"".to_vec(), "line 2 is not UTF-8"),
        (vec![b'['; 5000], "recursion"),
    ] {
        assert!(put(body).await.expect_problem(400, "invalid_json").contains(cause));
    }
    put(vec![b' '; (1 << 20) + 1]).await.expect_problem(413, "body_too_large");
    assert_eq!(put(Vec::new()).await.invalid_fields(), json!(["launcher"]));
}

#[tokio::test]
async fn json_is_read_as_windows_saves_it_and_as_curl_sends_it() {
    let app = TestApp::start(&[]).await;
    let request =
        app.request(Method::PUT, "/groups/g").header("content-type", "application/x-www-form-urlencoded");
    let body = "\u{feff}{\r\n\"launcher\": { \"kind\": \"external\" }\r\n}\r\n";
    assert_eq!(
        Reply::to(request.body(body)).await.expect(201)["spec"],
        json!({ "launcher": { "kind": "external" } })
    );
}

#[tokio::test]
async fn while_postgres_is_away_the_answer_is_503_and_afterwards_all_is_well() {
    let app = TestApp::with_executors(1, 1).await;
    app.database.set_reachable(false).await;
    for reply in [app.get("/groups").await, app.visit("/readyz").await] {
        reply.expect_problem(503, "unavailable");
        assert_eq!(reply.header("retry-after"), "1");
    }
    app.visit("/healthz").await.expect(200);

    app.database.set_reachable(true).await;
    until("it is ready", async || app.visit("/readyz").await.status == 200).await;
    assert_eq!(app.result(&app.submit_stage(json!({ "command": ["echo", "back"] })).await).await, "back\n");
}
