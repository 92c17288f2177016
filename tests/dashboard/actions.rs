use super::Scene;
use crate::harness::*;

/// Opens a confirmation, checks what it says, and confirms it.
async fn confirm(browser: &mut Browser, path: &str, consequence: &str, entries: &[(&str, &str)]) {
    let page = browser.page(path).await;
    let said = page.texts("#consequences p").join(" ");
    assert!(said.contains(consequence), "{said}");
    browser.submit(&page, entries).await.expect(303);
}

#[tokio::test]
async fn an_executor_is_drained_taken_back_and_stopped() {
    let Scene { app, executor: Scripted { path, .. }, .. } = &Scene::new().await;
    let browser = &mut Browser::of_admin(app).await;
    let refused = browser.fill_in(&format!("{path}/drain"), &[("timeout", "soon")]).await;
    assert_eq!((refused.status, refused.texts("#timeout-error").len()), (422, 1));
    assert_eq!(app.read(path).await["state"], "active");

    confirm(browser, &format!("{path}/drain"), "the deadline loses 4 partitions (1 B so far)", &[]).await;
    assert_eq!(app.read(path).await["state"], "draining");
    confirm(browser, &format!("{path}/call-off"), "3 slots", &[]).await;
    assert_eq!(app.read(path).await["state"], "active");
    confirm(
        browser,
        &format!("{path}/stop"),
        "interrupts 3 tasks, to be run elsewhere. This loses 1 partition",
        &[],
    )
    .await;
    assert_eq!(app.read(path).await["gone_reason"], "stopped");
    assert_eq!(browser.page(path).await.texts("#heading .actions").len(), 0);
}

#[tokio::test]
async fn a_job_is_cancelled_retried_and_released() {
    let Scene { app, job, dataset, .. } = &Scene::new().await;
    let browser = &mut Browser::of_admin(app).await;
    confirm(browser, &format!("{job}/cancel"), "cancels 1 job, with 4 tasks running or queued", &[]).await;
    assert_eq!(
        browser.page(job).await.texts("#heading .actions a"),
        ["Definition", "Release its data", "Retry", "Download what there is (1 B)"]
    );
    confirm(browser, &format!("{job}/retry"), "runs 5 tasks again", &[]).await;
    assert_eq!(app.read(job).await["state"], "running");
    confirm(browser, &format!("{job}/release"), "deletes 6 partitions (1 B so far) of 1 dataset", &[]).await;
    assert!(browser.page(dataset).await.one("#why").starts_with("It goes as asked"));
    assert_eq!(browser.page(job).await.texts("#events .actor")[0], "admin");
}

#[tokio::test]
async fn a_dataset_is_kept_longer_and_released_past_a_hold() {
    let app = TestApp::with_external_group().await;
    Scripted::register(&app, 1)
        .await
        .sync(json!({ "stored": [{ "dataset": "d", "total": 1, "index": 0, "bytes": 2048 }] }))
        .await;
    app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
    let browser = &mut Browser::of_admin(&app).await;
    confirm(browser, "/datasets/d/extend", "2.0 KiB", &[("ttl", "3d 1h")]).await;
    assert_eq!(browser.page("/datasets/d").await.one("#why"), "It goes in 3 d 1 h.");
    confirm(browser, "/datasets/d/release", "waits for 1 hold", &[("force", "true")]).await;
    assert_eq!(app.read("/datasets/d").await["state"], "releasing");
}

#[tokio::test]
async fn a_group_is_paused_resumed_given_executors_and_deleted() {
    let app = TestApp::with_group(local_group(json!({ "enabled": false }))).await;
    let browser = &mut Browser::of_admin(&app).await;
    confirm(browser, "/groups/g/pause", "0 queued tasks will wait", &[]).await;
    assert_eq!(
        browser.page("/groups/g").await.texts("#heading .actions a"),
        ["Edit", "Resume", "Submit a job"]
    );
    confirm(browser, "/groups/g/resume", "0 active slots", &[]).await;
    let refused = browser.fill_in("/groups/g/launch", &[("count", "5")]).await;
    assert!(refused.one("[role=alert]").contains("above its maximum of 4"));
    confirm(browser, "/groups/g/launch", "has 0 slots, and may have 4", &[("count", "2")]).await;
    app.settles_at(2).await;
    assert_eq!(browser.fill_in("/groups/g/delete", &[]).await.status, 409);
    confirm(browser, "/groups/g/delete", "It has 2 slots", &[("force", "true")]).await;
    app.get("/groups/g").await.expect(404);
}
