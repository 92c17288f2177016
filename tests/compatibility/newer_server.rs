//! Today's clients against a server with fields, words and a launcher that they do not know.

mod proxy;

use std::{fs, process::Command};

use nix::sys::signal::Signal;
use proxy::{FIELD, NewerServer, PREFIX};
use serde::{Serialize, de::DeserializeOwned};
use slackwater_client::Client;
use slackwater_client::api::Call;
use slackwater_model::{Registration, SyncRequest};

use super::release::{built, command, output_of};
use crate::harness::*;

/// A server with one executor and a job that has succeeded, whose id this returns.
async fn after_a_job() -> (TestApp, String) {
    let app = TestApp::with_executors(1, 1).await;
    app.patch("/groups/g", json!({ "data": { "on_idle": "hold" } })).await.expect(200);
    app.post("/tokens", json!({ "name": "t", "role": "viewer" })).await.expect(201);
    app.post("/webhooks", json!({ "name": "w", "url": "http://127.0.0.1:9" })).await.expect(201);
    let job = app.submit_stage(json!({ "command": ["echo", "done"] })).await;
    app.ends(&job, "succeeded").await;
    (app, job.replace("/jobs/", ""))
}

async fn add_group_with_engine(app: &TestApp) {
    let engine = json!({ "kind": "dask", "url": format!("http://{}", free_address()) });
    app.put("/groups/e", json!({ "launcher": { "kind": "external" }, "engine": engine })).await.expect(201);
}

fn newer_words(answer: &Value) -> Vec<String> {
    answer.to_string().split('"').filter(|word| word.starts_with(PREFIX)).map(str::to_owned).collect()
}

impl NewerServer {
    fn client(&self) -> Client {
        Client::new(&self.api.url, &self.api.token).unwrap()
    }

    async fn keeps_the_words_of<R, T: Serialize + DeserializeOwned>(&self, call: Call<R, T>, path: &str) {
        let read = call.reply().await.unwrap().body;
        let sent = newer_words(&self.api.read(path).await);
        assert!(!sent.is_empty());
        assert_eq!(newer_words(&json!(read)), sent, "{path}");
    }

    fn command(&self, line: &str) -> Command {
        let mut command = slackwater(&Vec::from_iter(line.split(' ')));
        command.env("SLACKWATER_URL", &self.api.url).env("SLACKWATER_TOKEN", &self.api.token);
        command
    }

    async fn run(&self, line: &str) -> String {
        output_of(&mut self.command(line), 0).await
    }
}

