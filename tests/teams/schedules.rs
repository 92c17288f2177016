use slackwater_model::Time;

use crate::harness::*;

/// Moves the clock forward to an instant in UTC.
async fn pass_until(app: &TestApp, time: &str) {
    let now = app.database.column("SELECT extract(epoch FROM slackwater_now())::text").await;
    let time = Time(format!("{time}Z").parse().unwrap()).0.as_second();
    app.pass(&format!("{:.3}s", time as f64 + 0.001 - now[0].parse::<f64>().unwrap())).await;
}

async fn minimum(app: &TestApp) -> Value {
    app.read("/groups/g/status").await["scheduled"]["min_parallelism"].take()
}

#[tokio::test]
async fn executors_are_ready_at_eight_in_berlin_on_both_sides_of_both_changes_of_daylight_saving() {
    let window =
        json!({ "from": "08:00", "to": "18:00", "time_zone": "Europe/Berlin", "min_parallelism": 2 });
    let app = TestApp::with_group(local_group(json!({ "boot_timeout": "10min" }))).await;
    pass_until(&app, "2060-03-26 20:00").await;
    app.patch("/groups/g", json!({ "dynamic_allocation": { "schedules": [window] } })).await.expect(200);
    // The clocks change on the 28th of March and the 31st of October.
    for (day, opens) in [("03-27", 7), ("03-28", 6), ("10-30", 6), ("10-31", 7)] {
        pass_until(&app, &format!("2060-{day} {:02}:45", opens - 1)).await;
        assert_eq!(minimum(&app).await, 0, "{day}");
        pass_until(&app, &format!("2060-{day} {:02}:50", opens - 1)).await;
        app.settles_at(2).await;
        pass_until(&app, &format!("2060-{day} {:02}:55", opens + 9)).await;
        assert_eq!(minimum(&app).await, 2, "{day}");
        let explanation = app.read("/groups/g/status").await["explanation"].take();
        assert!(
            text(&explanation).contains(&format!(
                "keeps 2 to 4 slots; that may next change at 2060-{day}T{}:00",
                opens + 10
            )),
            "{explanation}"
        );
        pass_until(&app, &format!("2060-{day} {:02}:00", opens + 10)).await;
        app.settles_at(0).await;
    }
    assert_eq!(app.list("/events?kind=schedule_applied").await.len(), 8);
}

#[tokio::test]
async fn a_group_at_rest_wakes_for_its_window_and_a_cap_of_zero_costs_no_task_and_no_result() {
    let schedules = json!([
        { "from": "08:00", "to": "09:00", "time_zone": "UTC", "min_parallelism": 1 },
        { "from": "09:00", "to": "10:00", "time_zone": "UTC", "max_parallelism": 0 },
    ]);
    let app = TestApp::with_group(local_group(json!({ "max_parallelism": 1 }))).await;
    pass_until(&app, "2060-01-01 07:00").await;
    let patch = json!({ "dynamic_allocation": { "schedules": schedules }, "data": { "store": "local" } });
    app.patch("/groups/g", patch).await.expect(200);
    // From here on only its own timer can wake it, a boot timeout before eight.
    pass_until(&app, "2060-01-01 07:56:59").await;
    app.settles_at(1).await;

    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo {index}"), "count": 2 })).await;
    gate.arrivals(1).await;
    pass_until(&app, "2060-01-01 09:00").await;
    gate.open();
    app.settles_at(0).await;
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], []]));
    pass_until(&app, "2060-01-01 10:00").await;
    assert_eq!(app.result(&job).await, "0\n1\n");
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["succeeded"]]));
}

#[tokio::test]
async fn a_closed_group_says_until_when_and_one_that_is_not_enabled_says_that_its_schedules_are_idle() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    pass_until(&app, "2060-01-01 12:00").await;
    app.cli(
        "group set g 'schedules=[{from: 08:00, to: 18:00, time_zone: UTC, max_parallelism: 0}]' max_slots=2",
    )
    .await
    .ok();
    let said = app.cli("group status g").await.ok();
    assert!(said.contains("it is closed") && said.contains("2060-01-01T18:00:00Z"), "{said}");
    assert_eq!(app.read("/groups/g").await["spec"]["owners"], json!({ "max_slots": 2 }));
    app.cli("group set g enabled=false").await.ok();
    assert!(app.cli("group status g").await.ok().contains("Its schedules have no effect"));
}
