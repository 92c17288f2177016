use std::{collections::BTreeMap, io::Write, process::Command};

use crate::harness::*;

async fn scrape(app: &Api, token: &str) -> Reply {
    Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(token)).await
}

/// Of three tasks one has succeeded, one was interrupted by a forced drain, which also lost a dataset, and one waits.
async fn eventful() -> TestApp {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put(
        "/groups/g",
        json!({ "launcher": { "kind": "external" }, "dynamic_allocation": { "max_parallelism": 8 } }),
    )
    .await
    .expect(201);
    let mut executor = Scripted::register(&app, 1).await;
    app.submit_stage(json!({ "command": ["true"], "count": 3, "output": false })).await;
    app.pass("6min").await;
    let task = executor.take().await.remove(0);
    let stored = |dataset| json!([{ "dataset": dataset, "total": 1, "index": 0, "bytes": 7 }]);
    executor.sync(json!({ "finished": [Scripted::success(&task)], "stored": stored("lost") })).await;
    app.post(&format!("{}/drain", executor.path), json!({ "timeout": "19min" })).await.expect(202);
    app.pass("20min").await;
    Scripted::register(&app, 1).await.sync(json!({ "stored": stored("kept") })).await;
    app.round().await;
    app
}

#[tokio::test]
async fn metrics_count_what_happened_without_a_label_for_any_job_or_executor() {
    let app = eventful().await;
    app.get("/made-up/path").await.expect(404);
    let text = scrape(&app, ADMIN_TOKEN).await.text().to_owned();
    let samples =
        text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    let samples: BTreeMap<_, f64> = samples
        .map(|(name, value)| (name.strip_prefix("slackwater_").unwrap(), value.parse().unwrap()))
        .collect();
    let expected = [
        (r#"slots{group="g",state="active"}"#, 1.0),
        (r#"busy_slots{group="g"}"#, 1.0),
        (r#"max_slots{group="g"}"#, 8.0),
        (r#"backlog_tasks{group="g"}"#, 1.0),
        (r#"waiting_tasks{group="g",reason="slot"}"#, 1.0),
        (r#"waiting_tasks{group="g",reason="paused"}"#, 0.0),
        (r#"held_bytes{group="g"}"#, 7.0),
        (r#"datasets{group="g",state="complete"}"#, 1.0),
        (r#"launches_total{group="g"}"#, 0.0),
        (r#"drains_started_total{group="g",cause="operator"}"#, 1.0),
        (r#"drains_ended_total{group="g",outcome="forced"}"#, 1.0),
        (r#"drains_ended_total{group="g",outcome="finished"}"#, 0.0),
        (r#"executors_removed_total{group="g",reason="drain_timeout"}"#, 1.0),
        (r#"attempts_total{group="g",outcome="succeeded"}"#, 1.0),
        (r#"attempts_total{group="g",outcome="interrupted"}"#, 1.0),
        (r#"dataset_releases_total{group="g",reason="corrupted"}"#, 1.0),
        (r#"task_wait_seconds_count{group="g"}"#, 3.0),
        (r#"task_duration_seconds_count{group="g"}"#, 2.0),
        (r#"http_requests_total{route="/api/v1/executors/{id}/drain",method="POST",status="202"}"#, 1.0),
        (r#"http_requests_total{route="other",method="GET",status="404"}"#, 1.0),
        (r#"database_max_connections{pool="writers"}"#, 10.0),
    ];
    assert_eq!(expected.map(|(name, _)| (name, samples.get(name).copied().unwrap_or(-1.0))), expected);
    // The real seconds that the test takes come on top.
    for (name, least) in [
        ("backlog_age_seconds", 1560.0),
        ("task_wait_seconds_sum", 720.0),
        ("task_duration_seconds_sum", 1200.0),
        ("round_age_seconds", 0.0),
    ] {
        assert!(
            (least..least + 200.0).contains(&samples[format!("{name}{{group=\"g\"}}").as_str()]),
            "{name}"
        );
    }
    assert!(samples[r#"round_duration_seconds_count{group="g"}"#] >= 3.0);
    assert!(
        app.list("/executors")
            .await
            .iter()
            .all(|executor| !text.contains(crate::harness::text(&executor["id"])))
    );
}

#[tokio::test]
async fn metrics_take_a_token_that_may_see_every_group() {
    let app = TestApp::start(&[]).await;
    app.visit("/metrics").await.expect(401);
    for (role, groups, status) in
        [("viewer", &[][..], 200), ("viewer", &["g"], 403), ("executor", &["g"], 403)]
    {
        let token =
            app.post("/tokens", json!({ "name": role, "role": role, "groups": groups })).await.expect(201);
        assert_eq!(scrape(&app, text(&token["token"])).await.status, status);
    }
}

#[tokio::test]
#[ignore = "needs promtool, which .ci/run installs"]
async fn promtool_accepts_the_metrics_the_rules_and_the_dashboard_which_name_only_metrics_that_exist() {
    let app = eventful().await;
    app.post("/webhooks", json!({ "name": "w", "url": "http://127.0.0.1:9" })).await.expect(201);
    // One metric is only there while a loop fails.
    app.database.execute("ALTER TABLE replicas RENAME TO out_of_order").await;
    let metrics = eventually("a loop fails", async || {
        Some(scrape(&app, ADMIN_TOKEN).await).filter(|it| it.text().contains("loop_failing{"))
    })
    .await;

    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&metrics.body).and_then(|()| std::io::Seek::rewind(&mut file)).unwrap();
    let promtool = |arguments: &[&str]| {
        let mut command = Command::new("promtool");
        let output = command
            .args(arguments)
            .current_dir(repository())
            .stdin(file.try_clone().unwrap())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    promtool(&["check", "metrics"]);
    promtool(&["check", "rules", "deploy/alerts.yaml"]);
    promtool(&["test", "rules", "tests/api/alerts.yaml"]);
    let dashboard = include_str!("../../deploy/grafana.json");
    let panels = serde_json::from_str::<Value>(dashboard).unwrap()["panels"].take();
    let queries = panels.as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let as_rules = queries.zip(0..).map(|(query, number)| {
        json!({ "record": format!("q{number}"), "expr": text(&query["expr"]).replace("$__rate_interval", "1m") })
    });
    let file = app.path("queries.json");
    std::fs::write(
        &file,
        json!({ "groups": [{ "name": "g", "rules": Vec::from_iter(as_rules) }] }).to_string(),
    )
    .unwrap();
    promtool(&["check", "rules", file.to_str().unwrap()]);
    let rules = [include_str!("../../deploy/alerts.yaml"), dashboard].concat();
    for name in rules
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("slackwater_"))
    {
        assert!(metrics.text().contains(&format!("\n{name}{{")), "{name}");
    }
}
