//! Syncs that have been applied and wait for their answer. They hold no database connection.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use slackwater_model::{ExecutorId, Problem, SyncRequest, SyncState};
use slackwater_planner::{Ledger, Orders, Receipt};
use tokio::{sync::oneshot, time::Instant};

use super::request::{Answer, Sync};
use crate::error::{Error, Result};

/// Orders stand until they are carried out. Repeating unchanged ones only after this pause heals a
/// lost answer promptly, without a busy loop while, say, a cancelled task takes its time to die.
const REPEAT_AFTER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Parking {
    parked: BTreeMap<ExecutorId, Parked>,
    last_told: HashMap<ExecutorId, u64>,
}

struct Parked {
    request: SyncRequest,
    receipt: Receipt,
    reply: oneshot::Sender<Result<Answer>>,
    until: Instant,
}

impl Parking {
    /// Takes a sync whose transaction has been committed.
    pub fn park(&mut self, sync: Sync) {
        let Sync { executor, request, receipt, reply } = sync;
        match receipt {
            Some(Ok(receipt)) => {
                let wait = if request.has_news() { Duration::ZERO } else { receipt.wait.to_std() };
                let parked = Parked { request, receipt, reply, until: Instant::now() + wait };
                if let Some(older) = self.parked.insert(executor, parked) {
                    drop(older.reply.send(Err(
                        Problem::conflict("stale_sync", "A newer sync has overtaken this one.").into(),
                    )));
                }
            }
            Some(Err(problem)) => drop(reply.send(Err(problem.into()))),
            None => drop(reply.send(Err(Error::bug("a sync was committed but not applied")))),
        }
    }

    /// Those whose executor has not hung up.
    pub fn listening(&self) -> BTreeMap<ExecutorId, &SyncRequest> {
        let open = self.parked.iter().filter(|(_, parked)| !parked.reply.is_closed());
        open.map(|(executor, parked)| (*executor, &parked.request)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.parked.values().map(|parked| parked.until).min()
    }

    /// Answers the syncs whose wait is over and, if `may_have_orders`, those with something new to hear.
    pub fn answer(&mut self, ledger: &Ledger, may_have_orders: bool, is_closing: bool) {
        let now = Instant::now();
        let mut answers = Vec::new();
        for (&executor, parked) in &mut self.parked {
            let is_due = is_closing || parked.until <= now;
            if !is_due && !may_have_orders {
                continue;
            }
            let orders = ledger.orders(executor, &parked.request);
            if let Ok(orders) = &orders {
                let told = fingerprint(orders);
                // Being told to stop ends the loop, so it is never held back.
                let is_repeat = self.last_told.insert(executor, told) == Some(told)
                    && orders.state != SyncState::Stopping;
                if !is_due && (is_repeat || (orders.is_empty() && orders.state == SyncState::Active)) {
                    if !orders.is_empty() {
                        parked.until = parked.until.min(now + REPEAT_AFTER);
                    }
                    continue;
                }
            }
            answers.push((executor, orders));
        }
        for (executor, orders) in answers {
            if let Some(Parked { receipt, reply, .. }) = self.parked.remove(&executor) {
                drop(reply.send(orders.map(|orders| Answer { orders, receipt }).map_err(Error::from)));
            }
        }
    }

    pub fn forget(&mut self, executor: ExecutorId) {
        self.last_told.remove(&executor);
    }

    pub fn fail_all(&mut self, error: &Error) {
        for parked in std::mem::take(&mut self.parked).into_values() {
            drop(parked.reply.send(Err(error.clone())));
        }
    }
}

fn fingerprint(orders: &Orders) -> u64 {
    let mut hasher = DefaultHasher::new();
    orders.start.iter().for_each(|start| start.attempt.hash(&mut hasher));
    orders
        .copy
        .iter()
        .for_each(|source| (&source.key.dataset, source.key.index, source.key.executor).hash(&mut hasher));
    (orders.state, &orders.cancel, &orders.delete, orders.send_inventory).hash(&mut hasher);
    hasher.finish()
}
