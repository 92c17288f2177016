//! Jobs that succeed without some of their tasks, and reading what there is of others.

use reqwest::Method;

use crate::harness::*;

/// It fails for the items that start with `bad`.
pub fn echo_unless_bad(items: &[&str]) -> Value {
    let script = r#"case $SLACKWATER_ITEM in bad*) [ -n "$MENDED" ] || { echo half; exit 1; };; esac; echo $SLACKWATER_ITEM"#;
    json!({ "name": "map", "command": ["sh", "-c", script], "items": items, "max_attempts": 1 })
}

pub fn tolerating(mut stage: Value, tolerance: Value) -> Value {
    stage["tolerate"] = tolerance;
    stage
}

#[tokio::test]
async fn later_stages_run_over_what_succeeded_and_see_what_is_missing() {
    let app = TestApp::with_executors(2, 1).await;
    let stages = json!([
        tolerating(echo_unless_bad(&["d/a.txt", "bad\t1", "c.csv"]), json!(1)),
        { "name": "each", "command": ["echo", "{stem}"], "inputs": [{ "stage": "map", "mode": "each" }] },
        { "name": "all", "command": ["sh", "-c", "cat; echo $SLACKWATER_MISSING; cat $SLACKWATER_MANIFEST"],
          "inputs": [{ "stage": "map" }, { "stage": "each" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    let ended = app.ends(&job, "succeeded").await;
    assert_eq!((&ended["is_partial"], &ended["stages"][1]["skipped"]), (&json!(true), &json!(1)));
    let result = app.get(&format!("{job}/result")).await;
    assert_eq!(result.header("slackwater-partial"), "true");
    let lines = Vec::from_iter(result.text().lines());
    assert_eq!(lines[..5], ["d/a.txt", "c.csv", "a", "c", "2"]);
    let entry = |line: &&str| {
        let entry: Value = serde_json::from_str(line).unwrap();
        json!([
            entry["stage"],
            entry["index"],
            entry["item"],
            entry["file"].as_str().map(|it| &it[it.len() - 1..])
        ])
    };
    assert_eq!(
        Value::from_iter(lines[5..].iter().map(entry)),
        json!([
            ["map", 0, "d/a.txt", "0"],
            ["map", 2, "c.csv", "1"],
            ["each", 0, "d/a.txt", "2"],
            ["each", 2, "c.csv", "3"],
            ["map", 1, "bad\t1", null],
            ["each", 1, "bad\t1", null],
        ])
    );
    assert_eq!(app.get(&format!("{job}/result?stage=map")).await.text(), "d/a.txt\nc.csv\n");
    let skipped = app.list(&format!("{job}/tasks?stage=each&state=cancelled")).await.remove(0);
    assert_eq!((&skipped["item"], &skipped["is_skipped"]), (&json!("bad\t1"), &json!(true)));

    // The mark goes wherever the data does.
    let made = app.dataset_of(&job, 2).await;
    assert_eq!(app.read(&made).await["is_partial"], true);
    let input = json!([{ "dataset": made.trim_start_matches("/datasets/") }]);
    let next = app.submit_stage(json!({ "command": ["wc", "-l"], "inputs": input })).await;
    assert_eq!(app.ends(&next, "succeeded").await["is_partial"], true);

    let mut browser = Browser::of_admin(&app).await;
    let page = browser.page(&job).await;
    assert!(
        page.one("#partial").contains("1 of 3 tasks of stage map failed; stage each skipped 1 of 3 tasks")
    );
    assert_eq!(page.one("#heading .state"), "partial");
    assert!(page.one("#download").contains("partial result"));
    assert!(browser.open(&format!("{job}/result")).await.header("content-disposition").contains("partial"));
    assert_eq!(browser.page("/jobs").await.texts("#jobs .state"), ["partial", "partial"]);
}

#[tokio::test]
async fn one_failure_too_many_fails_the_job_and_nothing_reads_the_rest() {
    let app = TestApp::with_executors(1, 1).await;
    for (tolerance, on_failure, state) in [
        (json!("49%"), "stop", "failed"),
        (json!(1), "continue", "failed"),
        (json!("50%"), "stop", "succeeded"),
    ] {
        let stages = json!([
            tolerating(echo_unless_bad(&["a", "bad 1", "bad 2", "b"]), tolerance),
            { "name": "each", "command": ["cat"], "inputs": [{ "stage": "map", "mode": "each" }] },
            { "name": "all", "command": ["cat"], "inputs": [{ "stage": "each" }] },
        ]);
        let job =
            app.ends(&app.submit(json!({ "stages": stages, "on_failure": on_failure })).await, state).await;
        assert_eq!(job["stages"][2]["tasks"]["succeeded"], u32::from(state == "succeeded"));
        assert!(
            state == "succeeded"
                || text(&job["error"]).starts_with("2 tasks of stage map failed, and it tolerates")
        );
    }
    for wrong in [json!(0.05), json!("101%"), json!(-1), json!("some")] {
        let job = json!({ "group": "g", "stages": [tolerating(echo_unless_bad(&["a"]), wrong)] });
        assert_eq!(app.post("/jobs", job).await.invalid_fields(), json!(["stages[0].tolerate"]));
    }
}

#[tokio::test]
async fn a_share_of_an_open_stage_counts_once_it_is_closed() {
    let app = TestApp::with_executors(1, 1).await;
    for (more, state) in [(json!(["a"]), "succeeded"), (json!([]), "failed")] {
        let mut stage = tolerating(echo_unless_bad(&["bad"]), json!("50%"));
        stage["open"] = json!(true);
        let job = app.submit_stage(stage).await;
        until("it has failed", async || app.read(&job).await["stages"][0]["tasks"]["failed"] == 1).await;
        app.post(&format!("{job}/items"), json!({ "first_index": 1, "items": more, "close": true }))
            .await
            .expect(200);
        app.ends(&job, state).await;
    }
}

#[tokio::test]
async fn what_there_is_of_a_failed_job_is_only_given_when_asked_for() {
    let app = TestApp::with_executors(1, 2).await;
    let job = app
        .submit(json!({ "stages": [echo_unless_bad(&["a", "bad", "b"])], "on_failure": "continue" }))
        .await;
    app.ends(&job, "failed").await;
    app.get(&format!("{job}/result")).await.expect_problem(409, "job_not_succeeded");
    let path = format!("{job}/result?partial=true");
    let part = app.get(&path).await;
    assert_eq!((part.text(), part.header("slackwater-partial")), ("a\nb\n", "true"));
    let rest = || {
        app.request(Method::GET, &path).header("range", "bytes=2-").header("if-range", part.header("etag"))
    };
    assert_eq!(Reply::to(rest()).await.text(), "b\n");
    assert_eq!(Browser::of_admin(&app).await.page(&job).await.attributes("#download-part", "href"), [&*path]);

    app.post(&format!("{job}/retry"), json!({ "env": { "MENDED": "1" } })).await.expect(200);
    app.ends(&job, "succeeded").await;
    let whole = Reply::to(rest()).await;
    assert_eq!((whole.text(), whole.headers.get("slackwater-partial")), ("a\nbad\nb\n", None));
}

#[tokio::test]
async fn inputs_with_gaps_come_page_by_page() {
    let app = TestApp::with_external_group().await;
    let stages = json!([
        { "name": "a", "payload": 1, "items": ["0", "1", "2", "3"], "tolerate": 3, "max_attempts": 1 },
        { "name": "b", "payload": 1, "inputs": [{ "stage": "a" }] },
    ]);
    app.submit(json!({ "stages": stages })).await;
    let registration = json!({ "group": "g", "slots": 4, "data_url": app.url });
    let mut executor = Scripted::register_as(&app, registration).await;
    let report = |task: &Value| match task["index"] == 2 {
        true => json!({ "attempt": task["attempt"], "outcome": "succeeded", "output": { "bytes": 0 } }),
        false => {
            json!({ "attempt": task["attempt"], "outcome": "failed", "failed_output": { "base64": "!", "bytes": 1 } })
        }
    };
    let finished = Value::from_iter(executor.take().await.iter().map(report));
    executor.sync(json!({ "finished": finished })).await;
    let path = format!("/attempts/{}/inputs?limit=2", text(&executor.take().await[0]["attempt"]));
    let items = |list: &Value| Value::from_iter(list.as_array().unwrap().iter().map(|it| it["item"].clone()));
    let first = app.read(&path).await;
    let second = app.read(&format!("{path}&cursor={}", text(&first["next_cursor"]))).await;
    assert_eq!(
        json!([
            items(&first["items"]),
            items(&first["missing"]),
            items(&second["items"]),
            items(&second["missing"]),
            second["next_cursor"]
        ]),
        json!([[], ["0", "1"], ["2"], ["3"], null])
    );
}

#[tokio::test]
async fn a_listed_exit_code_is_a_success_and_a_failure_keeps_the_start_of_its_output() {
    let app = TestApp::with_executors(1, 2).await;
    let script =
        r#"printf '\377'; head -c $SLACKWATER_ITEM /dev/zero; [ {index} != 4 ] || sleep 600; exit {index}"#;
    let stage = json!({
        "command": ["sh", "-c", script], "items": ["0", "0", "3", "900000", "5"],
        "ok_exit_codes": [1], "max_attempts": 1, "tolerate": 3, "timeout": "10s",
    });
    let job = app.submit_stage(stage).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(app.get(&format!("{job}/result")).await.body, b"\xff\xff"[..]);
    let tasks = app.list(&format!("{job}/tasks")).await;
    for (task, (whole, kept)) in tasks.iter().zip([(0, 0), (0, 0), (4, 4), (900_001, 65_536), (6, 6)]) {
        let attempt = &task["attempts"][0];
        let output = app.get(&format!("/attempts/{}/output", text(&attempt["id"]))).await.body;
        assert_eq!((&attempt["failed_output_bytes"], output.len()), (&json!(whole), kept));
        assert!(kept == 0 || output[0] == 0xff);
    }
}

#[tokio::test]
async fn an_executor_that_would_ignore_a_setting_does_not_get_the_task() {
    let app = TestApp::with_external_group().await;
    let (mut old, stage) =
        (Scripted::register(&app, 1).await, json!({ "command": ["false"], "ok_exit_codes": [1] }));
    let job = app.submit_stage(stage).await;
    assert_eq!(old.sync(json!({})).await["start"], json!([]));
    assert!(text(&app.ends(&job, "failed").await["error"]).contains("needs the capability `exit_codes`"));

    let _new = app.external_executor("new").await;
    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    assert_eq!(old.sync(json!({})).await["start"], json!([]));
    app.ends(&job, "succeeded").await;
}

#[tokio::test]
async fn only_with_a_store_does_a_failed_job_keep_its_output_for_a_day() {
    let app = TestApp::with_executors(1, 1).await;
    for (store, items, own_ttl, hours) in [
        (Value::Null, ["a", "bad"], Value::Null, 0),
        (json!("local"), ["a", "bad"], Value::Null, 24),
        (json!("local"), ["a", "b"], Value::Null, 0),
        (json!("local"), ["a", "bad"], json!("2h"), 2),
    ] {
        app.patch("/groups/g", json!({ "data": { "store": store } })).await.expect(200);
        let job = app.submit(json!({ "stages": [echo_unless_bad(&items)], "result_ttl": own_ttl })).await;
        let job = app.ends(&job, if items[1] == "b" { "succeeded" } else { "failed" }).await;
        let time = |value: &Value| serde_json::from_value::<slackwater_model::Time>(value.clone()).unwrap();
        assert_eq!(
            time(&job["retention"]["expires_at"]).since(time(&job["finished_at"])).as_millis() / 3_600_000,
            hours
        );
    }
    app.pass("3h").await;
    let gone = Value::from_iter(app.list("/jobs").await.iter().map(|job| job["result_gone"].clone()));
    assert_eq!(gone, json!(["expired", "expired", null, "expired"]));
    assert_eq!(Browser::of_admin(&app).await.page("/jobs").await.text().matches("gone (expired)").count(), 3);
}
