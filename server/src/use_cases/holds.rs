//! Holds: those that users take, and the one that each read takes for as long as it lasts.

use serde_json::Value;
use slackwater_model::{Dataset, DatasetId, Document, Duration, Hold, HoldId, HoldRequest, Page};
use slackwater_planner::Act;
use slackwater_records::GroupId;
use slackwater_store::Listing;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

use super::{Mode, Outcome};
use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
};

/// How long a read's hold outlives a server that was killed.
const READ_HOLD_TTL: Duration = Duration::from_secs(30);

/// Renewed while it lives, and ended when it is dropped.
pub(super) struct ReadHold {
    pub id: HoldId,
    pub group: GroupId,
    _until_dropped: DropGuard,
}

impl App {
    pub async fn holds(
        &self,
        user: &User,
        dataset: &DatasetId,
        listing: Listing<HoldId>,
    ) -> Result<Page<Hold>> {
        self.find_dataset(user, Permission::See, dataset).await?;
        Ok(self.store.holds(dataset, &listing).await?)
    }

    pub async fn take_hold(&self, user: &User, dataset: DatasetId, body: Value) -> Result<Hold> {
        let group = self.find_dataset(user, Permission::Use, &dataset).await?.group_id;
        let (id, owner, ttl) = (HoldId(Uuid::now_v7()), user.name.clone(), HoldRequest::read(body)?.ttl);
        self.dispatch.write(group, move |ledger| ledger.hold(&dataset, id, &owner, ttl, false)).await
    }

    pub async fn renew_hold(&self, user: &User, dataset: DatasetId, id: HoldId, body: Value) -> Result<Hold> {
        let group = self.find_dataset(user, Permission::Use, &dataset).await?.group_id;
        let ttl = HoldRequest::read(body)?.ttl;
        self.dispatch.write(group, move |ledger| ledger.renew_hold(&dataset, id, ttl)).await
    }

    pub async fn end_hold(
        &self,
        user: &User,
        dataset: DatasetId,
        hold: HoldId,
        mode: Mode,
    ) -> Result<Outcome<Dataset>> {
        let found = self.find_dataset(user, Permission::Use, &dataset).await?;
        let forecast = self.act(user, found.group_id, Act::EndHold { dataset, hold }, mode).await?;
        Ok(Outcome { item: found.item, forecast })
    }

    /// The hold lives in a task of its own, so it is ended even if the reader hangs up right now.
    pub(super) async fn hold_for_read(
        &self,
        user: &User,
        group: GroupId,
        dataset: &DatasetId,
    ) -> Result<ReadHold> {
        let (id, dropped) = (HoldId(Uuid::now_v7()), CancellationToken::new());
        let hold = ReadHold { id, group, _until_dropped: dropped.clone().drop_guard() };
        let (dispatch, dataset, owner) = (self.dispatch.clone(), dataset.clone(), user.name.clone());
        let (taken, outcome) = oneshot::channel();
        self.background.spawn(async move {
            let held = dataset.clone();
            let take =
                dispatch.write(group, move |ledger| ledger.hold(&held, id, &owner, READ_HOLD_TTL, true));
            drop(taken.send(take.await));
            while dropped.run_until_cancelled(sleep((READ_HOLD_TTL / 3).to_std())).await.is_some() {
                let held = dataset.clone();
                // An outage counts toward no hold, and a hold that is gone fails its read by itself.
                drop(dispatch.write(group, move |ledger| ledger.renew_hold(&held, id, READ_HOLD_TTL)).await);
            }
            dispatch.record(group, move |ledger| ledger.end_hold(&dataset, id)).await;
        });
        outcome.await.map_err(|_| Error::unavailable("The server is shutting down."))?.map(|_| hold)
    }
}
