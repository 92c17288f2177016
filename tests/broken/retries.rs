//! Where a task runs again, and what becomes of an executor that keeps failing.

use super::*;

fn failure(task: &Value) -> Value {
    json!({ "attempt": task["attempt"], "outcome": "failed", "error": "boom" })
}

async fn register(app: &TestApp, name: &str, slots: u32) -> Scripted {
    Scripted::register_as(app, json!({ "group": "g", "slots": slots, "name": name })).await
}

fn no_ops(count: u32) -> Value {
    json!({ "command": ["true"], "count": count, "output": false })
}

/// Returns the tasks that it is given next.
async fn end(executor: &mut Scripted, tasks: &[Value], result: fn(&Value) -> Value) -> Vec<Value> {
    let answer = executor.sync(json!({ "finished": Value::from_iter(tasks.iter().map(result)) })).await;
    answer["start"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_retry_waits_a_while_for_another_executor_and_the_error_names_the_last() {
    let app = TestApp::with_external_group().await;
    let (mut first, mut second) = (register(&app, "first", 1).await, register(&app, "second", 1).await);
    let job = app.submit_stage(no_ops(1)).await;
    let tasks = first.take().await;
    end(&mut first, &tasks, failure).await;

    app.pass("1s").await;
    assert_eq!(first.take().await.len(), 0);
    app.pass("10s").await;
    let tasks = first.take().await;
    end(&mut first, &tasks, failure).await;

    app.pass("2s").await;
    let tasks = second.take().await;
    end(&mut second, &tasks, failure).await;
    let error = app.ends(&job, "failed").await["error"].take();
    assert_eq!(error, "task 0 of stage s failed after 3 attempts: boom (on executor second)");
}

#[tokio::test]
async fn a_program_that_no_executor_has_fails_its_job_and_blames_none() {
    let app = TestApp::with_executors(2, 1).await;
    let stage = json!({ "name": "s", "command": ["/no/such/program"], "count": 30, "max_attempts": 1 });
    let job = app.submit(json!({ "on_failure": "continue", "stages": [stage] })).await;
    assert_eq!(app.ends(&job, "failed").await["stages"][0]["tasks"]["failed"], 30);
    assert_eq!(each(app.list("/executors").await, "problem"), json!([null, null]));
    assert_eq!(app.result(&app.submit_stage(json!({ "command": ["echo", "fine"] })).await).await, "fine\n");
}

#[tokio::test]
async fn one_that_is_set_aside_is_tried_with_one_task_that_costs_no_attempt_and_comes_back() {
    let app = TestApp::with_external_group().await;
    let (mut bad, mut good) = (register(&app, "bad", 5).await, register(&app, "good", 5).await);
    let job = app.submit_stage(no_ops(5)).await;
    let tasks = bad.take().await;
    end(&mut bad, &tasks, failure).await;
    app.pass("1s").await;
    let tasks = good.take().await;
    end(&mut good, &tasks, Scripted::success).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(problem_of(&app, &bad.path).await, "It keeps failing tasks that others complete: boom.");

    let job = app
        .submit_stage(json!({ "command": ["true"], "count": 9, "output": false, "max_attempts": 1 }))
        .await;
    assert_eq!(bad.take().await.len(), 0);
    app.pass("30s").await;
    let trial = bad.take().await;
    assert_eq!((trial.len(), end(&mut bad, &trial, failure).await.len()), (1, 0));
    assert_eq!(app.read(&job).await["state"], "running");

    app.pass("1min").await;
    let trial = bad.take().await;
    assert_eq!(end(&mut bad, &trial, Scripted::success).await.len(), 5);
    assert_eq!(app.read(&bad.path).await["problem"], Value::Null);
    let events = each(app.list(&format!("/events?executor={}", text(&bad.registered["id"]))).await, "kind");
    assert_eq!(events, json!(["executor_restored", "executor_set_aside", "executor_registered"]));
}

#[tokio::test]
async fn one_that_met_bad_tasks_is_held_back_only_while_a_peer_does_better() {
    let app = TestApp::with_external_group().await;
    let (mut unlucky, mut peer) = (register(&app, "unlucky", 5).await, register(&app, "peer", 1).await);
    app.submit_stage(no_ops(1)).await;
    let other_work = json!({ "running": each(peer.take().await, "attempt") });
    let stage = json!({ "name": "s", "command": ["true"], "count": 50, "output": false, "max_attempts": 1 });
    app.submit(json!({ "on_failure": "continue", "stages": [stage] })).await;

    let tasks = unlucky.take().await;
    app.pass("1s").await;
    assert!(end(&mut unlucky, &tasks, failure).await.len() <= 1);
    app.pass("10s").await;
    peer.sync(other_work).await;
    assert_eq!(unlucky.take().await.len(), 5);
    assert_eq!(app.read(&unlucky.path).await["problem"], Value::Null);
}

#[tokio::test]
async fn a_launched_one_that_takes_the_room_of_a_working_one_is_replaced() {
    let app = TestApp::with_group(local_group(json!({ "min_parallelism": 2, "max_parallelism": 2 }))).await;
    let broken = app.settles_at(2).await.remove(0);
    let script =
        format!("case $SLACKWATER_INPUTS in *{}*) exit 1;; esac", broken.trim_start_matches("/executors/"));
    let job =
        app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 100, "output": false })).await;
    app.ends(&job, "succeeded").await;
    problem_of(&app, &broken).await;

    let gate = Gate::new(&app, "gate");
    let script = format!("{script}; {}", gate.script("true"));
    app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 2, "output": false })).await;
    gate.arrivals(1).await;
    app.pass("1min").await;
    gate.arrivals(2).await;
    let gone = app.reaches(&broken, "gone").await;
    assert_eq!(
        (text(&gone["gone_reason"]), text(&gone["explanation"])),
        ("replaced", "Removed because it was set aside.")
    );
}
