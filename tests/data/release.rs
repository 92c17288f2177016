use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn a_dataset_lists_its_partitions_and_serves_them_with_ranges() {
    let app = TestApp::with_executors(1, 1).await;
    let holder = app.settles_at(1).await[0].replace("/executors/", "");
    let job = app
        .submit_stage(json!({ "command": ["printf", "{item}"], "items": ["abc", "", "0123456789"] }))
        .await;
    assert_eq!(app.result(&job).await, "abc0123456789");
    assert_eq!(app.get(&format!("{job}/result")).await.header("content-length"), "13");

    let path = app.dataset_of(&job, 0).await;
    let dataset = app.read(&path).await;
    let facts = ["state", "total", "registered", "is_complete", "bytes", "release_pending", "release_reason"]
        .map(|field| &dataset[field]);
    assert_eq!(json!(facts), json!(["complete", 3, 3, true, 13, false, null]));
    for filter in [format!("executor={holder}"), job.replace("/jobs/", "job="), "state=complete".to_owned()] {
        assert_eq!(app.list(&format!("/datasets?{filter}")).await, std::slice::from_ref(&dataset));
    }
    let partitions = app.list(&format!("{path}/partitions?limit=2")).await;
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(
        (partitions.len(), &partitions[0]),
        (
            3,
            &json!({ "index": 0, "bytes": 3, "sha256": sha256, "executors": [holder], "release_pending": false, "stored": false, "parts": 0 })
        )
    );

    let range = |range: &str| {
        Reply::to(app.request(Method::GET, &format!("{path}/partitions/2")).header("range", range))
    };
    for (asked, bytes, content_range) in [
        ("bytes=2-4", "234", "bytes 2-4/10"),
        ("bytes=-2", "89", "bytes 8-9/10"),
        ("bytes=7-99", "789", "bytes 7-9/10"),
    ] {
        let reply = range(asked).await;
        assert_eq!((reply.status, reply.text(), reply.header("content-range")), (206, bytes, content_range));
    }
    range("bytes=10-").await.expect_problem(416, "range_not_satisfiable");
    assert_eq!(app.get(&format!("{path}/partitions/1")).await.header("content-length"), "0");
    app.get(&format!("{path}/partitions/3")).await.expect_problem(404, "not_found");
}

#[tokio::test]
async fn releasing_a_dataset_deletes_its_files_and_may_be_repeated() {
    let app = TestApp::with_executors(2, 1).await;
    let job = app.submit_stage(json!({ "command": ["echo"], "count": 6 })).await;
    let mut before = app.ends(&job, "succeeded").await;
    let dataset = app.dataset_of(&job, 0).await;
    assert_eq!(app.partition_files().len(), 6);

    let released = app.delete(&format!("{dataset}?wait=1min")).await.expect(200);
    assert_eq!((text(&released["state"]), text(&released["release_reason"])), ("released", "requested"));
    assert_eq!(app.partition_files().len(), 0);
    assert_eq!(app.delete(&dataset).await.expect(200), released);
    assert_eq!(
        (app.list("/datasets").await, app.list("/datasets?state=released").await),
        (vec![], vec![released])
    );
    for path in [format!("{job}/result"), format!("{dataset}/partitions/0")] {
        assert!(app.get(&path).await.expect_problem(410, "dataset_released").contains("requested"));
    }
    (before["retention"], before["result_gone"]) = (Value::Null, json!("requested"));
    assert_eq!(app.read(&job).await, before);
    app.delete("/datasets/unknown").await.expect_problem(404, "not_found");
}

#[tokio::test]
async fn a_release_is_repeated_until_the_executor_confirms_it() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let task = executor.take().await.remove(0);
    executor.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    let dataset = app.dataset_of(&job, 0).await;

    assert_eq!(app.delete(&dataset).await.expect(202)["state"], "releasing");
    for _ in 0..3 {
        assert_eq!(executor.sync(json!({})).await["delete"], json!([Scripted::copy(&task)]));
    }
    assert_eq!(executor.sync(json!({ "removed": [Scripted::copy(&task)] })).await["delete"], json!([]));
    assert_eq!(app.read(&dataset).await["state"], "released");
}

