//! Jobs.

use backon::Retryable;
use slackwater_model::{Duration, Job, JobId, JobSpec, Task, TaskState};

use crate::{Client, Error, Result, through_outage};

/// Short, since a server that freezes is only noticed after it.
const WAIT: Duration = Duration::from_secs(10);

impl Client {
    /// Submits a job. After an error that [is transient](crate::Error::is_transient) it may exist all the same;
    /// [`Client::submit_once`] can be repeated until that is known.
    pub async fn submit(&self, spec: &JobSpec) -> Result<Job> {
        let key = (self.servers.urls.len() > 1).then(|| uuid::Uuid::now_v7().to_string());
        self.api().submit_job(spec).idempotency_key(key.as_deref()).await
    }

    /// Submits a job, or returns the one that was submitted to its group with this `key` before.
    pub async fn submit_once(&self, spec: &JobSpec, key: &str) -> Result<Job> {
        self.api().submit_job(spec).idempotency_key(key).await
    }

    /// A job as it is now.
    pub async fn job(&self, id: JobId) -> Result<Job> {
        self.api().get_job(id).await
    }

    /// Waits until a job has ended. A job that failed is an answer, not an error: look at its `state`.
    ///
    /// Once it has had an answer, it waits out an outage of up to an hour.
    pub async fn wait(&self, id: JobId) -> Result<Job> {
        let mut job = self.job(id).await?;
        // Not by its state, of which a newer server may have more.
        while job.finished_at.is_none() {
            let ask = || self.api().get_job(id).wait(WAIT).into_future();
            job = ask.retry(through_outage()).when(Error::is_transient).await?;
        }
        Ok(job)
    }

    /// Cancels a running job.
    pub async fn cancel(&self, id: JobId) -> Result<Job> {
        self.api().cancel_job(id).await
    }

    /// Runs again what failed, never ran or has lost its output.
    pub async fn retry(&self, id: JobId) -> Result<Job> {
        self.api().retry_job(id).await
    }

    /// A job's tasks with their attempts: all of them, or those in one state.
    pub async fn tasks(&self, id: JobId, state: Option<TaskState>) -> Result<Vec<Task>> {
        self.api().list_tasks(id).state(state).all().await
    }
}
