//! Waiting for a job's end, and the exit code that says how it went.

use slackwater_model::{Job, JobId, JobState, words};

use crate::{
    answer::Answer,
    failure::{Exit, note},
    session::{Session, Show, through_outage},
};

/// The client's own wait keeps only the fields that it knows, so the job is read once more.
pub(super) async fn end_of(session: &Session, id: JobId) -> anyhow::Result<Answer<Job>> {
    loop {
        session.client.wait(id).await?;
        let job = through_outage(async || session.ask(session.client.api().get_job(id)).await, note).await?;
        // Someone may have retried it in between.
        if job.is_final() {
            return Ok(job);
        }
    }
}

pub(super) async fn show_end(session: &Session, job: JobId) -> anyhow::Result<()> {
    let job = end_of(session, job).await?;
    session.show(&job)?;
    require_whole_success(&job)
}

pub(super) fn require_success(job: &Job) -> anyhow::Result<()> {
    let (id, retry) = (job.id, "`slackwater job retry` runs what is left.");
    match (job.state, &job.error) {
        (JobState::Succeeded, _) => Ok(()),
        (JobState::Unknown(state), error) => {
            let why = error.as_deref().map(|error| format!(": {}", words::without_log_path(error)));
            Err(Exit::Failed.with(format!(
                "Job {id} ended as {}{}",
                state.as_str(),
                why.as_deref().unwrap_or(".")
            )))
        }
        (_, Some(error)) => Err(Exit::Failed.with(format!(
            "The job failed: {}\n`slackwater job log {id}` shows why, and {retry}",
            words::without_log_path(error)
        ))),
        (_, None) => Err(Exit::Failed.with(format!("Job {id} was cancelled. {retry}"))),
    }
}

pub(super) fn require_whole_success(job: &Job) -> anyhow::Result<()> {
    require_success(job)?;
    if job.is_partial { Err(partial(job)) } else { Ok(()) }
}

pub(super) fn partial(job: &Job) -> anyhow::Error {
    let (id, missing) = (job.id, words::what_is_missing(job));
    let next = match job.stages.iter().any(|stage| stage.tasks.failed > 0) {
        true => format!(
            "\n`slackwater job tasks {id} --state failed` lists those, and `slackwater job retry` runs them again."
        ),
        false => String::new(),
    };
    Exit::Partial.with(format!("The result is partial: {missing}.{next}"))
}
