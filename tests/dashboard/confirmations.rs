//! A confirmation says what then happens, and nothing is offered that would be refused.

use super::{Scene, failure, finish, quiet_app, said};
use crate::harness::*;

#[tokio::test]
async fn a_drain_warns_of_the_result_that_is_still_being_written() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job =
        app.submit(json!({ "result_ttl": "1d", "stages": [{ "name": "s", "command": ["true"] }] })).await;
    let tasks = executor.take().await;
    let mut browser = Browser::of_admin(&app).await;

    let page = browser.page(&format!("{}/drain", executor.path)).await;
    assert!(
        said(&page).contains("No peer can take") && said(&page).contains("loses 1 partition"),
        "{}",
        said(&page)
    );
    assert_eq!(page.one("button.danger"), "Drain");
    let together = json!({ "executors": [executor.registered["id"]] });
    assert_eq!(
        app.post("/drains?dry_run=true", together).await.expect(200)["executors"][0]["lost_partitions"],
        1
    );

    browser.submit(&page, &[]).await.expect(303);
    finish(&mut executor, &tasks).await;
    app.pass("16min").await;
    assert_eq!(app.read(&app.dataset_of(&job, 0).await).await["release_reason"], "corrupted");
}

#[tokio::test]
async fn a_stop_asks_again_once_it_would_lose_more() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let tasks = executor.take().await;
    let mut browser = Browser::of_admin(&app).await;
    let page = browser.page(&format!("{}/stop", executor.path)).await;
    assert!(!said(&page).contains("loses"));

    finish(&mut executor, &tasks).await;
    let again = browser.submit(&page, &[]).await;
    assert_eq!(again.status, 409);
    assert!(
        again.one("#warning").starts_with("Nothing was done")
            && said(&again).contains("This loses 1 partition")
    );
    assert_eq!(app.read(&app.dataset_of(&job, 0).await).await["state"], "complete");

    browser.submit(&again, &[]).await.expect(303);
    assert_eq!(app.read(&executor.path).await["gone_reason"], "stopped");
}

#[tokio::test]
async fn a_loss_that_keeps_growing_can_be_confirmed_but_one_of_a_new_kind_is_asked_about() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    app.submit_stage(json!({ "command": ["true"], "count": 9 })).await;
    let mut browser = Browser::of_admin(&app).await;
    let mut tasks = executor.take().await;
    let mut page = browser.page(&format!("{}/stop", executor.path)).await;

    tasks = finish(&mut executor, &tasks).await;
    page = browser.submit(&page, &[]).await;
    let reported = json!({ "running": [tasks[0]["attempt"]], "stored": [{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }] });
    executor.sync(reported).await;
    app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
    page = browser.submit(&page, &[]).await;
    assert!(said(&page).contains("in spite of 1 hold"));

    finish(&mut executor, &tasks).await;
    browser.submit(&page, &[]).await.expect(303);
}

#[tokio::test]
async fn a_retry_counts_the_tasks_whose_output_has_expired() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 200).await;
    let stage = json!({ "name": "s", "command": ["true"], "count": 200, "max_attempts": 1 });
    let job = app.submit(json!({ "on_failure": "continue", "stages": [stage] })).await;
    let tasks = executor.take().await;
    let results =
        tasks[..3].iter().map(|task| failure(task, "no")).chain(tasks[3..].iter().map(Scripted::success));
    executor.sync(json!({ "finished": Vec::from_iter(results) })).await;
    let mut browser = Browser::of_admin(&app).await;
    let early = browser.page(&format!("{job}/retry")).await;
    assert_eq!(said(&early), "This runs 3 tasks again.");

    app.pass("6min").await;
    let late = browser.submit(&early, &[]).await;
    assert_eq!(
        said(&late),
        "This runs 200 tasks again. That includes 197 finished tasks, whose output is gone."
    );
    browser.submit(&late, &[]).await.expect(303);
    assert_eq!(executor.take().await.len(), 200);
}

