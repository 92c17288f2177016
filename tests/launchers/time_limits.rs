//! Executors whose time runs out.

use nix::sys::signal::Signal;

use super::says;
use crate::harness::*;

async fn lasting(app: &TestApp, minutes: u64) -> Scripted {
    Scripted::register_as(app, json!({ "group": "g", "slots": 2, "time_limit_ms": minutes * 60_000 })).await
}

#[tokio::test]
async fn a_task_starts_only_where_its_timeout_fits_and_the_drain_begins_in_time() {
    let app = TestApp::with_external_group().await;
    let mut executor = lasting(&app, 60).await;
    let stage = |timeout: Value| json!({ "command": ["true"], "timeout": timeout, "output": false });
    // Five minutes are kept for moving its output.
    let long = app.submit_stage(stage(json!("56min"))).await;
    assert_eq!(executor.take().await, [Value::Null; 0]);
    says(&app, &executor.path, "Idle: no task that waits could finish in the time that it has left.").await;
    app.submit_stage(stage(json!("54min"))).await;
    let task = executor.take().await.remove(0);
    let running = json!({ "running": [task["attempt"]] });

    app.pass("44min").await;
    assert_eq!(executor.sync(running.clone()).await["state"], "active");
    app.pass("1min").await;
    let draining = app.read(&executor.path).await;
    assert_eq!(
        draining["explanation"],
        "Draining because its time is running out: it waits for 1 task to finish."
    );
    assert_eq!(draining["drain_deadline"], draining["ends_at"]);
    app.delete(&format!("{}/drain", executor.path)).await.expect_problem(409, "executor_leaving");

    // An outage moves other deadlines on, but gives it no more time.
    app.pass_in_outage("5min").await;
    app.patch("/groups/g", json!({ "paused": false })).await.expect(200);
    assert_eq!(app.read(&executor.path).await["drain_deadline"], draining["ends_at"]);
    assert_eq!(format!("/jobs/{}", text(&lasting(&app, 62).await.take().await[0]["job"])), long);
}

#[tokio::test]
async fn a_timeout_that_no_allocation_has_time_for_is_refused() {
    let app =
        TestApp::start_with(&["--executor-url", "http://127.0.0.1:9"], vec![("PATH", "/nowhere".to_owned())])
            .await;
    app.put("/groups/g", json!({ "launcher": { "kind": "slurm", "time": "4h" } })).await.expect(201);
    let job = |timeout| json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"], "timeout": timeout }] });
    let refusal = app.post("/jobs", job("4h")).await.expect_problem(422, "invalid_input");
    assert!(
        refusal
            .contains("stages[0].timeout: is above the 3 h 45 min that an allocation of 4 h has for a task"),
        "{refusal}"
    );
    app.submit(job("3h 45min")).await;
    let shorter = app.patch("/groups/g", json!({ "launcher": { "time": "3h" } })).await;
    assert!(shorter.expect_problem(409, "group_in_use").contains("stage s of the running job"));
    app.patch("/groups/g", json!({ "launcher": { "time": "5h" } })).await.expect(200);
}

#[tokio::test]
async fn results_go_from_one_successor_to_the_next() {
    let mut spec = local_group(json!({ "max_parallelism": 1 }));
    spec["launcher"]["env"] = json!({ "SLACKWATER_TIME_LIMIT": "1h" });
    spec["data"] = json!({ "result_ttl": "never" });
    let app = TestApp::with_group(spec).await;
    let job = app.submit_stage(json!({ "command": ["echo", "kept"] })).await;
    app.ends(&job, "succeeded").await;
    for _ in 0..2 {
        let holder = app.settles_at(1).await.remove(0);
        app.pass("46min").await;
        assert_eq!(app.reaches(&holder, "gone").await["gone_reason"], "drained");
    }
    assert_eq!(app.result(&job).await, "kept\n");
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"]]));
}

#[tokio::test]
async fn an_executor_leaves_at_its_time_limit_without_its_server() {
    let mut app = TestApp::with_external_group().await;
    let mut executor = Process::spawn(app.executor_command(&app.url, "a").args(["--time-limit", "5s"]));
    until("it has registered or given up", async || executor.stderr().contains("regist")).await;
    app.server.kill();
    executor.exit().await;
    assert_eq!(super::count_in(&app.path("a")), 0);
}

/// Fault 25, as Slurm and systemd bring it about.
#[tokio::test]
async fn tasks_that_get_sigterm_together_with_their_executor_are_interrupted_however_they_end() {
    let app = TestApp::with_external_group().await;
    let (first, _) = app.start_executor(app.executor_command(&app.url, "a").args(["--slots", "2"])).await;
    let gate = Gate::new(&app, "gate");
    let script = format!("[ {{index}} = 0 ] || trap 'exit 0' TERM; {}", gate.script("echo whole"));
    let job =
        app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 2, "max_attempts": 1 })).await;
    for task in gate.arrivals(2).await {
        let stat = std::fs::read_to_string(format!("/proc/{task}/stat")).unwrap();
        [stat.split(' ').nth(3).unwrap().parse().unwrap(), task]
            .into_iter()
            .for_each(|pid| kill(pid, Signal::SIGTERM));
    }
    first.signal(Signal::SIGTERM);
    until("both have ended", async || {
        app.list("/executors?state=gone").await.len() == 1 || gate.arrived().len() > 2
    })
    .await;
    gate.open();
    let _second = app.external_executor("b").await;
    assert_eq!(app.result(&job).await, "whole\nwhole\n");
    assert_eq!(app.outcomes(&job).await, json!(vec![["interrupted", "succeeded"]; 2]));
}
