use crate::harness::*;

async fn attempt_counts(app: &TestApp, job: &str) -> Vec<usize> {
    app.outcomes(job)
        .await
        .as_array()
        .unwrap()
        .iter()
        .map(|attempts| attempts.as_array().unwrap().len())
        .collect()
}

/// Task 1 of its second stage fails until the file `mended` exists.
async fn failed_job(app: &TestApp) -> String {
    let stages = json!([
        { "name": "a", "command": ["echo", "{index}"], "count": 3 },
        { "name": "b", "command": ["sh", "-c", "[ {index} != 1 -o -e mended ] && cat"], "cwd": app.path(""), "max_attempts": 1,
          "inputs": [{ "stage": "a", "mode": "each" }] },
        { "name": "c", "command": ["cat"], "inputs": [{ "stage": "b", "mode": "each" }] },
        { "name": "d", "command": ["tac"], "inputs": [{ "stage": "c" }] },
    ]);
    let job = app.submit(json!({ "on_failure": "continue", "stages": stages })).await;
    app.ends(&job, "failed").await;
    std::fs::write(app.path("mended"), "").unwrap();
    job
}

#[tokio::test]
async fn a_retry_reuses_what_finished() {
    let mut app = TestApp::with_executors(1, 2).await;
    let job = failed_job(&app).await;
    app.restart().await;

    assert_eq!(app.post(&format!("{job}/retry"), json!({})).await.expect(200)["error"], Value::Null);
    assert_eq!(app.result(&job).await, "2\n1\n0\n");
    assert_eq!(attempt_counts(&app, &job).await, [1, 1, 1, 1, 2, 1, 1, 1, 1, 1]);
    app.post(&format!("{job}/retry"), json!({})).await.expect_problem(409, "nothing_to_retry");
}

#[tokio::test]
async fn a_retry_remakes_what_was_released_meanwhile_and_is_needed() {
    let app = TestApp::with_executors(1, 2).await;
    let job = failed_job(&app).await;
    app.delete(&format!("{job}/data?stage=a&wait=1min")).await.expect(202);
    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    assert_eq!(app.result(&job).await, "2\n1\n0\n");
    assert_eq!(attempt_counts(&app, &job).await, [1, 2, 1, 1, 2, 1, 1, 1, 1, 1]);
}

#[tokio::test]
async fn a_retry_finishes_a_cancelled_job_and_remakes_a_released_result() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo {index}"), "count": 2 })).await;
    gate.arrivals(1).await;
    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    gate.open();

    for attempts in [[2, 1], [3, 2]] {
        app.post(&format!("{job}/retry"), json!({})).await.expect(200);
        assert_eq!(
            (app.result(&job).await.as_str(), attempt_counts(&app, &job).await),
            ("0\n1\n", attempts.to_vec())
        );
        until("no read holds it", async || app.delete(&app.dataset_of(&job, 0).await).await.status == 200)
            .await;
    }
}

#[tokio::test]
async fn a_retry_is_refused_when_an_input_is_gone() {
    let app = TestApp::with_external_group().await;
    Scripted::register(&app, 1)
        .await
        .sync(json!({ "stored": [{ "dataset": "d", "index": 0, "total": 1 }] }))
        .await;
    let job = app.submit_stage(json!({ "command": ["cat"], "inputs": [{ "dataset": "d" }] })).await;
    app.delete("/datasets/d?force=true").await.expect(202);
    assert_eq!(app.ends(&job, "failed").await["error"], "dataset d, which it needs, was released by force");
    app.post(&format!("{job}/retry"), json!({})).await.expect_problem(409, "input_unavailable");
    app.ends(&job, "failed").await;
}
