use nix::sys::signal::Signal;

use crate::harness::*;

/// Runs one task on each of `count` executors at the same time, so that each holds one partition.
async fn spread(app: &TestApp, count: usize) -> String {
    let gate = Gate::new(app, "spread");
    let stage = json!({ "name": "s", "command": gate.command("echo {index}; head -c 300000 /dev/urandom | od"), "count": count });
    let job = app.submit(json!({ "result_ttl": "never", "stages": [stage] })).await;
    gate.arrivals(count).await;
    gate.open();
    job
}

fn slow_to_shrink(max_parallelism: usize) -> Value {
    local_group(
        json!({ "max_parallelism": max_parallelism, "surplus_idle_timeout": "never", "executor_idle_timeout": "10min" }),
    )
}

#[tokio::test]
async fn eight_holders_of_an_unread_result_shrink_to_one_and_then_to_zero() {
    let app = TestApp::with_group(slow_to_shrink(8)).await;
    let job = spread(&app, 8).await;
    let before = app.result(&job).await;
    let holders = format!("/executors?dataset={}", text(&app.read(&job).await["stages"][0]["dataset"]));
    assert_eq!(each(app.list(&holders).await, "partitions"), json!(vec![1; 8]));

    app.pass("10min").await;
    app.settles_at(1).await;
    assert_eq!((each(app.list(&holders).await, "partitions"), app.partition_files().len()), (json!([8]), 8));
    assert!(app.result(&job).await == before);
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 8]));
    assert_eq!(app.list("/events?kind=hand_off_started").await.len(), 7, "each partition moves once");

    app.delete(&format!("{job}/data")).await.expect(202);
    app.settles_at(0).await;
    assert_eq!(app.partition_files().len(), 0);
}

/// Fault 10.
#[tokio::test]
async fn after_three_idle_timeouts_every_partition_is_still_readable_on_fewer_executors() {
    let app = TestApp::with_group(local_group(json!({ "max_parallelism": 3, "spare_executors": 1 }))).await;
    let job = spread(&app, 3).await;
    app.ends(&job, "succeeded").await;
    for _ in 0..3 {
        app.pass("1min").await;
    }
    let last = app.settles_at(1).await.remove(0).replace("/executors/", "");
    let dataset = app.dataset_of(&job, 0).await;
    assert_eq!(each(app.list(&format!("{dataset}/partitions")).await, "executors"), json!(vec![[last]; 3]));
    for index in 0..3 {
        assert!(
            app.get(&format!("{dataset}/partitions/{index}")).await.text().starts_with(&format!("{index}\n"))
        );
    }
}

#[tokio::test]
async fn with_on_idle_hold_an_executor_stays_with_its_data() {
    let app = TestApp::with_group(slow_to_shrink(2)).await;
    app.patch("/groups/g", json!({ "data": { "on_idle": "hold" } })).await.expect(200);
    app.ends(&spread(&app, 2).await, "succeeded").await;
    app.pass("1h").await;
    for executor in app.settles_at(2).await {
        assert!(text(&app.read(&executor).await["explanation"]).ends_with("on_idle is hold."));
    }
    app.patch("/groups/g", json!({ "data": null })).await.expect(200);
    app.settles_at(1).await;
}

#[tokio::test]
async fn an_operators_drain_of_the_only_holder_gets_a_peer_launched() {
    let app = TestApp::with_group(local_group(json!({ "max_parallelism": 1 }))).await;
    let job = spread(&app, 1).await;
    let (before, holder) = (app.result(&job).await, app.settles_at(1).await.remove(0));

    app.post(&format!("{holder}/drain"), json!({})).await.expect(202);
    assert_eq!(app.reaches(&holder, "gone").await["gone_reason"], "drained");
    assert!(app.result(&job).await == before);
    assert_eq!(app.list("/executors").await.len(), 2);
}

#[tokio::test]
async fn with_no_peer_an_operators_drain_loses_the_data_at_its_deadline_and_not_before() {
    let app = TestApp::with_executors(1, 1).await;
    let job = spread(&app, 1).await;
    app.ends(&job, "succeeded").await;
    let draining = app.post(&format!("{}/drain", app.settles_at(1).await[0]), json!({})).await.expect(202);
    assert!(
        text(&draining["explanation"])
            .ends_with("1 partition to be released, or for a peer that can take data.")
    );
    app.pass("10min").await;
    app.result(&job).await;

    app.pass("5min").await;
    assert!(
        app.get(&format!("{job}/result"))
            .await
            .expect_problem(410, "partition_lost")
            .contains("its drain timed out")
    );
}

/// Fault 4.
#[tokio::test]
async fn on_sigterm_an_executor_takes_nothing_new_finishes_hands_off_and_exits() {
    let app = TestApp::with_external_group().await;
    let (mut process, leaving) =
        app.start_executor(app.executor_command(&app.url, "spot").env("SLACKWATER_SLOTS", "2")).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo precious"), "max_attempts": 1 })).await;
    gate.arrivals(1).await;

    process.signal(Signal::SIGTERM);
    assert!(
        text(&app.reaches(&leaving, "draining").await["explanation"])
            .starts_with("Draining at its own request")
    );
    app.delete(&format!("{leaving}/drain")).await.expect_problem(409, "executor_leaving");
    let later = app.submit_stage(json!({ "command": ["true"], "output": false })).await;
    gate.open();
    app.ends(&job, "succeeded").await;
    assert_eq!(app.outcomes(&later).await, json!([[]]));

    let _peer = app.external_executor("peer").await;
    assert!(process.exit().await.success());
    assert_eq!(app.reaches(&leaving, "gone").await["gone_reason"], "drained");
    assert_eq!(
        (app.result(&job).await.as_str(), app.outcomes(&job).await),
        ("precious\n", json!([["succeeded"]]))
    );
}

