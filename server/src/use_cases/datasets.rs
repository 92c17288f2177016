//! Looking at datasets, keeping them and releasing them.

use std::ops::Range;

use serde_json::Value;
use slackwater_model::{
    Dataset, DatasetId, DatasetPatch, DatasetState, Document, Duration, JobId, Page, Partition, Problem,
};
use slackwater_planner::Act;
use slackwater_records::{GroupId, Placement};
use slackwater_store::{DatasetFilter, InGroup, Listing};

use super::{Mode, Outcome, jobs::check_stage, visible};
use crate::{
    app::App,
    auth::{Permission, User},
    dispatch::{Milestone, Topic},
    error::Result,
};

#[derive(Clone, Debug)]
pub struct Release {
    /// Do not wait for what still uses the data.
    pub force: bool,
    /// How long to wait for the executors to confirm.
    pub wait: Option<Duration>,
    pub mode: Mode,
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
        self.datasets_by_id(&self.find_job_data(user, Permission::See, id, None).await?.item).await
    }

    async fn datasets_by_id(&self, ids: &[DatasetId]) -> Result<Vec<Dataset>> {
        Ok(self.store.datasets_by_id(ids).await?.into_iter().map(|found| found.item).collect())
    }

    /// The output of one stage, or of all.
    async fn find_job_data(
        &self,
        user: &User,
        permission: Permission,
        id: JobId,
        stage: Option<&str>,
    ) -> Result<InGroup<Vec<DatasetId>>> {
        let InGroup { group_id, item: job } = self.find_job(user, permission, id).await?;
        check_stage(&job, stage)?;
        let stages = job.stages.into_iter().filter(|each| stage.is_none_or(|name| name == each.name));
        Ok(InGroup { group_id, item: stages.filter_map(|stage| stage.dataset).collect() })
    }

    pub async fn release_dataset(
        &self,
        user: &User,
        id: &DatasetId,
        release: Release,
    ) -> Result<Outcome<Dataset>> {
        let found = self.find_dataset(user, Permission::Use, id).await?;
        let Outcome { mut item, forecast } =
            self.release(user, found.group_id, vec![id.clone()], release).await?;
        Ok(Outcome { item: item.items.pop().ok_or_else(|| Problem::not_found("dataset", id))?, forecast })
    }

    /// Also says whether the partition is gone from every disk.
    pub async fn release_partition(
        &self,
        user: &User,
        id: &DatasetId,
        index: u32,
        Release { force, wait, mode }: Release,
    ) -> Result<(Outcome<Dataset>, bool)> {
        let group_id = self.find_dataset(user, Permission::Use, id).await?.group_id;
        let Outcome { forecast, .. } = self.release_partitions(user, id, &[index], force, mode).await?;
        let read = || async { Ok(!self.store.partition_status(id, index).await?.is_on_disk) };
        let wait = wait.filter(|_| forecast.is_none()).unwrap_or_default();
        let is_gone = self
            .wait_for(
                (group_id, Topic::JobsAndData),
                wait,
                |it| it.concerns_dataset(id),
                read,
                |is_gone| *is_gone,
            )
            .await?;
        Ok((Outcome { item: self.dataset(user, id).await?, forecast }, is_gone))
    }

    pub async fn release_partitions(
        &self,
        user: &User,
        id: &DatasetId,
        indexes: &[u32],
        force: bool,
        mode: Mode,
    ) -> Result<Outcome<Dataset>> {
        let InGroup { group_id, item } = self.find_dataset(user, Permission::Use, id).await?;
        indexes.iter().try_for_each(|index| check_index(&item, *index))?;
        let act = Act::ReleasePartitions { dataset: id.clone(), indexes: indexes.to_vec(), force };
        Ok(Outcome {
            forecast: self.act(user, group_id, act, mode).await?,
            item: self.dataset(user, id).await?,
        })
    }

    pub async fn release_job_data(
        &self,
        user: &User,
        id: JobId,
        stage: Option<&str>,
        release: Release,
    ) -> Result<Outcome<Page<Dataset>>> {
        let InGroup { group_id, item: ids } = self.find_job_data(user, Permission::Use, id, stage).await?;
        self.release(user, group_id, ids, release).await
    }

    async fn release(
        &self,
        user: &User,
        group: GroupId,
        ids: Vec<DatasetId>,
        Release { force, wait, mode }: Release,
    ) -> Result<Outcome<Page<Dataset>>> {
        let forecast = self.act(user, group, Act::Release { datasets: ids.clone(), force }, mode).await?;
        let are_released =
            |datasets: &Vec<Dataset>| datasets.iter().all(|dataset| dataset.state == DatasetState::Released);
        let concerns = |milestone: &Milestone| ids.iter().any(|id| milestone.concerns_dataset(id));
        let wait = wait.filter(|_| forecast.is_none()).unwrap_or_default();
        let items = self
            .wait_for((group, Topic::JobsAndData), wait, concerns, || self.datasets_by_id(&ids), are_released)
            .await?;
        Ok(Outcome { item: Page { items, next_cursor: None }, forecast })
    }

    pub async fn call_off_release(&self, user: &User, id: &DatasetId) -> Result<Dataset> {
        let group = self.find_dataset(user, Permission::Use, id).await?.group_id;
        let (ids, actor) = ([id.clone()], user.name.clone());
        self.dispatch.write(group, move |ledger| ledger.call_off_releases(&ids, &actor)).await?;
        self.dataset(user, id).await
    }

    pub async fn call_off_job_release(&self, user: &User, id: JobId) -> Result<Page<Dataset>> {
        let InGroup { group_id, item: ids } = self.find_job_data(user, Permission::Use, id, None).await?;
        let actor = user.name.clone();
        self.dispatch.write(group_id, move |ledger| ledger.call_off_releases(&ids, &actor)).await?;
        Ok(Page { items: self.datasets_of_job(user, id).await?, next_cursor: None })
    }

    pub async fn patch_dataset(&self, user: &User, id: &DatasetId, body: Value) -> Result<Dataset> {
        let group = self.find_dataset(user, Permission::Use, id).await?.group_id;
        let (ttl, dataset, actor) = (DatasetPatch::read(body)?.ttl, id.clone(), user.name.clone());
        self.dispatch.write(group, move |ledger| ledger.set_ttl(&dataset, ttl, &actor)).await?;
        self.dataset(user, id).await
    }

    pub async fn patch_job_data(&self, user: &User, id: JobId, body: Value) -> Result<Page<Dataset>> {
        let InGroup { group_id, item: ids } = self.find_job_data(user, Permission::Use, id, None).await?;
        let (ttl, actor) = (DatasetPatch::read(body)?.ttl, user.name.clone());
        self.dispatch.write(group_id, move |ledger| ledger.set_ttl_of_job(&ids, ttl, &actor)).await?;
        Ok(Page { items: self.datasets_of_job(user, id).await?, next_cursor: None })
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
