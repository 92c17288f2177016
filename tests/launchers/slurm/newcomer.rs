//! The page about Slurm, followed by a user who is not root.

use std::{fs, os::unix::process::CommandExt, process::Command};

use super::{all_jobs, is_inside, run};
use crate::{harness::*, manual};

const NOBODY: u32 = 65534;

#[tokio::test]
#[ignore = "needs root and Slurm, which .ci/run installs"]
async fn a_user_of_a_cluster_gets_from_the_page_to_a_result_and_back_to_zero() {
    if !is_inside() {
        return;
    }
    let (page, home) = (manual::page("guides/slurm.md"), tempfile::tempdir().unwrap());
    // In place of `pip install`. The checkout may be closed to that user.
    fs::create_dir(home.path().join("bin"))
        .and_then(|()| fs::copy(BINARY, home.path().join("bin/slackwater")))
        .unwrap();
    std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", &manual::blocks(&page, "sh")]).uid(NOBODY).gid(NOBODY);
    shell
        .current_dir(&home)
        .env_clear()
        .env("HOME", home.path())
        .env("SLURM_CONF", std::env::var("SLURM_CONF").unwrap());
    let mut shell = Process::spawn(shell.env("PATH", format!("{}/bin:/usr/bin:/bin", home.path().display())));
    assert!(shell.exit().await.success());
    assert!(shell.stdout().ends_with(&manual::blocks(&page, "text")), "{}", shell.stdout());

    let read =
        |name: &str| fs::read_to_string(home.path().join(".local/share/slackwater").join(name)).unwrap();
    let api = Api::new("http://127.0.0.1:7420", read("admin-token").trim());
    let mut spec = api.read("/groups/default").await["spec"].take();
    assert_eq!(run("squeue --noheader --format=%u | sort -u"), "nobody");
    api.delete("/groups/default?force=true").await.expect(204);
    until("the queue is empty", async || all_jobs().is_empty()).await;

    spec["dynamic_allocation"]["spare_executors"] = json!(0);
    api.put("/groups/g", spec).await.expect(201);
    let stages = json!([
        { "name": "make", "command": ["seq", "{index}000"], "count": 8 },
        { "name": "count", "command": ["wc", "-l"], "inputs": [{ "stage": "make", "mode": "all" }] },
    ]);
    let job = api.submit(json!({ "stages": stages })).await;
    api.ends(&job, "succeeded").await;
    api.settles_at(0).await;
    until("the queue is empty", async || run("squeue --noheader").is_empty()).await;
    assert_eq!(api.result(&job).await, "28000\n");
    assert!(api.list("/executors").await.iter().all(|executor| executor["pushes_output"].is_null()));
    // The cluster gives 100 MiB to each core.
    assert_eq!(api.list("/executors").await[0]["resources"]["memory"], "400MiB");

    // The port that it has opened for the nodes gives nothing to anyone else.
    let outside = Api::new(&format!("http://127.0.0.2:{}", read("cluster-port").trim()), &api.token);
    outside.get("/groups").await.expect_problem(401, "unauthorized");
    outside.visit("/sign-in").await.expect_problem(401, "unauthorized");
}
