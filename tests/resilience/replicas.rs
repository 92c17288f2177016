use nix::sys::signal::Signal;

use crate::harness::*;

/// Fault 2.
#[tokio::test]
async fn a_task_that_races_a_drain_on_another_replica_goes_elsewhere_or_finishes_first() {
    let app = TestApp::with_external_group().await;
    let (_server, other) = app.replica().await;
    let mut stand_by = Scripted::register(&other, 1).await;
    for round in 0..200 {
        let mut executor = Scripted::register(&app, 1).await;
        let parked = executor.park(&app, json!([])).await;
        let (drain, submitter) =
            (format!("{}/drain", executor.path), if round % 2 == 0 { &*app } else { &other });
        let stage = json!({ "command": ["true"], "output": false });
        let (drained, job) = tokio::join!(other.post(&drain, json!({})), submitter.submit_stage(stage));

        // Whatever the parked sync was told, the drain's own answer says whether it had the task by then.
        let had_it = drained.expect(202)["running"] == 1;
        let answer = parked.await.unwrap().expect(200);
        assert_eq!(answer["start"].as_array().unwrap().len(), usize::from(had_it), "{answer}");
        if had_it {
            assert_eq!(other.read(&executor.path).await["state"], "draining");
            executor.sync(json!({ "finished": [Scripted::success(&answer["start"][0])] })).await;
        } else {
            let task = stand_by.take().await.remove(0);
            stand_by.sync(json!({ "finished": [Scripted::success(&task)] })).await;
        }
        assert_eq!(other.outcomes(&job).await, json!([["succeeded"]]));
    }
}

#[tokio::test]
async fn a_replica_follows_the_journal_and_loads_the_group_only_without_it() {
    let app = TestApp::with_external_group().await;
    let (_server, other) = app.replica().await;
    let mut executor =
        Scripted::register_as(&other, json!({ "group": "g", "slots": 1, "name": "as registered" })).await;
    let mut busy = Scripted::register(&app, 1).await;

    // Only a server that loads the row can see this, and then takes the next sync for an old one.
    let tamper =
        "SELECT FROM groups FOR UPDATE; UPDATE executors SET seq = 1000 WHERE name = 'as registered'";
    app.database.execute(tamper).await;
    busy.sync(json!({})).await;
    executor.try_sync(json!({})).await.expect(200);

    app.database.execute(format!("{tamper}; UPDATE groups SET revision = revision + 1")).await;
    assert_eq!(executor.try_sync(json!({})).await.expect(409)["code"], "stale_sync");
}

#[tokio::test]
async fn the_other_replica_finishes_a_drain_whose_replica_was_killed() {
    let mut app = TestApp::with_executors(2, 1).await;
    let (_server, other) = app.replica().await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo survived") })).await;
    gate.arrivals(1).await;
    let busy = format!("/executors/{}", text(&app.attempts(&job).await[0]["executor"]));
    let deadline = app.post(&format!("{busy}/drain"), json!({})).await.expect(202)["drain_deadline"].take();
    let pid = app.pid_of(&busy).await;

    app.server.kill();
    assert_eq!(other.read(&busy).await["drain_deadline"], deadline);
    assert_eq!(
        other.result(&other.submit_stage(json!({ "command": ["echo", "flows"] })).await).await,
        "flows\n"
    );
    gate.open();
    assert_eq!(other.result(&job).await, "survived\n");
    assert_eq!(other.outcomes(&job).await, json!([["succeeded"]]));
    until("the drained executor exits", async || !is_alive(pid)).await;

    // Nobody can confirm its stop. That is waived once its server has been away for a heartbeat timeout.
    assert_eq!(other.read(&busy).await["state"], "stopping");
    let away = "UPDATE replicas SET present_since = present_since - interval '1h',
                seen_at = seen_at - interval '1h' * (url <> '{}')::integer";
    app.database.execute(away.replace("{}", &other.url)).await;
    assert_eq!(other.reaches(&busy, "gone").await["gone_reason"], "drained");
    assert!(app.home_of(&busy).exists());
    app.restart().await;
    until("the sweep removes its files", async || !app.home_of(&busy).exists()).await;
}