#[tokio::test]
async fn a_stages_output_goes_as_soon_as_its_readers_are_done() {
    let app = TestApp::with_executors(1, 2).await;
    let gate = Gate::new(&app, "gate");
    let stages = json!([
        { "name": "a", "command": ["echo", "{index}"], "count": 2 },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a", "mode": "each" }] },
        { "name": "c", "command": gate.command("cat"), "inputs": [{ "stage": "b" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    gate.arrivals(1).await;
    assert_eq!(app.reaches(&app.dataset_of(&job, 0).await, "released").await["release_reason"], "consumed");
    assert_eq!(
        (app.read(&app.dataset_of(&job, 1).await).await["state"].take(), app.partition_files().len()),
        (json!("complete"), 2)
    );

    gate.open();
    assert_eq!(app.result(&job).await, "0\n1\n");
    app.reaches(&app.dataset_of(&job, 1).await, "released").await;
    assert_eq!(app.partition_files().len(), 1);
}

#[tokio::test]
async fn a_jobs_data_is_released_by_stage_or_all_together() {
    let app = TestApp::with_executors(1, 2).await;
    let job = app
        .submit(
            json!({ "stages": [{ "name": "a", "command": ["echo"] }, { "name": "b", "command": ["echo"] }] }),
        )
        .await;
    app.ends(&job, "succeeded").await;

    assert_eq!(app.delete(&format!("{job}/data?stage=c")).await.invalid_fields(), json!(["stage"]));
    let released = app.delete(&format!("{job}/data?stage=a&wait=1min")).await.expect(202)["items"].take();
    assert_eq!(
        (each(released, "state"), each(app.list("/datasets").await, "stage")),
        (json!(["released"]), json!(["b"]))
    );
    app.delete(&format!("{job}/data?wait=1min")).await.expect(202);
    assert_eq!((app.partition_files().len(), app.list("/jobs").await.len()), (0, 1));
}

#[tokio::test]
async fn a_release_waits_for_the_job_that_is_still_making_the_data() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo") })).await;
    let pending = app.delete(&format!("{job}/data")).await.expect(202)["items"][0].take();
    assert_eq!((text(&pending["state"]), &pending["release_pending"]), ("filling", &json!(true)));

    gate.open();
    app.ends(&job, "succeeded").await;
    assert_eq!(app.reaches(&app.dataset_of(&job, 0).await, "released").await["release_reason"], "requested");
}

#[tokio::test]
async fn what_a_job_leaves_goes_after_its_result_ttl() {
    let app = TestApp::with_executors(1, 1).await;
    app.patch("/groups/g", json!({ "data": { "result_ttl": "10min" } })).await.expect(200);
    let half_done =
        json!({ "name": "s", "command": ["test", "{index}", "=", "0"], "count": 2, "max_attempts": 1 });
    let failed = app.submit(json!({ "stages": [half_done] })).await;
    app.ends(&failed, "failed").await;
    let mut kept = Vec::new();
    for ttl in ["1h", "never"] {
        kept.push(
            app.submit(json!({ "result_ttl": ttl, "stages": [{ "name": "s", "command": ["echo"] }] })).await,
        );
        app.ends(kept.last().unwrap(), "succeeded").await;
    }

    app.pass("7min").await;
    assert_eq!(each(app.list("/datasets").await, "state"), json!(["filling", "complete", "complete"]));
    for (interval, job, files_left) in [("3min", &failed, 2), ("1h", &kept[0], 1)] {
        app.pass(interval).await;
        assert_eq!(app.reaches(&app.dataset_of(job, 0).await, "released").await["release_reason"], "expired");
        assert_eq!(app.partition_files().len(), files_left);
    }
    assert_eq!(app.result(&kept[1]).await, "\n");
}

/// Postgres may take such an index to find one row, and releasing n partitions then takes n² steps.
#[tokio::test]
async fn no_index_has_only_a_part_of_its_tables_key() {
    let app = TestApp::with_external_group().await;
    let partial = "SELECT other.indexrelid::regclass::text FROM pg_index other
        JOIN pg_index key ON key.indrelid = other.indrelid AND key.indisprimary
        WHERE NOT other.indisunique AND other.indkey::int2[] <@ key.indkey::int2[]
            AND NOT other.indkey::int2[] @> key.indkey::int2[]
            AND other.indrelid IN (SELECT relid FROM pg_stat_user_tables)";
    assert_eq!(app.database.column(partial).await, [""; 0]);
}
