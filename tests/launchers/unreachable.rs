//! Executors that nobody can reach, and that push their output to the store.

use reqwest::Method;

use crate::{harness::*, stores::app_with};

async fn behind_nat(store: &TestStore) -> TestApp {
    let app = app_with(store, "idle").await;
    let nowhere = json!({ "env": { "SLACKWATER_DATA_URL": "http://127.0.0.1:9" } });
    app.patch("/groups/g", json!({ "launcher": nowhere })).await.expect(200);
    app
}

async fn a_shuffle_runs_through(store: &TestStore) {
    let app = behind_nat(store).await;
    let stages = json!([
        { "name": "a", "command": ["sh", "-c", "[ {index} = 0 ] || seq {index}000000"], "count": 3, "parts": 2, "partition_by": 1 },
        { "name": "b", "command": ["wc", "-l"], "inputs": [{ "stage": "a", "mode": "part" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    assert_eq!(
        app.result(&job).await.lines().map(|line| line.parse::<u32>().unwrap()).sum::<u32>(),
        3_000_000
    );
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 5]));
    assert!(
        app.list("/executors").await.iter().all(|it| it["pushes_output"] == true && it["problem"].is_null())
    );
    let event = app.list("/events?kind=executor_unreachable").await.remove(0);
    assert!(text(&event["message"]).contains("no answer from 127.0.0.1:9"), "{event}");
    assert_eq!(app.partition_files().len(), 0);

    app.settles_at(0).await;
    app.delete(&format!("{job}/data")).await.expect(202);
    until("the store is empty", async || store.contents().await.is_empty()).await;
}

#[tokio::test]
async fn a_shuffle_runs_through_a_folder() {
    a_shuffle_runs_through(&TestStore::in_folder()).await;
}

#[tokio::test]
#[ignore = "needs tests/s3-server.sh install"]
async fn a_shuffle_runs_through_s3() {
    a_shuffle_runs_through(&TestStore::on_s3().await).await;
}

#[tokio::test]
async fn a_store_that_is_down_costs_no_attempt() {
    let store = TestStore::in_folder();
    let app = behind_nat(&store).await;
    store.set(Weather::Cut);
    let job = app.submit_stage(json!({ "command": ["echo", "at last"], "max_attempts": 1 })).await;
    until("the store fails", async || app.read("/groups/g/status").await["store_error"].is_string()).await;
    store.set(Weather::Clear);
    assert_eq!(app.result(&job).await, "at last\n");
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"]]));
}

#[tokio::test]
async fn only_an_object_that_its_own_open_attempt_has_pushed_counts() {
    let store = TestStore::in_folder();
    let app = TestApp::start_with(&[], store.variables()).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let registration = json!({ "group": "g", "slots": 2, "capabilities": ["push"] });
    app.post("/executors", registration.clone()).await.expect_problem(409, "no_store");
    app.patch("/groups/g", json!({ "data": { "store": "s" } })).await.expect(200);
    let mut executor = Scripted::register_as(&app, registration.clone()).await;
    app.patch("/groups/g", json!({ "data": null })).await.expect_problem(409, "group_in_use");
    let job = app.submit_stage(json!({ "command": ["true"], "count": 2 })).await;
    let push = async |api: &Api, task: &Value, bytes: &'static str| {
        Reply::to(
            api.request(Method::PUT, &format!("/attempts/{}/output", text(&task["attempt"]))).body(bytes),
        )
        .await
    };
    let result = |task: &Value, object: &Value| {
        let mut result = Scripted::success(task);
        result["object"] = object["object"].clone();
        result
    };

    let tasks = executor.take().await;
    push(&Scripted::register_as(&app, registration).await.api, &tasks[0], "x")
        .await
        .expect_problem(409, "output_unwanted");
    let first = push(&executor.api, &tasks[0], "x").await.expect(200);
    // One names another task's object, and the other none.
    let finished = json!({ "finished": [result(&tasks[1], &first), result(&tasks[0], &Value::Null)] });
    let tasks = executor.sync(finished).await["start"].take();
    app.pass("1min").await;
    until("what no result has named is deleted", async || store.objects().await.is_empty()).await;
    let tasks = if tasks[1].is_null() { executor.take().await } else { tasks.as_array().unwrap().clone() };

    let mut finished = Vec::new();
    for task in &tasks {
        let bytes = ["a", "b"][task["index"].as_u64().unwrap() as usize];
        finished.push(result(task, &push(&executor.api, task, bytes).await.expect(200)));
    }
    for _ in 0..2 {
        executor.sync(json!({ "finished": finished })).await;
    }
    push(&executor.api, &tasks[0], "x").await.expect_problem(409, "output_unwanted");
    assert_eq!(app.result(&job).await, "ab");
    assert_eq!(app.outcomes(&job).await, json!(vec![["interrupted", "succeeded"]; 2]));
}