#[tokio::test]
async fn the_release_of_a_running_job_says_all_that_goes_and_can_be_called_off() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 4 })).await;
    let (dataset, mut tasks) = (app.dataset_of(&job, 0).await, executor.take().await);
    tasks = finish(&mut executor, &tasks).await;
    let mut browser = Browser::of_admin(&app).await;
    browser.fill_in(&format!("{dataset}/hold"), &[]).await.expect(303);

    let page = browser.page(&format!("{job}/release")).await;
    assert!(
        said(&page)
            .starts_with("The release waits for 1 hold and 1 running job, and then deletes 4 partitions")
    );
    assert!(page.one("#forced").contains("This fails 1 job, with 3 tasks running or queued."));
    browser.submit(&page, &[]).await.expect(303);
    assert_eq!(
        browser.page(&job).await.one("#retention"),
        "Its data goes as asked, once nothing uses it Call off"
    );

    browser.fill_in(&format!("{job}/call-off"), &[]).await.expect(303);
    let end = browser.page(&dataset).await.attributes("#holds a", "href").remove(0);
    browser.fill_in(&end, &[]).await.expect(303);
    while !tasks.is_empty() {
        tasks = finish(&mut executor, &tasks).await;
    }
    app.round().await;
    assert_eq!(app.read(&dataset).await["state"], "complete");
    assert_eq!(app.list(&format!("{dataset}/holds")).await.len(), 0);
}

#[tokio::test]
async fn ending_the_hold_that_a_release_waits_for_says_that_the_data_goes() {
    let app = quiet_app().await;
    let stored = json!({ "stored": [{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }] });
    Scripted::register(&app, 1).await.sync(stored).await;
    let hold = app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
    app.delete("/datasets/d").await.expect(202);
    let page =
        Browser::of_admin(&app).await.page(&format!("/datasets/d/holds/{}/end", text(&hold["id"]))).await;
    assert_eq!(said(&page), "This deletes 1 partition (1 B) of 1 dataset.");
}

#[tokio::test]
async fn a_deletion_counts_tasks_that_a_pause_or_max_running_holds_back() {
    let app = quiet_app().await;
    let job = json!({ "max_running": 2, "stages": [{ "name": "s", "command": ["true"], "count": 10 }] });
    app.submit(job).await;
    let mut browser = Browser::of_admin(&app).await;
    for (is_paused, why) in
        [(false, "2 for a slot, 8 for their job's max_running"), (true, "10 for the end of the pause")]
    {
        app.patch("/groups/g", json!({ "paused": is_paused })).await.expect(200);
        assert_eq!(app.read("/groups/g/status").await["queued"], 10);
        assert_eq!(browser.page("/groups/g").await.one("#waiting"), format!("Tasks wait: {why}."));
        assert_eq!(browser.page("/").await.one("[data-label=Queued]"), "10");
        let page = browser.page("/groups/g/delete").await;
        assert!(said(&page).contains("10 queued tasks") && said(&page).contains(why));
        assert!(page.one("#forced").contains("This cancels 1 job, with 10 tasks"));
    }
    assert_eq!(app.read("/groups/g/status").await["waiting"], json!([{ "reason": "paused", "tasks": 10 }]));
}

#[tokio::test]
async fn an_intermediate_dataset_that_is_extended_outlives_its_readers() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    let stages = json!([{ "name": "a", "command": ["true"] }, { "name": "b", "command": ["true"], "inputs": [{ "stage": "a" }] }]);
    let job = app.submit(json!({ "stages": stages })).await;
    let (dataset, first) = (app.dataset_of(&job, 0).await, executor.take().await);
    let second = finish(&mut executor, &first).await;
    let mut browser = Browser::of_admin(&app).await;
    assert_eq!(browser.page(&dataset).await.one("#why"), "It goes once later stages have read it.");

    browser.fill_in(&format!("{dataset}/extend"), &[("ttl", "7d")]).await.expect(303);
    assert_eq!(browser.page(&dataset).await.one("#why"), "It goes 7 d after its job ends.");
    finish(&mut executor, &second).await;
    app.pass("1d").await;
    assert_eq!(Browser::of_admin(&app).await.page(&dataset).await.one("#why"), "It goes in 6 d.");
    app.pass("6d").await;
    assert_eq!(app.read(&dataset).await["release_reason"], "expired");
}

#[tokio::test]
async fn a_drain_that_cannot_be_called_off_has_no_such_button() {
    let Scene { app, mut executor, running, .. } = Scene::new().await;
    executor.sync(json!({ "running": running, "leaving_in_ms": 3_600_000 })).await;
    let mut browser = Browser::of_admin(&app).await;
    assert_eq!(browser.page(&executor.path).await.texts("#heading .actions a"), ["Stop"]);
    assert!(
        browser
            .open(&format!("{}/call-off", executor.path))
            .await
            .one("[role=alert]")
            .contains("leaving by itself")
    );

    let app = TestApp::with_group(local_group(json!({ "max_parallelism": 2 }))).await;
    let job = app.submit_stage(json!({ "command": ["sleep", "600"], "count": 2 })).await;
    until("both run", async || app.read(&job).await["stages"][0]["tasks"]["running"] == 2).await;
    app.patch("/groups/g", json!({ "dynamic_allocation": { "max_parallelism": 1 } })).await.expect(200);
    let draining = format!("/executors/{}", text(&app.list("/executors?state=draining").await[0]["id"]));
    let mut browser = Browser::of_admin(&app).await;
    assert_eq!(browser.page(&draining).await.texts("#heading .actions a"), ["Stop"]);
    assert!(!browser.page("/groups/g").await.one("#heading .actions").contains("Launch"));
}

