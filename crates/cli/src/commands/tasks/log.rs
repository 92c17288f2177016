//! `slackwater job log`.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use serde_json::json;
use slackwater_model::{AttemptId, AttemptOutcome, JobId, Task, TaskState};

use super::{colours, tasks_from};
use crate::{
    failure::{Exit, note},
    job_ref::JobRef,
    session::{Session, print, print_bytes, through_outage},
};

const WAIT: slackwater_model::Duration = slackwater_model::Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    #[arg(required_unless_present = "attempt")]
    job: Option<JobRef>,
    /// The task's index [default: the first task that failed, or with --follow the first that runs]
    index: Option<u32>,
    /// The task's stage [default: the first]
    #[arg(long)]
    stage: Option<String>,
    /// One attempt, in place of a task's latest
    #[arg(long, conflicts_with_all = ["job", "stage"])]
    attempt: Option<AttemptId>,
    /// Wait for the task to start, and go on until its attempt has ended
    #[arg(long, short)]
    follow: bool,
    /// Write what a failed attempt wrote to standard output instead
    #[arg(long, conflicts_with = "follow")]
    stdout: bool,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let attempt = match (self.attempt, &self.job) {
            (Some(attempt), _) => attempt,
            (None, Some(job)) => self.latest_attempt(session, job.newest(&session.client).await?).await?,
            (None, None) => return Err(Exit::Invalid.with("give a job, or --attempt")),
        };
        if self.follow {
            return follow(session, attempt).await;
        }
        let api = session.client.api();
        if self.stdout {
            let (bytes, remark) =
                super::failed_output(&session.client, &api.get_attempt(attempt).await?).await?;
            remark
                .or(bytes.is_empty().then(|| "it has not failed, or wrote nothing".to_owned()))
                .iter()
                .for_each(note);
            return print_bytes(futures_util::stream::iter([Ok(bytes.into())])).await;
        }
        let text = api.get_attempt_log(attempt).text().await?;
        if session.is_json {
            return session.say(&json!({ "attempt": attempt, "log": text }), "");
        }
        if text.is_empty() {
            note(match api.get_attempt(attempt).await?.outcome {
                Some(AttemptOutcome::Lost | AttemptOutcome::Interrupted) => {
                    "there is no log; its executor was lost or stopped"
                }
                Some(_) => "the log is empty",
                None => "there is no log so far; --follow waits for it",
            });
        }
        show(&text)
    }

    async fn latest_attempt(&self, session: &Session, job: JobId) -> anyhow::Result<AttemptId> {
        loop {
            let task = match self.index {
                Some(index) => Some(self.task_at(session, job, index).await?),
                None => self.first_task(session, job).await?,
            };
            let is_to_come = self.follow && task.as_ref().is_none_or(|task| task.state == TaskState::Queued);
            if is_to_come && session.client.job(job).await?.finished_at.is_none() {
                tokio::time::sleep(LOOK_EVERY).await;
                continue;
            }
            let none = || {
                Exit::NotFound
                    .with(format!("No task has failed. Name one, as in `slackwater job log {job} 0`."))
            };
            let task = task.ok_or_else(none)?;
            if self.index.is_none() {
                note(format!("task {} of stage {}:", task.index, task.stage));
            }
            // Without --follow an attempt that has ended says more than its retry that has just begun.
            let ended = task.attempts.iter().rfind(|attempt| !attempt.is_open && !self.follow);
            let never = || Exit::Conflict.with("This task has not started, so it has no log.");
            return ended.or(task.attempts.last()).map(|attempt| attempt.id).ok_or_else(never);
        }
    }

    async fn task_at(&self, session: &Session, job: JobId, index: u32) -> anyhow::Result<Task> {
        let stages = session.client.job(job).await?.stages;
        let position = stages.iter().position(|own| self.stage.as_ref().is_none_or(|name| own.name == *name));
        let position = position.filter(|position| index < stages[*position].tasks.total);
        let missing = || {
            Exit::NotFound.with(format!("The job has no such task. `slackwater job tasks {job}` lists them."))
        };
        tasks_from(&session.client, job, position.ok_or_else(missing)?, index, 1)
            .await?
            .pop()
            .ok_or_else(missing)
    }

    async fn first_task(&self, session: &Session, job: JobId) -> anyhow::Result<Option<Task>> {
        let states = [TaskState::Running, TaskState::Failed, TaskState::Succeeded];
        for state in states.into_iter().filter(|state| self.follow || *state == TaskState::Failed) {
            let list = session.client.api().list_tasks(job).state(state).stage(self.stage.as_deref());
            if let Some(task) = list.up_to(1).await?.items.pop() {
                return Ok(Some(task));
            }
        }
        Ok(None)
    }
}

/// With `--json` it prints one line for each piece.
async fn follow(session: &Session, attempt: AttemptId) -> anyhow::Result<()> {
    let mut offset = 0;
    loop {
        let read = async || {
            Ok(session.client.api().get_attempt_log(attempt).offset(offset).wait(WAIT).piece().await?)
        };
        let piece = through_outage(read, note).await?;
        match session.is_json {
            _ if piece.text.is_empty() => {}
            true => print(json!({ "attempt": attempt, "log": piece.text }).to_string())?,
            false => show(&piece.text)?,
        }
        if piece.is_complete {
            return Ok(());
        }
        offset = piece.next_offset;
    }
}

fn show(text: &str) -> anyhow::Result<()> {
    let text = if io::stdout().is_terminal() { &colours::only_colours(text) } else { text };
    io::stdout().write_all(text.as_bytes())?;
    Ok(io::stdout().flush()?)
}