#[tokio::test]
async fn a_replica_that_freezes_in_mid_statement_loses_the_groups_lock() {
    let app = TestApp::with_external_group().await;
    let proxy = Proxy::to_database(&app.database.url).await;
    let (frozen, other) = app.replica_through(&proxy.url).await;
    let (_executor, _) =
        app.start_executor(&mut app.executor_command(&format!("{},{}", other.url, app.url), "e")).await;
    // The first one prepares the statement, so that the second is cut short where Postgres has no timeout.
    other.submit(json!({ "name": "first", "stages": [{ "name": "s", "command": ["true"] }] })).await;

    proxy.stall_at("group_changed", 1);
    let request = other.request(reqwest::Method::PATCH, "/groups/g").json(&json!({ "paused": true }));
    let unanswered = tokio::spawn(Reply::to(request));
    until("it holds the lock", async || proxy.has_stalled()).await;
    frozen.signal(Signal::SIGSTOP);
    assert_eq!(app.result(&app.submit_stage(json!({ "command": ["echo", "flows"] })).await).await, "flows\n");

    frozen.signal(Signal::SIGCONT);
    unanswered.await.unwrap().expect_problem(503, "unavailable");
    assert_eq!(other.read("/groups/g").await["effective"]["paused"], false);
    assert_eq!(
        other.result(&other.submit_stage(json!({ "command": ["echo", "again"] })).await).await,
        "again\n"
    );
}

/// A sync that is parked on `other` gets a task that is submitted to `app`.
async fn is_woken(app: &TestApp, other: &Api) {
    let mut executor = Scripted::register(other, 1).await;
    let parked = executor.park(other, json!([])).await;
    app.submit_stage(json!({ "command": ["true"] })).await;
    assert_eq!(parked.await.unwrap().expect(200)["start"].as_array().unwrap().len(), 1);
}

/// Fault 21. A sync parks for ten minutes here, so only a hint or the poll can answer it.
#[tokio::test]
async fn tasks_start_while_the_listener_is_killed_or_stalled_and_notifications_return() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let proxy = Proxy::to_database(&app.database.url).await;
    let (server, other) = app.replica_through(&proxy.url).await;
    let readiness = async || other.visit("/readyz").await.text().to_owned();
    let recoveries = || {
        server
            .stderr()
            .lines()
            .filter(|line| line.contains("works again") && line.contains("listening"))
            .count()
    };

    // It can only listen again once the proxy lets it.
    proxy.stall_at("LISTEN", 1000);
    let kill = "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE datname = current_database() AND query ~ '^LISTEN'";
    until("the listener is down", async || {
        app.database.column(kill).await;
        readiness().await.contains("listening")
    })
    .await;
    is_woken(&app, &other).await;
    proxy.stall_at("LISTEN", 0);
    until("a notification has arrived", async || readiness().await == "ok\n").await;

    let before = recoveries();
    proxy.abandon_connections();
    until("it has noticed the stall and listens again", async || recoveries() > before).await;
    until("it has replaced its other connections", async || {
        for _ in 0..20 {
            if other.patch("/groups/g", json!({})).await.status != 200 {
                return false;
            }
        }
        readiness().await == "ok\n"
    })
    .await;
    is_woken(&app, &other).await;
}

#[tokio::test]
async fn replicas_that_start_together_migrate_once() {
    let (database, dir) = (Database::create().await, tempfile::tempdir().unwrap());
    let mut servers = ["a", "b", "c"].map(|name| {
        let mut command =
            slackwater(&["serve", "--listen", "127.0.0.1:0", "--database-url", &database.url, "--data-dir"]);
        Process::spawn(command.arg(dir.path().join(name)))
    });
    for server in &mut servers {
        server.says("listening on ").await;
    }
    assert_eq!(database.column("SELECT count(*)::text FROM installation").await, ["1"]);
}
