//! Which task starts next, and where.

use crate::harness::*;

async fn submit(app: &TestApp, name: &str, count: u32, mut job: Value) -> String {
    job["stages"] = json!([{ "name": name, "command": ["true"], "count": count, "output": false }]);
    app.submit(job).await
}

/// Fault 26.
#[tokio::test]
async fn a_small_job_gets_the_next_free_slot_after_a_huge_one() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 4).await;
    submit(&app, "huge", 10_000, json!({})).await;
    let mut running = executor.take().await;
    submit(&app, "small", 1, json!({})).await;

    let done = running.pop().unwrap();
    let answer = executor
        .sync(json!({ "running": each(running, "attempt"), "finished": [Scripted::success(&done)] }))
        .await;
    assert_eq!(each(answer["start"].clone(), "stage"), json!(["small"]));
}

/// The same with one slot, where both jobs have nothing running when it comes free.
#[tokio::test]
async fn jobs_take_turns_on_a_single_slot() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    submit(&app, "huge", 10_000, json!({})).await;
    let mut task = executor.take().await.remove(0);
    submit(&app, "small", 2, json!({})).await;

    let mut order = Vec::new();
    for _ in 0..5 {
        task = executor.sync(json!({ "finished": [Scripted::success(&task)] })).await["start"][0].take();
        order.push(task.clone());
    }
    assert_eq!(each(order, "stage"), json!(["small", "huge", "small", "huge", "huge"]));
}

#[tokio::test]
async fn priority_comes_first_then_equal_shares_within_max_running() {
    let app = TestApp::with_external_group().await;
    submit(&app, "low", 100, json!({ "priority": -1 })).await;
    submit(&app, "a", 100, json!({})).await;
    submit(&app, "b", 100, json!({})).await;
    submit(&app, "high", 100, json!({ "priority": 5, "max_running": 3 })).await;
    let started = Scripted::register(&app, 7).await.take().await;
    assert_eq!(each(started, "stage"), json!(["high", "high", "high", "a", "b", "a", "b"]));
}

#[tokio::test]
async fn tasks_pack_onto_the_oldest_executor() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let (mut old, mut new) = (Scripted::register(&app, 2).await, Scripted::register(&app, 2).await);
    let (on_new, on_old) = (new.park(&app, json!([])).await, old.park(&app, json!([])).await);

    submit(&app, "s", 3, json!({})).await;
    assert_eq!(each(on_old.await.unwrap().expect(200)["start"].take(), "index"), json!([0, 1]));
    assert_eq!(each(on_new.await.unwrap().expect(200)["start"].take(), "index"), json!([2]));
}

#[tokio::test]
async fn a_failed_task_backs_off_and_is_no_demand_meanwhile() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    app.submit_stage(json!({ "command": ["false"], "max_attempts": 20 })).await;
    // By the eighth failure the back-off is a minute, which no slow machine outlasts.
    for _ in 0..8 {
        app.pass("1min").await;
        let attempt = executor.take().await[0]["attempt"].take();
        executor.sync(json!({ "finished": [{ "attempt": attempt, "outcome": "failed" }] })).await;
    }
    app.round().await;
    assert_eq!(
        (executor.take().await.len(), app.read("/groups/g/status").await["backlog"].take()),
        (0, json!(0))
    );
    app.pass("1min").await;
    assert_eq!(app.read("/groups/g/status").await["backlog"], 1);
}

#[tokio::test]
async fn a_cancelled_task_keeps_its_slot_until_it_is_no_longer_listed() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let first = submit(&app, "first", 1, json!({})).await;
    let running = each(executor.take().await, "attempt");
    submit(&app, "second", 1, json!({})).await;
    app.post(&format!("{first}/cancel"), json!({})).await.expect(200);

    let answer = executor.sync(json!({ "running": running })).await;
    assert_eq!((&answer["cancel"], &answer["start"]), (&running, &json!([])));
    assert_eq!(each(executor.take().await, "stage"), json!(["second"]));
}
