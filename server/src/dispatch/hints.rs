//! Noticing what other replicas did: quickly through NOTIFY, and surely through a slow poll.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, bail};
use slackwater_records::GroupId;
use slackwater_store::{Hint, Hints};
use tokio::{sync::Notify, time::timeout};

use super::{Dispatch, request::Request};
use crate::chores::Chore;

/// Well within the second after which a late round counts as an outage, so a failover moves no deadline.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// Hints from within this time are sent as one, since NOTIFY takes a lock on the whole database.
const COALESCE_FOR: Duration = Duration::from_millis(20);
/// After this long without a hint, the listener sends itself one to see that its connection lives.
const PROBE_AFTER: Duration = Duration::from_secs(2);

/// The newest revision of each group that has changed since hints were last sent.
#[derive(Default)]
pub(super) struct Outbox {
    revisions: Mutex<HashMap<GroupId, i64>>,
    is_filled: Notify,
}

impl Outbox {
    pub fn post(&self, group: GroupId, revision: i64) {
        self.revisions.lock().unwrap_or_else(PoisonError::into_inner).insert(group, revision);
        self.is_filled.notify_one();
    }
}

pub(super) struct Announce(pub Dispatch);

impl Chore for Announce {
    const NAME: &str = "announcing";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        let shared = &self.0.0;
        shared.outbox.is_filled.notified().await;
        let revisions =
            std::mem::take(&mut *shared.outbox.revisions.lock().unwrap_or_else(PoisonError::into_inner));
        // The poll covers for these. Another step follows all the same, to see whether it works again.
        shared.store.send_hints(revisions).await.inspect_err(|_| shared.outbox.is_filled.notify_one())?;
        Ok(COALESCE_FOR)
    }
}

pub(super) struct Listen(pub Dispatch, pub Option<Hints>);

impl Chore for Listen {
    const NAME: &str = "listening";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        let store = &self.0.0.store;
        if !store.can_listen() {
            tracing::info!(
                "the database is behind a transaction pooler, so other replicas' work is found by polling"
            );
            return std::future::pending().await;
        }
        let mut hints = match self.1.take() {
            Some(hints) => hints,
            None => store.listen_for_hints().await?,
        };
        let mut heard = timeout(PROBE_AFTER, hints.next()).await;
        if heard.is_err() {
            store.send_probe().await?;
            heard = timeout(PROBE_AFTER, hints.next()).await;
        }
        let Ok(heard) = heard else {
            bail!("notifications do not arrive, so other replicas' work is found by polling")
        };
        if let Hint::Changed(group, revision) = heard?.context("the connection was lost")? {
            hint(&self.0, group, Request::Hint { revision, is_from_poll: false });
        }
        self.1 = Some(hints);
        Ok(Duration::ZERO)
    }
}

/// Also what gives every group a writer, and so its rounds, after a start.
pub(super) struct Poll(pub Dispatch);

impl Chore for Poll {
    const NAME: &str = "polling";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        for head in self.0.0.store.group_heads().await? {
            hint(&self.0, head.id, Request::Hint { revision: head.revision, is_from_poll: true });
        }
        Ok(POLL_EVERY)
    }
}

fn hint(dispatch: &Dispatch, group: GroupId, hint: Request) {
    // A writer whose queue is full is about to look anyway.
    let _ = dispatch.send(group, hint);
}
