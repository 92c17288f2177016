use std::{collections::BTreeSet, os::unix::process::CommandExt};

use nix::sys::signal::Signal;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::harness::*;

async fn executor_ids(api: &Api) -> Value {
    each(api.list("/executors").await, "id")
}

/// Fault 3.
#[tokio::test]
async fn a_restart_replaces_nobody_and_no_change_of_the_spec_interrupts_a_task() {
    let mut app = TestApp::with_group(local_group(json!({}))).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo {index}"), "count": 4 })).await;
    gate.arrivals(4).await;
    let before = executor_ids(&app).await;
    app.restart().await;
    app.pass("1min").await;
    app.settles_at(4).await;
    assert_eq!(executor_ids(&app).await, before);

    app.patch("/groups/g", json!({ "launcher": { "env": { "NEW": "1" } } })).await.expect(200);
    app.patch("/groups/g", json!({ "dynamic_allocation": { "max_parallelism": 1 } })).await.expect(200);
    app.restart().await;
    app.pass("1h").await;
    assert!(!app.list("/executors?state=draining").await.is_empty());
    gate.open();
    assert_eq!(app.result(&job).await, "0\n1\n2\n3\n");
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 4]));
    let survivor = app.settles_at(1).await.remove(0);
    assert!(before.as_array().unwrap().iter().all(|old| !survivor.ends_with(text(old))));
}

/// Fault 5.
#[tokio::test]
async fn every_job_ends_by_itself_after_kill_9_of_the_server() {
    let mut app = TestApp::with_external_group().await;
    let proxy = Proxy::to(&app.url).await;
    let mut command = app.executor_command(&proxy.url, "e");
    let (_executor, _) = app.start_executor(command.env("SLACKWATER_SLOTS", "3")).await;
    let (gate, last) = (Gate::new(&app, "gate"), Gate::new(&app, "last"));
    let running = app.submit_stage(json!({ "command": gate.command("echo ran") })).await;
    let finishing = app.submit_stage(json!({ "command": last.command("echo finished") })).await;
    let opened = app.path("gate/open");
    let backing_off = app.submit_stage(json!({ "command": ["cat", opened], "max_attempts": 100 })).await;
    until("a task has failed", async || app.attempts(&backing_off).await[0]["outcome"] == "failed").await;
    let last_task = last.arrivals(1).await[0];

    // No answer that carries this job's task arrives, so it stays assigned and never starts.
    proxy.cut_at("never-told", 100_000);
    let stages = json!([{ "name": "s", "command": ["echo", "never-told"] }]);
    let assigned = app.submit(json!({ "priority": 1, "stages": stages })).await;
    until("it is assigned", async || app.attempts(&assigned).await[0]["is_open"] == true).await;
    let queued = app.submit_stage(json!({ "command": ["echo", "queued"], "count": 3 })).await;
    app.server.signal(Signal::SIGSTOP);
    last.open();
    until("a job's last task has ended", async || !is_alive(last_task)).await;
    app.server.kill();

    proxy.cut_at("", 0);
    gate.open();
    app.restart().await;
    let results = [
        (running, "ran\n"),
        (finishing, "finished\n"),
        (assigned, "never-told\n"),
        (queued, "queued\nqueued\nqueued\n"),
    ];
    for (job, result) in results {
        assert_eq!(app.result(&job).await, result);
        assert_eq!(app.outcomes(&job).await[0], json!(["succeeded"]));
    }
    app.ends(&backing_off, "succeeded").await;
}

/// Fault 8.
#[tokio::test]
async fn an_outage_of_the_server_and_then_of_postgres_costs_no_task_no_data_and_no_launch() {
    let mut app =
        TestApp::with_group(local_group(json!({ "max_parallelism": 2, "min_parallelism": 2 }))).await;
    let stages = json!([{ "name": "s", "command": ["echo", "kept"] }]);
    let held = app.submit(json!({ "result_ttl": "80s", "stages": stages })).await;
    app.ends(&held, "succeeded").await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo {index}"), "count": 2 })).await;
    gate.arrivals(2).await;
    let before = executor_ids(&app).await;

    app.server.kill();
    app.pass_in_outage("90s").await;
    app.restart().await;
    app.patch("/groups/g", json!({})).await.expect(200);

    let mut clock = app.database.hold_open("COMMIT").await;
    app.database.set_reachable(false).await;
    for reply in [app.get("/jobs").await, app.patch("/groups/g", json!({})).await, app.visit("/readyz").await]
    {
        reply.expect_problem(503, "unavailable");
        assert_eq!(reply.header("retry-after"), "1");
    }
    app.visit("/healthz").await.expect(200);
    sqlx::raw_sql("SELECT setval('clock_offset_ms', 180000)").execute(&mut clock).await.unwrap();
    gate.open();
    app.database.set_reachable(true).await;
    until("it has recovered", async || app.patch("/groups/g", json!({})).await.status == 200).await;

    assert_eq!([app.result(&job).await, app.result(&held).await], ["0\n1\n", "kept\n"]);
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["succeeded"]]));
    assert_eq!(executor_ids(&app).await, before);
    app.settles_at(2).await;
}

