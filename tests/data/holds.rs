use nix::sys::signal::Signal;

use crate::harness::*;

async fn finished_job(app: &TestApp) -> (String, String) {
    let job = app.submit_stage(json!({ "command": ["echo", "{index}"], "count": 2 })).await;
    app.ends(&job, "succeeded").await;
    (app.dataset_of(&job, 0).await, job)
}

async fn hold(app: &TestApp, dataset: &str) -> String {
    let hold = app.post(&format!("{dataset}/holds"), json!({ "ttl": "1h" })).await.expect(201);
    assert_eq!(hold["owner"], "admin");
    format!("{dataset}/holds/{}", text(&hold["id"]))
}

#[tokio::test]
async fn a_release_waits_for_the_last_hold_to_end() {
    let app = TestApp::with_executors(1, 1).await;
    let (dataset, job) = finished_job(&app).await;
    let holds = [hold(&app, &dataset).await, hold(&app, &dataset).await];
    assert_eq!(app.list(&format!("{dataset}/holds?limit=1")).await.len(), 2);

    assert_eq!(app.delete(&dataset).await.expect(202)["release_pending"], true);
    app.patch(&dataset, json!({ "ttl": "1d" })).await.expect_problem(409, "release_pending");
    app.delete(&holds[0]).await.expect(204);
    assert_eq!(app.result(&job).await, "0\n1\n");
    app.delete(&holds[1]).await.expect(204);
    assert_eq!(app.reaches(&dataset, "released").await["release_reason"], "requested");
    app.delete(&holds[1]).await.expect(204);
    app.post(&format!("{dataset}/holds"), json!({ "ttl": "1h" }))
        .await
        .expect_problem(410, "dataset_released");
}

#[tokio::test]
async fn a_hold_outlasts_the_ttl_until_it_expires_itself() {
    let app = TestApp::with_executors(1, 1).await;
    let (dataset, _) = finished_job(&app).await;
    assert_eq!(
        app.post(&format!("{dataset}/holds"), json!({ "ttl": "never" })).await.invalid_fields(),
        json!(["ttl"])
    );
    let hold = hold(&app, &dataset).await;
    app.pass("50min").await;
    app.put(&hold, json!({ "ttl": "1h" })).await.expect(200);
    app.pass("50min").await;
    assert_eq!(app.read(&dataset).await["release_pending"], true);
    app.pass("10min").await;
    assert_eq!(app.reaches(&dataset, "released").await["release_reason"], "expired");
}

#[tokio::test]
async fn force_releases_past_holds() {
    let app = TestApp::with_executors(1, 1).await;
    let (dataset, job) = finished_job(&app).await;
    hold(&app, &dataset).await;
    assert_eq!(app.delete(&format!("{dataset}/partitions/0")).await.expect(202)["released"], 0);
    assert_eq!(
        each(app.list(&format!("{dataset}/partitions")).await, "release_pending"),
        json!([true, false])
    );
    app.delete(&format!("{dataset}/partitions/1?force=true&wait=1min")).await.expect(200);
    assert_eq!(
        (app.partition_files().len(), app.get(&format!("{dataset}/partitions/0")).await.text()),
        (1, "0\n")
    );
    app.get(&format!("{job}/result")).await.expect_problem(410, "partition_released");

    app.delete(&format!("{dataset}?force=true&wait=1min")).await.expect(200);
    assert_eq!((app.partition_files().len(), app.list(&format!("{dataset}/holds")).await.len()), (0, 0));
}

#[tokio::test]
async fn a_ttl_can_be_extended_or_lifted_even_before_the_job_has_ended() {
    let app = TestApp::with_executors(1, 1).await;
    let (extended, _) = finished_job(&app).await;
    app.patch(&extended, json!({ "ttl": "1h" })).await.expect(200);
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo") })).await;
    app.patch(&app.dataset_of(&job, 0).await, json!({ "ttl": "never" })).await.expect(200);
    gate.open();
    app.ends(&job, "succeeded").await;

    app.pass("50min").await;
    assert_eq!(app.read(&extended).await["state"], "complete");
    app.pass("1d").await;
    app.reaches(&extended, "released").await;
    assert_eq!(app.result(&job).await, "\n");
}

#[tokio::test]
async fn a_later_job_reads_a_dataset_and_keeps_it_until_it_has_ended() {
    let app = TestApp::with_executors(1, 1).await;
    let (dataset, _) = finished_job(&app).await;
    let gate = Gate::new(&app, "gate");
    let stage = json!({ "command": gate.command("sed s/^/+/"), "inputs": [{ "dataset": dataset.replace("/datasets/", ""), "mode": "each" }] });
    let reader = app.submit_stage(stage.clone()).await;

    assert_eq!(app.delete(&dataset).await.expect(202)["release_pending"], true);
    let mut too_late = stage;
    too_late["name"] = json!("s");
    let refusal = app.post("/jobs", json!({ "group": "g", "stages": [too_late] })).await;
    assert_eq!(refusal.invalid_fields(), json!(["stages[0].inputs[0].dataset"]));
    gate.open();
    assert_eq!(app.result(&reader).await, "+0\n+1\n");
    app.reaches(&dataset, "released").await;
}

#[tokio::test]
async fn a_hold_defers_the_release_of_a_consumed_stage() {
    let app = TestApp::with_executors(1, 1).await;
    let (first, last) = (Gate::new(&app, "first"), Gate::new(&app, "last"));
    let stages = json!([
        { "name": "a", "command": first.command("echo") },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a" }] },
        { "name": "c", "command": last.command("cat"), "inputs": [{ "stage": "b" }] },
    ]);
    let dataset = app.dataset_of(&app.submit(json!({ "stages": stages })).await, 0).await;
    let hold = hold(&app, &dataset).await;
    first.open();
    last.arrivals(1).await;
    assert_eq!(app.read(&dataset).await["release_pending"], true);
    app.delete(&hold).await.expect(204);
    assert_eq!(app.reaches(&dataset, "released").await["release_reason"], "consumed");
}

#[tokio::test]
async fn a_running_jobs_result_can_be_released_partition_by_partition_as_it_comes() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": ["sh", "-c", format!("[ {{index}} = 0 ] || {{ {}; }}; echo", gate.script("true"))], "count": 2 })).await;
    gate.arrivals(1).await;
    app.delete(&format!("{}/partitions/0?wait=1min", app.dataset_of(&job, 0).await)).await.expect(200);
    gate.open();
    app.ends(&job, "succeeded").await;
    assert_eq!(
        (app.outcomes(&job).await, app.partition_files().len()),
        (json!([["succeeded"], ["succeeded"]]), 1)
    );
}

/// Fault 18.
#[tokio::test]
async fn a_release_while_the_holder_is_cut_off_survives_a_restart_and_does_not_come_back() {
    let mut app = TestApp::with_external_group().await;
    let (holder, _) = app.external_executor("holder").await;
    let (dataset, _) = finished_job(&app).await;
    holder.signal(Signal::SIGSTOP);
    // Its parked sync dies with the server, so that it never hears the order from that one.
    app.restart().await;
    assert_eq!(app.delete(&format!("{dataset}?wait=100ms")).await.expect(202)["state"], "releasing");

    app.restart().await;
    assert_eq!(app.partition_files().len(), 2);
    holder.signal(Signal::SIGCONT);
    app.reaches(&dataset, "released").await;
    assert_eq!(app.partition_files().len(), 0);
    let (newer, _) = finished_job(&app).await;
    assert_eq!(app.list("/datasets").await, [app.read(&newer).await]);
}
