//! Counting the time that attempts have worked, and that executors were paid for.

use std::collections::BTreeMap;

use slackwater_model::PoolSettings;
use slackwater_records::{ExecutorRecord, OpenAttempt, PoolMeter};

use super::Ledger;

/// Also if that pool has been removed.
fn pool_name(executor: &ExecutorRecord) -> &str {
    executor.pool.as_deref().unwrap_or(PoolSettings::OWN)
}

impl Ledger {
    pub(super) fn count_attempt(&mut self, attempt: &OpenAttempt) {
        let slots = self.jobs.definition(attempt.task, attempt.definition).resources.slots();
        let whose = (pool_name(&self.fleet[attempt.executor]), attempt.task.job);
        self.changes.usage.add_attempt(whose, attempt.started_at..self.group.now, slots);
    }

    /// Counts what each pool has had since the last round, and notes what it has from now on.
    pub(super) fn meter_pools(&mut self) {
        let (now, mut meters) = (self.group.now, BTreeMap::new());
        for executor in self.fleet.iter().filter(|executor| executor.gone_reason.is_none()) {
            let empty = PoolMeter { since: now, slots: 0, own_busy_slots: 0, price_per_hour: None };
            let (name, pool) = (pool_name(executor), &self.group.pools[self.group.pool_of(executor)]);
            let meter = meters.entry(name).or_insert(empty);
            meter.slots += executor.slots;
            meter.own_busy_slots += executor.own_busy_slots();
            if let Some(price) = pool.price_per_hour.filter(|_| pool.name == name) {
                *meter.price_per_hour.get_or_insert(0.0) += price;
            }
        }
        let meters = meters.into_iter().map(|(name, meter)| (name.to_owned(), meter)).collect();
        for (pool, meter) in std::mem::replace(&mut self.group.record.memory.pool_meters, meters) {
            self.changes.usage.add_pool(&pool, meter, now);
        }
    }
}
