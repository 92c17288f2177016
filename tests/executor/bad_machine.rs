//! An executor mends what it can, and outlives what it cannot.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use super::{executor_through, relay::Relay, wrapped};
use crate::harness::*;

async fn echoes(app: &TestApp) -> String {
    let job = app.submit_stage(json!({ "command": ["echo", "fine"], "max_attempts": 1 })).await;
    assert_eq!(app.result(&job).await, "fine\n");
    job
}

fn own_folder(app: &TestApp, name: &str) -> PathBuf {
    fs::read_dir(app.path(name)).unwrap().next().unwrap().unwrap().path()
}

#[tokio::test]
async fn a_work_folder_that_is_deleted_is_made_again_and_its_losses_are_reported() {
    let app = TestApp::with_external_group().await;
    let _executor = app.external_executor("swept").await;
    let lost = app.dataset_of(&echoes(&app).await, 0).await;
    let folder = own_folder(&app, "swept");
    // Moved, so that it goes all at once.
    fs::rename(app.path("swept"), app.path("bin")).unwrap();

    echoes(&app).await;
    until("the loss is known", async || app.read(&lost).await["state"] != "complete").await;
    assert!(fs::File::open(folder.join("lock")).unwrap().try_lock().is_err());
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn a_work_folder_that_is_made_read_only_is_made_writable_again() {
    let app = TestApp::with_external_group().await;
    let _executor = app.external_executor("locked").await;
    let kept = echoes(&app).await;
    let folders = ["", "partitions", "scratch"].map(|name| own_folder(&app, "locked").join(name));
    for folder in &folders {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o500)).unwrap();
    }
    echoes(&app).await;
    // Root could have written to them anyway.
    assert_eq!(folders.map(|folder| fs::metadata(folder).unwrap().permissions().mode() & 0o777), [0o700; 3]);
    assert_eq!(app.result(&kept).await, "fine\n");
}

#[tokio::test]
async fn under_a_low_limit_of_open_files_it_runs_fewer_at_a_time_and_warns() {
    let app = TestApp::with_external_group().await;
    let (process, _) =
        app.start_executor(&mut executor_through(&app, r#"ulimit -n 64; exec "$@" --slots 20"#)).await;
    let stages = json!([
        { "name": "a", "command": ["sh", "-c", "sleep 0.1; echo {index}"], "count": 40, "max_attempts": 1 },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a", "mode": "each" }], "max_attempts": 1 },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    assert_eq!(app.result(&job).await.lines().count(), 40);
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 80]));
    assert!(process.stderr().contains("a limit of 64 open files leaves room for "), "{}", process.stderr());
}

#[tokio::test]
async fn an_output_beyond_the_limit_of_a_files_size_fails_its_task_alone() {
    let app = TestApp::with_external_group().await;
    let _executor = app.start_executor(&mut executor_through(&app, r#"ulimit -f 100; exec "$@""#)).await;
    let kept = echoes(&app).await;
    let job = app.submit_stage(json!({ "command": ["seq", "100000"], "max_attempts": 1 })).await;
    let ended = app.ends(&job, "failed").await;
    assert!(text(&ended["error"]).contains("cannot write the output: File too large"), "{ended}");
    assert_eq!(app.result(&kept).await, "fine\n");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_log_that_cannot_be_written_does_not_end_it() {
    let app = TestApp::with_external_group().await;
    let _executor = app.start_executor(&mut executor_through(&app, r#"exec "$@" 2>/dev/full"#)).await;
    echoes(&app).await;
}

/// With open files to spare, it takes some ten thousand levels to overflow the stack, which are slow to make.
#[tokio::test]
#[cfg(target_os = "linux")]
async fn folders_nested_deeper_than_it_can_follow_are_removed_by_the_executor_and_by_the_server() {
    let app = TestApp::with_group(local_group(json!({ "min_parallelism": 1, "max_parallelism": 1 }))).await;
    let (gate, executor) = (Gate::new(&app, "gate"), app.settles_at(1).await.remove(0));
    for pid in [app.server.pid(), app.pid_of(&executor).await] {
        let limited = Command::new("prlimit").args(["--nofile=150", "--pid", &pid.to_string()]).status();
        assert!(limited.unwrap().success());
    }
    let nest = format!("mkdir -p {}", "d/".repeat(200));
    let job = app.submit_stage(json!({ "command": ["sh", "-c", format!("{nest}; pwd")] })).await;
    assert!(!PathBuf::from(app.result(&job).await.trim()).exists());

    app.submit_stage(json!({ "command": ["sh", "-c", format!("{nest}; {}", gate.script("true"))] })).await;
    gate.arrivals(1).await;
    kill(app.pid_of(&executor).await, nix::sys::signal::Signal::SIGKILL);
    until("its files are gone", async || !app.home_of(&executor).exists()).await;
}

#[tokio::test]
async fn it_asks_for_another_executor_only_when_the_cause_may_be_its_own() {
    let app = TestApp::with_external_group().await;
    let relay = Relay::to(&app, 0).await;
    let mut limited = wrapped(&app.executor_command(&relay.url, "small"), r#"ulimit -f 100; exec "$@""#);
    let _executor = app.start_executor(&mut limited).await;
    for (mut stage, is_elsewhere) in [
        (json!({ "command": ["no-such-program"] }), true),
        (json!({ "command": ["true"], "cwd": "/no/such/place" }), true),
        (json!({ "command": ["seq", "100000"] }), true),
        (json!({ "command": ["false"] }), false),
        (json!({ "command": ["sh", "-c", "kill -9 $$"] }), false),
        (json!({ "command": ["sleep", "600"], "timeout": "10ms" }), false),
        (json!({ "command": ["true"], "env": { "SLACKWATER_CALLER": "nonsense" } }), false),
    ] {
        stage["max_attempts"] = json!(1);
        let job = app.submit_stage(stage).await;
        app.ends(&job, "failed").await;
        let result = relay.result_of(&app.attempts(&job).await[0]);
        assert_eq!(result["try_elsewhere"] == true, is_elsewhere, "{result}");
    }
}

#[tokio::test]
async fn a_registration_that_gets_a_503_is_tried_again() {
    let app = TestApp::with_external_group().await;
    let relay = Relay::to(&app, 3).await;
    let _executor = app.start_executor(&mut app.executor_command(&relay.url, "patient")).await;
    echoes(&app).await;
}

#[tokio::test]
#[ignore = "needs scripts/generate-sdks"]
async fn the_python_executor_too_tries_a_registration_again() {
    let app = TestApp::with_external_group().await;
    let relay = Relay::to(&app, 2).await;
    let mut python = Command::new(repository().join("target/venv/bin/python"));
    python.args(["-B", "examples/python/executor.py"]).current_dir(repository());
    python.envs([("PYTHONPATH", "sdk/python"), ("NO_PROXY", "*"), ("SLACKWATER_GROUP", "g")]);
    python.envs([("SLACKWATER_URL", &*relay.url), ("SLACKWATER_TOKEN", ADMIN_TOKEN)]);
    let (_process, executor) = app.start_executor(&mut python).await;
    app.reaches(&executor, "active").await;
}

#[tokio::test]
async fn it_says_so_when_the_server_stops_it() {
    let app = TestApp::with_external_group().await;
    let (mut process, executor) = app.external_executor("told").await;
    app.delete(&executor).await.expect(202);
    process.exit().await;
    let said = process.stderr();
    assert!(said.lines().last().unwrap().contains("the server has "), "{said}");
}
