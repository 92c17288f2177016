//! How many no-op tasks a second pass through the public HTTP API, with fsync on.
//!
//! Starts `slackwater serve` with a private Postgres, and plays the executors itself.

mod executor;
mod server;

use std::time::Instant;

use anyhow::ensure;
use executor::finish_everything;
use server::Server;
use slackwater_client::Client;
use slackwater_model::{GroupSpec, JobSpec, JobState, LauncherSpec, Registration, StageSpec};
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
            running.spawn(finish_everything(
                client.clone(),
                Registration { group: group.clone(), slots, ..Registration::default() },
            ));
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
