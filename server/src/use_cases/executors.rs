//! Looking at, draining and stopping executors.

use serde_json::Value;
use slackwater_model::{Document, DrainRequest, Executor, ExecutorId, Page, Problem};
use slackwater_planner::Ledger;
use slackwater_store::{ExecutorFilter, InGroup, Listing};

use super::visible;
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

    pub async fn drain_executor(&self, user: &User, id: ExecutorId, body: Value) -> Result<Executor> {
        user.require(Permission::Operate)?;
        let timeout = DrainRequest::read(body)?.timeout;
        self.operate(user, id, move |ledger, actor| {
            ledger.drain(id, timeout, actor);
            Ok(())
        })
        .await
    }

    pub async fn call_off_drain(&self, user: &User, id: ExecutorId) -> Result<Executor> {
        self.operate(user, id, move |ledger, actor| ledger.call_off_drain(id, actor)).await
    }

    pub async fn stop_executor(&self, user: &User, id: ExecutorId) -> Result<Executor> {
        self.operate(user, id, move |ledger, actor| {
            ledger.stop_executor(id, actor);
            Ok(())
        })
        .await
    }

    async fn operate(
        &self,
        user: &User,
        id: ExecutorId,
        change: impl Fn(&mut Ledger, &str) -> std::result::Result<(), Problem> + Send + 'static,
    ) -> Result<Executor> {
        let (found, actor) = (self.find_executor(user, Permission::Operate, id).await?, user.name.clone());
        self.dispatch.write(found.group_id, move |ledger| change(ledger, &actor)).await?;
        self.executor(user, id).await
    }
}
