use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn a_dry_run_answers_with_a_forecast_and_changes_nothing() {
    let app = TestApp::with_external_group().await;
    let token =
        app.post("/tokens", json!({ "name": "t", "role": "executor", "groups": ["g"] })).await.expect(201);
    let mut executor = Scripted::register(&app.with_token(text(&token["token"])), 2).await;
    let ended = app.submit_stage(json!({ "command": ["true"], "count": 7 })).await;
    app.post(&format!("{ended}/cancel"), json!({})).await.expect(200);
    let job = app.submit_stage(json!({ "command": ["true"], "count": 3 })).await;
    let tasks = executor.take().await;
    executor
        .sync(json!({ "running": [tasks[1]["attempt"]], "finished": [Scripted::success(&tasks[0])] }))
        .await;
    let dataset = app.dataset_of(&job, 0).await;
    let hold = app.post(&format!("{dataset}/holds"), json!({ "ttl": "1h" })).await.expect(201);
    app.round().await;
    let state = async || {
        let lists = [
            app.list("/events").await,
            app.list("/jobs").await,
            app.list("/datasets").await,
            app.list("/tokens").await,
        ];
        (lists, app.list(&format!("{dataset}/holds")).await)
    };
    let before = state().await;

    for (method, path, expected) in [
        (
            Method::DELETE,
            format!("{}?", executor.path),
            json!({ "interrupted_tasks": 2, "rerun_tasks": 1, "lost_now": { "partitions": 1 } }),
        ),
        (
            Method::POST,
            format!("{}/drain?", executor.path),
            json!({ "interrupted_tasks": 2, "lost_later": { "partitions": 3 } }),
        ),
        (Method::POST, format!("{ended}/retry?"), json!({ "rerun_tasks": 7 })),
        (Method::POST, format!("{job}/cancel?"), json!({ "ended_jobs": 1, "cancelled_tasks": 2 })),
        (
            Method::DELETE,
            format!("{job}/data?wait=1min&"),
            json!({ "blocking_holds": 1, "blocking_jobs": 1, "lost_later": { "partitions": 3 } }),
        ),
        (
            Method::DELETE,
            format!("{dataset}?force=true&"),
            json!({ "ended_jobs": 1, "broken_holds": 1, "lost_now": { "bytes": 1 } }),
        ),
        (
            Method::DELETE,
            format!("{dataset}/partitions/0?"),
            json!({ "blocking_jobs": 0, "lost_later": { "partitions": 1 } }),
        ),
        (
            Method::DELETE,
            format!("{dataset}/holds/{}?", text(&hold["id"])),
            json!({ "lost_now": { "partitions": 0 } }),
        ),
        (
            Method::DELETE,
            "/groups/g?force=true&".to_owned(),
            json!({ "stopped_executors": 1, "ended_jobs": 1 }),
        ),
        (
            Method::DELETE,
            format!("/tokens/{}?", text(&token["id"])),
            json!({ "stopped_executors": 1, "interrupted_tasks": 2 }),
        ),
    ] {
        let forecast =
            Reply::to(app.request(method, &format!("{path}dry_run=true"))).await.expect(200)["forecast"]
                .take();
        let mut with_expected = forecast.clone();
        json_patch::merge(&mut with_expected, &expected);
        assert_eq!(forecast, with_expected, "{path}");
    }
    app.delete("/groups/g?dry_run=true").await.expect_problem(409, "group_in_use");
    assert_eq!(state().await, before);
    assert_eq!(app.delete(&executor.path).await.expect(202).get("forecast"), None);
}

#[tokio::test]
async fn a_dry_run_that_is_misspelt_or_that_a_route_lacks_is_refused_and_not_done() {
    let app = TestApp::with_external_group().await;
    let executor = Scripted::register(&app, 1).await;
    assert_eq!(
        app.delete(&format!("{}?dry-run=true", executor.path)).await.invalid_fields(),
        json!(["dry-run"])
    );
    assert_eq!(
        app.delete(&format!("{}?dry_run=1", executor.path)).await.invalid_fields(),
        json!(["dry_run"])
    );
    let job = json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"] }] });
    assert_eq!(app.post("/jobs?dry_run=true", job).await.invalid_fields(), json!(["dry_run"]));
    assert_eq!(
        (app.read(&executor.path).await["state"].take(), app.list("/jobs").await.len()),
        (json!("active"), 0)
    );
}

#[tokio::test]
async fn a_pending_release_of_a_partition_is_called_off_and_one_that_has_begun_is_not() {
    let app = TestApp::with_external_group().await;
    let copies = [0, 1].map(|index| json!({ "dataset": "d", "total": 2, "index": index, "bytes": 1 }));
    Scripted::register(&app, 1).await.sync(json!({ "stored": copies })).await;
    let hold = app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
    app.delete("/datasets/d/partitions/0").await.expect(202);
    app.delete("/datasets/d/release").await.expect(200);
    app.delete(&format!("/datasets/d/holds/{}", text(&hold["id"]))).await.expect(204);
    app.round().await;
    assert_eq!(app.read("/datasets/d").await["registered"], 2);

    app.delete("/datasets/d").await.expect(202);
    app.delete("/datasets/d/release").await.expect_problem(410, "dataset_released");
}
