//! Datasets and holds.

use slackwater_model::{
    Dataset, DatasetId, DatasetPatch, Duration, Hold, HoldId, HoldRequest, JobId, Lifetime, Page, Partition,
    limits,
};

use crate::{Client, Result};

impl Client {
    /// A dataset as it is now.
    pub async fn dataset(&self, id: &DatasetId) -> Result<Dataset> {
        self.api().get_dataset(id).await
    }

    /// One page of a dataset's partitions, in order.
    pub async fn partitions(&self, id: &DatasetId, cursor: Option<&str>) -> Result<Page<Partition>> {
        self.api().list_partitions(id).limit(limits::PAGE).cursor(cursor).await
    }

    /// Changes how long a dataset stays, counted from now.
    pub async fn set_ttl(&self, id: &DatasetId, ttl: Lifetime) -> Result<Dataset> {
        self.api().patch_dataset(id, &DatasetPatch::new(ttl)).await
    }

    /// Asks for a dataset's release, which happens once nothing holds or reads it.
    pub async fn release_dataset(&self, id: &DatasetId) -> Result<Dataset> {
        self.api().release_dataset(id).await
    }

    /// Asks for the release of every dataset of a job. The job itself stays listed.
    pub async fn release_job_data(&self, job: JobId) -> Result<Vec<Dataset>> {
        Ok(self.api().release_job_data(job).await?.items)
    }

    /// Defers a dataset's release for `ttl`.
    pub async fn hold(&self, id: &DatasetId, ttl: Duration) -> Result<Hold> {
        self.api().take_hold(id, &HoldRequest::new(ttl)).await
    }

    /// Makes a hold last for `ttl` from now.
    pub async fn renew_hold(&self, id: &DatasetId, hold: HoldId, ttl: Duration) -> Result<Hold> {
        self.api().renew_hold(id, hold, &HoldRequest::new(ttl)).await
    }

    /// Ends a hold.
    pub async fn end_hold(&self, id: &DatasetId, hold: HoldId) -> Result<()> {
        self.api().end_hold(id, hold).await
    }
}
