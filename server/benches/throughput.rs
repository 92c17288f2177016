//! How many no-op tasks a second pass through the public HTTP API, with fsync on.
//!
//! Starts `slackwater serve` with a private Postgres, and plays the executors itself.

mod server;

use std::time::{Duration, Instant};

use anyhow::ensure;
use server::Server;
use slackwater_client::Client;
use slackwater_model::{
    Assignment, FinishedAttempt, GroupSpec, JobSpec, JobState, LauncherSpec, Registration, ReportedOutcome,
    StageSpec, SyncRequest,
};
use tokio::task::JoinSet;

const RUNS: usize = 5;
/// Executors, the slots of each, and the tasks of one run.
const SHAPES: [(u32, u32, u32); 2] = [(4, 100, 100_000), (24, 1, 20_000)];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let server = Server::start()?;
    let outcome = measure(server.client.clone()).await;
    outcome.and(server.stop().await)
}

async fn measure(client: Client) -> anyhow::Result<()> {
    for (executors, slots, tasks) in SHAPES {
        let group = format!("{executors}x{slots}");
        client.put_group(&group, &GroupSpec::new(LauncherSpec::External {})).await?;
        let mut running = JoinSet::new();
        for _ in 0..executors {
            running.spawn(finish_everything(client.clone(), group.clone(), slots));
        }
        let mut rates = Vec::new();
        for _ in 0..RUNS {
            rates.push(tasks_per_second(&client, &group, tasks).await?);
            if let Some(ended) = running.try_join_next() {
                ended??;
            }
        }
        rates.sort_unstable();
        println!("{executors} executors of {slots} slots: median {} tasks/s of {rates:?}", rates[RUNS / 2]);
    }
    Ok(())
}

async fn tasks_per_second(client: &Client, group: &str, tasks: u32) -> anyhow::Result<u64> {
    let mut stage = StageSpec::new("noop", ["true"]);
    (stage.count, stage.output) = (Some(tasks), Some(false));
    let started_at = Instant::now();
    let job = client.wait(client.submit(&JobSpec::new(group, vec![stage])).await?.id).await?;
    let elapsed = started_at.elapsed();
    ensure!(
        job.state == JobState::Succeeded && job.stages[0].tasks.succeeded == tasks,
        "not all tasks succeeded: {job:?}"
    );
    Ok((f64::from(tasks) / elapsed.as_secs_f64()) as u64)
}

async fn finish_everything(client: Client, group: String, slots: u32) -> anyhow::Result<()> {
    let registered = client.register(&Registration { group, slots, ..Registration::default() }).await?;
    let client = client.with_token(registered.token);
    let mut request = SyncRequest { wait_ms: registered.heartbeat_interval_ms, ..SyncRequest::default() };
    loop {
        request.seq += 1;
        let answer = client.sync(registered.id, &request, Duration::from_secs(30)).await?;
        let finish = |task: &Assignment| FinishedAttempt::new(task.attempt, ReportedOutcome::Succeeded);
        request.finished = answer.start.iter().map(finish).collect();
    }
}
