use nix::sys::signal::Signal;

use crate::harness::*;

fn launcher(command: Value) -> Value {
    json!({ "launcher": { "command": command } })
}

async fn group_launching(app: &TestApp, command: Value, allocation: Value) {
    let mut spec = local_group(allocation);
    json_patch::merge(&mut spec, &launcher(command));
    app.put("/groups/g", spec).await.expect(201);
}

/// Fault 14.
#[tokio::test]
async fn slow_boots_and_a_restart_cause_no_extra_launch() {
    let mut app = TestApp::start(&[]).await;
    let (booting, working) = (Gate::new(&app, "boot"), Gate::new(&app, "work"));
    group_launching(
        &app,
        booting.command(&format!("exec '{BINARY}' executor start")),
        json!({ "max_parallelism": 10 }),
    )
    .await;
    let job =
        app.submit_stage(json!({ "command": working.command("true"), "count": 3, "output": false })).await;
    booting.arrivals(3).await;

    for round in 0..10 {
        app.pass("5s").await;
        if round == 5 {
            app.restart().await;
        }
    }
    assert_eq!(app.read("/groups/g/status").await["slots"]["booting"], 3);
    booting.open();
    working.arrivals(3).await;
    working.open();
    app.ends(&job, "succeeded").await;

    app.settles_at(0).await;
    assert_eq!((app.list("/executors").await.len(), booting.arrived().len()), (3, 3));
    assert!(!booting.arrived().into_iter().any(is_alive));
}

/// Fault 17.
#[tokio::test]
async fn a_command_that_exits_at_once_backs_off_and_recovers_when_corrected() {
    let app = TestApp::start(&[]).await;
    group_launching(
        &app,
        json!(["sh", "-c", "echo no such licence >&2; exit 3"]),
        json!({ "max_parallelism": 1 }),
    )
    .await;
    let job = app.submit_stage(json!({ "command": ["echo", "at last"] })).await;
    assert_eq!(launch_error(&app, "").await, "the executor exited with code 3: no such licence");

    let failures = async || app.list("/events?kind=launch_failed").await;
    while let seen @ ..8 = failures().await.len() {
        app.pass(&format!("{}s", 1 << (seen - 1))).await;
        until("it fails again", async || failures().await.len() > seen).await;
    }
    let delays = failures().await.into_iter().rev().map(|event| {
        text(&event["message"])
            .split([':'])
            .next()
            .unwrap()
            .replace("A launch failed, so the next waits ", "")
    });
    assert_eq!(delays.collect::<Vec<_>>(), ["1s", "2s", "4s", "8s", "16s", "32s", "1min 4s", "2min"]);
    app.round().await;
    assert_eq!(app.list("/executors").await.len(), 8);
    assert!(text(&app.read("/groups/g/status").await["explanation"]).contains("launches fail (8 in a row)"));

    app.patch("/groups/g", launcher(Value::Null)).await.expect(200);
    assert_eq!(app.list("/executors").await.len(), 9);
    assert_eq!(app.read("/groups/g/status").await["launch_error"], Value::Null);
    assert_eq!(app.result(&job).await, "at last\n");
}

#[tokio::test]
async fn a_command_that_cannot_be_run_shows_why_and_leaves_nothing() {
    let app = TestApp::start(&[]).await;
    group_launching(&app, json!(["/no/such/executor"]), json!({ "enabled": false })).await;
    app.launch(2).await;
    assert!(launch_error(&app, "").await.starts_with("cannot run /no/such/executor: No such file"));
    app.settles_at(0).await;
    assert_eq!(each(app.list("/executors").await, "gone_reason"), json!(["launch_failed", "launch_failed"]));
    assert_eq!(std::fs::read_dir(app.path("data/executors")).unwrap().count(), 0);
}

