//! `slackwater job retry`, and the changes that it shares with `run --resume`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use slackwater_client::{
    Client,
    api::{Call, RetryJob},
};
use slackwater_model::{Job, JobId, Lifetime, RetryChanges, Tolerance};

use super::ending::show_end;
use crate::{
    failure::{Exit, note},
    job_ref::JobRef,
    needs::Needs,
    run::environment::given_variable,
    session::Session,
    stage_files,
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater job retry nightly --timeout 2h --only-timed-out
  slackwater job retry 3f9c --skip data/broken.csv
  slackwater job retry 3f9c --stage train --with train.py -- python3 train.py --rate {rate} --clip";

#[derive(clap::Args)]
pub struct Retry {
    job: JobRef,
    /// Wait for its end, and fail unless it succeeds
    #[arg(long)]
    wait: bool,
    /// If the job still runs, retry the tasks that have failed so far
    #[arg(long)]
    while_running: bool,
    /// Also run the tasks whose results were released one by one
    #[arg(long)]
    remake_released: bool,
    /// Only say what it would do
    #[arg(long, conflicts_with_all = ["wait", "with"])]
    dry_run: bool,

    /// The stage to change [default: the one with failed tasks]
    #[arg(long, help_heading = CHANGES)]
    stage: Option<String>,
    /// Another command, in which {item}, {stem} and {index} are replaced
    #[arg(last = true, help_heading = CHANGES)]
    command: Vec<String>,
    /// Set a variable. Without a value, it gets yours
    #[arg(long, short, value_name = "NAME[=VALUE]", help_heading = CHANGES)]
    env: Vec<String>,
    /// Take a variable out of its environment
    #[arg(long, value_name = "NAME", help_heading = CHANGES)]
    unset_env: Vec<String>,
    /// How long one attempt may take, or `never`
    #[arg(long, value_name = "DURATION", help_heading = CHANGES)]
    timeout: Option<Lifetime>,
    /// How often to try a task that fails
    #[arg(long, value_name = "COUNT", help_heading = CHANGES)]
    attempts: Option<u32>,
    /// Run at most this many of the job's tasks at a time; 0 for any number
    #[arg(long, short, value_name = "COUNT", help_heading = CHANGES)]
    jobs: Option<u32>,
    /// Succeed in part with up to so many failed tasks, such as 5 or 2%
    #[arg(long, value_name = "COUNT", help_heading = CHANGES)]
    tolerate: Option<Tolerance>,
    /// Send this file or folder. Together they take the place of all of the stage's files
    #[arg(long, value_name = "PATH", help_heading = CHANGES)]
    with: Vec<PathBuf>,
    #[command(flatten, next_help_heading = CHANGES)]
    needs: Needs,
    #[command(flatten)]
    skips: Skips,
}

const CHANGES: &str = "Changes for the tasks that are left";

#[derive(clap::Args)]
pub struct Skips {
    /// Do not run this item, which makes the result partial
    #[arg(long, value_name = "ITEM", allow_hyphen_values = true, help_heading = CHANGES)]
    skip: Vec<String>,
    /// The same for the tasks with these indexes
    #[arg(long, value_name = "INDEXES", value_delimiter = ',', help_heading = CHANGES)]
    skip_index: Vec<u32>,
    /// The same for all that have failed for good
    #[arg(long, help_heading = CHANGES)]
    skip_failed: bool,
    /// Run what was skipped before
    #[arg(long, help_heading = CHANGES)]
    run_skipped: bool,
    /// Of those that have failed, run only the ones that timed out. The others stay failed
    #[arg(long, conflicts_with = "skip_failed", help_heading = CHANGES)]
    only_timed_out: bool,
}

pub fn unless_empty<T: Clone>(list: &[T]) -> Option<Vec<T>> {
    (!list.is_empty()).then(|| list.to_vec())
}

impl Skips {
    pub fn changes(&self) -> RetryChanges {
        let mut changes = RetryChanges::default();
        (changes.skip, changes.skip_indexes) = (unless_empty(&self.skip), unless_empty(&self.skip_index));
        (changes.skip_failed, changes.run_skipped) =
            (self.skip_failed.then_some(true), self.run_skipped.then_some(true));
        changes.only_timed_out = self.only_timed_out.then_some(true);
        changes
    }
}

impl Retry {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let (client, mut changes) = (&session.client, self.skips.changes());
        let id = self.job.only(client).await?;
        (changes.stage, changes.command) = (self.stage, unless_empty(&self.command));
        (changes.timeout, changes.max_attempts) = (self.timeout, self.attempts);
        (changes.max_running, changes.tolerate) = (self.jobs, self.tolerate);
        changes.resources = self.needs.changes();
        changes.unset_env = unless_empty(&self.unset_env);
        changes.env = unless_empty(&self.env)
            .map(|env| env.iter().map(|it| given_variable(it)).collect())
            .transpose()?;
        if !self.with.is_empty() {
            let group = client.job(id).await?.group;
            changes.files = Some(stage_files::send(client, &group, Path::new(""), &self.with).await?);
        }
        let retry = retry_with(client, id, &changes).await?;
        let retry = retry.while_running(self.while_running).remake_released(self.remake_released);
        if self.dry_run {
            return session.foresee(retry).await;
        }
        let job = session.ask(retry).await?;
        if let Some(open) = job.stages.iter().find(|stage| stage.is_open) {
            note(format!(
                "stage {} is open, so the job goes on until `slackwater run --resume` has given it the rest of its \
                 list, or `slackwater job add --close` has closed it",
                open.name
            ));
        }
        if self.wait { show_end(session, id).await } else { session.show(&job) }
    }
}

/// An older server would retry without the changes, and say nothing.
pub async fn retry_with(
    client: &Client,
    id: JobId,
    changes: &RetryChanges,
) -> anyhow::Result<Call<RetryJob, Job>> {
    let retry = client.api().retry_job(id);
    if *changes == RetryChanges::default() {
        return Ok(retry);
    }
    match client.api().get_job(id).read_as::<Value>().await?.get("is_partial") {
        Some(_) => Ok(retry.changes(changes)),
        None => Err(Exit::Conflict
            .with("This server is too old to change a job. Upgrade it, or submit the job anew.")),
    }
}
