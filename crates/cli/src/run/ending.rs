//! The ways in which a run ends: what becomes of its job and its results, and what the user is told.

use slackwater_client::Client;
use slackwater_model::{
    Duration, Job, JobId, JobState, OnFailure,
    words::{count, number, what_is_missing},
};

use super::{
    Options,
    failures::{self, FailedItem},
    interrupts::Interrupts,
    spool,
};
use crate::failure::{Exit, explain, note};

/// Lets short tasks end after Ctrl-C, so that they need not run again.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Ending<'a> {
    pub client: &'a Client,
    pub options: &'a Options,
    pub job: JobId,
    /// `run` made it, so its results are ours to release.
    pub is_own: bool,
    pub failed: &'a [FailedItem],
}

impl Ending<'_> {
    /// The job has ended, perhaps for a `list_fault` that kept it from getting the rest of its items.
    pub async fn conclude(&self, job: &Job, list_fault: Option<anyhow::Error>) -> anyhow::Result<()> {
        let (total, mut failed) = (count(job.stages[0].tasks.total, "item"), self.failed);
        let (halting, mut exit) = (self.halting_failures(job).await, Exit::Failed);
        let (what, next) = match (job.state, &job.error, list_fault) {
            // Its results stay, so that what is missing can still be added to them.
            (JobState::Succeeded, ..) if failed.is_empty() && job.is_partial => {
                exit = Exit::Partial;
                let what = format!("the output is partial: {}", what_is_missing(job));
                (what, "run what was skipped (add --run-skipped)")
            }
            (JobState::Succeeded, ..) if failed.is_empty() => {
                self.release(job).await;
                return Ok(());
            }
            (JobState::Succeeded, ..) if job.stages[0].tasks.failed as usize == failed.len() => {
                exit = Exit::Partial;
                (
                    format!("the output is partial, since {} of {total} failed:", failed.len()),
                    "run those again",
                )
            }
            (JobState::Succeeded, ..) => {
                ("the job was retried meanwhile, and the output lacks:".to_owned(), "carry on")
            }
            (JobState::Cancelled, _, Some(fault)) => {
                let why;
                (exit, why) = explain(&fault);
                let also = if failed.is_empty() { "" } else { " These failed:" };
                (format!("{why}\nOnly the {total} before that ran.{also}"), "carry on")
            }
            _ if !halting.is_empty() => {
                failed = &halting;
                ("halted at a failure:".to_owned(), "carry on")
            }
            (_, Some(_), _)
                if job.stages[0].tasks.cancelled == job.stages[0].skipped
                    && !job.stages[0].is_open
                    && !failed.is_empty() =>
            {
                (format!("{} of {total} failed:", failed.len()), "run those again")
            }
            (_, Some(error), _) => (format!("the job failed: {error}"), "carry on"),
            (state, None, _) => (format!("the job was {state}"), "carry on"),
        };
        Err(exit.with(format!(
            "{what}{}\n{}",
            failures::list(self.client, failed).await,
            self.how_to_resume(job, next)
        )))
    }

    /// Their turn in the output may never have come.
    async fn halting_failures(&self, job: &Job) -> Vec<FailedItem> {
        match job.on_failure == OnFailure::Stop
            && job.state != JobState::Succeeded
            && job.stages[0].tasks.failed > 0
        {
            true => failures::with_unwritten_logs(self.client, job.id, self.failed).await.unwrap_or_default(),
            false => Vec::new(),
        }
    }

    /// The reader has seen enough. A look at the start of an earlier run must not cost what that one made.
    pub async fn abandon(&self) -> anyhow::Result<()> {
        let job = self.cancel(Duration::ZERO).await?;
        match self.options.resume {
            Some(_) => note(format!("the output was cut short.\n{}", self.how_to_resume(&job, "carry on"))),
            None => self.release(&job).await,
        }
        if self.failed.is_empty() {
            return Ok(());
        }
        let list = failures::list(self.client, self.failed).await;
        Err(Exit::Failed.with(format!("{} failed:{list}", count(self.failed.len(), "item"))))
    }

    pub async fn give_way(&self) -> anyhow::Result<()> {
        let job = self.cancel(Duration::ZERO).await?;
        self.release(&job).await;
        Err(Exit::Conflict.with(format!(
            "this run can never start: every slot of group {} is held by a task that waits for a run of its own.\n\
             Give the outer run a -j below the group's slots, or the inner one another --group.",
            job.group
        )))
    }

    /// Cancels gently, at once after a second interrupt, and gives up after a third. Returns what to tell the user.
    pub async fn interrupt(&self, interrupts: &mut Interrupts) -> String {
        let mut why = "interrupted again".to_owned();
        for grace in [GRACE, Duration::ZERO] {
            let stop = async {
                if self.cancel(grace).await?.finished_at.is_none() {
                    note(format!("stopping; what runs gets {GRACE} to finish, or until another Ctrl-C"));
                }
                self.client.wait(self.job).await
            };
            tokio::select! {
                () = interrupts.next() => {}
                stopped = stop => match stopped {
                    Ok(job) => {
                        let tasks = job.stages[0].tasks;
                        let (done, total) = (number(tasks.succeeded), count(tasks.total, "item"));
                        return format!("interrupted, with {done} of {total} done.\n{}", self.how_to_resume(&job, "carry on"));
                    }
                    Err(error) => why = error.to_string(),
                },
            }
        }
        let (id, resume) = (self.job, self.options.to_resume(self.job, false));
        format!(
            "the job may still be running ({why}).\nTo carry on: {resume}\nTo end it: slackwater job cancel {id}"
        )
    }

    /// A job that has ended by itself is as good.
    async fn cancel(&self, grace: Duration) -> slackwater_client::Result<Job> {
        match self.client.api().cancel_job(self.job).grace(grace).await {
            Err(error) if error.code() == Some("job_ended") => self.client.job(self.job).await,
            outcome => outcome,
        }
    }

    async fn release(&self, job: &Job) {
        let id = job.id;
        if !self.is_own {
            return note(format!(
                "`run` did not make this job, so its results stay; `slackwater job release {id}` frees them"
            ));
        }
        if self.options.transfer {
            super::transfer::release_files(self.client, id).await;
        }
        if job.stages[0].dataset.is_none() {
            return;
        }
        if self.options.keep {
            return note(format!(
                "the results are kept for a day; `slackwater run --keep --resume {id}` writes them again"
            ));
        }
        match self.client.release_job_data(id).await {
            Ok(_) => spool::remove(id),
            Err(error) => note(format!("the results could not be released, and go after a day: {error}")),
        }
    }

    fn how_to_resume(&self, job: &Job, purpose: &str) -> String {
        let (id, stage, options) = (job.id, &job.stages[0], self.options);
        let has_results = stage.dataset.is_some() && stage.tasks.succeeded > 0 && options.output.is_none();
        let whole = if has_results { " and write the whole output" } else { "" };
        let way = match (stage.is_open, options.to_resume(id, stage.is_open)) {
            // Its list would be another by now.
            (true, _) if options.skip_existing => format!("To {purpose}, run the same command again."),
            (true, command) => format!("To {purpose}{whole}, give the same list again to: {command}"),
            (false, command) => format!("To {purpose}{whole}: {command}"),
        };
        match has_results && self.is_own {
            true => {
                format!("{way}\nWhat finished is kept for a day. To free it now: slackwater job release {id}")
            }
            false => way,
        }
    }
}
