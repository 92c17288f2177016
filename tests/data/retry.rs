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
        .sync(json!({ "stored": [{ "dataset": "d", "index": 0, "total": 1, "bytes": 1 }] }))
        .await;
    let job = app.submit_stage(json!({ "command": ["cat"], "inputs": [{ "dataset": "d" }] })).await;
    app.delete("/datasets/d?force=true").await.expect(202);
    assert_eq!(app.ends(&job, "failed").await["error"], "dataset d, which it needs, was released by force");
    app.post(&format!("{job}/retry"), json!({})).await.expect_problem(409, "input_unavailable");
    app.ends(&job, "failed").await;
}

#[tokio::test]
async fn a_retry_does_not_consume_a_dataset_that_another_job_is_reading() {
    let app = TestApp::with_executors(1, 2).await;
    let stages = json!([
        { "name": "a", "command": ["echo", "{index}"], "count": 3 },
        { "name": "b", "command": ["cat", app.path("mended")], "max_attempts": 1, "inputs": [{ "stage": "a" }] },
    ]);
    let (job, gate) = (app.submit(json!({ "stages": stages })).await, Gate::new(&app, "gate"));
    app.ends(&job, "failed").await;
    std::fs::write(app.path("mended"), "").unwrap();
    let dataset = app.read(&job).await["stages"][0]["dataset"].take();
    let stage = json!({ "name": "s", "command": gate.command("cat"), "inputs": [{ "dataset": dataset, "mode": "each" }] });
    let reader = app.submit(json!({ "max_running": 1, "stages": [stage] })).await;

    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    app.ends(&job, "succeeded").await;
    gate.open();
    assert_eq!(app.result(&reader).await, "0\n1\n2\n");
    assert_eq!(app.reaches(&app.dataset_of(&job, 0).await, "released").await["release_reason"], "consumed");
}

#[tokio::test]
async fn a_partition_that_was_released_while_it_was_lost_stays_released_after_a_retry() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 3).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 3 })).await;
    let (tasks, dataset) = (executor.take().await, app.dataset_of(&job, 0).await);
    executor.sync(json!({ "finished": [Scripted::success(&tasks[0]), Scripted::success(&tasks[1])] })).await;
    app.post(&format!("{dataset}/holds"), json!({ "ttl": "1min" })).await.expect(201);
    app.delete(&format!("{dataset}/partitions/0")).await.expect(202);
    executor.sync(json!({ "removed": [Scripted::copy(&tasks[0])] })).await;
    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    app.pass("1min").await;

    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    let again = executor.take().await;
    executor.sync(json!({ "finished": Vec::from_iter(again.iter().map(Scripted::success)) })).await;
    let inventory = [&again[0], &tasks[1], &again[1]].map(Scripted::copy);
    let delete = executor.sync(json!({ "inventory": inventory })).await["delete"].take();
    assert_eq!(each(delete.clone(), "index"), json!([0]));
    executor.sync(json!({ "removed": delete })).await;
    let dataset = app.read(&dataset).await;
    assert_eq!(
        json!(["state", "registered", "released"].map(|field| &dataset[field])),
        json!(["complete", 2, 1])
    );
}

#[tokio::test]
async fn a_job_that_succeeded_stays_so_if_its_input_is_gone() {
    let app = TestApp::with_executors(1, 1).await;
    let first = app.submit_stage(json!({ "command": ["echo"] })).await;
    let dataset = app.ends(&first, "succeeded").await["stages"][0]["dataset"].take();
    let second = app.submit_stage(json!({ "command": ["cat"], "inputs": [{ "dataset": dataset }] })).await;
    app.ends(&second, "succeeded").await;
    for job in [&first, &second] {
        app.delete(&format!("{job}/data")).await.expect(202);
    }
    app.post(&format!("{second}/retry"), json!({})).await.expect_problem(409, "input_unavailable");
    app.ends(&second, "succeeded").await;
}
