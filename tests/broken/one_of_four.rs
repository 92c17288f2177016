//! With one of four executors broken, a thousand tasks all succeed, and it is given few of them.

use std::{os::unix::fs::symlink, process::Command};

use axum::Router;
use tokio_util::task::AbortOnDropHandle;

use super::*;

const TASKS: usize = 1000;
const SLOTS: usize = 2;

/// The broken one comes first, since the oldest executor is otherwise the one that is preferred.
async fn assert_spared(app: &TestApp, broken: &str, mut stages: Value) {
    let mut peers = Vec::new();
    for name in ["b", "c", "d"] {
        let mut command = app.executor_command(&app.url, name);
        peers.push(app.start_executor(command.env("SLACKWATER_SLOTS", SLOTS.to_string())).await);
    }
    stages[0]["count"] = json!(TASKS);
    let job = app.submit(json!({ "stages": stages })).await;
    until("the job ends", async || app.read(&format!("{job}?wait=1s")).await["state"] != "running").await;
    assert_eq!(app.result(&job).await, (0..TASKS).map(|index| format!("{index}\n")).collect::<String>());

    let attempts = attempts_of(app, &job).await;
    let given = attempts.iter().filter(|attempt| broken.ends_with(text(&attempt["executor"]))).count();
    println!("it was given {given} attempts");
    assert!(given <= SLOTS + 20, "it was given {given} attempts");
}

fn stage(command: Value) -> Value {
    json!([{ "name": "s", "command": command }])
}

async fn bundled(app: &TestApp, breaking: impl FnOnce(&mut Command) -> &mut Command) -> (Process, String) {
    let mut command = app.executor_command(&app.url, "broken");
    app.start_executor(breaking(command.env("SLACKWATER_SLOTS", SLOTS.to_string()))).await
}

/// An executor of the test's own, which ends each task as `result` says, if at all.
async fn scripted(
    app: &TestApp,
    data_url: &str,
    result: fn(&Value) -> Option<Value>,
) -> (AbortOnDropHandle<()>, String) {
    let mut executor =
        Scripted::register_as(app, json!({ "group": "g", "slots": SLOTS, "data_url": data_url })).await;
    let path = executor.path.clone();
    let work = async move {
        let mut finished = Vec::new();
        loop {
            let answer = executor.sync(json!({ "wait_ms": 500, "finished": finished })).await;
            let end = |task: &Value| {
                let mut result = result(task)?;
                result["attempt"] = task["attempt"].clone();
                Some(result)
            };
            finished = answer["start"].as_array().unwrap().iter().filter_map(end).collect();
        }
    };
    (AbortOnDropHandle::new(tokio::spawn(work)), path)
}

async fn assert_scripted_is_spared(result: fn(&Value) -> Option<Value>, problem: &str) {
    let app = TestApp::with_external_group().await;
    let (url, _server) = serve_on_loopback(Router::new().fallback(async || "x")).await;
    let (_work, broken) = scripted(&app, &url, result).await;
    assert_spared(&app, &broken, stage(json!(["echo", "{index}"]))).await;
    let said = problem_of(&app, &broken).await;
    assert!(said.contains(problem), "{said}");
}

async fn assert_data_url_is_spared(url: &str, problem: &str) {
    let app = TestApp::with_external_group().await;
    let (_process, broken) = bundled(&app, |command| command.args(["--data-url", url])).await;
    assert_spared(&app, &broken, stage(json!(["echo", "{index}"]))).await;
    let said = problem_of(&app, &broken).await;
    assert!(said.contains(problem), "{said}");
}

async fn assert_failing_script_is_spared(failure: &str, timeout: Option<&str>, problem: &str) {
    let app = TestApp::with_external_group().await;
    let (_process, broken) = bundled(&app, |command| command.env("IS_BROKEN", "1")).await;
    let mut stages =
        stage(json!(["sh", "-c", format!("[ -z \"$IS_BROKEN\" ] || {failure}; echo $SLACKWATER_INDEX")]));
    stages[0]["timeout"] = json!(timeout);
    assert_spared(&app, &broken, stages).await;
    let errors =
        each(attempts_of(&app, &format!("/jobs/{}", text(&app.list("/jobs").await[0]["id"]))).await, "error");
    assert!(errors.to_string().contains(problem));
}

