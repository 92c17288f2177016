//! A sweep as people run it: from a file, with points that diverge, mended and then read by a colleague.

use crate::harness::*;

const JOB: &str = r#"
name: nightly
group: g
params:
  seeds: 20
  offset:
stages:
  - name: train
    files: [train.sh, lib]
    command: [./train.sh, "{rate}", "{seed}"]
    env: {OFFSET: "{params.offset}", API_KEY: hunter2}
    items:
      product:
        rate: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
        seed: {from: 1, to: "{params.seeds}"}
    timeout: 1h
    max_attempts: 1
    tolerate: 4%
  - name: total
    command: [sort, -k3n]
    inputs: [{stage: train}]
"#;

/// Five points diverge. Three take until the test lets them end.
const SCRIPT: &str = r#"#!/bin/sh
. lib/score.sh
echo "$1 $2" >> RUNS
[ $1 != 10 ] || [ $2 -gt 5 ] || { echo diverged >&2; exit 1; }
[ $1 != 1 ] || [ $2 -gt 3 ] || [ -n "$SERIAL" ] || until [ -e RUNS.done ]; do sleep 0.05; done
echo $1 $2 $(score $1 $2)
"#;

#[tokio::test]
async fn a_sweep_with_diverging_points_is_reduced_mended_and_read_the_next_day() {
    let app =
        TestApp::with_group(json!({ "launcher": { "kind": "external" }, "data": { "store": "local" } }))
            .await;
    let mut executors = Vec::new();
    for name in ["one", "two"] {
        executors.push(
            app.start_executor(app.executor_command(&app.url, name).env("SLACKWATER_SLOTS", "2")).await,
        );
    }
    app.sh("mkdir -p written/lib").await.ok();
    app.write("written/sweep.yaml", JOB);
    app.write("written/train.sh", SCRIPT.replace("RUNS", &app.path("runs").to_string_lossy()));
    app.write("written/lib/score.sh", "score() { echo $(( ($1 * 37 + $2 * 101) % 997 + OFFSET )); }");
    let serial = "chmod +x written/train.sh; cd written; export SERIAL=1 OFFSET=7
        for rate in $(seq 10); do for seed in $(seq 20); do ./train.sh $rate $seed || true; done; done | sort -k3n; rm ../runs";
    let serial = app.sh(serial).await.ok() + "\n";
    assert_eq!(serial.lines().count(), 195);

    app.sh("mv written 'moved [1]'; slackwater job submit moved*/sweep.yaml")
        .await
        .fails(2, "--set offset=VALUE");
    // The folder is gone before any task starts, so no executor can have used it.
    let submit =
        "slackwater group pause g; slackwater job submit moved*/sweep.yaml --set offset=7; rm -r moved*";
    app.sh(&format!("set -e; {submit}; slackwater group resume g")).await.ok();
    let job = format!("/jobs/{}", text(&app.list("/jobs").await[0]["id"]));
    let outlast_an_hour = async |runs: &str| {
        let have_begun = async || app.sh("wc -l < runs").await.stdout.trim() == runs;
        until("only the slow ones run", async || {
            have_begun().await && app.read(&job).await["stages"][0]["tasks"]["running"] == 3
        })
        .await;
        app.pass("2h").await;
    };
    outlast_an_hour("200").await;
    app.cli("job wait nightly").await.fails(7, "8 of 200 tasks of stage train failed");
    assert_eq!(app.cli("job result nightly").await.stdout.lines().count(), 192);

    assert!(app.cli("job retry nightly --only-timed-out --dry-run").await.ok().contains("3 tasks"));
    app.cli("job retry nightly --timeout 3h --only-timed-out").await.ok();
    outlast_an_hour("203").await;
    app.sh("touch runs.done; slackwater job wait nightly")
        .await
        .fails(7, "5 of 200 tasks of stage train failed");
    let result = app.cli("job result nightly").await;
    result.fails(7, "The result is partial");
    assert_eq!(result.stdout, serial);
    assert_eq!(app.sh("sort runs | uniq -d; wc -l < runs").await.ok(), "1 1\n1 2\n1 3\n203");
    for (_, executor) in &executors {
        let name = app.read(executor).await["name"].take();
        let copies =
            files_under(&app.path(text(&name))).into_iter().filter(|file| file.ends_with("score.sh"));
        assert_eq!(copies.count(), 1);
    }

    for (process, executor) in &mut executors {
        app.post(&format!("{executor}/drain"), json!({})).await;
        process.exit().await;
    }
    app.pass("20h").await;
    let token = app.cli("token create colleague --role reader --group g").await.ok();
    let as_reader = async |line: &str| app.sh(&format!("SLACKWATER_TOKEN={token} slackwater {line}")).await;
    let lines = as_reader("job result nightly --stage train --json").await;
    lines.fails(7, "partial");
    let lines = Vec::from_iter(lines.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(lines.len(), 200);
    for line in &lines {
        let item: Value = serde_json::from_str(text(&line["item"])).unwrap();
        let start = format!("{} {} ", text(&item["rate"]), text(&item["seed"]));
        let own = serial.lines().find(|line| line.starts_with(&start)).map(|line| format!("{line}\n"));
        assert_eq!(line["state"], if own.is_some() { "succeeded" } else { "failed" });
        assert_eq!(line["output"], json!(own));
    }
    assert_eq!((&lines[0]["definition"], &lines[3]["definition"]), (&json!(1), &json!(0)));

    let dataset = app.list("/jobs").await[0]["stages"][0]["dataset"].clone();
    let dataset = text(&dataset);
    for line in [
        "job release nightly --force",
        "job result nightly --release",
        "job keep nightly --ttl 1s",
        "job retry nightly",
        &format!("dataset release {dataset}"),
    ] {
        as_reader(line).await.fails(4, "the role reader may not");
    }
    assert_eq!(as_reader("job result nightly").await.stdout, serial);

    let hidden = as_reader("job get nightly --spec").await.ok();
    assert!(!hidden.contains("hunter2") && hidden.contains(r#""submitted_by":"admin""#), "{hidden}");
    let page = Browser::signed_in(&app, &token).await.page(&format!("{job}/definition")).await;
    assert!(page.text().contains("API_KEY") && !page.text().contains("hunter2"));
    app.write("hidden.json", hidden);
    app.cli("job submit hidden.json").await.fails(2, "env.API_KEY: was hidden");
    let copy = app.sh("slackwater job get nightly --spec | tee first | slackwater job submit -").await.ok();
    app.sh(&format!("slackwater job spec {copy} | cmp - first")).await.ok();
}
