use crate::harness::*;

#[tokio::test]
async fn an_answer_carries_every_field() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    assert_eq!(executor.registered["heartbeat_interval_ms"], 5000);
    let stage = json!({ "command": ["wc", "-l", "{item}"], "items": ["/a.txt", "/b.txt"], "payload": { "n": [1.5] }, "timeout": "1h" });
    let job = app.read(&app.submit_stage(stage).await).await;

    let answer = executor.sync(json!({ "a_field_of_the_future": 1 })).await;
    let start = json!({
        "attempt": answer["start"][0]["attempt"], "job": job["id"], "stage": "s", "index": 0, "item": "/a.txt",
        "command": ["wc", "-l", "/a.txt"], "env": {}, "cwd": null, "payload": { "n": [1.5] }, "timeout_ms": 3_600_000,
        "has_inputs": false, "output": { "dataset": job["stages"][0]["dataset"], "index": 0, "total": 2 },
    });
    let expected = json!({ "state": "active", "start": [start], "cancel": [], "delete": [], "copy": [], "rejected": [], "send_inventory": false });
    assert_eq!(answer, expected);
}

#[tokio::test]
async fn a_stale_sync_changes_nothing_and_a_repeated_result_is_harmless() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 2 })).await;
    let first = executor.sync(json!({ "seq": 5 })).await["start"][0].take();

    let failure = json!({ "seq": 4, "finished": [{ "attempt": first["attempt"], "outcome": "failed" }] });
    executor.try_sync(failure).await.expect_problem(409, "stale_sync");
    for seq in [6, 6, 7] {
        executor.sync(json!({ "seq": seq, "finished": [Scripted::success(&first)] })).await;
    }
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], [null]]));
    assert_eq!(app.read(&job).await["stages"][0]["tasks"]["succeeded"], 1);
}

#[tokio::test]
async fn a_result_counts_only_from_the_executor_that_has_the_attempt() {
    let app = TestApp::with_external_group().await;
    let (mut owner, mut other) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let task = owner.take().await.remove(0);

    other.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    other
        .api
        .post(&format!("{}/sync", owner.path), json!({ "seq": 9 }))
        .await
        .expect_problem(403, "forbidden");
    let attempt = format!("/attempts/{}", text(&task["attempt"]));
    other.api.get(&attempt).await.expect_problem(403, "forbidden");
    assert_eq!(
        (owner.api.read(&attempt).await["is_open"].take(), app.outcomes(&job).await),
        (json!(true), json!([[null]]))
    );
}

/// Fault 6.
#[tokio::test]
async fn an_unlisted_task_is_requeued_and_a_hung_one_times_out() {
    let app = TestApp::with_external_group().await;
    let (mut forgetful, mut hanging) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
    let forgotten = app.submit_stage(json!({ "command": ["true"], "max_attempts": 1 })).await;
    let first = each(forgetful.take().await, "attempt");
    let hung = app.submit_stage(json!({ "command": ["true"], "max_attempts": 1, "timeout": "10min" })).await;
    let hung_attempt = each(hanging.take().await, "attempt");
    forgetful.sync(json!({ "running": first })).await;
    assert_eq!(each(forgetful.take().await, "attempt"), first, "while it is young it is sent again");

    app.pass("11min").await;
    assert_eq!(forgetful.take().await.len(), 0, "for a while it waits for the other executor");
    app.pass("10s").await;
    assert_ne!(each(forgetful.take().await, "attempt"), first);
    let attempts = app.attempts(&forgotten).await;
    assert_eq!(each(attempts.clone(), "outcome"), json!(["lost", null]));
    assert!(text(&attempts[0]["error"]).ends_with("no longer lists it"));

    assert_eq!(hanging.sync(json!({ "running": hung_attempt })).await["cancel"], hung_attempt);
    assert_eq!(
        app.ends(&hung, "failed").await["error"],
        format!(
            "task 0 of stage s failed after 1 attempt: timed out after 10min (on executor {})",
            text(&app.read(&hanging.path).await["name"])
        )
    );
    assert_eq!(app.outcomes(&hung).await, json!([["timed_out"]]));
}

