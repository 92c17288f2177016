//! Datasets and holds.

use reqwest::Method;
use serde_json::json;
use slackwater_model::{
    Dataset, DatasetId, Duration, Hold, HoldId, JobId, Lifetime, Page, Partition, limits,
};

use crate::{Client, Result};

impl Client {
    /// A dataset as it is now.
    pub async fn dataset(&self, id: &DatasetId) -> Result<Dataset> {
        self.json(self.request(Method::GET, &[&"datasets", id])).await
    }

    /// One page of a dataset's partitions, in order.
    pub async fn partitions(&self, id: &DatasetId, cursor: Option<&str>) -> Result<Page<Partition>> {
        let request = self.request(Method::GET, &[&"datasets", id, &"partitions"]);
        self.json(request.query(&[("limit", limits::PAGE)]).query(&[("cursor", cursor)])).await
    }

    /// Changes how long a dataset stays, counted from now.
    pub async fn set_ttl(&self, id: &DatasetId, ttl: Lifetime) -> Result<Dataset> {
        self.json(self.request(Method::PATCH, &[&"datasets", id]).json(&json!({ "ttl": ttl }))).await
    }

    /// Asks for a dataset's release, which happens once nothing holds or reads it.
    pub async fn release_dataset(&self, id: &DatasetId) -> Result<Dataset> {
        self.json(self.request(Method::DELETE, &[&"datasets", id])).await
    }

    /// Asks for the release of every dataset of a job. The job itself stays listed.
    pub async fn release_job_data(&self, job: JobId) -> Result<Vec<Dataset>> {
        let datasets: Page<Dataset> =
            self.json(self.request(Method::DELETE, &[&"jobs", &job, &"data"])).await?;
        Ok(datasets.items)
    }

    /// Defers a dataset's release for `ttl`.
    pub async fn hold(&self, id: &DatasetId, ttl: Duration) -> Result<Hold> {
        self.json(self.request(Method::POST, &[&"datasets", id, &"holds"]).json(&json!({ "ttl": ttl }))).await
    }

    /// Makes a hold last for `ttl` from now.
    pub async fn renew_hold(&self, id: &DatasetId, hold: HoldId, ttl: Duration) -> Result<Hold> {
        self.json(self.request(Method::PUT, &[&"datasets", id, &"holds", &hold]).json(&json!({ "ttl": ttl })))
            .await
    }

    /// Ends a hold.
    pub async fn end_hold(&self, id: &DatasetId, hold: HoldId) -> Result<()> {
        self.send(self.request(Method::DELETE, &[&"datasets", id, &"holds", &hold])).await.map(drop)
    }
}
