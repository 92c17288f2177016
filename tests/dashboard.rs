mod actions;
mod confirmations;
mod forms;
mod pages;
mod reading;
mod reasons;
mod repeats;
mod safety;
mod session;

use crate::harness::*;

/// The group `g` with one executor of three slots. Of a job's six tasks the first has succeeded, the second
/// has failed, three are running and one is queued.
struct Scene {
    app: TestApp,
    executor: Scripted,
    job: String,
    dataset: String,
    running: Value,
}

impl Scene {
    /// `name` is used wherever a user or an executor may choose the text.
    async fn with_name(name: &str) -> Self {
        let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
        app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
        let token = app.post("/tokens", json!({ "name": name, "role": "admin" })).await.expect(201);
        let mut executor =
            Scripted::register_as(&app, json!({ "group": "g", "slots": 3, "name": name, "host": name }))
                .await;
        let stage = json!({ "name": "s", "command": ["echo", name, "secret-argument"], "items": vec![name; 6], "max_attempts": 1 });
        let job = json!({ "name": name, "on_failure": "continue", "stages": [stage] });
        let job = app.with_token(text(&token["token"])).submit(job).await;
        let tasks = executor.take().await;
        let failure = json!({ "attempt": tasks[1]["attempt"], "outcome": "failed", "error": name, "log": format!("{name} secret-log") });
        let finished = [Scripted::success(&tasks[0]), failure];
        let next = executor.sync(json!({ "running": [tasks[2]["attempt"]], "finished": finished })).await;
        let running = json!([tasks[2]["attempt"], next["start"][0]["attempt"], next["start"][1]["attempt"]]);
        app.round().await;
        Self { dataset: app.dataset_of(&job, 0).await, app, executor, job, running }
    }

    async fn new() -> Self {
        Self::with_name("plain").await
    }

    async fn browser_of(&self, role: &str, groups: &[&str]) -> Browser {
        let token = self
            .app
            .post("/tokens", json!({ "name": role, "role": role, "groups": groups }))
            .await
            .expect(201);
        Browser::signed_in(&self.app, text(&token["token"])).await
    }
}

/// The group `g`, for executors that a test plays.
async fn quiet_app() -> TestApp {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    app
}

fn failure(task: &Value, error: &str) -> Value {
    json!({ "attempt": task["attempt"], "outcome": "failed", "error": error, "log": "" })
}

/// Reports `tasks` as done, and returns those that it is given next.
async fn finish(executor: &mut Scripted, tasks: &[Value]) -> Vec<Value> {
    let answer =
        executor.sync(json!({ "finished": Vec::from_iter(tasks.iter().map(Scripted::success)) })).await;
    answer["start"].as_array().unwrap().clone()
}

fn said(page: &Reply) -> String {
    page.texts("#consequences p").join(" ")
}
