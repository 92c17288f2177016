//! Finding things, and seeing all of them.

use super::{failure, quiet_app};
use crate::harness::*;

#[tokio::test]
async fn an_attempt_shows_its_item_number_executor_command_and_a_log_without_colour_codes() {
    let app = quiet_app().await;
    let mut executor =
        Scripted::register_as(&app, json!({ "group": "g", "slots": 2, "name": "worker" })).await;
    let long = format!("/{}/last.csv", "deep/".repeat(100));
    let job = app.submit_stage(json!({ "command": ["wc", "{item}"], "items": ["other", long] })).await;
    let tasks = executor.take().await;
    executor.sync(json!({ "finished": [Scripted::success(&tasks[0]), failure(&tasks[1], "no")] })).await;
    app.pass("1min").await;
    let second = executor.take().await.remove(0);
    let log = "\x1b[1;31mred\x1b[0m\n";
    executor
        .sync(json!({ "finished": [{ "attempt": second["attempt"], "outcome": "failed", "log": log }] }))
        .await;

    let mut browser = Browser::of_admin(&app).await;
    let page = browser.page(&format!("/attempts/{}", text(&second["attempt"]))).await;
    let facts = page.texts(".facts dd");
    assert_eq!([&facts[0], &facts[3], &page.one(".log")], ["2 of 2", "worker", "red"]);
    assert_eq!([page.one("#item"), page.one("#command")], [long.clone(), format!("wc {long}")]);
    assert!(browser.page(&job).await.one("#task-s-1 code").ends_with("/last.csv"));
    let first = browser.page(&format!("/attempts/{}", text(&tasks[1]["attempt"]))).await;
    assert_eq!(first.one("#log p"), "It wrote nothing to standard error.");
}

#[tokio::test]
async fn datasets_are_listed_newest_first_and_paging_goes_back() {
    let app = quiet_app().await;
    let mut executor = Scripted::register(&app, 1).await;
    let copy = |name: String| json!({ "dataset": name, "total": 1, "index": 0, "bytes": 1 });
    executor
        .sync(json!({ "stored": Vec::from_iter((100..220).map(|number| copy(format!("old-{number}")))) }))
        .await;
    executor.sync(json!({ "stored": [copy("new".to_owned())] })).await;

    let mut browser = Browser::of_admin(&app).await;
    let mut pages = vec![browser.page("/datasets?group=g").await];
    while let Some(next) = pages[pages.len() - 1].attributes("[rel=next]", "href").pop() {
        pages.push(browser.page(&next).await);
    }
    let names = Vec::from_iter(pages.iter().flat_map(|page| page.texts("tbody th")));
    assert_eq!(
        (names.len(), [&names[0], &names[1], &names[120]].map(String::as_str)),
        (121, ["new", "old-219", "old-100"])
    );
    let back = browser.page(&pages[2].attributes("[rel=prev]", "href")[0]).await;
    assert_eq!(back.texts("tbody th"), pages[1].texts("tbody th"));
    assert_eq!(back.attributes("[rel=prev]", "href"), ["/datasets?group=g"]);
}

#[tokio::test]
async fn jobs_are_found_by_part_of_their_name_and_by_state() {
    let app = quiet_app().await;
    for name in ["Nightly report", "nightly 100%", "weekly_report"] {
        let job = app.submit(json!({ "name": name, "stages": [{ "name": "s", "command": ["true"] }] })).await;
        if name.contains('%') {
            app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
        }
    }
    let mut browser = Browser::of_admin(&app).await;
    for (query, found) in [
        ("name=NIGHT", &["nightly 100%", "Nightly report"][..]),
        ("name=+night+&state=running", &["Nightly report"]),
        ("name=%25", &["nightly 100%"]),
        ("name=_", &["weekly_report"]),
    ] {
        assert_eq!(browser.page(&format!("/jobs?{query}")).await.texts("tbody th > a"), found);
    }
    assert_eq!(each(app.list("/jobs?name=week").await, "name"), json!(["weekly_report"]));
    assert_eq!(app.get(&format!("/jobs?name={}", "x".repeat(256))).await.invalid_fields(), json!(["name"]));
}

#[tokio::test]
async fn one_partition_is_downloaded_from_its_dataset_or_its_task() {
    let app = TestApp::with_executors(1, 2).await;
    let job = app
        .submit(
            json!({ "name": "n", "stages": [{ "name": "s", "command": ["echo", "{index}"], "count": 2 }] }),
        )
        .await;
    app.ends(&job, "succeeded").await;
    let mut browser = Browser::of_admin(&app).await;
    let form = browser.page(&app.dataset_of(&job, 0).await).await.attributes("#read", "action").remove(0);
    let address = browser.open(&format!("{form}?index=1")).await.header("location").to_owned();
    assert_eq!(browser.page(&job).await.attributes("#task-s-1 .output", "href"), [address.as_str()]);
    let partition = browser.page(&address).await;
    assert!(partition.text() == "1\n" && partition.header("content-disposition").contains("\"n-s-1\""));
}

#[tokio::test]
async fn a_jobs_definition_is_shown_and_a_copy_of_it_is_the_same_job() {
    let app = quiet_app().await;
    let items = Vec::from_iter((0..120).map(|number| format!("item {number}")));
    let plain = json!({ "name": "s", "command": ["sh", "-c", "a | b \"$1\"", "_", "{item}"], "items": items, "env": { "A": "$x" }, "timeout": "1h" });
    let mut browser = Browser::of_admin(&app).await;
    for (stages, control) in [
        (json!([plain]), "[id='stages[0].command']"),
        (json!([{ "name": "s", "command": ["./reads-the-variable"], "items": ["a"] }]), "#job"),
        (json!([{ "name": "s", "command": ["echo", "{item}"], "items": ["a ", "", "b\nc"] }]), "#job"),
        (json!([{ "name": "s", "command": ["true"], "cwd": "/a\nb" }]), "#job"),
        (
            json!([{ "name": "a", "payload": { "x": [1] }, "count": 2 }, { "name": "b", "command": ["cat"], "output": false, "inputs": [{ "stage": "a", "mode": "each" }] }]),
            "#job",
        ),
    ] {
        let spec = json!({ "group": "g", "name": "first", "priority": 2, "on_failure": "continue", "result_ttl": "1d", "stages": stages, "submitted_by": "admin" });
        let job = app.submit(spec.clone()).await;
        let page = browser.page(&format!("{job}/definition")).await;
        assert_eq!(page.one("#definition p").contains("first 50 items"), control != "#job");
        assert!(page.one("#definition pre").contains("\"result_ttl\": \"1d\""));

        let form = browser.page(&page.attributes(".primary", "href")[0]).await;
        assert_eq!(form.texts(control).len(), 1, "{spec}");
        let copy = browser.submit(&form, &[]).await.header("location").to_owned();
        assert_ne!(copy, job);
        assert_eq!(app.read(&format!("{copy}/spec")).await, spec);
    }
}

#[tokio::test]
async fn a_job_too_large_for_a_form_is_downloaded_whole() {
    let app = quiet_app().await;
    let items = Vec::from_iter((0..12_345).map(|number| format!("{number:0200}")));
    let spec = json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"], "items": items }], "submitted_by": "admin" });
    let job = app.submit(spec.clone()).await;
    let mut browser = Browser::of_admin(&app).await;
    assert!(
        browser
            .open(&job.replace("/jobs/", "/new/job?copy="))
            .await
            .one("[role=alert]")
            .contains("slackwater job spec")
    );
    assert!(browser.page(&format!("{job}/spec")).await.expect(200) == spec);
}
