//! Executors that a benchmark plays itself.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::time::{Duration, Instant};

use anyhow::ensure;
use slackwater_client::Client;
use slackwater_model::{
    Assignment, FinishedAttempt, GroupSpec, JobSpec, JobState, LauncherSpec, Output, Registration,
    ReportedOutcome, StageSpec, SyncRequest,
};
use tokio::task::JoinSet;

/// Reports every task as done at once, for ever.
pub async fn finish_everything(client: Client, registration: Registration) -> anyhow::Result<()> {
    finish_and_tell(client, registration, |_, _| ()).await
}

/// `tell` hears how many tasks each sync brought, and how long it took.
pub async fn finish_and_tell(
    client: Client,
    registration: Registration,
    tell: impl Fn(usize, Duration),
) -> anyhow::Result<()> {
    let registered = client.register(&registration).await?;
    let client = client.with_token(registered.token);
    let mut request = SyncRequest { wait_ms: registered.heartbeat_interval_ms, ..SyncRequest::default() };
    loop {
        request.seq += 1;
        let sent_at = Instant::now();
        let answer = client.sync(registered.id, &request, Duration::from_secs(30)).await?;
        tell(answer.start.len(), sent_at.elapsed());
        let finish = |task: &Assignment| FinishedAttempt {
            output: task.output.as_ref().map(|_| Output { bytes: 1 << 20, sha256: None, parts: None }),
            ..FinishedAttempt::new(task.attempt, ReportedOutcome::Succeeded)
        };
        request.finished = answer.start.iter().map(finish).collect();
    }
}

pub fn no_ops(group: &str, tasks: u32) -> JobSpec {
    let mut stage = StageSpec::new("noop", ["true"]);
    (stage.count, stage.output) = (Some(tasks), Some(false));
    JobSpec::new(group, vec![stage])
}

/// A group of such executors.
pub struct Pool {
    client: Client,
    name: &'static str,
    executors: JoinSet<anyhow::Result<()>>,
}

impl Pool {
    /// Its executors are spread evenly over the replicas.
    pub async fn start(
        replicas: &[&Client],
        name: &'static str,
        count: usize,
        slots: u32,
    ) -> anyhow::Result<Self> {
        replicas[0].put_group(name, &GroupSpec::new(LauncherSpec::External {})).await?;
        let registration = Registration { group: name.to_owned(), slots, ..Registration::default() };
        let executors = replicas
            .iter()
            .cycle()
            .take(count)
            .map(|&client| finish_everything(client.clone(), registration.clone()));
        Ok(Self { client: replicas[0].clone(), executors: executors.collect(), name })
    }

    pub async fn rate(&self, tasks: u32) -> anyhow::Result<f64> {
        self.rate_of(&no_ops(self.name, tasks)).await
    }

    /// Tasks a second, from the submit to the job's end.
    pub async fn rate_of(&self, spec: &JobSpec) -> anyhow::Result<f64> {
        let started_at = Instant::now();
        let job = self.client.wait(self.client.submit(spec).await?.id).await?;
        let tasks = job.stages[0].tasks.total;
        ensure!(
            job.state == JobState::Succeeded && job.stages[0].tasks.succeeded == tasks,
            "not all tasks succeeded: {job:?}"
        );
        Ok((f64::from(tasks) / started_at.elapsed().as_secs_f64()).round())
    }

    /// An executor only ends if a sync was refused, as it is after an expiry.
    pub async fn finish(mut self) -> anyhow::Result<()> {
        self.executors.try_join_next().map_or(Ok(()), |ended| ended?)?;
        Ok(self.client.delete_group(self.name, true).await?)
    }
}
