//! What befalls allocations, their controller and their server.

use nix::sys::signal::Signal;

use super::{Slurm, all_jobs, jobs, occupy, run};
use crate::{harness::*, launchers::says};

/// A job whose first task has left its output on the one executor, while the second waits at a gate there.
async fn at_work(app: &TestApp, name: &str) -> (String, String, Gate) {
    let gate = Gate::new(app, name);
    let script = format!("[ {{index}} = 0 ] || {{ {}; }}; echo {{index}}", gate.script("true"));
    let job =
        app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 2, "max_attempts": 1 })).await;
    gate.arrivals(1).await;
    (job, app.settles_at(1).await.remove(0), gate)
}

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn a_job_that_is_cancelled_requeued_or_preempted_loses_no_data() {
    let Some(slurm @ Slurm { app, .. }) = &Slurm::start().await else { return };
    slurm.set_group(json!({}), json!({ "max_parallelism": 1 })).await;
    for (name, mishap) in
        [("a", "scancel ID"), ("b", "scontrol update JobId=ID Requeue=1 && scontrol requeue ID")]
    {
        let (job, executor, gate) = at_work(app, name).await;
        run(&mishap.replace("ID", &jobs("RUNNING")[0]));
        gate.arrivals(2).await;
        gate.open();
        assert_eq!(app.result(&job).await, "0\n1\n");
        assert_eq!(app.outcomes(&job).await[0], json!(["succeeded"]));
        assert_eq!(app.attempts(&job).await[0]["executor"], executor.trim_start_matches("/executors/"));
        assert_eq!(app.reaches(&executor, "gone").await["gone_reason"], "drained");
        slurm.is_emptied().await;
    }

    let (job, executor, gate) = at_work(app, "c").await;
    occupy(8, "urgent");
    says(app, &executor, "it waits for 1 task to finish. It is being pre-empted, as Slurm job").await;
    gate.open();
    assert_eq!(app.result(&job).await, "0\n1\n");
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["succeeded"]]));
    slurm.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn a_server_that_is_killed_during_sbatch_submits_nothing_twice() {
    let Some(slurm) = &mut Slurm::start().await else { return };
    slurm.set_group(json!({}), json!({ "max_parallelism": 1 })).await;

    // Slurm has the job, and the server has not heard so.
    let gate = Gate::new(&slurm.app, "after");
    slurm.hook("sbatch", &format!(r#"/usr/bin/sbatch "$@"; {}"#, gate.script("exit")));
    let job = slurm.app.submit_stage(json!({ "command": ["echo", "once"] })).await;
    gate.arrivals(1).await;
    slurm.app.restart().await;
    gate.open();
    assert_eq!(slurm.app.result(&job).await, "once\n");
    assert_eq!((slurm.calls("sbatch"), slurm.app.list("/executors").await.len()), (1, 1));
    slurm.is_emptied().await;

    // It only arrives when the next server has given up on it and launched another.
    let (others, gate) = (occupy(8, "batch"), Gate::new(&slurm.app, "before"));
    slurm.hook("sbatch", &gate.script("true"));
    let job = slurm.app.submit_stage(json!({ "command": ["echo", "again"] })).await;
    gate.arrivals(1).await;
    slurm.hook("sbatch", "");
    slurm.app.restart().await;
    launch_error(&slurm.app, "the executor never reached Slurm's queue").await;
    let successor = eventually("another waits", async || all_jobs().pop()).await;
    gate.open();
    until("the late one is cancelled", async || {
        jobs("CANCELLED").last().is_some_and(|late| *late > successor)
    })
    .await;
    run(&format!("scancel {others}"));
    assert_eq!(slurm.app.result(&job).await, "again\n");
    slurm.is_emptied().await;
}

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn a_frozen_controller_proves_nothing_and_a_submission_that_timed_out_is_found() {
    let Some(slurm @ Slurm { app, .. }) = &Slurm::start().await else { return };
    slurm.set_group(json!({}), json!({ "max_parallelism": 1 })).await;
    let (job, executor, gate) = at_work(app, "gate").await;
    let controller = run("cat $SLURM_STATE/controller.pid").parse().unwrap();
    kill(controller, Signal::SIGSTOP);
    app.patch("/groups/g", json!({ "dynamic_allocation": { "min_parallelism": 2, "max_parallelism": 2 } }))
        .await
        .expect(200);
    says(app, "/groups/g/status", "but squeue exited with code 1: slurm_load_jobs error: Socket timed out")
        .await;
    app.pass("10min").await;
    gate.open();
    assert_eq!(app.result(&job).await, "0\n1\n");
    assert_eq!(app.read(&executor).await["state"], "active");

    kill(controller, Signal::SIGCONT);
    app.settles_at(2).await;
    assert_eq!((slurm.calls("sbatch"), app.list("/executors").await.len()), (2, 2));

    // Nor is a stop taken for done.
    kill(controller, Signal::SIGSTOP);
    app.patch("/groups/g", json!({ "dynamic_allocation": { "min_parallelism": 0 } })).await.expect(200);
    says(app, &executor, "Stopping it failed and is retried: scancel exited with code 1").await;
    kill(controller, Signal::SIGCONT);
    slurm.is_emptied().await;
}
