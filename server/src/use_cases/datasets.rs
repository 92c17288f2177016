//! Looking at datasets and releasing them.

use std::ops::Range;

use serde_json::Value;
use slackwater_model::{
    Dataset, DatasetId, DatasetPatch, DatasetState, Document, Duration, JobId, Page, Partition, Problem,
    records::{GroupId, Placement},
};
use slackwater_store::{DatasetFilter, InGroup, Listing};

use super::{jobs::check_stage, visible};
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Release {
    /// Do not wait for what still uses the data.
    pub force: bool,
    /// How long to wait for the executors to confirm.
    pub wait: Option<Duration>,
}

impl App {
    pub(super) async fn find_dataset(
        &self,
        user: &User,
        permission: Permission,
        id: &DatasetId,
    ) -> Result<InGroup<Dataset>> {
        user.require(permission)?;
        let found = self.store.dataset(id).await?.ok_or_else(|| Problem::not_found("dataset", id))?;
        user.require_group(&found.item.group).map(|()| found)
    }

    pub async fn datasets(
        &self,
        user: &User,
        filter: &DatasetFilter,
        listing: Listing<DatasetId>,
    ) -> Result<Page<Dataset>> {
        Ok(self.store.datasets(filter, &visible(user, listing)?).await?)
    }

    pub async fn dataset(&self, user: &User, id: &DatasetId) -> Result<Dataset> {
        Ok(self.find_dataset(user, Permission::See, id).await?.item)
    }

    pub async fn partitions(
        &self,
        user: &User,
        id: &DatasetId,
        listing: Listing<u32>,
    ) -> Result<Page<Partition>> {
        self.find_dataset(user, Permission::See, id).await?;
        Ok(self.store.partitions(id, &listing).await?)
    }

    pub async fn placement(&self, user: &User, id: &DatasetId, indexes: Range<u32>) -> Result<Placement> {
        self.find_dataset(user, Permission::See, id).await?;
        Ok(self.store.placement(id, indexes).await?)
    }

    /// Those that are released too.
    pub async fn datasets_of_job(&self, user: &User, id: JobId) -> Result<Vec<Dataset>> {
        let stages = self.find_job(user, Permission::See, id).await?.item.stages;
        let ids: Vec<_> = stages.into_iter().filter_map(|stage| stage.dataset).collect();
        Ok(self.store.datasets_by_id(&ids).await?.into_iter().map(|found| found.item).collect())
    }

    pub async fn release_dataset(&self, user: &User, id: &DatasetId, release: Release) -> Result<Dataset> {
        let found = self.find_dataset(user, Permission::Use, id).await?;
        let released = self.release(user, found.group_id, vec![id.clone()], release).await?.pop();
        Ok(released.ok_or_else(|| Problem::not_found("dataset", id))?)
    }

    /// Also says whether the partition is gone from every disk.
    pub async fn release_partition(
        &self,
        user: &User,
        id: &DatasetId,
        index: u32,
        release: Release,
    ) -> Result<(Dataset, bool)> {
        let InGroup { group_id, item } = self.find_dataset(user, Permission::Use, id).await?;
        check_index(&item, index)?;
        let (dataset, actor) = (id.clone(), user.name.clone());
        self.dispatch
            .write(group_id, move |ledger| ledger.release_partition(&dataset, index, release.force, &actor))
            .await?;
        let read = || async { Ok(!self.store.partition_status(id, index).await?.is_on_disk) };
        let is_gone =
            self.wait_for(group_id, release.wait.unwrap_or_default(), read, |is_gone| *is_gone).await?;
        Ok((self.dataset(user, id).await?, is_gone))
    }

    pub async fn patch_dataset(&self, user: &User, id: &DatasetId, body: Value) -> Result<Dataset> {
        let group = self.find_dataset(user, Permission::Use, id).await?.group_id;
        let (ttl, dataset, actor) = (DatasetPatch::read(body)?.ttl, id.clone(), user.name.clone());
        self.dispatch.write(group, move |ledger| ledger.set_ttl(&dataset, ttl, &actor)).await?;
        self.dataset(user, id).await
    }

    pub async fn release_job_data(
        &self,
        user: &User,
        id: JobId,
        stage: Option<&str>,
        release: Release,
    ) -> Result<Page<Dataset>> {
        let InGroup { group_id, item: job } = self.find_job(user, Permission::Use, id).await?;
        check_stage(&job, stage)?;
        let stages = job.stages.into_iter().filter(|each| stage.is_none_or(|name| name == each.name));
        let items =
            self.release(user, group_id, stages.filter_map(|stage| stage.dataset).collect(), release).await?;
        Ok(Page { items, next_cursor: None })
    }

    async fn release(
        &self,
        user: &User,
        group: GroupId,
        ids: Vec<DatasetId>,
        release: Release,
    ) -> Result<Vec<Dataset>> {
        let (datasets, actor) = (ids.clone(), user.name.clone());
        let request = self.dispatch.write(group, move |ledger| {
            datasets.iter().for_each(|dataset| ledger.release_dataset(dataset, release.force, &actor));
            Ok(())
        });
        request.await?;
        let read = || async {
            Ok(self.store.datasets_by_id(&ids).await?.into_iter().map(|found| found.item).collect())
        };
        let are_released =
            |datasets: &Vec<Dataset>| datasets.iter().all(|dataset| dataset.state == DatasetState::Released);
        self.wait_for(group, release.wait.unwrap_or_default(), read, are_released).await
    }
}

pub(super) fn check_index(dataset: &Dataset, index: u32) -> Result<()> {
    if index < dataset.total {
        return Ok(());
    }
    Err(Problem::not_found(
        "partition",
        format!("{index} in dataset {}, which has {}", dataset.id, dataset.total),
    )
    .into())
}
