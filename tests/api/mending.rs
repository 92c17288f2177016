//! Changing a job for the tasks that are left.

use super::partial::{echo_unless_bad, tolerating};
use crate::harness::*;

/// For each task, the definition of each of its attempts.
async fn definitions(app: &TestApp, job: &str) -> Value {
    let of = |task: &Value| {
        Value::from_iter(task["attempts"].as_array().unwrap().iter().map(|it| it["definition"].clone()))
    };
    app.list(&format!("{job}/tasks")).await.iter().map(of).collect()
}

fn with_reduce(map: Value) -> Value {
    json!({ "stages": [map, { "name": "all", "command": ["cat"], "inputs": [{ "stage": "map" }] }], "on_failure": "continue" })
}

#[tokio::test]
async fn a_retry_changes_what_is_left_and_the_job_remembers_each_definition() {
    let app = TestApp::with_executors(1, 2).await;
    let mut spec = with_reduce(echo_unless_bad(&["a", "bad 1", "bad 2"]));
    spec["stages"][0]["env"] = json!({ "SECRET": "hunter2", "OLD": "1" });
    let job = app.submit(spec).await;
    app.ends(&job, "failed").await;
    let (submitted, retry) = (app.read(&format!("{job}/spec")).await, format!("{job}/retry"));

    for (changes, field) in [
        (json!({ "command": ["sh", "-c", "echo {item}"] }), "command[2]"),
        (json!({ "command": [] }), "command"),
        (json!({ "env": { "A=B": "" } }), "env.A=B"),
        (json!({ "timeout": "0s" }), "timeout"),
        (json!({ "skip": ["a", "nobody"] }), "skip[1]"),
        (json!({ "skip_indexes": [3] }), "skip_indexes[0]"),
        (json!({ "stage": "other", "timeout": "1s" }), "stage"),
        (json!({ "files": { "dataset": "none" } }), "files.dataset"),
        (json!({ "reopen": true }), "reopen"),
        (json!({ "timout": "1s" }), "timout"),
    ] {
        assert_eq!(app.post(&retry, changes).await.invalid_fields(), json!([field]));
    }
    let changes = json!({ "command": ["echo", "new", "{item}"], "unset_env": ["OLD"], "skip": ["a", "bad 2"], "max_running": 1 });
    let forecast = app.post(&format!("{retry}?dry_run=true"), changes.clone()).await.expect(200);
    assert_eq!((&forecast["forecast"]["rerun_tasks"], &forecast["state"]), (&json!(2), &json!("failed")));
    app.post(&retry, changes.clone()).await.expect(200);
    let ended = app.ends(&job, "succeeded").await;
    assert_eq!((&ended["is_partial"], &ended["max_running"]), (&json!(true), &json!(1)));
    assert_eq!(app.result(&job).await, "a\nnew bad 1\n");
    app.post(&retry, changes).await.expect_problem(409, "nothing_to_retry");

    app.post(&retry, json!({ "run_skipped": true, "timeout": "1h" })).await.expect(200);
    assert_eq!(app.ends(&job, "succeeded").await["is_partial"], false);
    assert_eq!(app.result(&job).await, "a\nnew bad 1\nnew bad 2\n");
    assert_eq!(definitions(&app, &job).await, json!([[0], [0, 1], [0, 2], [0, 0]]));

    assert_eq!(app.read(&format!("{job}/spec")).await, submitted);
    assert_eq!(submitted["submitted_by"], "admin");
    let first = app.read(&format!("{job}/spec?definition=1")).await["stages"][0].take();
    assert_eq!(
        json!([first["command"][1], first["env"], first["timeout"]]),
        json!(["new", { "SECRET": "hunter2" }, null])
    );
    assert_eq!(app.get(&format!("{job}/spec?definition=3")).await.invalid_fields(), json!(["definition"]));
    assert!(!json!(app.list("/events").await).to_string().contains("hunter2"));

    let (attempts, mut browser) =
        (app.list(&format!("{job}/tasks")).await[1]["attempts"].clone(), Browser::of_admin(&app).await);
    for (attempt, program) in [(0, "sh -c"), (1, "echo new")] {
        let page = browser.page(&format!("/attempts/{}", text(&attempts[attempt]["id"]))).await;
        assert!(page.one("#command").starts_with(program));
    }
}

