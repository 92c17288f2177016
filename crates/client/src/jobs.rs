//! Jobs.

use reqwest::Method;
use slackwater_model::{Job, JobId, JobSpec, JobState, Task, TaskState, limits};

use crate::{Client, Result, json};

impl Client {
    /// Submits a job.
    pub async fn submit(&self, spec: &JobSpec) -> Result<Job> {
        json(self.request(Method::POST, &[&"jobs"]).json(spec)).await
    }

    /// A job as it is now.
    pub async fn job(&self, id: JobId) -> Result<Job> {
        json(self.request(Method::GET, &[&"jobs", &id])).await
    }

    /// Waits until a job has ended. A job that failed is an answer, not an error: look at its `state`.
    pub async fn wait(&self, id: JobId) -> Result<Job> {
        loop {
            let job: Job =
                json(self.request(Method::GET, &[&"jobs", &id]).query(&[("wait", limits::WAIT)])).await?;
            if job.state != JobState::Running {
                return Ok(job);
            }
        }
    }

    /// Cancels a running job.
    pub async fn cancel(&self, id: JobId) -> Result<Job> {
        json(self.request(Method::POST, &[&"jobs", &id, &"cancel"])).await
    }

    /// Runs again what failed, never ran or has lost its output.
    pub async fn retry(&self, id: JobId) -> Result<Job> {
        json(self.request(Method::POST, &[&"jobs", &id, &"retry"])).await
    }

    /// A job's tasks with their attempts: all of them, or those in one state.
    pub async fn tasks(&self, id: JobId, state: Option<TaskState>) -> Result<Vec<Task>> {
        self.all_pages(|| self.request(Method::GET, &[&"jobs", &id, &"tasks"]).query(&[("state", state)]))
            .await
    }
}
