//! What can be queued for a group's writer.

use std::time::Duration;

use slackwater_model::{ExecutorId, JobId, Problem, SyncRequest, SyncState};
use slackwater_planner::{KnownDatasets, Ledger, Orders, Receipt};
use tokio::{sync::oneshot, time::Instant};

use super::transaction::Transaction;
use crate::error::{Error, Result};

pub(super) enum Request {
    Write {
        write: Box<dyn AnyWrite>,
        /// A job to load first, since it may have ended.
        job: Option<JobId>,
    },
    Sync(Box<Sync>),
    /// The group has reached this revision, perhaps through another replica.
    Hint {
        revision: i64,
        is_from_poll: bool,
    },
}

impl Request {
    /// Whether it needs rows that the ledger does not hold, which are read under the group's lock.
    pub fn needs_history(&self, ledger: &Ledger) -> bool {
        match self {
            Self::Write { job, .. } => job.is_some(),
            Self::Sync(sync) => !ledger.unknown_datasets(&sync.request).is_empty(),
            Self::Hint { .. } => false,
        }
    }

    pub async fn apply(&mut self, Transaction { ledger, lock, .. }: &mut Transaction) -> Result<()> {
        match self {
            Self::Write { write, job } => {
                if let (Some(job), Some(lock)) = (job, lock) {
                    ledger.restore_jobs(lock.load_jobs(&[*job]).await?);
                }
                write.apply(ledger);
            }
            Self::Sync(sync) => {
                let mut known = KnownDatasets::new();
                if let Some(lock) = lock {
                    let unknown = Vec::from_iter(ledger.unknown_datasets(&sync.request));
                    if !unknown.is_empty() {
                        known = lock.groups_of_datasets(&unknown).await?;
                    }
                }
                sync.receipt = Some(ledger.sync(sync.executor, &sync.request, &known));
            }
            Self::Hint { .. } => {}
        }
        Ok(())
    }

    /// If it is a sync that has been applied, and whose executor has not hung up.
    pub fn listening(&self) -> Option<(ExecutorId, &SyncRequest)> {
        let Self::Sync(sync) = self else { return None };
        (matches!(sync.receipt, Some(Ok(_))) && !sync.reply.is_closed())
            .then_some((sync.executor, &sync.request))
    }

    /// Returns whether anything is left. A caller that has given up may have gone on through another replica, and a
    /// late write would undo that. A sync still counts as a heartbeat, without the inventory, which will be sent again.
    pub fn trim_if_abandoned(&mut self) -> bool {
        match self {
            Self::Write { write, .. } => return write.is_awaited(),
            Self::Sync(sync) if sync.reply.is_closed() => sync.request.inventory = None,
            Self::Sync(_) | Self::Hint { .. } => {}
        }
        true
    }

    /// Whether it is a mere heartbeat, which would park for longer than `delay` and so loses nothing by it.
    pub fn can_wait(&self, ledger: &Ledger, delay: Duration) -> bool {
        let Self::Sync(sync) = self else { return false };
        let SyncRequest { wait_ms, leaving_in_ms, .. } = sync.request;
        let is_plain = !sync.request.has_news()
            && leaving_in_ms.is_none()
            && u128::from(wait_ms) > 10 * delay.as_millis();
        let has_nothing_to_hear = || {
            ledger
                .orders(sync.executor, &sync.request)
                .is_ok_and(|orders| orders.is_empty() && orders.state == SyncState::Active)
        };
        is_plain && ledger.group().backlog == 0 && has_nothing_to_hear()
    }

    pub fn entries(&self) -> usize {
        if let Self::Sync(sync) = self { sync.request.entries() } else { 0 }
    }

    pub fn fail(self, error: Error) {
        match self {
            Self::Write { write, .. } => write.conclude(Err(error)),
            Self::Sync(sync) => drop(sync.reply.send(Err(error))),
            Self::Hint { .. } => {}
        }
    }
}

pub(super) struct Sync {
    pub executor: ExecutorId,
    pub request: SyncRequest,
    pub receipt: Option<std::result::Result<Receipt, Problem>>,
    pub reply: oneshot::Sender<Result<Answer>>,
    pub arrived_at: Instant,
}

/// What to tell an executor.
pub struct Answer {
    pub orders: Orders,
    pub receipt: Receipt,
}

/// A [`Write`] with its types erased.
pub(super) trait AnyWrite: Send {
    fn is_awaited(&self) -> bool;
    fn apply(&mut self, ledger: &mut Ledger);
    /// Replies, now that it is known whether the transaction was committed.
    fn conclude(self: Box<Self>, commit: Result<()>);
}

pub(super) struct Write<F, T> {
    change: F,
    outcome: Option<std::result::Result<T, Problem>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F, T> Write<F, T> {
    pub fn new(change: F, reply: oneshot::Sender<Result<T>>) -> Self {
        Self { change, outcome: None, reply }
    }
}

impl<F, T> AnyWrite for Write<F, T>
where
    F: FnMut(&mut Ledger) -> std::result::Result<T, Problem> + Send,
    T: Send,
{
    fn is_awaited(&self) -> bool {
        !self.reply.is_closed()
    }

    fn apply(&mut self, ledger: &mut Ledger) {
        self.outcome = Some((self.change)(ledger));
    }

    fn conclude(self: Box<Self>, commit: Result<()>) {
        let Self { outcome, reply, .. } = *self;
        let outcome = || Ok(outcome.ok_or_else(|| Error::bug("a write was committed but not applied"))??);
        // A caller that has hung up needs no reply.
        let _ = reply.send(commit.and_then(|()| outcome()));
    }
}
