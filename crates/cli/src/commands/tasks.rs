//! The part of `slackwater job` that is about tasks and their attempts.

mod colours;
mod log;

use futures_util::TryStreamExt;
use slackwater_client::Client;
use slackwater_model::{Attempt, AttemptId, JobId, Task, TaskState, words};

use crate::{
    job_ref::JobRef,
    session::{Listing, Session, Show},
    table::{self, Row, or_dash, when},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a job's tasks in order
    Tasks {
        job: JobRef,
        /// Only those of this stage
        #[arg(long)]
        stage: Option<String>,
        /// queued, running, succeeded, failed or cancelled
        #[arg(long)]
        state: Option<TaskState>,
        /// Only those with a failed attempt that have not succeeded since, whatever their state
        #[arg(long)]
        has_failed: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show one run of a task
    Attempt { attempt: AttemptId },
    /// Show what a task wrote to standard error, or follow it
    Log(log::Options),
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let api = session.client.api();
        match self {
            Self::Tasks { job, stage, state, has_failed, listing } => {
                let list =
                    api.list_tasks(job.newest(&session.client).await?).stage(stage.as_deref()).state(state);
                session.list(list.has_failed(has_failed.then_some(true)), listing).await
            }
            Self::Attempt { attempt } => session.show(&session.ask(api.get_attempt(attempt)).await?),
            Self::Log(options) => options.run(session).await,
        }
    }
}

/// Up to `limit` tasks of the stage at `position`, from `first` on.
pub async fn tasks_from(
    client: &Client,
    job: JobId,
    position: usize,
    first: u32,
    limit: u32,
) -> slackwater_client::Result<Vec<Task>> {
    Ok(client
        .api()
        .list_tasks(job)
        .limit(limit)
        .cursor(cursor_before(position, first).as_deref())
        .await?
        .items)
}

/// What is kept of a failed attempt's standard output, and a remark if that is not all of it.
pub async fn failed_output(
    client: &Client,
    attempt: &Attempt,
) -> slackwater_client::Result<(Vec<u8>, Option<String>)> {
    if attempt.failed_output_bytes == 0 {
        return Ok((Vec::new(), None));
    }
    let kept =
        client.api().read_attempt_output(attempt.id).stream().await?.try_collect::<Vec<_>>().await?.concat();
    let (part, whole) = (words::number(kept.len()), words::count(attempt.failed_output_bytes, "byte"));
    let is_cut = (kept.len() as u64) < attempt.failed_output_bytes;
    Ok((kept, is_cut.then(|| format!("only the first {part} of {whole} of standard output were kept"))))
}

/// Makes a list of a job's tasks begin at `index` of the stage at `position`.
pub fn cursor_before(position: usize, index: u32) -> Option<String> {
    match (position, index) {
        (0, 0) => None,
        (_, 0) => Some(format!("{}-{}", position - 1, slackwater_model::limits::TASKS)),
        _ => Some(format!("{position}-{}", index - 1)),
    }
}

impl Row for Task {
    const COLUMNS: &[&str] =
        &["STAGE", ">INDEX", "STATE", ">ATTEMPTS", ">TOOK", "ITEM", "WAITS FOR", "ERROR"];

    fn cells(&self) -> Vec<String> {
        let last = self.attempts.last();
        let mut errors = self.attempts.iter().filter_map(|attempt| attempt.error.as_ref());
        vec![
            self.stage.clone(),
            self.index.to_string(),
            if self.is_skipped { "skipped".to_owned() } else { self.state.to_string() },
            self.attempts.len().to_string(),
            or_dash(last.and_then(took)),
            or_dash(self.item.as_ref()),
            or_dash(self.waiting.as_ref().map(|waiting| waiting.reason)),
            or_dash(errors.next_back().filter(|_| self.state != TaskState::Succeeded)),
        ]
    }
}

fn took(attempt: &Attempt) -> Option<String> {
    attempt.finished_at.map(|end| words::span(end.since(attempt.started_at)))
}

impl Show for Attempt {
    fn text(&self) -> String {
        table::fields([
            ("Attempt", Some(self.id.to_string())),
            ("Task", Some(format!("{} of stage {} of job {}", self.index, self.stage, self.job))),
            ("Executor", Some(self.executor.to_string())),
            ("Started", Some(when(self.started_at))),
            ("Took", took(self)),
            ("Outcome", Some(self.outcome.map_or("none yet", |outcome| outcome.as_str()).to_owned())),
            ("Error", self.error.clone()),
            (
                "Definition",
                Some(self.definition).filter(|number| *number > 0).map(|number| number.to_string()),
            ),
            ("Output", Some(self.failed_output_bytes).filter(|bytes| *bytes > 0).map(table::bytes)),
        ])
    }
}
