//! How many no-op tasks a second pass through the public HTTP API, with fsync on.
//!
//! Starts `slackwater serve` and a Postgres, and plays the executors itself.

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
const SHAPES: [(usize, u32, u32); 2] = [(4, 100, 100_000), (24, 1, 20_000)];
/// Ten runs of this many pass while a snapshot is open.
const TASKS_UNDER_SNAPSHOT: u32 = 20_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let server = Server::start().await?;
    let outcome = measure(&server).await;
    outcome.and(server.stop().await)
}

async fn measure(server: &Server) -> anyhow::Result<()> {
    shapes(&[&server.client]).await?;
    old_snapshot(server).await?;
    shapes(&[&server.client, &server.replica()?.client]).await
}

async fn shapes(replicas: &[&Client]) -> anyhow::Result<()> {
    for (executors, slots, tasks) in SHAPES {
        let group =
            Group::start(replicas, format!("{executors}x{slots}-on-{}", replicas.len()), executors, slots)
                .await?;
        let mut rates = group.rates(RUNS, tasks).await?;
        rates.sort_unstable();
        println!("{}: median {} tasks/s of {rates:?}", group.name, rates[RUNS / 2]);
        group.finish().await?;
    }
    Ok(())
}

/// Postgres cannot remove dead rows while a snapshot that may see them is open.
async fn old_snapshot(server: &Server) -> anyhow::Result<()> {
    let group = Group::start(&[&server.client], "old-snapshot".to_owned(), 4, 100).await?;
    println!("before a snapshot: {:?} tasks/s", group.rates(3, TASKS_UNDER_SNAPSHOT).await?);
    let mut session = server.database().await?;
    sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM groups").execute(&mut session).await?;
    println!("while it is open: {:?} tasks/s", group.rates(10, TASKS_UNDER_SNAPSHOT).await?);
    sqlx::raw_sql("COMMIT").execute(&mut session).await?;
    println!("after it: {:?} tasks/s", group.rates(5, TASKS_UNDER_SNAPSHOT).await?);
    group.finish().await
}

struct Group {
    client: Client,
    name: String,
    executors: JoinSet<anyhow::Result<()>>,
}

impl Group {
    /// Its executors are spread evenly over the replicas.
    async fn start(replicas: &[&Client], name: String, count: usize, slots: u32) -> anyhow::Result<Self> {
        replicas[0].put_group(&name, &GroupSpec::new(LauncherSpec::External {})).await?;
        let registration = Registration { group: name.clone(), slots, ..Registration::default() };
        let executors = replicas
            .iter()
            .cycle()
            .take(count)
            .map(|&client| finish_everything(client.clone(), registration.clone()));
        Ok(Self { client: replicas[0].clone(), executors: executors.collect(), name })
    }

    async fn rates(&self, runs: usize, tasks: u32) -> anyhow::Result<Vec<u64>> {
        let mut stage = StageSpec::new("noop", ["true"]);
        (stage.count, stage.output) = (Some(tasks), Some(false));
        let (spec, mut rates) = (JobSpec::new(&self.name, vec![stage]), Vec::new());
        for _ in 0..runs {
            let started_at = Instant::now();
            let job = self.client.wait(self.client.submit(&spec).await?.id).await?;
            rates.push((f64::from(tasks) / started_at.elapsed().as_secs_f64()) as u64);
            ensure!(
                job.state == JobState::Succeeded && job.stages[0].tasks.succeeded == tasks,
                "not all tasks succeeded: {job:?}"
            );
        }
        Ok(rates)
    }

    /// An executor only ends if a sync was refused, as it is after an expiry.
    async fn finish(mut self) -> anyhow::Result<()> {
        self.executors.try_join_next().map_or(Ok(()), |ended| ended?)?;
        Ok(self.client.delete_group(&self.name, true).await?)
    }
}
