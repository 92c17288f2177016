use super::Scene;
use crate::harness::*;

#[tokio::test]
async fn empty_pages_say_what_to_do_next() {
    let app = TestApp::start(&[]).await;
    let mut browser = Browser::of_admin(&app).await;
    for (path, command) in [
        ("/", "curl -X PUT"),
        ("/executors", "executor start"),
        ("/jobs", "/api/v1/jobs"),
        ("/datasets", "/api/v1/jobs"),
    ] {
        let shown = browser.page(path).await.one(".empty pre");
        assert!(shown.contains(command) && shown.contains(&app.url), "{shown}");
    }
    assert_eq!(browser.page("/events").await.attributes(".empty a", "href"), ["/"]);
    assert_eq!(browser.page("/tokens").await.attributes(".empty a", "href"), ["/new/token"]);
    assert_eq!(browser.page("/jobs?state=failed").await.one(".empty"), "No jobs match. Clear the filters");
    assert_eq!(browser.page("/").await.texts("#problems").len(), 0);
}

#[tokio::test]
async fn a_busy_group_shows_its_slots_backlog_wait_and_cost() {
    let Scene { app, .. } = &Scene::new().await;
    app.pass("30min").await;
    let mut browser = Browser::of_admin(app).await;
    let cells = browser.page("/").await.texts("#group-g td");
    assert_eq!([&cells[0], &cells[1], &cells[2][..6], &cells[3]], ["3 of 3", "1", "30 min", "1 B"]);

    let page = browser.page("/groups/g?range=1h").await;
    assert_eq!(
        page.one("#why"),
        "3 slots for 4 tasks: dynamic allocation is not enabled, so it is not scaled."
    );
    assert_eq!(page.texts(".blocks .slots .busy").len(), 3);
    assert_eq!(page.attributes(".chart", "aria-label")[1], "Bytes held: at most 1 B");
    let cost = page.texts("#cost dd");
    assert_eq!([&cost[0][..3], &cost[1][..3], &cost[2]], ["1.5", "1.5", "100%"]);
    assert!(page.attributes("time", "title").iter().all(|title| title.ends_with(" UTC")));
}

#[tokio::test]
async fn the_keepers_sentence_tells_its_times_from_now() {
    let app = TestApp::with_group(local_group(
        json!({ "spare_executors": 1, "executor_idle_timeout": "2h 30min" }),
    ))
    .await;
    app.launch(1).await;
    app.settles_at(1).await;
    app.round().await;
    let page = Browser::of_admin(&app).await.page("/groups/g").await;
    assert_eq!(
        page.one("#why"),
        "1 slot for 0 tasks: 1 executor idle, and the next may leave in 2 h 30 min."
    );
    assert_eq!(page.texts(".chart .launch").len(), 1);
}

#[tokio::test]
async fn a_job_shows_its_progress_its_timeline_and_why_tasks_failed() {
    let Scene { app, job, .. } = &Scene::new().await;
    let mut browser = Browser::of_admin(app).await;
    let page = browser.page(job).await;
    assert_eq!(page.texts("#stage-s .counts a"), ["1 succeeded", "1 failed", "3 running", "1 queued"]);
    assert_eq!(page.attributes("#stage-s .timeline rect", "class"), ["waiting", "running"]);
    assert_eq!(page.attributes("#task-s-1 .timeline rect", "class"), ["waiting", "failed"]);
    assert_eq!(page.one("#failure-s-1 .log"), "plain secret-log");
    for (link, rows) in page.attributes("#stage-s .counts a", "href").into_iter().zip([1, 1, 3, 1]) {
        assert_eq!(
            browser.page(&format!("{job}{link}")).await.texts("#tasks tbody tr").len(),
            rows,
            "{link}"
        );
    }
}

#[tokio::test]
async fn a_draining_executor_shows_what_it_waits_for_and_how_long() {
    let Scene { app, executor, .. } = &Scene::new().await;
    app.post(&format!("{}/drain", executor.path), json!({ "timeout": "5h 30min 59s" })).await.expect(202);
    let page = Browser::of_admin(app).await.page(&executor.path).await;
    assert!(
        page.one("#why").contains("it waits for 3 tasks to finish and 1 partition"),
        "{}",
        page.one("#why")
    );
    assert!(page.one("#countdown").starts_with("The deadline is in 5 h "));
    assert_eq!(page.texts("#tasks tbody th"), ["s 2", "s 3", "s 4"]);
    assert_eq!(page.texts("#datasets tbody td")[..3], ["filling", "1 of 6", "1 B"]);
}

#[tokio::test]
async fn a_dataset_shows_which_executor_has_which_partitions() {
    let app = TestApp::with_external_group().await;
    for (name, indexes) in [("a", 0..600), ("b", 700..1200)] {
        let copies: Vec<_> = indexes
            .map(|index| json!({ "dataset": "d", "total": 1200, "index": index, "bytes": 2 }))
            .collect();
        let registration = json!({ "group": "g", "slots": 1, "name": name, "host": format!("host-{name}") });
        Scripted::register_as(&app, registration).await.sync(json!({ "stored": copies })).await;
    }
    app.delete("/datasets/d/partitions/0").await.expect(202);
    app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
    let mut browser = Browser::of_admin(&app).await;
    let page = browser.page("/datasets/d").await;
    assert_eq!(page.texts("#map tbody th"), ["All together", "a host-a", "b host-b"]);
    let all = [
        "Partition 0: released",
        "Partitions 1 to 599: held",
        "Partitions 600 to 699: missing",
        "Partitions 700 to 999: held",
    ];
    assert_eq!(page.texts("#holder-all title"), all);
    assert_eq!(page.texts("#holds tbody tr > *")[..2], ["admin", "taken by hand"]);
    let next = browser.page(&page.attributes("[rel=next]", "href")[0]).await;
    assert_eq!(page.texts("#map td.number"), ["599", "1.2 KiB", "500", "1000 B"]);
    assert_eq!(next.texts("#map td.number"), ["500", "1000 B", "599", "1.2 KiB"]);
    assert_eq!(next.texts("#map tbody title"), ["Partitions 1000 to 1199: held"; 2]);
}