/// Fault 9. Both attempts write on one disk: the loser is scripted through the winner's executor.
#[tokio::test]
async fn of_two_overlapping_attempts_only_the_winners_copy_counts_and_stays() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 2).await;
    let job = app.submit_stage(json!({ "command": ["true"], "timeout": "1min" })).await;
    let loser = executor.take().await.remove(0);
    app.pass("2min").await;
    app.pass("1s").await;
    let winner = executor.sync(json!({ "running": [loser["attempt"]] })).await["start"][0].take();
    executor.sync(json!({ "running": [loser["attempt"]], "finished": [Scripted::success(&winner)] })).await;

    let late = json!({ "attempt": loser["attempt"], "outcome": "succeeded", "output": { "bytes": 99 } });
    assert_eq!(executor.sync(json!({ "finished": [late] })).await["send_inventory"], true);
    let answer =
        executor.sync(json!({ "inventory": [Scripted::copy(&loser), Scripted::copy(&winner)] })).await;
    assert_eq!(answer["delete"], json!([Scripted::copy(&loser)]));
    executor.sync(json!({ "removed": answer["delete"] })).await;

    let dataset = app.read(&app.dataset_of(&job, 0).await).await;
    assert_eq!((text(&dataset["state"]), &dataset["bytes"]), ("complete", &json!(1)));
    assert_eq!(app.outcomes(&job).await, json!([["timed_out", "succeeded"]]));
}

/// Fault 9 again, with real processes: the loser outlives its SIGTERM and writes last.
#[tokio::test]
async fn readers_get_the_winners_bytes_when_the_loser_finishes_later() {
    let app = TestApp::with_external_group().await;
    let (frozen, _) = app.external_executor("frozen").await;
    let gate = Gate::new(&app, "gate");
    let script =
        format!("if mkdir first; then trap '' TERM; {}; else echo winner; fi", gate.script("echo loser"));
    let job = app
        .submit_stage(json!({ "command": ["sh", "-c", script], "cwd": app.path(""), "timeout": "10min" }))
        .await;
    let loser = gate.arrivals(1).await[0];
    frozen.signal(nix::sys::signal::Signal::SIGSTOP);
    app.post(&format!("{}/drain", app.settles_at(1).await[0]), json!({ "timeout": "1h" })).await.expect(202);
    let _winner = app.external_executor("winner").await;
    app.pass("11min").await;
    assert_eq!(app.result(&job).await, "winner\n");

    gate.open();
    until("the loser has written", async || !is_alive(loser)).await;
    frozen.signal(nix::sys::signal::Signal::SIGCONT);
    until("the loser has cleaned up", async || files_under(&app.path("frozen")).is_empty()).await;
    assert_eq!((app.result(&job).await.as_str(), app.partition_files().len()), ("winner\n", 1));
}

#[tokio::test]
async fn a_copy_of_an_open_attempt_is_neither_counted_nor_deleted() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let (task, dataset) = (executor.take().await.remove(0), app.dataset_of(&job, 0).await);

    let answer =
        executor.sync(json!({ "running": [task["attempt"]], "inventory": [Scripted::copy(&task)] })).await;
    assert_eq!((&answer["delete"], &app.read(&dataset).await["registered"]), (&json!([]), &json!(0)));
    let answer = executor
        .sync(json!({ "finished": [Scripted::success(&task)], "inventory": [Scripted::copy(&task)] }))
        .await;
    assert_eq!((&answer["delete"], &app.read(&dataset).await["registered"]), (&json!([]), &json!(1)));
}

#[tokio::test]
async fn a_silent_executor_expires_late_but_never_early() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut silent = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"], "max_attempts": 1 })).await;
    silent.take().await;

    app.pass_with_silence_from("58min", &[&silent.path]).await;
    assert_eq!(app.read(&silent.path).await["state"], "active");
    app.pass_with_silence_from("2min", &[&silent.path]).await;
    assert_eq!(app.reaches(&silent.path, "gone").await["gone_reason"], "heartbeat_expired");
    silent.try_sync(json!({})).await.expect_problem(410, "executor_gone");
    Scripted::register(&app, 1).await.take().await;
    assert_eq!(app.outcomes(&job).await, json!([["lost", null]]));
}

