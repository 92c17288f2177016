//! Syncs that have been applied and wait for their answer. They hold no database connection.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use slackwater_model::{ExecutorId, Problem, SyncRequest, SyncState};
use slackwater_planner::{Ledger, Orders, Receipt};
use slackwater_records::{Changes, TaskRecord};
use tokio::{sync::oneshot, time::Instant};

use super::request::{Answer, Sync};
use crate::error::{Error, Result};

/// Orders stand until they are carried out. Repeating unchanged ones only after this pause heals a
/// lost answer promptly, without a busy loop while, say, a cancelled task takes its time to die.
const REPEAT_AFTER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Parking {
    parked: BTreeMap<ExecutorId, Parked>,
    /// The same by when their wait ends.
    due: BTreeSet<(Instant, ExecutorId)>,
    /// Those whose orders may have changed since they were last looked at.
    touched: BTreeSet<ExecutorId>,
    last_told: HashMap<ExecutorId, u64>,
    /// When each that has not synced since was given tasks.
    started_at: HashMap<ExecutorId, Instant>,
}

struct Parked {
    request: SyncRequest,
    receipt: Receipt,
    reply: oneshot::Sender<Result<Answer>>,
    until: Instant,
    /// It came right after its executor was given tasks.
    was_quick: bool,
}

impl Parking {
    /// Takes a sync whose transaction has been committed. An executor that was back within `quick` is likely to be again.
    pub fn park(&mut self, sync: Sync, quick: Duration) {
        let Sync { executor, request, receipt, reply, arrived_at } = sync;
        match receipt {
            Some(Ok(receipt)) => {
                let wait = if request.has_news() { Duration::ZERO } else { receipt.wait.to_std() };
                let older = self.take(executor);
                let was_quick = self.started_at.remove(&executor).is_some_and(|at| arrived_at < at + quick);
                self.put(executor, Parked { request, receipt, reply, until: arrived_at + wait, was_quick });
                self.touched.insert(executor);
                if let Some(older) = older {
                    drop(older.reply.send(Err(
                        Problem::conflict("stale_sync", "A newer sync has overtaken this one.").into(),
                    )));
                }
            }
            Some(Err(problem)) => drop(reply.send(Err(problem.into()))),
            None => drop(reply.send(Err(Error::bug("a sync was committed but not applied")))),
        }
    }

    fn put(&mut self, executor: ExecutorId, parked: Parked) {
        self.due.insert((parked.until, executor));
        self.parked.insert(executor, parked);
    }

    fn take(&mut self, executor: ExecutorId) -> Option<Parked> {
        self.parked.remove(&executor).inspect(|parked| _ = self.due.remove(&(parked.until, executor)))
    }

    /// An executor's orders follow from its own row, the tasks sent ahead to it, and data that is released or has left a source.
    pub fn touch(&mut self, changes: &Changes) {
        let is_released = changes.datasets.iter().any(|dataset| !dataset.state.is_live());
        match is_released || changes.copies.iter().any(|(_, copy)| copy.is_none()) {
            true => self.touch_all(),
            false => self.touched.extend(changes.executors.iter().map(|executor| executor.id)),
        }
        self.touched.extend(changes.tasks.iter().filter_map(|(_, task)| match task {
            Some(TaskRecord::SentAhead(sent)) => Some(sent.executor),
            _ => None,
        }));
        for gone in changes.executors.iter().filter(|executor| executor.gone_at.is_some()) {
            self.last_told.remove(&gone.id);
            self.started_at.remove(&gone.id);
        }
    }

    pub fn touch_all(&mut self) {
        self.touched.extend(self.parked.keys());
    }

    /// Those whose executor has not hung up.
    pub fn listening(&self) -> impl Iterator<Item = (ExecutorId, &SyncRequest)> {
        let open = self.parked.iter().filter(|(_, parked)| !parked.reply.is_closed());
        open.map(|(executor, parked)| (*executor, &parked.request))
    }

    pub fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.first().map(|(until, _)| *until)
    }

    /// Answers the syncs whose wait is over, and those with something new to hear.
    /// Returns how many of their executors are likely to be right back.
    pub fn answer(&mut self, ledger: &Ledger, is_closing: bool) -> usize {
        let (now, mut soon_back) = (Instant::now(), 0);
        let is_due = |until: Instant| is_closing || until <= now;
        self.touched
            .extend(self.due.iter().take_while(|(until, _)| is_due(*until)).map(|(_, executor)| executor));
        for executor in std::mem::take(&mut self.touched) {
            let Some(mut parked) = self.take(executor) else { continue };
            let orders = ledger.orders(executor, &parked.request);
            if let Ok(orders) = &orders {
                let told = fingerprint(orders);
                // Being told to stop ends the loop, so it is never held back.
                let is_repeat = self.last_told.insert(executor, told) == Some(told)
                    && orders.state != SyncState::Stopping;
                if !is_due(parked.until)
                    && (is_repeat || (orders.is_empty() && orders.state == SyncState::Active))
                {
                    if !orders.is_empty() {
                        parked.until = parked.until.min(now + REPEAT_AFTER);
                    }
                    self.put(executor, parked);
                    continue;
                }
                if !orders.start.is_empty() {
                    self.started_at.insert(executor, now);
                    soon_back += usize::from(parked.was_quick);
                }
            }
            let Parked { receipt, reply, .. } = parked;
            drop(reply.send(orders.map(|orders| Answer { orders, receipt }).map_err(Error::from)));
        }
        soon_back
    }

    /// For those whose end another replica has recorded.
    pub fn forget_those_not_in(&mut self, ledger: &Ledger) {
        self.last_told.retain(|executor, _| ledger.executor(*executor).is_some());
        self.started_at.retain(|executor, _| ledger.executor(*executor).is_some());
    }

    pub fn fail_all(&mut self, error: &Error) {
        self.due.clear();
        for parked in std::mem::take(&mut self.parked).into_values() {
            drop(parked.reply.send(Err(error.clone())));
        }
    }
}

fn fingerprint(orders: &Orders) -> u64 {
    let mut hasher = DefaultHasher::new();
    orders.start.iter().chain(&orders.ahead).for_each(|start| start.attempt.hash(&mut hasher));
    orders
        .copy
        .iter()
        .for_each(|source| (&source.key.dataset, source.key.index, source.key.executor).hash(&mut hasher));
    (orders.is_drain_urgent, orders.is_drain_over).hash(&mut hasher);
    (orders.state, orders.start.len(), &orders.recall, &orders.cancel, &orders.delete, orders.send_inventory)
        .hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use slackwater_model::{GroupSpec, LauncherSpec, Registration, Time};
    use slackwater_planner::Server;
    use slackwater_records::{GroupId, GroupRecord, HostId, Records};
    use uuid::Uuid;

    use super::*;

    #[test]
    fn an_executor_whose_end_another_replica_recorded_is_forgotten() {
        let group = GroupRecord::new(GroupId(1), "g", GroupSpec::new(LauncherSpec::External {}), Time::EPOCH);
        let server = Server { host: HostId(Uuid::nil()), heartbeat_timeout: slackwater_model::Duration::MAX };
        let mut ledger = Ledger::load(Records::new(group), server);
        let (alive, _) = ledger.register(&Registration::default(), None).expect("there is room");
        let mut parking =
            Parking { last_told: [(alive, 1), (ExecutorId(Uuid::max()), 2)].into(), ..Parking::default() };
        parking.forget_those_not_in(&ledger);
        assert_eq!(parking.last_told, [(alive, 1)].into());
    }
}
