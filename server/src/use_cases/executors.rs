//! Looking at, draining and stopping executors.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use slackwater_model::{
    Document, DrainForecast, DrainRequest, Executor, ExecutorId, ExecutorState, Faults, JointDrain,
    JointDrainRequest, Page, Problem, limits, text::count,
};
use slackwater_planner::Act;
use slackwater_records::{GroupId, RunningTask, Share};
use slackwater_store::{ExecutorFilter, InGroup, Listing};

use super::{Mode, Outcome, visible};
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
};

impl App {
    async fn find_executor(
        &self,
        user: &User,
        permission: Permission,
        id: ExecutorId,
    ) -> Result<InGroup<Executor>> {
        user.require(permission)?;
        let found = self.store.executor(id).await?.ok_or_else(|| Problem::not_found("executor", id))?;
        user.require_group(&found.item.group).map(|()| found)
    }

    pub async fn executors(
        &self,
        user: &User,
        filter: &ExecutorFilter,
        listing: Listing<ExecutorId>,
    ) -> Result<Page<Executor>> {
        Ok(self.store.executors(filter, &visible(user, listing)?).await?)
    }

    pub async fn executor(&self, user: &User, id: ExecutorId) -> Result<Executor> {
        Ok(self.find_executor(user, Permission::See, id).await?.item)
    }

    /// With up to `limit` each of the tasks that it runs and the datasets that it holds.
    pub async fn executor_with_work(
        &self,
        user: &User,
        id: ExecutorId,
        limit: u32,
    ) -> Result<(Executor, Vec<RunningTask>, Vec<Share>)> {
        let executor = self.executor(user, id).await?;
        Ok((executor, self.store.running_tasks(id, limit).await?, self.store.shares(id, limit).await?))
    }

    pub async fn drain_executor(
        &self,
        user: &User,
        id: ExecutorId,
        body: Value,
        mode: Mode,
    ) -> Result<Outcome<Executor>> {
        user.require(Permission::Operate)?;
        self.operate(user, id, Act::Drain { executor: id, timeout: DrainRequest::read(body)?.timeout }, mode)
            .await
    }

    /// Each group's executors are drained in one transaction, so none is handed another's data.
    pub async fn drain_together(&self, user: &User, body: Value, dry_run: bool) -> Result<JointDrain> {
        user.require(Permission::Operate)?;
        let JointDrainRequest { host, executors, timeout, .. } = JointDrainRequest::read(body)?;
        let mut forecasts = Vec::new();
        for (group, ids) in self.executors_by_group(host, executors.unwrap_or_default()).await? {
            let actor = user.name.clone();
            let drain = self.dispatch.write(group, move |ledger| {
                let forecasts = ledger.forecast_drains(&ids);
                if !dry_run {
                    ids.iter().for_each(|id| ledger.drain(*id, timeout, &actor));
                }
                Ok(forecasts)
            });
            forecasts.extend(drain.await?);
        }
        Ok(JointDrain { dry_run, summary: summarize(&forecasts), executors: forecasts })
    }

    async fn executors_by_group(
        &self,
        host: Option<String>,
        ids: Vec<ExecutorId>,
    ) -> Result<BTreeMap<GroupId, BTreeSet<ExecutorId>>> {
        let states =
            if host.is_some() { vec![ExecutorState::Active, ExecutorState::Draining] } else { Vec::new() };
        let filter = ExecutorFilter { ids, states, host, dataset: None };
        let found = self.store.find_executors(&filter, &Listing::first(limits::PARALLELISM)).await?;
        let mut faults = Faults::default();
        for (position, id) in filter.ids.iter().enumerate() {
            if !found.iter().any(|found| found.item.id == *id) {
                faults.add(format!("executors[{position}]"), "must name an executor");
            }
        }
        if found.is_empty() && filter.host.is_some() {
            faults.add("host", "must be the host of an active or draining executor");
        }
        faults.into_result()?;

        let mut by_group: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for InGroup { group_id, item } in found {
            by_group.entry(group_id).or_default().insert(item.id);
        }
        Ok(by_group)
    }

    pub async fn call_off_drain(&self, user: &User, id: ExecutorId, mode: Mode) -> Result<Outcome<Executor>> {
        self.operate(user, id, Act::CallOffDrain(id), mode).await
    }

    pub async fn stop_executor(&self, user: &User, id: ExecutorId, mode: Mode) -> Result<Outcome<Executor>> {
        self.operate(user, id, Act::Stop(id), mode).await
    }

    async fn operate(&self, user: &User, id: ExecutorId, act: Act, mode: Mode) -> Result<Outcome<Executor>> {
        let group = self.find_executor(user, Permission::Operate, id).await?.group_id;
        Ok(Outcome {
            forecast: self.act(user, group, act, mode).await?,
            item: self.executor(user, id).await?,
        })
    }
}

fn summarize(forecasts: &[DrainForecast]) -> String {
    let sum = |amount: fn(&DrainForecast) -> u64| forecasts.iter().map(amount).sum::<u64>();
    let has_own_work = forecasts.iter().any(|forecast| forecast.has_own_work);
    let own = if has_own_work { ", and whatever their own work still has there" } else { "" };
    format!(
        "Draining {} moves {}. At the deadline it interrupts up to {} and loses {}{own}.",
        count(forecasts.len(), "executor"),
        count(sum(|forecast| forecast.moved_partitions), "partition"),
        count(sum(|forecast| forecast.interrupted_tasks.into()), "task"),
        count(sum(|forecast| forecast.lost_partitions), "partition"),
    )
}
