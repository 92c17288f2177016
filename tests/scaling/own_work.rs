//! Executors with work that is no attempt.

use crate::harness::*;

async fn say(executor: &mut Scripted, own_work: Value) -> Value {
    executor.sync(json!({ "own_work": own_work })).await
}

async fn explanation(app: &TestApp, executor: &Scripted) -> Value {
    app.round().await;
    app.read(&executor.path).await["explanation"].take()
}

#[tokio::test]
async fn a_drain_stops_an_executor_with_work_of_its_own_only_once_it_has_agreed() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register_as(&app, json!({ "group": "g", "slots": 4 })).await;
    let drain = format!("{}/drain", executor.path);
    say(&mut executor, json!({ "busy_slots": 3 })).await;
    assert_eq!(app.read("/groups/g/status").await["slots"]["busy"], 3);
    assert_eq!(app.read(&executor.path).await["idle_since"], Value::Null);
    let forecast =
        app.delete(&format!("{}?dry_run=true", executor.path)).await.expect(200)["forecast"].take();
    assert!(text(&forecast["summary"][0]).contains("not counted here"), "{forecast}");

    say(&mut executor, json!({})).await;
    app.post(&drain, json!({})).await.expect(202);
    let why = "Draining at an operator's request, but not stopped yet: it has yet to hear of the drain.";
    assert_eq!(explanation(&app, &executor).await, why);
    let answer = say(&mut executor, json!({ "is_draining": true, "not_yet": "it is flushing" })).await;
    assert_eq!((&answer["state"], &answer["is_drain_urgent"]), (&json!("draining"), &json!(true)));
    let why = "Draining at an operator's request, but not stopped yet: it is flushing.";
    assert_eq!(explanation(&app, &executor).await, why);

    say(&mut executor, json!({ "is_draining": true, "not_yet": "it is flushing", "is_drain_final": true }))
        .await;
    app.delete(&drain).await.expect_problem(409, "drain_final");
    say(&mut executor, json!({ "is_draining": true })).await;
    // It is gone at once if the answer to that very sync has told it to stop.
    let reason = async || Some(app.read(&executor.path).await["gone_reason"].take()).filter(Value::is_string);
    assert_eq!(eventually("it is removed", reason).await, "drained");
}

#[tokio::test]
async fn one_that_has_gone_too_far_when_its_drain_is_called_off_leaves_all_the_same() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let drain = format!("{}/drain", executor.path);
    say(&mut executor, json!({})).await;
    app.post(&drain, json!({})).await.expect(202);
    app.delete(&drain).await.expect(200);
    let late = json!({ "is_draining": true, "not_yet": "it is flushing", "is_drain_final": true });
    assert_eq!(say(&mut executor, late).await["state"], "draining");

    app.post(&drain, json!({ "timeout": "1min" })).await.expect(202);
    app.pass("2min").await;
    let stopped = app.read(&executor.path).await;
    assert_eq!(stopped["gone_reason"], "drain_timeout");
    assert!(text(&stopped["explanation"]).contains("whatever its own work had there"));
}
