use crate::harness::*;

/// The tables that have rows, but for those that an installation always has.
const IN_USE: &str = "
    SELECT table_name::text FROM information_schema.tables
    WHERE table_schema = 'public' AND table_type = 'BASE TABLE'
      AND table_name NOT IN ('_sqlx_migrations', 'installation', 'replicas', 'sessions')
      AND query_to_xml(format('SELECT FROM %I LIMIT 1', table_name), false, true, '')::text <> ''
    ORDER BY 1";

async fn finish_all(executor: &mut Scripted) {
    let mut tasks = executor.take().await;
    while !tasks.is_empty() {
        let finished: Vec<_> = tasks.iter().map(Scripted::success).collect();
        tasks = executor.sync(json!({ "finished": finished })).await["start"].as_array().unwrap().clone();
    }
}

/// The shortest history, which is pruned every second.
async fn start() -> (TestApp, Scripted) {
    let app =
        TestApp::start(&["--history", "10s", "--usage-history", "1d", "--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" }, "data": { "result_ttl": "never" } }))
        .await
        .expect(201);
    let executor = Scripted::register(&app, 2500).await;
    (app, executor)
}

#[tokio::test]
async fn what_has_ended_goes_but_a_job_stays_while_it_runs_or_has_data() {
    let (app, mut executor) = start().await;
    let items: Vec<_> = (0..5000).map(|item| item.to_string()).collect();
    let ended = app.submit_stage(json!({ "command": ["true"], "items": items, "output": false })).await;
    let with_data = app.submit_stage(json!({ "command": ["true"], "items": ["kept"] })).await;
    finish_all(&mut executor).await;
    let running = app.submit_stage(json!({ "command": ["true"], "items": ["waiting"] })).await;

    app.pass("2d").await;
    let attempts =
        "SELECT count(*)::text FROM closed_attempts UNION ALL SELECT count(*)::text FROM jobs_to_prune";
    until("the old attempts are gone", async || app.database.column(attempts).await == ["1", "0"]).await;
    app.get(&ended).await.expect(404);
    app.post(&format!("{ended}/retry"), json!({})).await.expect(404);
    assert_eq!(each(app.list(&format!("{with_data}/tasks")).await, "item"), json!(["kept"]));
    assert_eq!(executor.take().await[0]["item"], "waiting");
    assert_eq!(app.read(&running).await["state"], "running");
    assert_eq!(app.read(&executor.path).await["partitions"], 1);
}

#[tokio::test]
async fn no_row_is_left_of_a_deleted_group_or_of_a_submit_that_was_cut_off() {
    let (app, mut executor) = start().await;
    let (_server, _other) = app.replica().await;
    app.submit_stage(json!({ "command": ["true"], "items": ["a", "b"] })).await;
    let task = executor.take().await.remove(0);
    let reported = json!([{ "dataset": "d", "total": 2, "index": 0, "bytes": 1 }]);
    executor.sync(json!({ "finished": [Scripted::success(&task)], "stored": reported })).await;
    app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
    app.delete("/datasets/d/partitions/0").await.expect(202);
    app.pass("1min").await;
    app.database
        .execute(
            "WITH cut_off AS (INSERT INTO jobs_to_prune VALUES (gen_random_uuid(), slackwater_now() + interval '1 day') RETURNING job_id)
             INSERT INTO stage_items SELECT job_id, 0, 0, '{a}' FROM cut_off",
        )
        .await;
    assert!(app.database.column(IN_USE).await.len() >= 12);

    app.post("/tokens", json!({ "name": "t", "role": "viewer", "ttl": "1h" })).await.expect(201);
    app.post("/webhooks", json!({ "name": "w", "url": "http://127.0.0.1:9" })).await.expect(201);
    app.delete("/groups/g?force=true").await.expect(204);
    app.delete("/webhooks/w").await.expect(204);
    executor.sync(json!({})).await;
    until("the executor is gone", async || app.get(&executor.path).await.expect(200)["state"] == "gone")
        .await;
    app.pass_in_outage("2d").await;
    until("every table is empty", async || app.database.column(IN_USE).await.is_empty()).await;
    executor.try_sync(json!({})).await.expect_problem(410, "executor_gone");
}

#[tokio::test]
async fn narrow_samples_go_after_eight_hours_and_wide_ones_after_a_week() {
    let (app, _executor) = start().await;
    let old = "INSERT INTO samples SELECT id, width, now() - age::interval, 1, 1, 1, 1, 1, 0, 0
               FROM groups, unnest('{10000, 600000}'::bigint[]) AS width, unnest('{7h, 9h, 8d}'::text[]) AS age";
    app.database.execute(old).await;
    let left = "SELECT width_ms || ' ' || round(extract(epoch FROM now() - at) / 3600) FROM samples WHERE at < now() - interval '1h' ORDER BY 1";
    until("the old ones are gone", async || {
        app.database.column(left).await == ["10000 7", "600000 7", "600000 9"]
    })
    .await;
}
