//! Jobs.

use reqwest::Method;
use slackwater_model::{Duration, Job, JobId, JobSpec, JobState, Task, TaskState, limits};
use tokio::time::{Instant, sleep};

use crate::{Client, Result, servers::IDEMPOTENCY_KEY};

/// Short, since a server that freezes is only noticed after it.
const WAIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: std::time::Duration = std::time::Duration::from_millis(500);

impl Client {
    /// Submits a job. After an error that [is transient](crate::Error::is_transient) it may exist all the same;
    /// [`Client::submit_once`] can be repeated until that is known.
    pub async fn submit(&self, spec: &JobSpec) -> Result<Job> {
        match self.servers.urls.len() {
            1 => self.json(self.request(Method::POST, &[&"jobs"]).json(spec)).await,
            _ => self.submit_once(spec, &uuid::Uuid::now_v7().to_string()).await,
        }
    }

    /// Submits a job, or returns the one that was submitted to its group with this `key` before.
    pub async fn submit_once(&self, spec: &JobSpec, key: &str) -> Result<Job> {
        self.json(self.request(Method::POST, &[&"jobs"]).header(IDEMPOTENCY_KEY, key).json(spec)).await
    }

    /// A job as it is now.
    pub async fn job(&self, id: JobId) -> Result<Job> {
        self.json(self.request(Method::GET, &[&"jobs", &id])).await
    }

    /// Waits until a job has ended. A job that failed is an answer, not an error: look at its `state`.
    ///
    /// Once it has had an answer, it waits out an outage of up to an hour.
    pub async fn wait(&self, id: JobId) -> Result<Job> {
        let (mut job, mut answered_at) = (self.job(id).await?, Instant::now());
        while job.state == JobState::Running {
            match self.json(self.request(Method::GET, &[&"jobs", &id]).query(&[("wait", WAIT)])).await {
                Ok(newer) => (job, answered_at) = (newer, Instant::now()),
                Err(error) if error.is_transient() && answered_at.elapsed() < limits::OUTAGE.to_std() => {
                    sleep(RETRY_PAUSE).await
                }
                Err(error) => return Err(error),
            }
        }
        Ok(job)
    }

    /// Cancels a running job.
    pub async fn cancel(&self, id: JobId) -> Result<Job> {
        self.json(self.request(Method::POST, &[&"jobs", &id, &"cancel"])).await
    }

    /// Runs again what failed, never ran or has lost its output.
    pub async fn retry(&self, id: JobId) -> Result<Job> {
        self.json(self.request(Method::POST, &[&"jobs", &id, &"retry"])).await
    }

    /// A job's tasks with their attempts: all of them, or those in one state.
    pub async fn tasks(&self, id: JobId, state: Option<TaskState>) -> Result<Vec<Task>> {
        self.all_pages(|| self.request(Method::GET, &[&"jobs", &id, &"tasks"]).query(&[("state", state)]))
            .await
    }
}
