//! A reason that a page gives is the true one.

use super::{Scene, failure, quiet_app};
use crate::harness::*;

#[tokio::test]
async fn a_cancelled_attempt_keeps_its_log() {
    let app = TestApp::with_executors(1, 1).await;
    let started = app.path("started");
    let job = app
        .submit_stage(json!({ "command": ["sh", "-c", "echo hello >&2; : >$0; sleep 600", started] }))
        .await;
    until("it has written", async || started.exists()).await;
    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    until("the log has come", async || app.attempts(&job).await[0]["has_log"] == true).await;
    let attempt = format!("/attempts/{}", text(&app.attempts(&job).await[0]["id"]));
    assert_eq!(Browser::of_admin(&app).await.page(&attempt).await.one(".log"), "hello");
}

#[tokio::test]
async fn a_log_that_went_with_its_executor_is_not_called_empty_and_nobody_else_can_supply_it() {
    let Scene { app, executor, running, .. } = &Scene::new().await;
    let attempt = format!("/attempts/{}", text(&running[0]));
    app.pass_with_silence_from("2h", &[&executor.path]).await;
    let forged = json!({ "finished": [{ "attempt": running[0], "outcome": "failed", "log": "forged" }] });
    Scripted::register(app, 1).await.sync(forged).await;
    assert_eq!(
        Browser::of_admin(app).await.page(&attempt).await.one("#log p"),
        "The log was lost with its executor."
    );
}

#[tokio::test]
async fn a_job_in_a_retrys_delay_names_its_failures_and_the_next_try() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 3).await;
    let job = app.submit_stage(json!({ "command": ["false"], "max_attempts": 20 })).await;
    for _ in 0..8 {
        app.pass("2min").await;
        let task = executor.take().await.remove(0);
        executor.sync(json!({ "finished": [failure(&task, "exited with code 1")] })).await;
    }
    let waiting = app.read(&job).await["waiting"].take();
    assert_eq!(waiting["reason"], "retry_delay");
    assert_eq!(app.list(&format!("{job}/tasks")).await[0]["waiting"], waiting);
    let page = Browser::of_admin(&app).await.page(&job).await;
    assert!(
        page.one("#waiting").starts_with("After 8 failed attempts, the next try is in "),
        "{}",
        page.one("#waiting")
    );
    assert_eq!(page.one("#failure-s-0 summary"), "s 0 queued exited with code 1");

    app.pass_in_outage("2min").await;
    app.patch("/groups/g", json!({})).await.expect(200);
    assert_eq!(app.read(&job).await["waiting"]["reason"], "slot");
}

#[tokio::test]
async fn the_api_and_the_page_give_the_same_reason_for_every_wait() {
    let app = quiet_app().await;
    let stages = json!([{ "name": "a", "command": ["true"], "count": 3 }, { "name": "b", "command": ["true"], "inputs": [{ "stage": "a" }] }]);
    let job = app.submit(json!({ "max_running": 1, "stages": stages })).await;
    let mut browser = Browser::of_admin(&app).await;
    let mut expect = async |reason: &str| {
        app.round().await;
        let (read, page) = (app.read(&job).await, browser.page(&job).await);
        assert_eq!(read["waiting"]["reason"], reason);
        assert_eq!(page.one("#waiting, #stage-a .waits"), text(&read["waiting"]["detail"]));
        assert_eq!(app.list(&format!("{job}/tasks")).await[2]["waiting"], read["waiting"]);
        assert!(
            each(app.read("/groups/g/status").await["waiting"].take(), "reason").to_string().contains(reason)
        );
        page.texts("#stage-b .waits")
    };

    assert_eq!(expect("slot").await, ["It waits for stage a to finish."]);
    let mut executor = Scripted::register(&app, 2).await;
    executor.sync(json!({ "disk_free_bytes": 1 })).await;
    expect("disk").await;
    executor.take().await;
    expect("max_running").await;
    app.patch("/groups/g", json!({ "paused": true })).await.expect(200);
    expect("paused").await;
    app.post(&format!("{job}/cancel?grace=1h"), json!({})).await.expect(200);
    expect("cancelling").await;
}

