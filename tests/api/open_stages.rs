//! Stages that take items while they run.

use crate::harness::*;

fn open_echo() -> Value {
    json!({ "command": ["echo", "{item}"], "open": true })
}

async fn add(app: &Api, job: &str, first_index: u32, items: &[&str], close: bool) -> Reply {
    app.post(&format!("{job}/items"), json!({ "first_index": first_index, "items": items, "close": close }))
        .await
}

async fn has_succeeded(app: &Api, job: &str, count: u32) {
    until("they have run", async || app.read(job).await["stages"][0]["tasks"]["succeeded"] == count).await;
}

#[tokio::test]
async fn a_repeat_changes_nothing_and_a_gap_or_a_contradiction_is_refused() {
    let app = TestApp::with_executors(1, 2).await;
    let job = app.submit_stage(open_echo()).await;
    assert_eq!(app.read(&job).await["waiting"]["reason"], "items");
    for (first, items, total) in
        [(0, &["a", "b"][..], 2), (0, &["a", "b"], 2), (1, &["b", "c"], 3), (0, &["a"], 3)]
    {
        assert_eq!(
            add(&app, &job, first, items, false).await.expect(200)["stages"][0]["tasks"]["total"],
            total
        );
    }
    assert!(
        add(&app, &job, 4, &["e"], false)
            .await
            .expect_problem(409, "items_missing")
            .contains("next index is 3")
    );
    assert!(
        add(&app, &job, 2, &["x", "y"], false)
            .await
            .expect_problem(409, "items_differ")
            .starts_with("Item 2 ")
    );
    add(&app, &job, 0, &["a"], true).await.expect_problem(409, "items_differ");
    assert_eq!(add(&app, &job, 3, &["d\0"], false).await.invalid_fields(), json!(["items[0]"]));
    assert_eq!(add(&app, &job, 3, &[""; 10_001], false).await.invalid_fields(), json!(["items"]));

    has_succeeded(&app, &job, 3).await;
    assert_eq!(app.read(&app.dataset_of(&job, 0).await).await["state"], "filling");
    add(&app, &job, 3, &["d"], true).await.expect(200);
    assert_eq!(app.result(&job).await, "a\nb\nc\nd\n");
    add(&app, &job, 3, &["d"], true).await.expect(200);
    add(&app, &job, 4, &["e"], false).await.expect_problem(409, "stage_closed");
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 4]));
}

#[tokio::test]
async fn of_two_that_add_at_the_same_index_one_wins_whole() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(open_echo()).await;
    let mut expected = Vec::new();
    // The portions straddle the rows in which items are stored.
    for first in (0..700).step_by(70) {
        let (a, b) = tokio::join!(
            add(&app, &job, first, &["a"; 70], false),
            add(&app, &job, first, &["b"; 70], false)
        );
        assert_eq!(a.status + b.status, 200 + 409);
        expected.extend([if a.status == 200 { "a" } else { "b" }; 70]);
    }
    assert_eq!(each(app.list(&format!("{job}/tasks")).await, "item"), json!(expected));
}