#[tokio::test]
async fn an_executor_that_never_registers_is_stopped_at_the_boot_timeout() {
    let app = TestApp::start(&[]).await;
    let booting = Gate::new(&app, "boot");
    group_launching(&app, booting.command("true"), json!({ "enabled": false, "boot_timeout": "10min" }))
        .await;
    app.launch(1).await;
    let pid = booting.arrivals(1).await[0];

    app.pass("10min").await;
    assert_eq!(launch_error(&app, "").await, "the executor did not register within 10min");
    app.settles_at(0).await;
    assert_eq!(each(app.list("/executors").await, "gone_reason"), json!(["boot_timeout"]));
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn a_launch_token_registers_its_one_executor_until_the_first_sync() {
    let app = TestApp::start(&[]).await;
    let told = app.path("told");
    let tell = format!(
        "echo $SLACKWATER_TOKEN $SLACKWATER_URL $SLACKWATER_GROUP $SLACKWATER_SLOTS >'{}'; exec sleep 600",
        told.display()
    );
    group_launching(&app, json!(["sh", "-c", tell]), json!({ "enabled": false, "executor_parallelism": 2 }))
        .await;
    app.launch(1).await;
    let told = eventually("it tells", async || {
        std::fs::read_to_string(&told).ok().filter(|told| told.ends_with('\n'))
    })
    .await;
    let (token, rest) = told.split_once(' ').unwrap();
    assert_eq!(rest, format!("{} g 2\n", app.url));

    let launched = app.with_token(token);
    launched.get("/groups").await.expect_problem(403, "forbidden");
    assert_eq!(
        launched.post("/executors", json!({ "group": "g", "slots": 3 })).await.invalid_fields(),
        json!(["slots"])
    );
    let (first, mut again) = (Scripted::register(&launched, 2).await, Scripted::register(&launched, 2).await);
    assert_eq!((&first.registered, app.settles_at(1).await), (&again.registered, vec![first.path.clone()]));
    launched
        .post(&format!("{}/sync", first.path), json!({ "seq": 1 }))
        .await
        .expect_problem(403, "forbidden");

    again.sync(json!({})).await;
    launched
        .post("/executors", json!({ "group": "g", "slots": 2 }))
        .await
        .expect_problem(409, "already_registered");
}

/// Fault 24.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_task_that_kills_its_executor_fails_for_good_and_the_rest_finish() {
    let app = TestApp::with_group(local_group(json!({ "executor_parallelism": 2 }))).await;
    // The task's parent is its minder, whose parent is the executor.
    let script =
        "if [ {index} = 3 ]; then kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 600; fi; echo {index}";
    let stage = json!({ "name": "s", "command": ["sh", "-c", script], "count": 101 });
    let job = app.submit(json!({ "on_failure": "continue", "stages": [stage] })).await;

    let ended = app.ends(&job, "failed").await;
    assert!(
        text(&ended["error"]).starts_with("task 3 of stage s failed after 3 attempts: interrupted 8 times"),
        "{ended}"
    );
    assert_eq!(
        (&ended["stages"][0]["tasks"]["succeeded"], &ended["stages"][0]["tasks"]["failed"]),
        (&json!(100), &json!(1))
    );
    assert_eq!(app.outcomes(&job).await[3], json!(vec!["lost"; 8]));
    assert_eq!(app.read(&app.dataset_of(&job, 0).await).await["registered"], 100);
    assert_eq!(
        each(app.list("/executors").await, "gone_reason")
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| *it == "exited")
            .count(),
        8
    );
    // Each of the eight deaths costs one launch, and at most one more for a peer that had gone idle.
    assert!(app.list("/executors").await.len() <= 2 + 2 * 8);
}

#[tokio::test]
async fn a_new_server_notices_an_executor_that_died_meanwhile_and_sweeps_what_no_row_accounts_for() {
    let mut app = TestApp::with_executors(3, 1).await;
    let [dead, forgotten, kept] = <[String; 3]>::try_from(app.settles_at(3).await).unwrap();
    let (dead_pid, forgotten_pid) = (app.pid_of(&dead).await, app.pid_of(&forgotten).await);
    app.server.kill();
    kill(dead_pid, Signal::SIGKILL);
    app.database
        .execute(format!(
            "DELETE FROM executors WHERE id = '{}'",
            forgotten.trim_start_matches("/executors/")
        ))
        .await;

    app.restart().await;
    assert_eq!(app.reaches(&dead, "gone").await["gone_reason"], "exited");
    until("the sweep is done", async || !is_alive(forgotten_pid) && !app.home_of(&forgotten).exists()).await;
    assert_eq!(app.settles_at(1).await, [kept]);
}
