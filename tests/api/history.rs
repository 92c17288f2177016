use crate::harness::*;

fn sum(history: &Value, field: &str) -> f64 {
    history["points"].as_array().unwrap().iter().map(|point| point[field].as_f64().unwrap()).sum()
}

#[tokio::test]
async fn every_range_adds_up_to_the_same_slot_time_across_a_restart() {
    let mut app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut executor = Scripted::register(&app, 4).await;
    app.submit_stage(json!({ "command": ["true"] })).await;
    let task = executor.take().await.remove(0);
    app.round().await;
    app.pass("20min").await;
    executor.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    app.round().await;
    app.restart().await;
    app.pass("4min").await;
    app.delete(&executor.path).await.expect(202);

    let hour = app.read("/groups/g/history").await;
    let (paid, worked) = (sum(&hour, "slot_seconds"), sum(&hour, "work_seconds"));
    // The real seconds that the test takes come on top.
    assert!((5760.0..6500.0).contains(&paid) && (1200.0..1400.0).contains(&worked), "{paid} {worked}");
    for (range, step, points) in
        [("1h", "30s", 121), ("6h", "3min", 121), ("24h", "10min", 145), ("7d", "1h", 169)]
    {
        let history = app.read(&format!("/groups/g/history?range={range}")).await;
        assert_eq!((text(&history["step"]), history["points"].as_array().unwrap().len()), (step, points));
        assert!(
            (sum(&history, "slot_seconds") - paid).abs() < 1e-6
                && (sum(&history, "work_seconds") - worked).abs() < 1e-6
        );
        let peak = |field: &str| {
            history["points"].as_array().unwrap().iter().map(|point| point[field].as_u64().unwrap()).max()
        };
        assert_eq!(["load", "capacity", "bytes", "removed"].map(peak), [1, 4, 1, 1].map(Some));
    }
    for range in ["30s", "8d", "7"] {
        assert_eq!(
            app.get(&format!("/groups/g/history?range={range}")).await.invalid_fields(),
            json!(["range"])
        );
    }
}

#[tokio::test]
async fn a_stage_waits_from_when_its_input_is_there() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let second = json!({ "name": "b", "command": ["true"], "count": 2, "inputs": [{ "stage": "a" }] });
    let job = app.submit(json!({ "stages": [{ "name": "a", "command": ["true"] }, second] })).await;
    let submitted = app.read(&job).await;
    assert_eq!(each(submitted["stages"].clone(), "ready_at"), json!([submitted["created_at"], null]));
    assert_eq!(app.read("/groups/g/status").await["waiting_since"], submitted["created_at"]);

    let task = executor.take().await.remove(0);
    app.round().await;
    assert_eq!(app.read("/groups/g/status").await["waiting_since"], Value::Null);
    executor.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    app.round().await;
    let stages = app.read(&job).await["stages"].take();
    let handed_over = &stages[0]["finished_at"];
    assert!(handed_over.is_string() && stages[1]["finished_at"].is_null());
    let waiting_since = app.read("/groups/g/status").await["waiting_since"].take();
    assert_eq!([&stages[1]["ready_at"], &stages[1]["started_at"], &waiting_since], [handed_over; 3]);
}
