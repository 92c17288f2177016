use std::{collections::BTreeSet, fs};

use nix::sys::signal::Signal;

use crate::harness::*;

/// The indexes of a stage's tasks that have had more than one attempt.
async fn run_again(app: &TestApp, job: &str, stage: &str) -> BTreeSet<u64> {
    let tasks = app.list(&format!("{job}/tasks?stage={stage}")).await;
    tasks
        .iter()
        .filter(|task| task["attempts"].as_array().unwrap().len() > 1)
        .map(|task| task["index"].as_u64().unwrap())
        .collect()
}

fn file_of(app: &TestApp, stage_and_index: &str) -> std::path::PathBuf {
    app.partition_files().into_iter().find(|file| file.to_str().unwrap().contains(stage_and_index)).unwrap()
}

#[tokio::test]
async fn kill_9_in_the_last_of_three_stages_reruns_only_what_was_lost_and_is_still_needed() {
    let app = TestApp::with_executors(3, 1).await;
    let (first, last) = (Gate::new(&app, "first"), Gate::new(&app, "last"));
    let finish = format!("if [ {{index}} -ge 3 ]; then {}; fi; sed s/$/c/", last.script("true"));
    let stages = json!([
        { "name": "a", "command": first.command("echo {index}a"), "count": 12 },
        { "name": "b", "command": ["sed", "s/$/b/"], "inputs": [{ "stage": "a", "mode": "each" }] },
        { "name": "c", "command": ["sh", "-c", finish], "inputs": [{ "stage": "b", "mode": "each" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    first.arrivals(3).await;
    first.open();
    // The first items are through, three are in the last stage, and the rest wait.
    last.arrivals(3).await;
    let mut tasks = Vec::new();
    for stage in ["a", "b", "c"] {
        tasks.push(app.list(&format!("{job}/tasks?stage={stage}")).await);
    }
    let victim = &tasks[2][0]["attempts"][0]["executor"];
    let mut expected = [0; 3].map(|_| BTreeSet::new());
    for index in 0..12_u64 {
        let (mut is_needed, mut was_read) = (true, false);
        for stage in (0..3).rev() {
            let task = &tasks[stage][index as usize];
            let has_succeeded = task["state"] == "succeeded";
            let is_gone = task["attempts"][0]["executor"] == *victim || (has_succeeded && was_read);
            expected[stage].extend((is_needed && is_gone).then_some(index));
            (is_needed, was_read) = (is_needed && (is_gone || task["state"] == "queued"), has_succeeded);
        }
    }
    assert!(expected.iter().all(|again| again.contains(&0)), "{tasks:?}");

    let victim = format!("/executors/{}", text(victim));
    kill(app.pid_of(&victim).await, Signal::SIGKILL);
    app.reaches(&victim, "gone").await;
    last.open();

    assert_eq!(app.result(&job).await, (0..12).map(|index| format!("{index}abc\n")).collect::<String>());
    for (stage, expected) in ["a", "b", "c"].into_iter().zip(expected) {
        assert_eq!(run_again(&app, &job, stage).await, expected, "{stage}");
    }
    until("only the result is left", async || app.partition_files().len() == 12).await;
}

/// Fault 11, for a reader.
#[tokio::test]
async fn a_missing_short_or_altered_file_is_an_error_that_names_it_and_never_a_short_result() {
    let app = TestApp::with_executors(1, 1).await;
    for (index, content) in [(0, None), (2, None), (1, Some("1")), (2, Some("x\n"))] {
        let job = app.submit_stage(json!({ "command": ["echo", "{index}"], "count": 3 })).await;
        app.ends(&job, "succeeded").await;
        let file = file_of(&app, &format!("-0@{index}@"));
        content.map_or_else(|| fs::remove_file(&file), |content| fs::write(&file, content)).unwrap();

        if let Ok(response) = app.request(reqwest::Method::GET, &format!("{job}/result")).send().await {
            assert!(!response.status().is_success() || response.bytes().await.is_err());
        }
        assert_eq!(
            app.reaches(&app.dataset_of(&job, 0).await, "released").await["release_reason"],
            "corrupted"
        );
        let detail = app.get(&format!("{job}/result")).await.expect_problem(410, "partition_lost");
        assert!(detail.contains(&format!("partition {index} of dataset")), "{detail}");
        assert_eq!(app.partition_files().len(), 0);
    }
}

/// Fault 11, when the holder dies.
#[tokio::test]
async fn a_result_whose_holder_dies_is_released_everywhere_and_fails_the_jobs_that_read_it() {
    let app = TestApp::with_executors(2, 1).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo"), "count": 2 })).await;
    gate.arrivals(2).await;
    gate.open();
    let dataset = app.ends(&job, "succeeded").await["stages"][0]["dataset"].take();
    app.patch("/groups/g", json!({ "paused": true })).await.expect(200);
    let reader = app.submit_stage(json!({ "command": ["cat"], "inputs": [{ "dataset": dataset }] })).await;

    kill(app.pid_of(&app.settles_at(2).await[0]).await, Signal::SIGKILL);
    assert!(
        text(&app.ends(&reader, "failed").await["error"])
            .contains(&format!("of dataset {} was lost", text(&dataset)))
    );
    app.get(&format!("{job}/result")).await.expect_problem(410, "partition_lost");
    until("its other half is deleted", async || app.partition_files().is_empty()).await;
}

/// Fault 11, for a consumer.
#[tokio::test]
async fn a_consumer_whose_input_is_missing_or_altered_gets_it_remade_without_using_an_attempt() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let stages = json!([
        { "name": "a", "command": ["echo", "{index}"], "count": 3 },
        { "name": "pause", "command": gate.command("true") },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a" }, { "stage": "pause" }], "max_attempts": 1 },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    gate.arrivals(1).await;
    fs::remove_file(file_of(&app, "-0@0@")).unwrap();
    fs::write(file_of(&app, "-0@2@"), "x\n").unwrap();
    gate.open();

    assert_eq!(app.result(&job).await, "0\n1\n2\n");
    assert_eq!(run_again(&app, &job, "a").await, BTreeSet::from([0, 2]));
    assert_eq!(app.outcomes(&job).await[4], json!(["input_lost", "input_lost", "succeeded"]));
}

#[tokio::test]
async fn a_readers_word_drops_nothing_and_costs_an_attempt_only_the_sixth_time() {
    let app = TestApp::with_external_group().await;
    let (mut holder, mut reader) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
    let stages = json!([{ "name": "a", "command": ["true"] }, { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a" }], "max_attempts": 1 }]);
    let job = app.submit(json!({ "stages": stages })).await;
    let made = holder.take().await.remove(0);
    let full = |mut sync: Value| {
        sync["disk_free_bytes"] = json!(0);
        sync
    };
    holder.sync(full(json!({ "finished": [Scripted::success(&made)] }))).await;

    for _ in 0..6 {
        app.pass("10s").await;
        let attempt = reader.take().await[0]["attempt"].take();
        let lost = json!({ "finished": [{ "attempt": attempt, "outcome": "input_lost", "lost_input": Scripted::copy(&made) }] });
        assert_eq!(reader.sync(lost).await["start"], json!([]));
        assert_eq!(app.read(&app.dataset_of(&job, 0).await).await["state"], "complete");
        assert_eq!(holder.sync(full(json!({}))).await["send_inventory"], true);
        holder.sync(full(json!({ "inventory": [Scripted::copy(&made)] }))).await;
    }
    let error = app.ends(&job, "failed").await["error"].take();
    assert!(
        text(&error).contains("interrupted 6 times") && text(&error).contains("which still has it"),
        "{error}"
    );
}

#[tokio::test]
async fn a_task_goes_to_the_executor_that_holds_its_input() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let (mut old, mut new) = (Scripted::register(&app, 2).await, Scripted::register(&app, 2).await);
    for (executor, index) in [(&mut new, 0), (&mut old, 1)] {
        executor
            .sync(json!({ "stored": [{ "dataset": "d", "index": index, "total": 2, "bytes": 5 }] }))
            .await;
    }
    let (on_old, on_new) = (old.park(&app, json!([])).await, new.park(&app, json!([])).await);

    app.submit_stage(json!({ "command": ["cat"], "inputs": [{ "dataset": "d", "mode": "each" }] })).await;
    assert_eq!(each(on_new.await.unwrap().expect(200)["start"].take(), "index"), json!([0]));
    assert_eq!(each(on_old.await.unwrap().expect(200)["start"].take(), "index"), json!([1]));
}

/// Fault 13, on the executor's disk.
#[tokio::test]
async fn a_symlink_in_the_work_directory_is_neither_served_nor_followed() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(json!({ "command": ["echo", "public"], "count": 2 })).await;
    app.ends(&job, "succeeded").await;
    fs::write(app.path("outside"), "secret\n").unwrap();
    for file in app.partition_files() {
        fs::remove_file(&file).unwrap();
        std::os::unix::fs::symlink(app.path("outside"), file).unwrap();
    }

    let dataset = app.dataset_of(&job, 0).await;
    let reply = Reply::to(
        app.request(reqwest::Method::GET, &format!("{dataset}/partitions/0")).header("range", "bytes=0-3"),
    )
    .await;
    assert!(reply.status >= 400 && !reply.text().contains("secr"), "{reply:?}");
    app.reaches(&dataset, "released").await;
    assert_eq!(
        (app.partition_files().len(), fs::read_to_string(app.path("outside")).unwrap().as_str()),
        (0, "secret\n")
    );
}
