//! Stages that read `each` partition as it comes.

use super::{reading, sh, waits_for};
use crate::harness::*;

#[tokio::test]
async fn tasks_pass_a_slow_one_and_free_what_they_have_read_even_through_a_restart() {
    let mut app = TestApp::with_executors(1, 3).await;
    let gate = Gate::new(&app, "gate");
    let first =
        format!("[ $SLACKWATER_INDEX != 1 ] || {{ {}; }}; echo $SLACKWATER_INDEX", gate.script("true"));
    let stages = [
        sh("a", &first, json!({ "count": 12 })),
        sh("b", "cat", reading("a", "each")),
        sh("c", "cat", reading("b", "each")),
    ];
    let job = app.submit(json!({ "stages": stages })).await;
    until("all others are through", async || app.read(&job).await["stages"][2]["tasks"]["succeeded"] == 11)
        .await;
    until("only results are on disk", async || app.partition_files().len() == 11).await;
    assert_eq!(waits_for(&app, &job, 1, "input").await, "It waits for its partition of stage a.");
    assert_eq!(each(app.list(&format!("{job}/tasks?stage=b&state=queued")).await, "index"), json!([1]));
    app.get(&format!("{}/partitions/0", app.dataset_of(&job, 0).await))
        .await
        .expect_problem(410, "partition_released");

    app.restart().await;
    gate.open();
    assert_eq!(app.result(&job).await, (0..12).map(|index| format!("{index}\n")).collect::<String>());
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 36]));
}

#[tokio::test]
async fn a_producer_stops_when_it_is_far_ahead_of_its_reader() {
    let app = TestApp::with_external_group().await;
    let mut command = app.executor_command(&app.url, "e");
    let _executor = app.start_executor(command.args(["--slots", "3", "--resource", "gpu=1"])).await;
    let gate = Gate::new(&app, "gate");
    let mut reader = sh("b", &gate.script("cat"), reading("a", "each"));
    reader["resources"] = json!({ "gpu": 1 });
    let job = app.submit(json!({ "stages": [sh("a", "echo x", json!({ "count": 80 })), reader] })).await;
    assert_eq!(waits_for(&app, &job, 0, "readers").await, "It waits for stage b to catch up.");
    app.round().await;
    let tasks = app.read(&job).await["stages"][0]["tasks"].take();
    assert!((45..=47).contains(&tasks["queued"].as_u64().unwrap()), "{tasks}");
    gate.open();
    assert_eq!(app.result(&job).await, "x\n".repeat(80));
}