#[tokio::test]
async fn a_database_that_goes_silent_gives_503_and_not_a_request_that_hangs() {
    let app = TestApp::with_external_group().await;
    let proxy = Proxy::to_database(&app.database.url).await;
    let (_server, other) = app.replica_through(&proxy.url).await;
    let mut executor = Scripted::register(&other, 1).await;
    proxy.set(Weather::Stalled);
    let (read, sync, readiness) =
        tokio::join!(other.get("/jobs"), executor.try_sync(json!({})), other.visit("/readyz"));
    for reply in [read, sync, readiness] {
        reply.expect_problem(503, "unavailable");
    }
    proxy.abandon_connections();
    proxy.set(Weather::Clear);
    until("it has recovered", async || {
        other.get("/jobs").await.status == 200 && executor.try_sync(json!({})).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn the_sweep_removes_what_no_row_accounts_for_and_shows_in_readyz_while_it_fails() {
    let app = TestApp::start(&["--heartbeat-timeout", "1s"]).await;
    let (root, home) = (app.path("data/executors"), app.path("stray"));
    std::fs::create_dir_all(home.join("work")).unwrap();
    let log = std::fs::File::create(home.join("executor.log")).unwrap();
    log.lock().unwrap();
    let mut stray =
        std::process::Command::new("sleep").arg("600").stdout(log).process_group(0).spawn().unwrap();
    std::fs::write(home.join("pid"), stray.id().to_string()).unwrap();

    std::fs::remove_dir(&root).unwrap();
    std::fs::write(&root, "not a directory").unwrap();
    let readiness = async || app.visit("/readyz").await.text().to_owned();
    until("the failure shows", async || readiness().await.contains("failing and retried: sweeping")).await;
    std::fs::remove_file(&root).unwrap();
    std::fs::create_dir(&root).unwrap();
    std::fs::rename(&home, root.join("01900000-0000-7000-8000-000000000000")).unwrap();
    until("the stray process is ended", async || stray.try_wait().unwrap().is_some()).await;
    until("its files are gone", async || std::fs::read_dir(&root).unwrap().count() == 0).await;
    until("the loop works again", async || readiness().await == "ok\n").await;
}

/// Fault 15.
#[tokio::test]
async fn however_tasks_end_their_processes_die_and_their_slots_are_freed() {
    let allocation = json!({ "min_parallelism": 10, "max_parallelism": 50, "executor_parallelism": 10 });
    let app = TestApp::with_group(local_group(allocation)).await;
    let mut random = StdRng::seed_from_u64(15);
    let (mut pids, mut outcomes) = (Vec::new(), BTreeSet::new());
    for wave in 0..10 {
        // After a wave of failures an executor is doubted, and would get this one's tasks a minute apart.
        let trust =
            "UPDATE groups SET revision = revision + 1; UPDATE executors SET health = health - 'failures'";
        app.database.execute(trust).await;
        let mut jobs = Vec::new();
        for number in 0..5 {
            let (gate, fate) = (Gate::new(&app, &format!("gate-{wave}-{number}")), random.random_range(0..4));
            let fifo = app.path(&format!("gate-{wave}-{number}/fifo"));
            nix::unistd::mkfifo(&fifo, nix::sys::stat::Mode::S_IRWXU).unwrap();
            // It waits without using the processor, and has a child that must die with it.
            let script = format!(
                "sleep 600 & cd {}/arrived; : >$$; : >$!; : <../fifo; exit 1",
                fifo.parent().unwrap().display()
            );
            let stage = json!({ "name": "s", "command": ["sh", "-c", script], "count": 10, "max_attempts": 1, "timeout": if fate == 0 { "1h" } else { "100d" } });
            jobs.push((
                app.submit(json!({ "on_failure": "continue", "stages": [stage] })).await,
                fate,
                gate,
                fifo,
            ));
        }
        for (.., gate, _) in &jobs {
            gate.arrivals(20).await;
        }
        for (job, fate, _, fifo) in &jobs {
            let _writer =
                (*fate == 1).then(|| std::fs::File::options().read(true).write(true).open(fifo).unwrap());
            match fate {
                0 => {
                    until("it has timed out", async || {
                        app.pass("2h").await;
                        app.read(job).await["state"] == "failed"
                    })
                    .await
                }
                1 => drop(app.ends(job, "failed").await),
                2 => drop(app.post(&format!("{job}/cancel"), json!({})).await.expect(200)),
                _ => {
                    let is_open = |attempt: &Value| attempt["is_open"] == true;
                    let open = async || {
                        app.attempts(job).await.as_array().unwrap().iter().find(|it| is_open(it)).cloned()
                    };
                    let executor =
                        format!("/executors/{}", text(&eventually("it runs", open).await["executor"]));
                    kill(app.pid_of(&executor).await, Signal::SIGKILL);
                    app.reaches(&executor, "gone").await;
                    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
                }
            }
        }
        for (job, _, gate, _) in jobs {
            outcomes.extend(
                app.outcomes(&job)
                    .await
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|attempts| text(&attempts[0]).to_owned()),
            );
            pids.extend(gate.arrived());
        }
        // Only this wave's are looked for, since a process id may be used again later.
        let is_ours = |pid: &u32| processes_mentioning(&app.path("")).contains(pid);
        until("their processes are dead", async || !pids.iter().any(|pid| is_alive(*pid) && is_ours(pid)))
            .await;
        assert!(std::mem::take(&mut pids).len() >= 100);
    }
    assert_eq!(Vec::from_iter(outcomes), ["cancelled", "failed", "lost", "timed_out"]);
    app.settles_at(1).await;
    assert_eq!(
        app.read("/groups/g/status").await["slots"],
        json!({ "active": 10, "booting": 0, "draining": 0, "busy": 0 })
    );
}

/// Fault 20.
#[tokio::test]
async fn a_group_whose_launches_hang_holds_up_no_other_and_says_why() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let mut stuck = local_group(json!({ "boot_timeout": "10min" }));
    stuck["launcher"]["command"] = json!(["sh", "-c", "trap '' TERM; exec sleep 600"]);
    app.put("/groups/stuck", stuck).await.expect(201);
    app.submit(json!({ "group": "stuck", "stages": [{ "name": "s", "command": ["true"], "count": 2 }] }))
        .await;
    let status = async || app.read("/groups/stuck/status").await;
    let reason = "2 slots for 2 tasks: waiting up to 10min for 2 executors to register.";
    until("it says what it waits for", async || status().await["explanation"] == reason).await;
    assert_eq!(
        app.result(&app.submit_stage(json!({ "command": ["echo", "{index}"], "count": 2 })).await).await,
        "0\n1\n"
    );

    app.pass("11min").await;
    until("it gives up", async || {
        status().await["launch_error"] == "the executor did not register within 10min"
    })
    .await;
    // Their stops hang too now, since they ignore SIGTERM.
    assert_eq!(app.result(&app.submit_stage(json!({ "command": ["echo", "still"] })).await).await, "still\n");
}

#[tokio::test]
async fn a_database_that_has_become_read_only_is_left_until_it_can_write_again() {
    let app = TestApp::with_external_group().await;
    let mut session = app.database.hold_open("COMMIT").await;
    let mut alter = async |change: &str| {
        let alter =
            format!("DO $$BEGIN EXECUTE format('ALTER DATABASE %I {change}', current_database()); END$$");
        sqlx::raw_sql(sqlx::AssertSqlSafe(alter)).execute(&mut session).await.unwrap();
    };
    alter("SET default_transaction_read_only = on").await;
    app.database.set_reachable(false).await;
    app.database.set_reachable(true).await;
    let (readiness, write) = tokio::join!(app.visit("/readyz"), app.patch("/groups/g", json!({})));
    assert_eq!([readiness.status, write.status], [503; 2]);

    // Nor does it acknowledge what a crash could lose.
    alter("SET synchronous_commit = off").await;
    alter("RESET default_transaction_read_only").await;
    app.database
        .execute(
            "ALTER TABLE events ADD COLUMN durability text DEFAULT current_setting('synchronous_commit')",
        )
        .await;
    until("it writes again", async || app.patch("/groups/g", json!({ "paused": true })).await.status == 200)
        .await;
    assert_eq!(
        app.database.column("SELECT durability FROM events WHERE kind = 'group_changed'").await,
        ["on"]
    );
}

#[tokio::test]
async fn executors_outlast_a_load_balancer_that_is_down_while_the_server_runs() {
    let app = TestApp::start(&["--heartbeat-timeout", "6s"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let executors = [Scripted::register(&app, 1).await, Scripted::register(&app, 1).await];
    // Only the database is asked meanwhile, since a request would show that the server can be reached.
    let is_overdue = "SELECT 'yes' FROM groups, executors WHERE last_round_at > created_at + interval '7s'";
    until("the heartbeat timeout has passed", async || app.database.column(is_overdue).await.len() == 2)
        .await;
    let states = "SELECT state FROM executors";
    assert_eq!(app.database.column(states).await, ["active"; 2]);
    assert_eq!(app.reaches(&executors[0].path, "gone").await["gone_reason"], "heartbeat_expired");
}

#[tokio::test]
async fn a_server_whose_history_was_taken_back_by_a_failover_loads_the_group_again() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    // The same revision as the server knows, but committed at another time and with other content.
    let other_history =
        "UPDATE groups SET served_at = served_at + interval '1 ms'; UPDATE executors SET slots = 2";
    app.database.execute(other_history).await;
    app.submit_stage(json!({ "command": ["true"], "count": 3 })).await;
    assert_eq!(executor.take().await.len(), 2);
}
