//! How soon 500 pods are requested of a real API server, and that none is twice if a replica is killed meanwhile.
//!
//! It needs what `tests/kubernetes/api-server.sh` needs. There is no node, so no pod runs.

mod server;

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use serde_json::json;
use server::Server;
use slackwater_model::{Document, GroupSpec, JobSpec, StageSpec};
use tokio::time::sleep;

const PODS: u32 = 500;
const RUNS: usize = 3;
const KILL_AFTER: Duration = Duration::from_secs(1);
/// Longer than another replica waits before it makes sure.
const SETTLE: Duration = Duration::from_secs(8);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    for is_killed in [true, false] {
        for _ in 0..RUNS {
            let dir = tempfile::tempdir()?;
            let state = dir.path().join("state");
            script(&state, "up")?;
            let outcome = measure(&state, is_killed).await;
            script(&state, "down").and(outcome)?;
        }
    }
    Ok(())
}

async fn measure(state: &Path, is_killed: bool) -> anyhow::Result<()> {
    let kubeconfig = state.join("admin.kubeconfig");
    let flags = [
        "--kubeconfig",
        kubeconfig.to_str().context("the path is not text")?,
        "--executor-url",
        "http://server.invalid",
    ];
    let other = Server::start_with(&flags).await?;
    let first = other.replica()?;
    // So short that the other replica has no time to run the round that launches.
    let allocation = json!({ "enabled": true, "max_parallelism": PODS, "scheduler_backlog_timeout": "1ms" });
    let spec =
        json!({ "launcher": { "kind": "kubernetes", "image": "none" }, "dynamic_allocation": allocation });
    first.client.put_group("g", &GroupSpec::read(spec)?).await?;
    let mut stage = StageSpec::new("s", ["true"]);
    stage.count = Some(PODS);

    let (kubectl, started_at) = (Path::new(script(state, "install")?.trim()).join("kubectl"), Instant::now());
    first.client.submit(&JobSpec::new("g", vec![stage])).await?;
    let get = |what: &[&str]| {
        output(Command::new(&kubectl).arg("--kubeconfig").arg(&kubeconfig).arg("get").args(what))
    };
    let created = |resource: &str| get(&[resource, "--no-headers"]).map(|list| list.lines().count() as u32);
    let mut before_the_kill = String::new();
    if is_killed {
        sleep(KILL_AFTER).await;
        first.signal(Signal::SIGKILL)?;
        before_the_kill = format!(", {} of them before the kill", created("pods")?);
    }
    while created("secrets")? < PODS {
        ensure!(
            started_at.elapsed() < GIVE_UP_AFTER,
            "only {} pods and {} Secrets",
            created("pods")?,
            created("secrets")?
        );
        sleep(Duration::from_millis(400)).await;
    }
    let elapsed = started_at.elapsed();
    sleep(SETTLE).await;
    let (pods, executors) = (created("pods")?, other.client.executors("g").await?.len());
    ensure!(pods == PODS && executors == PODS as usize, "{pods} pods were created for {executors} executors");
    // A name is taken while its pod exists, so one can only be made twice if it is deleted in between.
    let is_deletion = |line: &str| {
        ["apiserver_request_total{", "resource=\"pods\"", "verb=\"DELETE\""]
            .iter()
            .all(|part| line.contains(part))
    };
    ensure!(!get(&["--raw", "/metrics"])?.lines().any(is_deletion), "a pod was deleted");
    println!("{PODS} pods and their Secrets in {elapsed:.1?}{before_the_kill}");
    drop(first);
    other.stop().await
}

fn script(state: &Path, verb: &str) -> anyhow::Result<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kubernetes/api-server.sh");
    output(Command::new(script).arg(verb).env("KUBE_STATE", state))
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