#[tokio::test]
async fn problems_come_first_on_the_overview() {
    let Scene { app, mut executor, running, .. } = Scene::new().await;
    let mut spec = local_group(json!({ "min_parallelism": 1 }));
    spec["launcher"]["command"] = json!(["/no/such/executor"]);
    app.put("/groups/broken", spec).await.expect(201);
    until("a launch fails", async || app.read("/groups/broken/status").await["launch_error"].is_string())
        .await;
    let stored = json!([{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }]);
    executor.sync(json!({ "running": running, "stored": stored })).await;
    app.post(&format!("{}/drain", executor.path), json!({ "timeout": "10min" })).await.expect(202);
    let mut browser = Browser::of_admin(&app).await;

    // While another session holds the group's lock, no round can run.
    let lock = app.database.hold_open("SELECT FROM groups WHERE name = 'g' FOR UPDATE").await;
    app.database.execute("SELECT setval('clock_offset_ms', 11 * 60 * 1000)").await;
    let page = browser.page("/groups/g").await;
    assert_eq!(page.attributes("#problems li", "class"), ["keeper_late", "drain_overdue"]);
    drop(lock);

    app.patch("/groups/g", json!({})).await.expect(200);
    app.pass("11min").await;
    app.patch("/groups/broken", json!({})).await.expect(200);
    let page = browser.page("/").await;
    assert_eq!(page.attributes("main > section", "id"), ["problems", "groups"]);
    assert_eq!(page.attributes("#problems li", "class"), ["launches_fail", "drain_forced", "corrupted"]);
    assert!(page.one(".launches_fail").contains("cannot run /no/such/executor"));
    assert!(page.one(".drain_forced").contains("interrupting 3 tasks and losing 2 partitions"));
    let dataset = browser.page(&page.attributes(".corrupted a", "href")[0]).await;
    assert!(dataset.one("#why").starts_with("Released as corrupted: partition 0 of dataset d was lost"));
}

#[tokio::test]
async fn filters_and_paging_are_in_the_address() {
    let app = TestApp::with_external_group().await;
    for number in 0..52 {
        let job = app
            .submit(json!({ "name": number.to_string(), "stages": [{ "name": "s", "command": ["true"] }] }))
            .await;
        if number == 1 {
            app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
        }
    }
    let mut browser = Browser::of_admin(&app).await;
    let first = browser.page("/jobs?group=g&state=running").await;
    assert_eq!(
        (first.texts("tbody th").len(), first.one(".tabs [aria-current]")),
        (50, "Running".to_owned())
    );
    let second = browser.page(&first.attributes("[rel=next]", "href")[0]).await;
    assert_eq!(second.texts("tbody th > a"), ["0"]);
    assert_eq!(second.attributes(".tabs a:last-child", "href"), ["/jobs?group=g&state=cancelled"]);
    assert_eq!(browser.page("/jobs?group=&state=cancelled").await.texts("tbody th"), ["1"]);
}

#[tokio::test]
async fn a_browser_gets_problems_as_pages() {
    let app = TestApp::with_external_group().await;
    let mut browser = Browser::of_admin(&app).await;
    let wrong = [
        ("/nowhere", 404),
        ("/jobs/7", 404),
        ("/groups/h", 404),
        ("/jobs?state=odd", 422),
        ("/events?kind=%00", 422),
        ("/groups/g?range=9d", 422),
        ("/jobs?cursor=x", 422),
    ];
    for (path, status) in wrong {
        let page = browser.open(path).await;
        assert_eq!((page.status, page.texts("[role=alert]").len()), (status, 1), "{path}");
    }
    browser.open("/api/v1/nowhere").await.expect_problem(404, "not_found");
    app.database.set_reachable(false).await;
    let page = browser.open("/").await;
    assert_eq!((page.status, page.one("h1")), (503, "Unavailable".to_owned()));
}

#[tokio::test]
async fn a_job_says_why_it_waits_that_its_result_was_lost_and_how_long_its_retry_took() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    app.pass("2min").await;
    let mut browser = Browser::of_admin(&app).await;
    assert!(
        browser
            .page(&job)
            .await
            .one("#waiting")
            .starts_with("It waits for a slot, and g has 0 slots for 1 task")
    );
    assert_eq!(browser.page("/").await.attributes("#problems li", "class"), ["unserved"]);

    let mut executor = Scripted::register(&app, 1).await;
    let task = executor.take().await.remove(0);
    executor.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    app.delete(&executor.path).await.expect(202);
    assert!(browser.page(&job).await.one("#loss").starts_with("Its output is gone: partition 0 was lost"));

    app.pass("5h").await;
    let retried = app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    assert_eq!(
        [&retried["stages"][0]["ready_at"], &retried["stages"][0]["started_at"]],
        [&retried["retried_at"], &Value::Null]
    );
    app.pass("3h").await;
    let spent = browser.page(&job).await.one("#stage-s .spent p");
    assert!(spent.starts_with("3 h") && spent.ends_with("waiting to start"), "{spent}");
}
