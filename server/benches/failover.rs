//! How long no task is done after one of two replicas is killed, or freezes while it holds a group's lock.
//!
//! Every executor is a real process that syncs with that replica, which is the worst case.

mod server;

use std::time::Duration;

use anyhow::{Context, ensure};
use nix::sys::signal::Signal;
use server::{Server, TOKEN};
use slackwater_model::{Executor, ExecutorId, GroupSpec, JobSpec, JobState, LauncherSpec, StageSpec, Time};
use sqlx::PgConnection;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

const RUNS: usize = 10;
const POLL: Duration = Duration::from_millis(20);

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let survivor = Server::start().await?;
    let outcome = measure(&survivor).await;
    outcome.and(survivor.stop().await)
}

async fn measure(survivor: &Server) -> anyhow::Result<()> {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let mut pauses = Vec::new();
        for run in 0..RUNS {
            pauses.push(pause_after(survivor, signal, &format!("{signal}-{run}")).await?);
        }
        pauses.sort_unstable();
        println!("{signal}: median {:.2?}, longest {:.2?}", pauses[RUNS / 2], pauses[RUNS - 1]);
    }
    Ok(())
}

/// The time from the signal until a task that started after it has succeeded.
async fn pause_after(survivor: &Server, signal: Signal, group: &str) -> anyhow::Result<Duration> {
    let (victim, client, mut database) = (survivor.replica()?, &survivor.client, survivor.database().await?);
    client.put_group(group, &GroupSpec::new(LauncherSpec::External {})).await?;
    let mut executors = vec![start_executor(&victim, survivor, group)?];
    let long = client.submit(&JobSpec::new(group, vec![StageSpec::new("long", ["sleep", "4"])])).await?.id;
    let busy = loop {
        match client.executors(group).await?.pop().filter(|executor| executor.running == 1) {
            Some(executor) => break executor.id,
            None => sleep(POLL).await,
        }
    };
    executors.extend([start_executor(&victim, survivor, group)?, start_executor(&victim, survivor, group)?]);
    let mut stream = StageSpec::new("stream", ["true"]);
    (stream.count, stream.output) = (Some(1_000_000), Some(false));
    client.submit(&JobSpec::new(group, vec![stream])).await?;
    sleep(Duration::from_secs(2)).await;

    let deadline = drain(&victim, busy).await?.drain_deadline;
    let struck_at = strike(&victim, signal, &mut database).await?;
    let flowing_at = loop {
        let first =
            "SELECT min(finished_at) FROM closed_attempts WHERE started_at > $1 AND outcome = 'succeeded'";
        match sqlx::query_scalar::<_, Option<Time>>(first).bind(struck_at).fetch_one(&mut database).await? {
            Some(at) => break at,
            None => sleep(5 * POLL).await,
        }
    };
    if signal == Signal::SIGKILL {
        // After a freeze it moves on, by the time in which the group could not be served.
        sleep(Duration::from_secs(1)).await;
        let drained = client.executors(group).await?.into_iter().find(|executor| executor.id == busy);
        ensure!(
            drained.context("it is not listed")?.drain_deadline == deadline,
            "the drain's deadline has moved"
        );
    }
    ensure!(
        client.wait(long).await?.state == JobState::Succeeded,
        "the drained executor's task did not finish"
    );
    client.delete_group(group, true).await?;
    for mut executor in executors {
        executor.wait().await?;
    }
    Ok(flowing_at.since(struck_at).to_std())
}

fn start_executor(first: &Server, second: &Server, group: &str) -> std::io::Result<Child> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slackwater"));
    command.args([
        "executor",
        "start",
        "--slots",
        "1",
        "--group",
        group,
        "--url",
        &format!("{},{}", first.url, second.url),
    ]);
    command.envs([("SLACKWATER_TOKEN", TOKEN), ("SLACKWATER_LOG", "error")]).kill_on_drop(true).spawn()
}

async fn drain(server: &Server, executor: ExecutorId) -> anyhow::Result<Executor> {
    let http = slackwater_client::http_builder(false).no_proxy().build()?;
    let request = http.post(format!("{}/api/v1/executors/{executor}/drain", server.url)).bearer_auth(TOKEN);
    Ok(request.send().await?.error_for_status()?.json().await?)
}

/// A freeze is tried again until it catches the replica inside a transaction that has the lock.
async fn strike(victim: &Server, signal: Signal, database: &mut PgConnection) -> anyhow::Result<Time> {
    let holders = "SELECT count(*) FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND state_change < clock_timestamp() - interval '80 ms'";
    loop {
        victim.signal(signal)?;
        let struck_at = sqlx::query_scalar("SELECT clock_timestamp()").fetch_one(&mut *database).await?;
        sleep(5 * POLL).await;
        let holders: i64 = sqlx::query_scalar(holders).fetch_one(&mut *database).await?;
        if signal == Signal::SIGKILL || holders > 0 {
            return Ok(struck_at);
        }
        victim.signal(Signal::SIGCONT)?;
        sleep(POLL).await;
    }
}
