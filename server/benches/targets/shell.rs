//! Scripts that use a server, and groups that are ready for them.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::ensure;
use serde_json::json;
use slackwater_model::ExecutorState;
use tokio::{process::Command, time::sleep};

use crate::server::{PROGRAM, Server, TOKEN};

pub const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Its executors stay.
pub async fn warm_group(server: &Server, name: &str, executors: u32, slots: u32) -> anyhow::Result<()> {
    let total = executors * slots;
    let allocation = json!({ "enabled": true, "min_parallelism": total, "max_parallelism": total, "executor_parallelism": slots });
    let spec =
        serde_json::from_value(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }))?;
    server.client.put_group(name, &spec).await?;
    while server.client.executors(name).await?.iter().filter(|it| it.state == ExecutorState::Active).count()
        < executors as usize
    {
        sleep(LOOK_EVERY).await;
    }
    Ok(())
}

pub fn shell(server: &Server, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-o", "pipefail", "-c", script]).current_dir(server.data_dir.path()).stdin(Stdio::null());
    command.envs([("SLACKWATER", PROGRAM), ("SLACKWATER_URL", &server.url), ("SLACKWATER_TOKEN", TOKEN)]);
    // Cargo's would have every command look for its libraries in a dozen more folders.
    command.env_remove("LD_LIBRARY_PATH").env("XDG_CACHE_HOME", server.data_dir.path());
    command
}

pub async fn seconds(server: &Server, script: &str) -> anyhow::Result<f64> {
    let began = Instant::now();
    ensure!(shell(server, script).status().await?.success(), "this failed: {script}");
    Ok(began.elapsed().as_secs_f64())
}