#[tokio::test]
async fn a_second_signal_ends_an_executor_at_once() {
    let app = TestApp::with_external_group().await;
    let (mut process, executor) = app.external_executor("hasty").await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("true") })).await;
    gate.arrivals(1).await;
    process.signal(Signal::SIGINT);
    app.reaches(&executor, "draining").await;
    process.signal(Signal::SIGINT);
    assert!(process.exit().await.success());
    assert_eq!(app.outcomes(&job).await, json!([["interrupted"]]));
}

#[tokio::test]
async fn a_damaged_partition_is_not_handed_off() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(json!({ "command": ["echo", "right"] })).await;
    app.ends(&job, "succeeded").await;
    std::fs::write(&app.partition_files()[0], "wrong\n").unwrap();
    let holder = app.settles_at(1).await.remove(0);
    app.launch(1).await;
    app.post(&format!("{holder}/drain"), json!({})).await.expect(202);

    assert_eq!(app.reaches(&app.dataset_of(&job, 0).await, "released").await["release_reason"], "corrupted");
    app.reaches(&holder, "gone").await;
    assert_eq!(app.partition_files().len(), 0);
}

#[tokio::test]
async fn a_copy_goes_only_to_a_peer_that_can_take_it_and_to_another_if_that_fails() {
    let app = TestApp::with_external_group().await;
    let mut holder = Scripted::register(&app, 1).await;
    app.submit_stage(json!({ "command": ["true"] })).await;
    let task = holder.take().await.remove(0);
    holder.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    let able =
        json!({ "group": "g", "slots": 1, "data_url": "http://127.0.0.1:9", "capabilities": ["copy"] });
    let (mut unable, mut full) =
        (Scripted::register(&app, 1).await, Scripted::register_as(&app, able.clone()).await);
    let (mut first, mut second) =
        (Scripted::register_as(&app, able.clone()).await, Scripted::register_as(&app, able).await);
    let no_room = json!({ "disk_free_bytes": 0 });
    full.sync(no_room.clone()).await;

    app.post(&format!("{}/drain", holder.path), json!({})).await.expect(202);
    assert_eq!(
        (unable.sync(json!({})).await["copy"].take(), full.sync(no_room).await["copy"].take()),
        (json!([]), json!([]))
    );
    let mut source = Scripted::copy(&task);
    source["url"] = json!(format!(
        "http://127.0.0.1:9/partitions/{}/0?version={}",
        text(&source["dataset"]),
        text(&task["attempt"])
    ));
    source["key"] = holder.registered["data_key"].clone();
    assert_eq!(first.sync(json!({})).await["copy"], json!([source]));

    first.sync(json!({ "copy_failed": [Scripted::copy(&task)], "disk_free_bytes": 0 })).await;
    app.round().await;
    assert_eq!(second.sync(json!({})).await["copy"], json!([source]));
    assert_eq!(holder.sync(json!({})).await["state"], "draining");
    second.sync(json!({ "stored": [Scripted::copy(&task)] })).await;
    app.round().await;
    assert_eq!(holder.sync(json!({})).await["state"], "stopping");
}

#[tokio::test]
async fn draining_a_host_says_what_it_comes_to_and_a_dry_run_changes_nothing() {
    let app = TestApp::with_external_group().await;
    app.put("/groups/lone", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let on = |host, group| json!({ "group": group, "host": host, "slots": 1, "data_url": "http://127.0.0.1:9", "capabilities": ["copy"] });
    let mut executors = Vec::new();
    for (host, group, dataset) in
        [("old", "g", "a"), ("old", "g", "b"), ("old", "lone", "c"), ("new", "g", "d")]
    {
        let mut executor = Scripted::register_as(&app, on(host, group)).await;
        executor
            .sync(json!({ "stored": [{ "dataset": dataset, "index": 0, "total": 1, "bytes": 10 }] }))
            .await;
        executors.push(executor);
    }
    app.submit_stage(json!({ "command": ["true"] })).await;
    executors[0].take().await;

    let forecast = app.post("/drains?dry_run=true", json!({ "host": "old" })).await.expect(200);
    assert_eq!(
        forecast["summary"],
        "Draining 3 executors moves 2 partitions. At the deadline it interrupts up to 1 task and loses 1 partition."
    );
    assert_eq!(each(forecast["executors"].clone(), "moved_bytes"), json!([10, 10, 0]));
    assert_eq!(each(forecast["executors"].clone(), "lost_datasets"), json!([[], [], ["c"]]));
    assert_eq!(app.list("/executors?state=draining").await.len(), 0);

    assert_eq!(
        app.post("/drains", json!({ "host": "old" })).await.expect(202)["executors"],
        forecast["executors"]
    );
    assert_eq!(each(app.list("/executors?state=draining").await, "host"), json!(["old", "old", "old"]));
    assert_eq!(each(executors[3].sync(json!({})).await["copy"].take(), "dataset"), json!(["a", "b"]));

    assert_eq!(app.post("/drains", json!({ "host": "typo" })).await.invalid_fields(), json!(["host"]));
    let one_unknown =
        json!({ "executors": [executors[3].registered["id"], "00000000-0000-0000-0000-000000000000"] });
    assert_eq!(app.post("/drains", one_unknown).await.invalid_fields(), json!(["executors[1]"]));
    assert_eq!(app.read(&executors[3].path).await["state"], "active");
}