#[tokio::test]
async fn the_errors_of_tasks_that_a_stopping_job_cancelled_are_listed_with_the_first() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 4).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 200, "max_attempts": 1 })).await;
    let tasks = executor.take().await;
    let running = each(&tasks[1..], "attempt");
    executor.sync(json!({ "running": running, "finished": [failure(&tasks[0], "first")] })).await;
    let ended = json!({ "attempt": tasks[3]["attempt"], "outcome": "interrupted", "log": "" });
    executor
        .sync(json!({ "finished": [failure(&tasks[1], "second"), failure(&tasks[2], "third"), ended] }))
        .await;

    let mut browser = Browser::of_admin(&app).await;
    let page = browser.page(&job).await;
    assert_eq!(
        page.texts(".failure summary"),
        ["s 0 failed first", "s 1 cancelled second", "s 2 cancelled third"]
    );
    let all = browser.page(&format!("{job}{}", page.attributes("#failures header a", "href")[0])).await;
    assert_eq!(all.texts("#tasks .task-error"), ["first", "second", "third"]);
    assert_eq!(
        each(app.list(&format!("{job}/tasks?has_failed=true&limit=1")).await, "index"),
        json!([0, 1, 2])
    );
}

#[tokio::test]
async fn a_launch_that_fails_on_a_bad_variable_gives_the_executors_own_message() {
    let mut spec = local_group(json!({ "min_parallelism": 1 }));
    spec["launcher"]["env"] = json!({ "SLACKWATER_DISK_RESERVE": "lots" });
    let app = TestApp::with_group(spec).await;
    until("a launch fails", async || app.read("/groups/g/status").await["launch_error"].is_string()).await;
    let problem = Browser::of_admin(&app).await.page("/").await.one(".launches_fail");
    assert!(problem.contains("invalid value 'lots' for '--disk-reserve"), "{problem}");
}

#[tokio::test]
async fn raising_the_boot_timeout_ends_the_back_off_and_counts_for_those_that_boot() {
    let mut spec = local_group(json!({ "min_parallelism": 1, "boot_timeout": "10min" }));
    spec["launcher"]["command"] = json!(["sleep", "600"]);
    let app = TestApp::with_group(spec).await;
    let booting = async || app.list("/executors?state=booting").await;
    while app.list("/events?kind=launch_failed").await.len() < 8 {
        app.pass("10min").await;
    }
    assert_eq!(booting().await.len(), 0);

    let raise = async |to| {
        app.patch("/groups/g", json!({ "dynamic_allocation": { "boot_timeout": to } })).await.expect(200)
    };
    raise("20min").await;
    let launched = each(booting().await, "id");
    assert_eq!(launched.as_array().unwrap().len(), 1);
    raise("40min").await;
    app.pass("30min").await;
    assert_eq!(each(booting().await, "id"), launched);
}

#[tokio::test]
async fn changing_the_slots_per_executor_replaces_the_old_one() {
    let app = TestApp::with_group(local_group(json!({ "min_parallelism": 1 }))).await;
    let old = app.settles_at(1).await.remove(0);
    let changes = [("dynamic_allocation.executor_parallelism", "4")];
    Browser::of_admin(&app).await.fill_in("/groups/g/edit", &changes).await.expect(303);
    assert_eq!(app.reaches(&old, "gone").await["gone_reason"], "replaced");
    assert_eq!(app.read(&app.settles_at(1).await[0]).await["slots"], 4);
}

