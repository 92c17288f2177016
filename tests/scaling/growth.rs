use crate::harness::*;

#[tokio::test]
async fn a_group_goes_from_zero_to_busy_to_zero_and_to_busy_again() {
    let app = TestApp::with_group(local_group(json!({ "max_parallelism": 3 }))).await;
    for wave in ["first", "second"] {
        let gate = Gate::new(&app, wave);
        let job = app.submit_stage(json!({ "command": gate.command("echo {index}"), "count": 5 })).await;
        gate.arrivals(3).await;
        app.round().await;
        let status = app.read("/groups/g/status").await;
        assert_eq!(status["slots"], json!({ "active": 3, "booting": 0, "draining": 0, "busy": 3 }));
        assert_eq!(status["backlog"], 2);
        assert_eq!(status["explanation"], "3 slots for 5 tasks: no further executor fits the maximum of 3.");
        let mut pids = Vec::new();
        for executor in app.settles_at(3).await {
            pids.push(app.pid_of(&executor).await);
        }

        gate.open();
        assert_eq!(app.result(&job).await, "0\n1\n2\n3\n4\n");
        app.delete(&format!("{job}/data")).await.expect(202);
        app.settles_at(0).await;
        assert!(!pids.into_iter().any(is_alive));
        assert_eq!(files_under(&app.path("data/executors")), [""; 0].map(std::path::PathBuf::from));
    }
    assert_eq!(each(app.list("/executors").await, "gone_reason"), json!(vec!["idle"; 6]));
    assert_eq!(app.list("/events?kind=drain_started").await.len(), 6);
}

/// Fault 1.
#[tokio::test]
async fn only_idle_executors_go_while_others_run_tasks_longer_than_the_idle_timeout() {
    let app = TestApp::with_group(local_group(
        json!({ "surplus_idle_timeout": "never", "executor_idle_timeout": "10min" }),
    ))
    .await;
    app.launch(4).await;
    app.settles_at(4).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("true"), "count": 2, "output": false })).await;
    gate.arrivals(2).await;

    app.pass("1h").await;
    for executor in app.settles_at(2).await {
        assert_eq!(app.read(&executor).await["running"], 1);
    }
    app.pass("1h").await;
    gate.open();
    app.ends(&job, "succeeded").await;
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["succeeded"]]));
}

#[tokio::test]
async fn a_group_that_is_not_enabled_is_left_alone() {
    let app = TestApp::with_group(local_group(json!({ "enabled": false, "min_parallelism": 2 }))).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 3, "output": false })).await;
    app.pass("1h").await;
    app.pass("1h").await;
    assert_eq!(app.list("/executors").await.len(), 0);
    let status = app.read("/groups/g/status").await;
    assert_eq!(
        status["explanation"],
        "0 slots for 3 tasks: dynamic allocation is not enabled, so it is not scaled."
    );

    app.launch(3).await;
    let executors = app.settles_at(3).await;
    app.ends(&job, "succeeded").await;
    app.patch(
        "/groups/g",
        json!({ "launcher": { "env": { "NEW": "1" } }, "dynamic_allocation": { "max_parallelism": 1 } }),
    )
    .await
    .expect(200);
    app.pass("1h").await;
    assert_eq!(app.list("/events?kind=drain_started").await.len(), 0);
    assert_eq!(app.settles_at(3).await, executors);
}

#[tokio::test]
async fn the_floor_is_filled_kept_and_filled_again() {
    let app =
        TestApp::with_group(local_group(json!({ "min_parallelism": 3, "executor_parallelism": 2 }))).await;
    let executors = app.settles_at(2).await;
    app.pass("1h").await;
    assert_eq!(app.read(&executors[0]).await["explanation"], "Idle, but needed for the minimum of 3 slots.");

    app.delete(&executors[0]).await.expect(202);
    assert_eq!(app.reaches(&executors[0], "gone").await["gone_reason"], "stopped");
    assert_eq!(app.settles_at(2).await[0], executors[1]);
}

#[tokio::test]
async fn an_external_executor_is_never_scaled_down() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let (_process, executor) = app.external_executor("mine").await;
    app.pass("1h").await;
    let executor = app.read(&executor).await;
    assert_eq!((text(&executor["state"]), text(&executor["origin"])), ("active", "external"));
}

#[tokio::test]
async fn the_holder_of_a_last_copy_stays_until_it_is_released() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let job = app
        .submit(json!({ "result_ttl": "never", "stages": [{ "name": "s", "command": ["echo", "kept"] }] }))
        .await;
    app.ends(&job, "succeeded").await;
    app.pass("1h").await;

    let holder = app.read(&app.settles_at(1).await[0]).await;
    assert!(text(&holder["explanation"]).contains("holds 1 partition not yet released"), "{holder}");
    assert_eq!(app.result(&job).await, "kept\n");
    app.delete(&format!("{job}/data")).await.expect(202);
    app.settles_at(0).await;
}

#[tokio::test]
async fn a_paused_group_assigns_nothing_and_launches_nothing() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let mut executor = Scripted::register(&app, 1).await;
    app.patch("/groups/g", json!({ "paused": true })).await.expect(200);
    app.submit_stage(json!({ "command": ["true"], "count": 3 })).await;
    app.pass("1min").await;
    assert_eq!((executor.take().await.len(), app.list("/executors").await.len()), (0, 1));
    app.post("/groups/g/launch", json!({ "count": 1 })).await.expect_problem(409, "group_paused");

    app.patch("/groups/g", json!({ "paused": null, "dynamic_allocation": { "enabled": false } }))
        .await
        .expect(200);
    assert_eq!(executor.take().await.len(), 1);
}

#[tokio::test]
async fn max_running_bounds_the_demand() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let gate = Gate::new(&app, "gate");
    app.submit(json!({ "max_running": 2, "stages": [{ "name": "s", "command": gate.command("true"), "count": 50 }] })).await;
    gate.arrivals(2).await;
    app.pass("1min").await;
    assert_eq!(
        (app.list("/executors").await.len(), app.read("/groups/g/status").await["backlog"].take()),
        (2, json!(0))
    );
}
