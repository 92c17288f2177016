//! Tasks that are sent to an executor before their turn.

use crate::harness::*;

/// An executor of one slot that has finished a short task, and so runs the second and has four more ahead.
struct Scene {
    app: TestApp,
    executor: Scripted,
    job: String,
    running: Value,
    ahead: Vec<Value>,
}

fn quick(task: &Value) -> Value {
    let mut success = Scripted::success(task);
    success["ran_ms"] = json!(2);
    success
}

impl Scene {
    async fn of(capabilities: &[&str]) -> Self {
        let app = TestApp::with_external_group().await;
        let mut executor =
            Scripted::register_as(&app, json!({ "group": "g", "slots": 1, "capabilities": capabilities }))
                .await;
        let job = app
            .submit_stage(json!({ "command": ["true"], "count": 100, "output": false, "timeout": "1min" }))
            .await;
        let first = executor.take().await.remove(0);
        let mut answer = executor.sync(json!({ "finished": [quick(&first)] })).await;
        let ahead = answer["ahead"].as_array().cloned().unwrap_or_default();
        Self { app, executor, job, running: answer["start"][0].take(), ahead }
    }

    async fn new() -> Self {
        let scene = Self::of(&["ahead"]).await;
        assert_eq!(each(scene.ahead.clone(), "index"), json!([2, 3, 4, 5]));
        scene
    }

    async fn sync_unchanged(&mut self) -> Value {
        let queued = each(self.ahead.clone(), "attempt");
        self.executor.sync(json!({ "running": [self.running["attempt"]], "queued": queued })).await
    }

    async fn all_are_recalled(&mut self) {
        self.app.round().await;
        assert_eq!(self.sync_unchanged().await["recall"], each(self.ahead.clone(), "attempt"));
    }

    async fn counts(&self) -> [Value; 3] {
        let job = self.app.read(&self.job).await;
        ["succeeded", "running", "queued"].map(|state| job["stages"][0]["tasks"][state].clone())
    }
}

#[tokio::test]
async fn an_executor_that_has_not_asked_for_them_gets_none() {
    let scene = Scene::of(&["copy"]).await;
    assert_eq!((&scene.running["index"], scene.ahead.len()), (&json!(1), 0));
}

#[tokio::test]
async fn they_are_not_running_and_each_takes_the_slot_of_a_success() {
    let mut scene = Scene::new().await;
    assert_eq!(scene.counts().await, [1, 1, 98]);
    assert_eq!(scene.app.outcomes(&scene.job).await[2], json!([]));
    let Scene { executor, running, ahead, .. } = &mut scene;
    let report = json!({
        "finished": [quick(running), quick(&ahead[0])], "running": [ahead[1]["attempt"]], "queued": each(&ahead[2..], "attempt"),
    });
    // The second is as if the first answer had been lost.
    for _ in 0..2 {
        let answer = executor.sync(report.clone()).await;
        assert_eq!(
            [&answer["start"], &answer["cancel"], &answer["ahead"][0]["index"]],
            [&json!([]), &json!([]), &json!(6)]
        );
    }
    assert_eq!(scene.counts().await, [3, 1, 96]);
    assert_eq!(
        scene.app.outcomes(&scene.job).await.as_array().unwrap()[2..5],
        [json!(["succeeded"]), json!([null]), json!([])]
    );
}

#[tokio::test]
async fn a_drain_takes_them_back_and_they_run_elsewhere_as_if_for_the_first_time() {
    let mut scene = Scene::new().await;
    scene.app.post(&format!("{}/drain", scene.executor.path), json!({})).await.expect(202);
    scene.all_are_recalled().await;
    let report =
        json!({ "finished": [quick(&scene.running)], "returned": each(scene.ahead.clone(), "attempt") });
    assert_eq!(scene.executor.sync(report).await["start"], json!([]));
    assert_eq!(each(Scripted::register(&scene.app, 4).await.take().await, "index"), json!([2, 3, 4, 5]));
    assert_eq!(scene.app.outcomes(&scene.job).await[2], json!([null]));
    let metrics =
        Reply::to(scene.app.http.get(format!("{}/metrics", scene.app.url)).bearer_auth(ADMIN_TOKEN)).await;
    for name in ["sent_ahead", "taken_back"] {
        assert!(metrics.text().contains(&format!("slackwater_tasks_{name}_total{{group=\"g\"}} 4\n")));
    }
}

#[tokio::test]
async fn a_pause_or_a_more_urgent_job_takes_them_back() {
    let mut scene = Scene::new().await;
    scene.app.patch("/groups/g", json!({ "paused": true })).await.expect(200);
    scene.all_are_recalled().await;
    let mut scene = Scene::new().await;
    scene.app.submit(json!({ "priority": 1, "stages": [{ "name": "s", "command": ["true"] }] })).await;
    scene.all_are_recalled().await;
}

#[tokio::test]
async fn a_cancel_drops_them_without_an_attempt() {
    let mut scene = Scene::new().await;
    scene.app.post(&format!("{}/cancel", scene.job), json!({})).await.expect(200);
    assert_eq!(scene.sync_unchanged().await["cancel"].as_array().unwrap().len(), 5);
    assert_eq!(scene.app.outcomes(&scene.job).await[2], json!([]));
}

#[tokio::test]
async fn their_timeouts_have_not_begun_and_behind_a_slow_task_they_go_to_a_peer() {
    let mut scene = Scene::new().await;
    scene.app.pass("50s").await;
    scene.all_are_recalled().await;
    // One had begun before the recall arrived.
    let report = json!({
        "finished": [Scripted::success(&scene.running)], "running": [scene.ahead[0]["attempt"]],
        "returned": each(&scene.ahead[1..], "attempt"),
    });
    assert_eq!(scene.executor.sync(report).await["cancel"], json!([]));
    scene.app.pass("50s").await;
    assert_eq!(each(Scripted::register(&scene.app, 3).await.take().await, "index"), json!([3, 4, 5]));
    assert_eq!(scene.app.outcomes(&scene.job).await[2], json!([null]));
}

#[tokio::test]
async fn real_executors_run_each_once_and_never_more_at_a_time_than_allowed() {
    let app = TestApp::with_executors(2, 2).await;
    let script = "echo + >>$0; echo {index}; echo - >>$0";
    let stage = json!({ "name": "s", "command": ["sh", "-c", script, app.path("trace")], "count": 1500 });
    let job = app.submit(json!({ "max_running": 3, "stages": [stage] })).await;
    until("some are done", async || {
        app.read(&job).await["stages"][0]["tasks"]["succeeded"].as_u64() > Some(300)
    })
    .await;
    let drained = app.settles_at(2).await.remove(0);
    app.post(&format!("{drained}/drain"), json!({})).await.expect(202);
    assert!(app.result(&job).await == String::from_iter((0..1500).map(|index| format!("{index}\n"))));
    assert!(app.outcomes(&job).await == json!(vec![["succeeded"]; 1500]));
    assert_eq!(app.reaches(&drained, "gone").await["gone_reason"], "drained");

    let trace = std::fs::read_to_string(app.path("trace")).unwrap();
    let at_once = trace.lines().scan(0, |running, line| {
        *running += if line == "+" { 1 } else { -1 };
        Some(*running)
    });
    assert!(at_once.max() <= Some(3) && trace.lines().count() == 3000);
    let metrics = Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(ADMIN_TOKEN)).await;
    assert!(!metrics.text().contains("sent_ahead_total{group=\"g\"} 0\n"));
}
