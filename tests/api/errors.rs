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
async fn nul_bytes_huge_numbers_overflowing_durations_and_malformed_cursors_are_refused_everywhere() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let stored = json!([{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }]);
    let attempt = executor.sync(json!({ "stored": stored })).await["start"][0]["attempt"].take();
    let (tasks, inputs) = (format!("{job}/tasks"), format!("/attempts/{}/inputs", text(&attempt)));
    for list in [
        "/executors",
        "/jobs",
        "/datasets",
        "/events",
        "/tokens",
        "/datasets/d/partitions",
        "/datasets/d/holds",
        &tasks,
        &inputs,
    ] {
        for cursor in ["%00", "-1-", "%27%3B--", &"9".repeat(200)] {
            assert_eq!(
                app.get(&format!("{list}?cursor={cursor}")).await.invalid_fields(),
                json!(["cursor"]),
                "{list}"
            );
        }
    }

    let drain = format!("{}/drain", executor.path);
    let raw = |method, path: &str, body: String| Reply::to(app.request(method, path).body(body));
    for bad in [
        r#""a\u0000""#,
        "1e400",
        "99999999999999999999999",
        "-1.5",
        r#""99999999999999999999d""#,
        r#""584942417355years""#,
    ] {
        let places = [
            (Method::PATCH, "/groups/g", r#"{"dynamic_allocation": {"drain_timeout": BAD}}"#),
            (Method::PATCH, "/groups/g", r#"{"dynamic_allocation": {"max_parallelism": BAD}}"#),
            (
                Method::POST,
                "/jobs",
                r#"{"group": "g", "priority": BAD, "stages": [{"name": "s", "command": ["a"]}]}"#,
            ),
            (
                Method::POST,
                "/jobs",
                r#"{"group": "g", "stages": [{"name": "s", "command": ["a"], "timeout": BAD}]}"#,
            ),
            (Method::POST, "/executors", r#"{"group": "g", "slots": BAD}"#),
            (Method::POST, &drain, r#"{"timeout": BAD}"#),
            (Method::PATCH, "/datasets/d", r#"{"ttl": BAD}"#),
            (Method::POST, "/datasets/d/holds", r#"{"ttl": BAD}"#),
        ];
        for (method, path, body) in places {
            let reply = raw(method, path, body.replace("BAD", bad)).await;
            assert!(matches!(reply.status, 400 | 422), "{body} with {bad}: {}", reply.text());
        }
    }
    // In a sync they must not get into a batch with others, or are cut to size.
    executor.try_sync(json!({ "seq": u64::MAX })).await.expect(422);
    let failed = json!([{ "attempt": attempt, "outcome": "failed", "error": "a\0", "log": "\0" }]);
    executor
        .sync(json!({ "finished": failed, "disk_free_bytes": u64::MAX, "leaving_in_ms": u64::MAX }))
        .await;
}
