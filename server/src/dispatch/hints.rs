//! Noticing what other replicas did: quickly through NOTIFY, and surely through a slow poll.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use slackwater_model::records::GroupId;
use tokio::{sync::Notify, time::sleep};

use super::{Dispatch, RETRY_PAUSE, request::Request};

const POLL_EVERY: Duration = Duration::from_secs(1);
/// Hints from within this time are sent as one, since NOTIFY takes a lock on the whole database.
const COALESCE_FOR: Duration = Duration::from_millis(20);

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

pub(super) async fn announce(dispatch: Dispatch) {
    let outbox = &dispatch.0.outbox;
    loop {
        outbox.is_filled.notified().await;
        let revisions = std::mem::take(&mut *outbox.revisions.lock().unwrap_or_else(PoisonError::into_inner));
        if let Err(error) = dispatch.0.store.send_hints(revisions).await {
            tracing::debug!(%error, "cannot send hints");
        }
        sleep(COALESCE_FOR).await;
    }
}

pub(super) async fn listen(dispatch: Dispatch) {
    loop {
        if let Ok(mut hints) = dispatch.0.store.listen_for_hints().await {
            while let Ok(Some((group, revision))) = hints.next().await {
                hint(&dispatch, group, Request::Hint { revision, is_from_poll: false });
            }
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// Also what gives every group a writer, and so its rounds, after a start.
pub(super) async fn poll(dispatch: Dispatch) {
    loop {
        for head in dispatch.0.store.group_heads().await.unwrap_or_default() {
            hint(&dispatch, head.id, Request::Hint { revision: head.revision, is_from_poll: true });
        }
        sleep(POLL_EVERY).await;
    }
}

fn hint(dispatch: &Dispatch, group: GroupId, hint: Request) {
    // A writer whose queue is full is about to look anyway.
    let _ = dispatch.send(group, hint);
}