#[tokio::test]
async fn a_partial_result_is_replaced_only_when_more_has_succeeded() {
    let mut app = TestApp::with_executors(2, 1).await;
    let job = app.submit(with_reduce(tolerating(echo_unless_bad(&["a", "bad"]), json!(1)))).await;
    app.ends(&job, "succeeded").await;
    let (retry, holds) = (format!("{job}/retry"), format!("{}/holds", app.dataset_of(&job, 1).await));
    let hold = app.post(&holds, json!({ "ttl": "1h" })).await.expect(201);
    app.post(&retry, json!({})).await.expect_problem(409, "result_in_use");
    app.delete(&format!("{holds}/{}", text(&hold["id"]))).await.expect(204);

    app.post(&retry, json!({})).await.expect(200);
    app.ends(&job, "succeeded").await;
    assert_eq!(
        (definitions(&app, &job).await, app.result(&job).await),
        (json!([[0], [0, 0], [0]]), "a\n".to_owned())
    );

    app.restart().await;
    let mut browser = Browser::of_admin(&app).await;
    assert!(browser.page(&retry).await.text().contains("their output is replaced"));
    assert_eq!(browser.fill_in(&retry, &[("env", "MENDED=1")]).await.status, 303);
    assert_eq!(app.ends(&job, "succeeded").await["is_partial"], false);
    assert_eq!(app.result(&job).await, "a\nbad\n");
    assert_eq!(definitions(&app, &job).await, json!([[0], [0, 0, 1], [0, 0]]));
    until("the old result and the consumed output are deleted", async || app.partition_files().len() == 1)
        .await;
}

#[tokio::test]
async fn a_running_attempt_keeps_its_definition_unless_it_is_skipped() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(json!({ "command": ["old"], "count": 3, "output": false })).await;
    let mut executor = Scripted::register(&app, 2).await;
    let first = executor.take().await;
    let changes = json!({ "command": ["new"], "timeout": "1s", "skip_indexes": [1] });
    app.post(&format!("{job}/retry"), changes).await.expect(200);
    // It has not listed the first, which is therefore sent again.
    let answer = executor.sync(json!({ "running": [first[1]["attempt"]] })).await;
    assert_eq!((&answer["start"], &answer["cancel"]), (&json!([first[0]]), &json!([first[1]["attempt"]])));
    app.pass("10s").await;
    let answer = executor.sync(json!({ "running": [first[0]["attempt"]] })).await;
    assert_eq!((&answer["start"][0]["command"], &answer["cancel"]), (&json!(["new"]), &json!([])));
    assert_eq!(definitions(&app, &job).await, json!([[0], [0], [1]]));
}

#[tokio::test]
async fn a_waiting_job_goes_first_once_its_priority_is_raised() {
    let app = TestApp::with_external_group().await;
    let stage = json!({ "command": ["true"], "count": 5, "output": false });
    let (older, newer) = (app.submit_stage(stage.clone()).await, app.submit_stage(stage).await);
    let mut browser = Browser::of_admin(&app).await;
    assert_eq!(browser.fill_in(&format!("{newer}/change"), &[("priority", "3")]).await.status, 303);
    assert_eq!(app.patch(&newer, json!({ "max_running": 2 })).await.expect(200)["priority"], 3);
    let started = Scripted::register(&app, 3).await.take().await;
    let jobs = Vec::from_iter(started.iter().map(|task| format!("/jobs/{}", text(&task["job"]))));
    assert_eq!(jobs, [&*newer, &newer, &older]);
    assert_eq!(app.read(&format!("{newer}/spec")).await.get("priority"), None);
    app.post(&format!("{older}/cancel"), json!({})).await.expect(200);
    app.patch(&older, json!({ "priority": 1 })).await.expect_problem(409, "job_ended");
}