#[tokio::test]
async fn later_stages_read_all_that_it_has_when_it_is_closed() {
    let app = TestApp::with_executors(1, 2).await;
    let stages = json!([
        { "name": "a", "command": ["echo", "{item}"], "open": true, "items": ["x"] },
        { "name": "b", "command": ["tr", "a-z", "A-Z"], "inputs": [{ "stage": "a", "mode": "each" }] },
        { "name": "c", "command": ["cat"], "inputs": [{ "stage": "b" }, { "stage": "a" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    has_succeeded(&app, &job, 1).await;
    let to_follower = json!({ "stage": "b", "first_index": 1, "items": ["y"] });
    app.post(&format!("{job}/items"), to_follower).await.expect_problem(409, "stage_closed");
    add(&app, &job, 1, &["y", "z"], true).await.expect(200);
    assert_eq!(app.result(&job).await, "X\nY\nZ\nx\ny\nz\n");
}

#[tokio::test]
async fn closed_without_an_item_it_has_an_empty_result() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(open_echo()).await;
    add(&app, &job, 0, &[], true).await.expect(200);
    assert_eq!(app.result(&job).await, "");
}

#[tokio::test]
async fn left_open_it_fails_in_time_but_not_for_an_outage_and_a_retry_takes_it_up() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(open_echo()).await;
    app.pass("50min").await;
    add(&app, &job, 0, &[], false).await.expect(200);
    app.pass("50min").await;
    app.pass_in_outage("2h").await;
    app.patch("/groups/g", json!({})).await.expect(200);
    assert_eq!(app.read(&job).await["state"], "running");
    app.pass("11min").await;
    assert_eq!(app.ends(&job, "failed").await["error"], "stage s was left open, and had no news for 1h");

    add(&app, &job, 0, &["a"], true).await.expect_problem(409, "job_ended");
    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    add(&app, &job, 0, &["a"], true).await.expect(200);
    assert_eq!(app.result(&job).await, "a\n");
}

#[tokio::test]
async fn with_nothing_to_do_it_keeps_no_executor() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let first = json!({ "name": "a", "command": ["echo", "{item}"], "open": true });
    let later = json!({ "name": "b", "command": ["cat"], "inputs": [{ "stage": "a" }] });
    app.submit(json!({ "stages": [first, later] })).await;
    let job = app.submit_stage(open_echo()).await;
    let dataset = app.dataset_of(&job, 0).await;
    for index in 0..2 {
        add(&app, &job, index, &["a"], false).await.expect(200);
        has_succeeded(&app, &job, index + 1).await;
        app.delete(&format!("{dataset}/partitions?indexes={index}")).await.expect(202);
        app.settles_at(0).await;
    }
    assert_eq!(app.read(&job).await["state"], "running");
}

#[tokio::test]
async fn items_can_be_batches_or_rows() {
    let app = TestApp::with_executors(1, 1).await;
    let batches =
        json!({ "command": ["printf", "<%s>", "{stem}"], "batched": true, "items": [r#"["a b.c", "d"]"#] });
    assert_eq!(app.result(&app.submit_stage(batches).await).await, "<a b><d>");
    let job =
        app.submit_stage(json!({ "command": ["echo", "{b}{a}"], "columns": ["a", "b"], "open": true })).await;
    assert_eq!(add(&app, &job, 0, &[r#"{"a": "1"}"#], true).await.invalid_fields(), json!(["items[0]"]));
    add(&app, &job, 0, &[r#"{"a": "$(x)", "b": "{a}"}"#], true).await.expect(200);
    assert_eq!(app.result(&job).await, "{a}$(x)\n");
    assert_eq!(app.read(&format!("{job}/spec")).await["stages"][0]["columns"], json!(["a", "b"]));
}

#[tokio::test]
async fn the_dashboard_shows_that_it_is_open_and_closes_it() {
    let app = TestApp::with_external_group().await;
    let (job, mut browser) = (app.submit_stage(open_echo()).await, Browser::of_admin(&app).await);
    browser.page(&app.dataset_of(&job, 0).await).await;
    let page = browser.page(&job).await;
    assert!(page.one("#waiting").contains("waits for more items"));
    assert_eq!(page.one("#tasks .empty"), "It has no tasks so far.");
    let close = page.attributes("#stage-s a.keep[aria-label^=Close]", "href").remove(0);
    let seen_empty = browser.page(&close).await;
    assert!(seen_empty.one("#consequences").contains("It has 0 items"));
    browser.submit(&seen_empty, &[]).await.expect(303);
    app.ends(&job, "succeeded").await;
    assert_eq!(browser.page(&job).await.texts("#stage-s a[aria-label^=Close]"), [""; 0]);
}

#[tokio::test]
async fn a_client_can_wait_for_single_tasks_even_before_they_are_added() {
    let app = TestApp::with_executors(1, 2).await;
    let command = json!(["sh", "-c", "head -c \"$1\" /dev/zero", "sh", "{item}"]);
    let stage = json!({ "name": "s", "command": command, "open": true, "max_attempts": 1 });
    let job = app.submit(json!({ "on_failure": "continue", "stages": [stage] })).await;
    let finished = async |query: &str| app.read(&format!("{job}/finished?indexes={query}")).await;
    assert_eq!(finished("0-9").await, json!({ "items": [], "has_job_ended": false }));
    let (first, _) = tokio::join!(finished("0-9&wait=1min"), add(&app, &job, 0, &["3"], false));
    assert_eq!(first["items"], json!([{ "index": 0, "state": "succeeded", "output_base64": "AAAA" }]));

    add(&app, &job, 1, &["0", "bad", "70000", "1", "bad"], true).await.expect(200);
    let last = finished("9&wait=1min").await;
    assert_eq!(last, json!({ "items": [], "has_job_ended": true }));
    let attempt = app.list(&format!("{job}/tasks")).await[2]["attempts"][0]["id"].take();
    let expected = json!([
        { "index": 0, "state": "succeeded", "output_base64": "AAAA" },
        { "index": 1, "state": "succeeded", "output_base64": "" },
        { "index": 2, "state": "failed", "attempt": attempt, "error": "exited with code 1" },
        { "index": 3, "state": "succeeded" },
        { "index": 4, "state": "succeeded", "output_base64": "AA==" },
    ]);
    assert_eq!(finished("0-4").await["items"], expected);

    let silent = app.submit_stage(json!({ "command": ["true"], "output": false })).await;
    app.get(&format!("{silent}/finished?indexes=0")).await.expect_problem(409, "no_output");
    assert_eq!(
        app.get(&format!("{job}/finished?indexes=0&stage=t")).await.invalid_fields(),
        json!(["stage"])
    );
}