#[tokio::test]
async fn an_outage_counts_toward_no_deadline() {
    let mut app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 2).await;
    let finished = app.submit_stage(json!({ "command": ["true"] })).await;
    let running = app.submit_stage(json!({ "command": ["true"], "timeout": "5min" })).await;
    let tasks = executor.take().await;
    executor
        .sync(json!({ "running": [tasks[1]["attempt"]], "finished": [Scripted::success(&tasks[0])] }))
        .await;
    app.post(&format!("{}/drain", executor.path), json!({ "timeout": "10min" })).await.expect(202);

    app.server.kill();
    app.pass_in_outage("1h").await;
    app.restart().await;
    app.patch("/groups/g", json!({})).await.expect(200);
    app.restart().await;
    app.round().await;
    assert_eq!(app.read(&executor.path).await["state"], "draining");
    assert_eq!(app.outcomes(&running).await, json!([[null]]));
    assert_eq!(app.read(&app.dataset_of(&finished, 0).await).await["state"], "complete");

    app.pass("11min").await;
    assert_eq!(app.outcomes(&running).await, json!([["timed_out"]]));
    assert_eq!(app.read(&app.dataset_of(&finished, 0).await).await["release_reason"], "expired");
}

#[tokio::test]
async fn what_postgres_would_refuse_is_cleaned_or_refused_before_it_joins_a_batch() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 2).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 2, "max_attempts": 1 })).await;
    let tasks = executor.take().await;

    for (body, field) in [
        (json!({ "seq": 0 }), "seq"),
        (json!({ "seq": u64::MAX }), "seq"),
        (json!({ "running": ["x"] }), "running[0]"),
        (json!({ "finished": [{ "attempt": tasks[0]["attempt"] }] }), "finished[0].outcome"),
    ] {
        assert_eq!(executor.try_sync(body).await.invalid_fields(), json!([field]));
    }
    let finished = json!([
        { "attempt": tasks[0]["attempt"], "outcome": "failed", "error": "a\0b", "log": "\0" },
        { "attempt": tasks[1]["attempt"], "outcome": "succeeded", "output": { "bytes": u64::MAX } },
    ]);
    executor.sync(json!({ "finished": finished, "disk_free_bytes": u64::MAX, "leaving_in_ms": u64::MAX, "wait_ms": u64::MAX })).await;
    let error = app.ends(&job, "failed").await["error"].take();
    assert!(
        text(&error).contains("a\u{fffd}b (on executor g-") && text(&error).contains("); see /attempts/")
    );
    assert_eq!(app.outcomes(&job).await, json!([["failed"], ["failed"]]));
    let registration = json!({ "group": "g", "slots": 0, "name": "a\0", "data_url": "file:///etc" });
    assert_eq!(
        app.post("/executors", registration).await.invalid_fields(),
        json!(["slots", "name", "data_url"])
    );
}

#[tokio::test]
async fn a_request_that_postgres_refuses_fails_alone() {
    let mut app = TestApp::with_external_group().await;
    app.database.execute("ALTER TABLE executors ADD CHECK (name <> 'poison')").await;
    let names = (0..30).map(|number| if number == 20 { "poison" } else { "fine" });
    let registrations =
        names.map(|name| app.post("/executors", json!({ "group": "g", "slots": 1, "name": name })));

    let mut replies = futures_util::future::join_all(registrations).await;
    let detail = replies.remove(20).expect_problem(500, "internal");
    assert!(replies.iter().all(|reply| reply.status == 201));
    assert_eq!(app.list("/executors").await.len(), 29);
    let id = detail.trim_end_matches('.').rsplit(' ').next().unwrap();
    assert!(
        !detail.contains("constraint")
            && app.server.stderr().lines().any(|line| line.contains(id) && line.contains("constraint"))
    );
    // A fresh log, since the teardown fails on any error in it.
    app.restart().await;
}

#[tokio::test]
async fn parked_syncs_hear_of_a_release_and_a_drain_that_others_asked_for() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let (mut holder, mut other) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
    holder.sync(json!({ "stored": [{ "dataset": "d", "index": 0, "total": 1, "bytes": 1 }] })).await;
    let (holding, idle) = (holder.park(&app, json!([])).await, other.park(&app, json!([])).await);

    app.delete("/datasets/d").await.expect(202);
    until("the holder is answered", async || holding.is_finished()).await;
    assert_eq!(holding.await.unwrap().expect(200)["delete"][0]["dataset"], "d");
    assert!(!idle.is_finished());
    app.post(&format!("{}/drain", other.path), json!({})).await.expect(202);
    until("the other is answered", async || idle.is_finished()).await;
    assert_ne!(idle.await.unwrap().expect(200)["state"], "active");
}
