use crate::harness::*;

/// Oldest first.
async fn events(app: &Api, query: &str) -> Vec<Value> {
    app.list(&format!("/events?{query}")).await.into_iter().rev().collect()
}

async fn has_delivered(app: &Api, name: &str) {
    until("nothing is pending", async || app.read(&format!("/webhooks/{name}")).await["pending"] == 0).await;
}

async fn submit(app: &Api, count: usize) {
    for _ in 0..count {
        app.submit(json!({ "name": "Größe \"1\"", "stages": [{ "name": "s", "command": ["true"] }] })).await;
    }
}

#[tokio::test]
async fn a_receiver_gets_the_signed_events_of_its_groups_and_kinds() {
    let app = TestApp::with_executors(1, 1).await;
    app.put("/groups/other", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let ends = Receiver::of(&app, "ends", json!({ "kinds": ["job_succeeded"] })).await;
    let others = Receiver::of(&app, "others", json!({ "groups": ["other"] })).await;
    submit(&app, 2).await;
    app.submit(json!({ "group": "other", "stages": [{ "name": "s", "command": ["true"] }] })).await;

    until("both have theirs", async || ends.events().len() == 2 && others.events().len() == 1).await;
    has_delivered(&app, "ends").await;
    assert_eq!(ends.events(), events(&app, "kind=job_succeeded").await);
    assert_eq!(others.events(), events(&app, "group=other&kind=job_submitted").await);
    let deliveries = app.list("/webhooks/ends/deliveries").await;
    assert_eq!(each(deliveries.clone(), "state"), json!(["delivered", "delivered"]));
    assert_eq!(each(deliveries, "status"), json!([204, 204]));
    assert_ne!(ends.secret, others.secret);
    let shown =
        [app.read("/webhooks").await.to_string(), app.read("/events").await.to_string(), app.server.stderr()];
    assert!(!shown.concat().contains(&ends.secret));
}

#[tokio::test]
async fn nothing_is_lost_when_the_server_is_killed_in_mid_delivery() {
    let mut app = TestApp::with_external_group().await;
    let receiver = Receiver::of(&app, "w", json!({ "kinds": ["job_submitted"] })).await;
    receiver.answer(Receiver::SILENT);
    submit(&app, 40).await;
    until("some are under way", async || receiver.calls() > 0).await;
    app.server.kill();

    receiver.answer(204);
    app.pass_in_outage("31s").await;
    app.restart().await;
    has_delivered(&app, "w").await;
    assert_eq!(receiver.events().len(), 40);
    assert_eq!(receiver.events(), events(&app, "kind=job_submitted").await);
}

#[tokio::test]
async fn nothing_is_lost_in_an_hours_outage_of_the_receiver_though_history_is_shorter() {
    let app = TestApp::start(&["--history", "10s"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let receiver = Receiver::of(&app, "w", json!({ "kinds": ["job_submitted"] })).await;
    receiver.answer(503);
    let oldest = async || app.list("/webhooks/w/deliveries").await.pop().unwrap();
    for _ in 0..12 {
        submit(&app, 1).await;
        let calls = receiver.calls();
        app.pass("5min").await;
        until("it tries again", async || receiver.calls() > calls).await;
    }
    until("the events are pruned", async || app.list("/events?kind=job_submitted").await.is_empty()).await;
    let tried = oldest().await;
    assert_eq!((text(&tried["state"]), &tried["status"]), ("pending", &json!(503)));
    assert_eq!(app.read("/webhooks/w").await["error"], "it answered 503 Service Unavailable");
    assert!(app.cli("doctor").await.stdout.contains("the latest try failed: it answered 503"));

    receiver.answer(204);
    until("all have arrived", async || {
        app.pass("5min").await;
        receiver.events().len() == 12
    })
    .await;
    let jobs = app.list("/jobs").await.into_iter().rev().collect::<Vec<_>>();
    assert_eq!(each(receiver.events(), "job"), each(jobs, "id"));
}

#[tokio::test]
async fn a_redirect_is_a_failure_which_is_given_up_on_and_can_be_retried() {
    let mut app = TestApp::with_external_group().await;
    let receiver = Receiver::of(&app, "w", json!({ "kinds": ["job_submitted"] })).await;
    receiver.answer(307);
    submit(&app, 1).await;
    let error = async || app.read("/webhooks/w").await["error"].as_str().map(str::to_owned);
    assert!(eventually("a try has failed", error).await.ends_with("redirects are not followed"));

    // A server prunes as it starts.
    app.pass("3d").await;
    app.restart().await;
    until("it is given up on", async || app.read("/webhooks/w").await["failed"] == 1).await;
    receiver.answer(204);
    assert_eq!(app.cli("webhook retry w").await.code, 0);
    until("it has arrived", async || receiver.events().len() == 1).await;
}

#[tokio::test]
async fn a_receiver_that_never_answers_holds_up_neither_jobs_nor_other_receivers() {
    let app = TestApp::with_executors(1, 1).await;
    let mut dead = Vec::new();
    // More than the server has connections to its database.
    for number in 0..30 {
        dead.push(Receiver::of(&app, &format!("dead{number}"), json!({ "groups": ["g"] })).await);
        dead[number].answer(Receiver::SILENT);
    }
    let alive = Receiver::of(&app, "alive", json!({ "kinds": ["job_succeeded"] })).await;
    submit(&app, 1).await;
    until("each is called", async || dead.iter().all(|receiver| receiver.calls() > 0)).await;
    submit(&app, 9).await;
    until("all have succeeded", async || alive.events().len() == 10).await;
}

#[tokio::test]
async fn the_command_line_and_the_dashboard_manage_webhooks_and_refuse_what_could_never_work() {
    let app = TestApp::with_external_group().await;
    let create = "webhook create chat http://127.0.0.1:9/hook --kind job_submitted,job_failed -g g";
    assert!(app.cli(create).await.ok().starts_with("whsec_"));
    app.cli(create).await.fails(5, "There is a webhook chat already");
    app.cli("webhook create a http://127.0.0.1:9 --kind job_faild")
        .await
        .fails(2, "the nearest is `job_failed`");
    app.cli("webhook create a file:///etc/passwd").await.fails(2, "starts with http:// or https://");
    submit(&app, 1).await;
    until("a try has failed", async || app.read("/webhooks/chat").await["error"].is_string()).await;
    assert!(app.cli("webhook deliveries chat --state pending").await.ok().contains("job_submitted"));
    assert!(app.cli("webhook list").await.ok().contains("refused"));

    let mut browser = Browser::of_admin(&app).await;
    assert!(browser.page("/webhooks/chat").await.one("#error").contains("refused"));
    let entries = [("name", "pager"), ("url", "http://127.0.0.1:9"), ("kinds", "executor_lost, job_failed")];
    let created = browser.fill_in("/new/webhook", &entries).await;
    assert!(browser.page(created.header("location")).await.one("#secret").starts_with("whsec_"));
    assert_eq!(browser.page("/webhooks/pager").await.texts("#secret"), [""; 0]);
    assert_eq!(app.read("/webhooks/pager").await["kinds"], json!(["executor_lost", "job_failed"]));
    browser.fill_in("/webhooks/pager/delete", &[]).await.expect(303);
    app.cli("webhook delete chat").await.ok();
    assert_eq!(app.list("/webhooks").await, Vec::<Value>::new());
}
