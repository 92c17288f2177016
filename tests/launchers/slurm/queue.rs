//! Allocations that wait, or are refused.

use super::{Slurm, all_jobs, jobs, occupy, run};
use crate::{harness::*, launchers::says};

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn on_a_full_cluster_it_waits_within_its_cap_says_why_and_cancels_what_it_no_longer_needs() {
    let Some(slurm @ Slurm { app, .. }) = &Slurm::start().await else { return };
    let others = occupy(8, "batch");
    slurm.set_group(json!({ "max_pending": 3 }), json!({ "max_parallelism": 8 })).await;
    let small = app.submit_stage(json!({ "command": ["echo", "at last"] })).await;
    let large = app.submit_stage(json!({ "command": ["true"], "count": 20 })).await;
    let why = says(
        app,
        "/groups/g/status",
        "Of 3 executors that have yet to start, the first waits in Slurm's queue as job 2 (Resources).",
    )
    .await;
    assert!(why.contains("as many executors are on their way as max_pending allows"), "{why}");

    app.pass("5h").await;
    let status = app.read("/groups/g/status").await;
    assert_eq!(
        (&status["pending_slots"], &status["launch_error"], slurm.calls("sbatch")),
        (&json!(3), &Value::Null, 3)
    );
    assert!(!app.read("/checks").await.to_string().contains("has not registered"));
    let calls = std::fs::read_to_string(slurm.file("squeue", "calls")).unwrap();
    assert!(calls.lines().all(|call| call.ends_with("--user=0") && !call.contains("--jobs")), "{calls}");

    // Raising the cap costs none its place, and nor does the first lose it when the work shrinks.
    app.patch("/groups/g", json!({ "launcher": { "max_pending": 4 } })).await.expect(200);
    until("one more waits", async || all_jobs() == ["2", "3", "4", "5"]).await;
    app.post(&format!("{large}/cancel"), json!({})).await.expect(200);
    until("three are cancelled", async || all_jobs() == ["2"]).await;

    run("scancel 2");
    launch_error(app, "the executor was cancelled, as Slurm job 2").await;
    until("another waits", async || jobs("PENDING") == ["6"]).await;
    run(&format!("scancel {others}"));
    assert_eq!(app.result(&small).await, "at last\n");
    slurm.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn a_launch_that_cannot_work_says_why_backs_off_and_leaves_nothing() {
    let Some(slurm @ Slurm { app, .. }) = &Slurm::start().await else { return };
    // Limits on users need the accounting that this cluster lacks, so this is only what they print.
    slurm.hook("sbatch", "sleep 1; echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1");
    slurm.set_group(json!({}), json!({ "enabled": false, "max_parallelism": 8 })).await;
    app.launch(8).await;
    launch_error(app, "sbatch exited with code 1: sbatch: error: QOSMaxSubmitJobPerUserLimit").await;
    slurm.is_emptied().await;
    assert!(slurm.calls("sbatch") < 4, "those that are launched together share a refusal");
    slurm.hook("sbatch", "");

    let job = app.submit_stage(json!({ "command": ["echo", "at last"] })).await;
    for (more, error) in [
        (json!({ "partition": "nope" }), "invalid partition specified: nope"),
        (json!({ "options": ["--cpus-per-task=80"] }), "can never start: Slurm says PartitionConfig"),
        (
            json!({ "setup": "module load python\necho not reached" }),
            "module: command not found / the setup of the launcher failed at: module load python",
        ),
        (
            json!({ "setup": "export SLACKWATER_URL=http://127.0.0.1:9 SLACKWATER_GIVE_UP_AFTER=1s" }),
            "cannot reach the server at http://127.0.0.1:9 (Connection refused",
        ),
    ] {
        slurm.set_group(more, json!({})).await;
        launch_error(app, error).await;
    }
    slurm.set_group(json!({}), json!({})).await;
    assert_eq!(app.result(&job).await, "at last\n");
    slurm.is_emptied().await;
}
