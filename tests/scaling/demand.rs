//! Slots that are wanted from outside. The engines themselves are in `tests/engines`.

use crate::harness::*;

async fn report(app: &TestApp, slots: u32, ttl: &str) -> Value {
    app.put("/groups/g/demand", json!({ "slots": slots, "ttl": ttl })).await.expect(200)
}

async fn metric(app: &TestApp, name: &str) -> String {
    let metrics = Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(ADMIN_TOKEN)).await;
    let start = format!("slackwater_{name}{{group=\"g\"}} ");
    metrics.text().lines().find_map(|line| line.strip_prefix(&start)).unwrap().to_owned()
}

#[tokio::test]
async fn reported_demand_grows_a_group_from_zero_within_its_maximum_and_holds_it_there() {
    let mut app = TestApp::with_group(local_group(json!({ "max_parallelism": 3 }))).await;
    assert_eq!(report(&app, 50, "1h").await["slots"], 50);
    app.settles_at(3).await;
    assert_eq!(metric(&app, "demand_slots").await, "50.0");

    report(&app, 2, "1h").await;
    let kept = app.settles_at(2).await;
    app.restart().await;
    app.pass("10min").await;
    assert_eq!(app.read(&kept[0]).await["explanation"], "Idle, but needed for the demand of 2 slots.");
    assert_eq!(app.settles_at(2).await, kept);

    report(&app, 0, "1h").await;
    app.settles_at(0).await;
}

#[tokio::test]
async fn demand_that_has_expired_neither_grows_nor_shrinks_the_group_until_it_is_withdrawn() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    report(&app, 2, "1h").await;
    let executors = app.settles_at(2).await;
    app.pass("2h").await;
    let demand = app.read("/groups/g/status").await["demand"].take();
    assert_eq!(demand["is_stale"], true);
    assert!(text(&demand["problems"][0]).contains("has expired"), "{demand}");
    assert_eq!(metric(&app, "demand_problems").await, "1.0");

    app.delete(&executors[0]).await.expect(202);
    app.reaches(&executors[0], "gone").await;
    app.pass("1h").await;
    assert_eq!(app.settles_at(1).await, [executors[1].clone()]);
    assert!(text(&app.read(&executors[1]).await["explanation"]).contains("the demand is not known"));
    assert_eq!(app.list("/events?kind=demand_problem").await.len(), 1);

    assert!(Browser::of_admin(&app).await.page("/").await.text().contains("demand has expired"));

    app.delete("/groups/g/demand").await.expect(204);
    app.settles_at(0).await;
    assert_eq!(app.read("/groups/g/status").await["demand"], Value::Null);
}

#[tokio::test]
async fn bad_demand_and_a_bad_engine_name_their_fields() {
    let app = TestApp::with_external_group().await;
    for (body, fields) in [
        (json!({ "slots": -1, "ttl": "1s" }), json!(["slots"])),
        (json!({ "slots": 1, "ttl": "0s" }), json!(["ttl"])),
        (json!({ "slots": 1, "ttl": "2d" }), json!(["ttl"])),
        (json!({ "slots": 1 }), json!(["ttl"])),
    ] {
        assert_eq!(app.put("/groups/g/demand", body).await.invalid_fields(), fields);
    }
    for (engine, fields) in [
        (json!({ "kind": "ray", "url": "http://a" }), json!(["engine.kind"])),
        (
            json!({ "kind": "dask", "url": "tcp://a:8786", "home": "env" }),
            json!(["engine.url", "engine.home"]),
        ),
        (json!({ "kind": "flink", "url": "javascript:alert(1)" }), json!(["engine.url"])),
    ] {
        assert_eq!(app.patch("/groups/g", json!({ "engine": engine })).await.invalid_fields(), fields);
    }
}

#[tokio::test]
async fn a_group_with_an_engine_takes_no_job_no_report_and_no_executor_that_cannot_run_it() {
    let app = TestApp::with_external_group().await;
    let url = format!("http://{}", free_address());
    let engine = json!({ "engine": { "kind": "flink", "url": url, "args": ["-Dsecret=1"] } });
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    app.patch("/groups/g", engine.clone()).await.expect_problem(409, "group_in_use");
    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    app.patch("/groups/g", engine.clone()).await.expect(200);

    let spec = json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"] }] });
    for refusal in [
        app.post("/jobs", spec).await,
        app.post(&format!("{job}/retry"), json!({})).await,
        app.put("/groups/g/demand", json!({ "slots": 1, "ttl": "1h" })).await,
        app.post("/executors", json!({ "group": "g", "slots": 1 })).await,
    ] {
        assert!(refusal.expect_problem(409, "group_has_engine").contains(&format!("Flink at {url}")));
    }
    let able = json!({ "group": "g", "slots": 1, "capabilities": ["engines"] });
    assert_eq!(Scripted::register_as(&app, able).await.registered["engine"], engine["engine"]);

    let viewer = app.post("/tokens", json!({ "name": "v", "role": "viewer" })).await.expect(201);
    assert!(!app.with_token(text(&viewer["token"])).get("/groups/g").await.text().contains("secret"));
    let problem =
        async || app.read("/groups/g/status").await["demand"]["problems"][0].as_str().map(str::to_owned);
    let problem = eventually("the engine is missed", problem).await;
    assert!(problem.starts_with("Flink cannot be observed") && problem.contains(&url), "{problem}");
}