#[tokio::test]
async fn with_latest_the_rust_client_keeps_an_unknown_word_of_every_enum() {
    let (app, job) = after_a_job().await;
    let newer = NewerServer::before(&app, &[]).await;
    let (client, id) = (newer.client(), job.parse().unwrap());
    newer.keeps_the_words_of(client.api().get_job(id), &format!("/jobs/{job}")).await;
    newer.keeps_the_words_of(client.api().list_tasks(id), &format!("/jobs/{job}/tasks")).await;
    newer.keeps_the_words_of(client.api().list_datasets(), "/datasets").await;
    newer.keeps_the_words_of(client.api().list_executors(), "/executors").await;
    newer.keeps_the_words_of(client.api().list_tokens(), "/tokens").await;
    newer.keeps_the_words_of(client.api().get_usage(), "/usage").await;
    assert_eq!(client.api().list_deliveries("w").await.unwrap().items[0].state.as_str(), "newer_pending");
    newer.keeps_the_words_of(client.api().get_group("g"), "/groups/g").await;
    assert_eq!(client.api().run_checks().await.unwrap().items[1].verdict.as_str(), "newer_ok");
    add_group_with_engine(&app).await;
    newer.keeps_the_words_of(client.api().get_group("e"), "/groups/e").await;
    app.put("/groups/idle", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let waiting =
        app.submit(json!({ "group": "idle", "stages": [{ "name": "s", "command": ["true"] }] })).await;
    newer
        .keeps_the_words_of(client.api().get_job(waiting.replace("/jobs/", "").parse().unwrap()), &waiting)
        .await;

    let spec = client.group("g").await.unwrap().spec;
    client.put_group("g", &spec).await.unwrap();
    let launcher = newer.api.read("/groups/g").await["spec"]["launcher"].take();
    assert_eq!((spec.launcher.kind(), &newer.requests("PUT ")[0]["launcher"]), ("newer_local", &launcher));
    assert_eq!(client.group("missing").await.unwrap_err().code(), Some("not_found"));

    let own = client
        .register(&Registration { group: "g".to_owned(), slots: 1, ..Default::default() })
        .await
        .unwrap();
    let (sync, timeout) = (SyncRequest { seq: 1, ..Default::default() }, std::time::Duration::from_secs(60));
    let answer = client.with_token(own.token).sync(own.id, &sync, timeout).await.unwrap();
    assert_eq!(answer.state.as_str(), "newer_active");
    newer.assert_every_enum_was_answered();
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn without_latest_unknown_fields_are_ignored_and_an_unknown_word_is_a_final_error_that_names_the_cure()
{
    let (app, job) = after_a_job().await;
    let wait = async |program, newer: &NewerServer| {
        output_of(&mut command(&built(program), &[&newer.api.url, ADMIN_TOKEN, &job]), 0).await
    };
    assert_eq!(
        wait("wait", &NewerServer::before(&app, &["succeeded", "stop"]).await).await,
        "state: succeeded"
    );

    let newer = NewerServer::before(&app, &["stop"]).await;
    let said = wait("wait", &newer).await;
    for part in
        ["final error: ", "a newer Slackwater", r#""newer_succeeded" is not a known JobState"#, "`latest`"]
    {
        assert!(said.contains(part), "{said}");
    }
    assert_eq!(newer.requests("GET ").len(), 1);
    assert_eq!(wait("wait-latest", &newer).await, "state: newer_succeeded");
}

#[tokio::test]
#[ignore = "needs scripts/generate-sdks"]
async fn the_python_sdk_keeps_unknown_fields_words_and_launchers() {
    let (app, job) = after_a_job().await;
    let newer = NewerServer::before(&app, &[]).await;
    app.patch("/groups/g", json!({ "paused": true })).await.expect(200);
    app.submit_stage(json!({ "command": ["true"] })).await;
    add_group_with_engine(&app).await;
    let script = repository().join("tests/compatibility/newer_server/sdk.py");
    let mut python = crate::examples::python_command();
    output_of(python.arg(script).args([&newer.api.url, ADMIN_TOKEN, &job]), 0).await;
    assert_eq!(newer.requests("PUT "), [newer.api.read("/groups/g").await["spec"].take()]);
    newer.assert_every_enum_was_answered();
}

#[tokio::test]
async fn the_command_line_shows_unknown_words_and_its_json_has_unknown_fields_too() {
    let (app, job) = after_a_job().await;
    let newer = NewerServer::before(&app, &[]).await;
    let dataset = app.dataset_of(&format!("/jobs/{job}"), 0).await.replace("/datasets/", "");
    let attempt = app.attempts(&format!("/jobs/{job}")).await[0].take();
    for (line, expected) in [
        ("group list", "newer_local"),
        ("group get g", "newer_responsive"),
        ("group get g", "data.added_field.list"),
        ("group status g", "1 active"),
        ("group history g", "CAPACITY"),
        ("group pause g", "Paused"),
        ("executor list", "newer_active"),
        (&format!("executor get {}", text(&attempt["executor"])), "newer_launched"),
        (&format!("executor drain --dry-run {}", text(&attempt["executor"])), "TO LOSE"),
        ("job list", "newer_succeeded"),
        (&format!("job get {job} --watch"), "newer_succeeded"),
        (&format!("job tasks {job}"), "newer_succeeded"),
        (&format!("job attempt {}", text(&attempt["id"])), "newer_succeeded"),
        ("dataset list", "newer_complete"),
        (&format!("dataset get {dataset}"), "newer_complete"),
        (&format!("dataset keep {dataset} --ttl 1h"), "newer_complete"),
        (&format!("dataset hold {dataset} --ttl 1h"), "-"),
        (&format!("dataset release {dataset}"), "newer_complete"),
        ("token list", "newer_viewer"),
        ("events", "job_succeeded"),
    ] {
        let (shown, json) = (newer.run(line).await, newer.run(&format!("{line} --json")).await);
        assert!(shown.contains(expected), "`{line}` does not show {expected}:\n{shown}");
        let has_word = !expected.starts_with(PREFIX) || json.contains(expected);
        assert!(has_word && json.contains(FIELD), "`{line} --json` has lost something:\n{json}");
    }
    let printed: Value = serde_json::from_str(&newer.run(&format!("job get {job} --json")).await).unwrap();
    assert_eq!(printed, newer.api.read(&format!("/jobs/{job}")).await);
}

#[tokio::test]
async fn a_group_that_is_printed_and_applied_again_keeps_what_the_command_line_does_not_know() {
    let (app, _) = after_a_job().await;
    let (newer, before) = (NewerServer::before(&app, &[]).await, app.read("/groups/g").await);
    fs::write(app.path("g.json"), newer.run("group get g --json").await).unwrap();
    let said = output_of(newer.command("group apply").arg(app.path("g.json")), 0).await;
    assert_eq!(said, "Changed group g.");
    assert_eq!(newer.requests("PUT "), [newer.api.read("/groups/g").await["spec"].take()]);
    assert_eq!(app.read("/groups/g").await, before);
}

#[tokio::test]
async fn a_wait_goes_on_through_an_unknown_state_and_fails_naming_an_unknown_end() {
    let app = TestApp::with_executors(1, 1).await;
    let (newer, gate) = (NewerServer::before(&app, &["succeeded"]).await, Gate::new(&app, "gate"));
    let job = app.submit_stage(json!({ "command": gate.command("echo done") })).await.replace("/jobs/", "");
    let mut waiting = Process::spawn(&mut newer.command(&format!("job wait {job} --json")));
    until("it waits", async || !newer.requests(&format!("GET /api/v1/jobs/{job}?wait")).is_empty()).await;
    let mut watching = Process::spawn(&mut newer.command(&format!("job get {job} --watch")));
    watching.says("newer_running").await;
    gate.open();
    assert!(waiting.exit().await.success() && waiting.stdout().contains(FIELD));
    assert!(watching.exit().await.success() && watching.stdout().contains(" succeeded"));
    assert_eq!(newer.run(&format!("job result {job}")).await, "done");

    let failed =
        app.submit_stage(json!({ "command": ["false"], "max_attempts": 1 })).await.replace("/jobs/", "");
    let mut waiting = Process::spawn(&mut newer.command(&format!("job wait {failed}")));
    assert_eq!(waiting.exit().await.code(), Some(1));
    assert!(
        waiting.stderr().contains(&format!("Job {failed} ended as newer_failed: ")),
        "{}",
        waiting.stderr()
    );
}

#[tokio::test]
async fn the_bundled_executor_works_on_through_unknown_fields_and_states() {
    let app = TestApp::with_external_group().await;
    let newer = NewerServer::before(&app, &["stopping"]).await;
    let (mut first, path) = app.start_executor(&mut app.executor_command(&newer.api.url, "first")).await;
    let shout = json!({ "name": "shout", "command": ["tr", "a-z", "A-Z"], "inputs": [{ "stage": "say" }] });
    let job = app.submit(json!({ "stages": [{ "name": "say", "command": ["echo", "ebb"] }, shout] })).await;
    assert_eq!(app.result(&job).await, "EBB\n");

    let _second = app.start_executor(&mut app.executor_command(&newer.api.url, "second")).await;
    first.signal(Signal::SIGTERM);
    assert!(first.exit().await.success());
    assert_eq!(app.reaches(&path, "gone").await["gone_reason"], "drained");
    assert_eq!(app.result(&job).await, "EBB\n");
    app.delete(&format!("{}?wait=1min", app.dataset_of(&job, 1).await)).await.expect(200);
}