#[tokio::test]
async fn it_lacks_the_program_and_each_task_has_one_attempt() {
    let app = TestApp::with_external_group().await;
    let (_process, broken) = bundled(&app, |command| command.env("PATH", "/nowhere")).await;
    let mut stages = stage(json!(["echo", "{index}"]));
    stages[0]["max_attempts"] = json!(1);
    assert_spared(&app, &broken, stages).await;

    let problem = problem_of(&app, &broken).await;
    assert!(problem.starts_with("It keeps failing tasks that others complete: cannot run echo"), "{problem}");
    assert!(text(&app.read(&broken).await["explanation"]).starts_with("Set aside"));
    assert_eq!(app.read("/groups/g/status").await["problem_slots"], SLOTS);
    let metrics = Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(ADMIN_TOKEN)).await;
    assert!(metrics.text().contains(&format!("slackwater_problem_slots{{group=\"g\"}} {SLOTS}")));
    let overview = Browser::of_admin(&app).await.page("/").await.one("li.set_aside");
    assert!(
        overview.starts_with("broken has had a problem") && overview.contains("cannot run echo"),
        "{overview}"
    );
}

#[tokio::test]
async fn its_folders_cannot_be_written_or_made_again() {
    let app = TestApp::with_external_group().await;
    let (_process, broken) = bundled(&app, |command| command).await;
    // Permissions would not bind root.
    std::fs::rename(app.path("broken"), app.path("moved")).unwrap();
    symlink("/dev/null", app.path("broken")).unwrap();
    assert_spared(&app, &broken, stage(json!(["echo", "{index}"]))).await;
}

#[tokio::test]
async fn its_disk_is_full() {
    let app = TestApp::with_external_group().await;
    let (_process, broken) = bundled(&app, |command| command.args(["--disk-reserve", "1000TiB"])).await;
    assert_spared(&app, &broken, stage(json!(["echo", "{index}"]))).await;
}

#[tokio::test]
async fn its_scripts_fail() {
    assert_failing_script_is_spared("exit 127", None, "exited with code 127").await;
}

#[tokio::test]
async fn its_programs_crash() {
    assert_failing_script_is_spared("kill -ILL $$", None, "killed by SIGILL").await;
}

#[tokio::test]
async fn its_tasks_hang() {
    assert_failing_script_is_spared("sleep 600", Some("3s"), "timed out").await;
}

#[tokio::test]
async fn its_data_url_is_a_closed_port() {
    assert_data_url_is_spared(CLOSED_PORT, "refused").await;
}

#[tokio::test]
async fn its_data_url_is_another_service() {
    let (url, _server) = serve_on_loopback(Router::new()).await;
    assert_data_url_is_spared(&url, "404").await;
}

#[tokio::test]
async fn its_data_url_never_answers() {
    let (url, _server) = serve_on_loopback(Router::new().fallback(std::future::pending::<()>)).await;
    assert_data_url_is_spared(&url, "in time").await;
}

#[tokio::test]
async fn it_serves_other_bytes_than_it_wrote() {
    let written = |_: &Value| {
        Some(json!({ "outcome": "succeeded", "output": { "bytes": 1, "sha256": "0".repeat(64) } }))
    };
    assert_scripted_is_spared(written, "do not match its checksum").await;
}

#[tokio::test]
async fn it_gives_every_task_back() {
    assert_scripted_is_spared(|_| Some(json!({ "outcome": "interrupted" })), "interrupted").await;
}

#[tokio::test]
async fn it_reports_success_with_a_malformed_output() {
    let malformed =
        |_: &Value| Some(json!({ "outcome": "succeeded", "output": { "bytes": 1, "sha256": "nope" } }));
    assert_scripted_is_spared(malformed, "without a valid `output`").await;
}

#[tokio::test]
async fn it_reports_an_outcome_that_there_is_not() {
    assert_scripted_is_spared(|_| Some(json!({ "outcome": "done" })), "unknown outcome \"done\"").await;
}

#[tokio::test]
async fn it_syncs_and_never_begins_a_task() {
    let app = TestApp::start(&["--heartbeat-timeout", "10s"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let (url, _server) = serve_on_loopback(Router::new()).await;
    let (_work, broken) = scripted(&app, &url, |_| None).await;
    assert_spared(&app, &broken, stage(json!(["echo", "{index}"]))).await;
}