#[tokio::test]
async fn retry_is_offered_just_when_its_dry_run_passes() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    executor.sync(json!({ "stored": [{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }] })).await;
    let mut browser = Browser::of_admin(&app).await;
    let mut is_offered = async |job: &str| {
        let is_offered = !browser.page(job).await.texts("#retry").is_empty();
        assert_eq!(app.post(&format!("{job}/retry?dry_run=true"), json!({})).await.status == 200, is_offered);
        is_offered
    };

    let done = app.submit_stage(json!({ "command": ["true"] })).await;
    let tasks = executor.take().await;
    finish(&mut executor, &tasks).await;
    assert!(!is_offered(&done).await);
    app.delete(&format!("{done}/data")).await.expect(202);
    assert!(is_offered(&done).await);

    let reader = app.submit_stage(json!({ "command": ["true"], "inputs": [{ "dataset": "d" }] })).await;
    app.post(&format!("{reader}/cancel"), json!({})).await.expect(200);
    assert!(is_offered(&reader).await);
    app.delete("/datasets/d").await.expect(202);
    assert!(!is_offered(&reader).await);

    app.delete("/groups/g?force=true").await.expect(204);
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    assert!(!is_offered(&done).await);
}

#[tokio::test]
async fn extend_gives_way_to_calling_off_while_a_release_is_pending() {
    let Scene { app, dataset, .. } = &Scene::new().await;
    app.delete(dataset).await.expect(202);
    let mut browser = Browser::of_admin(app).await;
    assert_eq!(
        browser.page(dataset).await.texts("#heading .actions a"),
        ["Call off the release", "Hold", "Release"]
    );
    browser.fill_in(&format!("{dataset}/call-off"), &[]).await.expect(303);
    assert_eq!(browser.page(dataset).await.texts("#heading .actions a"), ["Keep", "Hold", "Release"]);
}

#[tokio::test]
async fn a_token_that_looks_like_a_slip_is_asked_about() {
    let app = quiet_app().await;
    let mut browser = Browser::of_admin(&app).await;
    browser.fill_in("/new/token", &[("name", "twin")]).await.expect(303);
    for (name, groups, warning) in [
        ("twin", "", "Another token is named twin"),
        ("keeper", "", "own parts keeper"),
        ("new", "g, gg", "no group gg"),
    ] {
        let before = app.list("/tokens").await.len();
        let warned = browser.fill_in("/new/token", &[("name", name), ("groups", groups)]).await;
        assert!(warned.one("#warning").contains(warning), "{}", warned.one("#warning"));
        assert_eq!(app.list("/tokens").await.len(), before);
        browser.submit(&warned, &[]).await.expect(303);
    }
    let created =
        app.post("/tokens", json!({ "name": "twin", "role": "client", "groups": ["h"] })).await.expect(201);
    assert_eq!(created["warnings"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn revoking_a_token_warns_of_its_executors_and_of_the_last_admin() {
    let mut app = quiet_app().await;
    app.restart_with_env("SLACKWATER_ADMIN_TOKEN", "").await;
    let admin = app.with_token(std::fs::read_to_string(app.path("data/admin-token")).unwrap().trim());
    let revoke = format!("/tokens/{}/revoke", text(&admin.list("/tokens").await[0]["id"]));
    let stored = json!({ "stored": [{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }] });
    Scripted::register(&admin, 1).await.sync(stored).await;
    let mut browser = Browser::signed_in(&admin, &admin.token).await;

    let only = said(&browser.page(&revoke).await);
    assert!(
        only.contains("This stops 1 executor. This loses 1 partition") && only.contains("only admin token"),
        "{only}"
    );
    admin.post("/tokens", json!({ "name": "second", "role": "admin" })).await.expect(201);
    assert!(!said(&browser.page(&revoke).await).contains("only admin token"));
}
