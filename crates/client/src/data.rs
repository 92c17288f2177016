//! Reading and releasing data.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::Method;
use slackwater_model::{Dataset, JobId, Page};

use crate::{Client, Result, json, send};

impl Client {
    /// The partitions of a job's last stage, in order.
    pub async fn result(&self, job: JobId) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        Ok(send(self.request(Method::GET, &[&"jobs", &job, &"result"])).await?.bytes_stream().err_into())
    }

    /// Releases every dataset of a job. The job itself stays listed.
    pub async fn release_job_data(&self, job: JobId) -> Result<Vec<Dataset>> {
        let datasets: Page<Dataset> = json(self.request(Method::DELETE, &[&"jobs", &job, &"data"])).await?;
        Ok(datasets.items)
    }
}