#[tokio::test]
async fn tasks_that_wait_for_the_first_launchs_timer_are_no_problem() {
    let app = TestApp::with_group(local_group(json!({ "scheduler_backlog_timeout": "5min" }))).await;
    app.submit_stage(json!({ "command": ["true"] })).await;
    app.pass("2min").await;
    let page = Browser::of_admin(&app).await.page("/groups/g").await;
    assert!(page.one("#why").contains("more are launched in "));
    assert_eq!(page.texts("#problems"), [""; 0]);
}

#[tokio::test]
async fn wherever_data_is_shown_so_is_when_it_goes_and_a_way_to_keep_it() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 2).await;
    let stage = json!({ "name": "s", "command": ["true"], "count": 2, "max_attempts": 1 });
    let job = app.submit(json!({ "result_ttl": "2d", "stages": [stage] })).await;
    let (dataset, tasks) = (app.dataset_of(&job, 0).await, executor.take().await);
    executor
        .sync(json!({ "running": [tasks[1]["attempt"]], "finished": [Scripted::success(&tasks[0])] }))
        .await;
    let (mut browser, executors_page) = (Browser::of_admin(&app).await, executor.path.clone());
    let mut expect = async |goes: &str| {
        for path in ["/jobs", &job, "/datasets", &executors_page] {
            let page = browser.page(path).await;
            assert_eq!([page.one(".goes"), page.one(".keep")], [goes, "Keep"], "{path}");
        }
        browser.page(&dataset).await
    };

    expect("2 d after its job ends").await;
    executor.sync(json!({ "finished": [failure(&tasks[1], "no")] })).await;
    let page = expect("in 2 d").await;
    assert_eq!(page.one("#heading .state"), "partial");
    assert_eq!(page.one("#why"), "Its job ended before it was complete. It goes in 2 d.");
    Browser::of_admin(&app).await.fill_in(&format!("{job}/extend"), &[("ttl", "9d")]).await.expect(303);
    expect("in 9 d").await;
}

#[tokio::test]
async fn each_final_stage_is_offered_under_the_jobs_name() {
    let app = TestApp::with_executors(1, 2).await;
    let reads = json!([{ "stage": "source" }]);
    let stages = json!([
        { "name": "source", "command": ["echo", "x"] },
        { "name": "left", "command": ["cat"], "inputs": reads },
        { "name": "right", "command": ["wc", "-c"], "inputs": reads },
    ]);
    let job = app.submit(json!({ "name": "../März \"report\"\r\n", "stages": stages })).await;
    app.ends(&job, "succeeded").await;
    let mut browser = Browser::of_admin(&app).await;
    let page = browser.page(&job).await;
    assert_eq!(page.texts("[id^=download]"), ["Download left (2 B)", "Download right (2 B)"]);
    let left = browser.page(&page.attributes("#download-left", "href")[0]).await;
    assert_eq!(left.text(), "x\n");
    let named = "attachment; filename=\"M_rz-report-left\"; filename*=UTF-8''M%C3%A4rz-report-left";
    assert_eq!(left.header("content-disposition"), named);
    assert_eq!(app.get(&format!("{job}/result?stage=left")).await.text(), "x\n");
}

#[tokio::test]
async fn events_name_the_settings_that_changed_and_keep_to_their_own_group() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let patch = json!({ "paused": true, "launcher": { "env": { "KEY": "secret" } }, "dynamic_allocation": { "max_parallelism": 6 } });
    app.patch("/groups/g", patch).await.expect(200);
    let changed = "Paused the group. Changed launcher.env, dynamic_allocation.max_parallelism from 4 to 6.";
    assert_eq!(app.list("/events").await[0]["message"], changed);

    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    app.delete("/groups/g?force=true").await.expect(204);
    let mut browser = Browser::of_admin(&app).await;
    let link = browser.page("/events").await.attributes(".about a", "href").remove(0);
    assert!(browser.page(&link).await.one("#why").starts_with("It was deleted "));

    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    assert_eq!(browser.page("/groups/g").await.texts("#events .message"), ["Created the group."]);
    assert!(browser.page(&job).await.one("#events ol").contains("Cancelled the job."));
}
