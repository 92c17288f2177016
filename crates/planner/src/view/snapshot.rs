//! The group in figures: for the scaling plan, and for its history.

use slackwater_model::{ExecutorState, OnIdle, Origin, Time};
use slackwater_records::{DrainCause, ExecutorRecord, Levels, StoreOperation};

use super::{View, packing::PoolDemand};
use crate::scaling::{Drain, ExecutorView, OtherPools, Snapshot, StoreView};

impl<'a> View<'a> {
    /// Of one pool. Without a `demand` of its own, every task is for it.
    pub fn snapshot(self, pool: usize, demand: Option<PoolDemand>) -> Snapshot {
        let (settings, has_sound_holder) = (&self.group.settings, self.fleet.has_sound_holder());
        let runnable = demand.map_or_else(|| self.backlog(), |demand| demand.backlog);
        let (backlog, paused_backlog) = if settings.paused { (0, runnable) } else { (runnable, 0) };
        let own = self.in_service().filter(|executor| self.group.pool_of(executor) == pool);
        Snapshot {
            unmet_demand: if settings.paused || pool > 0 { 0 } else { self.unmet_demand() },
            is_demand_stale: pool == 0
                && self.group.record.memory.demand.as_ref().is_some_and(|it| it.is_stale),
            executors: own.map(|executor| self.executor_view(executor, has_sound_holder)).collect(),
            packing: demand.map(|demand| demand.packing),
            other_pools: self.other_pools(pool, has_sound_holder),
            max_pending: self.group.pools[pool].launcher.max_pending(),
            backlog,
            paused_backlog,
            is_paused: settings.paused,
            moves_idle_data: settings.data.on_idle == OnIdle::HandOff,
            store: settings.data.store.map(|name| StoreView {
                name,
                speed: self.group.store_speed(),
                fails: self.group.store_failure(StoreOperation::Write).is_some(),
            }),
            has_stages_to_come: !settings.paused
                && demand.map_or(self.jobs.has_stages_to_come(), |demand| demand.has_stages_to_come),
        }
    }

    /// The pool that launches an executor for data that has nowhere else to go.
    fn pool_for_data(self) -> Option<usize> {
        (0..self.group.pools.len()).find(|pool| self.group.is_working(*pool))
    }

    /// The last pool that may be given a draining executor's data. An idle one never hands off to a scarcer pool.
    pub fn last_pool_to_receive(self, source: &ExecutorRecord) -> usize {
        let own = self.group.pool_of(source);
        match source.drain_cause {
            Some(DrainCause::Idle) => own,
            _ => self.pool_for_data().map_or(self.group.pools.len() - 1, |pool| pool.max(own)),
        }
    }

    fn other_pools(self, pool: usize, has_sound_holder: bool) -> OtherPools {
        if self.group.pools.len() == 1 {
            return OtherPools::default();
        }
        let (for_data, pool_of) =
            (self.pool_for_data(), |executor: &ExecutorRecord| self.group.pool_of(executor));
        let cheaper = self.in_service().filter(|it| it.state == ExecutorState::Active && pool_of(it) < pool);
        let cheaper = Vec::from_iter(cheaper.map(|executor| self.executor_view(executor, has_sound_holder)));
        let guests = self.in_service().filter(|it| {
            let may_come = || pool_of(it) != pool && pool <= self.last_pool_to_receive(it);
            for_data == Some(pool) && it.state == ExecutorState::Draining && may_come()
        });
        let unplaced =
            guests.filter_map(|executor| self.executor_view(executor, has_sound_holder).unplaced_bytes);
        OtherPools {
            cheaper_one_launches: for_data.is_some_and(|for_data| for_data < pool)
                && !self.group.settings.paused,
            cheaper,
            unplaced_bytes: unplaced.reduce(u64::saturating_add),
        }
    }

    /// A drain that needs a peer wants a slot for it.
    fn unmet_demand(self) -> u64 {
        let demand = self.group.record.memory.demand.as_ref().filter(|demand| !demand.is_stale);
        let in_use = self.in_service().map(|executor| u64::from(executor.own_busy_slots())).sum();
        let needs_peer = |executor: &ExecutorRecord| {
            executor.drain_cause.is_some_and(|cause| cause != DrainCause::Idle)
                && executor.own_work.as_ref().is_some_and(|work| work.needs_peer)
        };
        let unmet = demand.map_or(0, |demand| u64::from(demand.observation.slots).saturating_sub(in_use));
        unmet.max(self.in_service().any(needs_peer).into())
    }

    pub fn levels(self) -> Levels {
        let mut levels = Levels { backlog: self.group.record.backlog, ..Levels::default() };
        for executor in self.in_service() {
            levels.capacity += u64::from(executor.slots);
            levels.busy += u64::from(self.busy_slots(executor));
            levels.bytes += self.catalog.disk(executor.id).bytes();
        }
        levels
    }

    pub fn copies_on_draining_executors(self) -> usize {
        let draining = self.fleet.iter().filter(|executor| executor.state == ExecutorState::Draining);
        draining.map(|executor| self.catalog.disk(executor.id).copies()).sum()
    }

    fn busy_slots(self, executor: &ExecutorRecord) -> u32 {
        self.jobs.slots_taken_on(executor.id) + executor.own_busy_slots()
    }

    pub(super) fn set_aside_since(self, executor: &ExecutorRecord, has_sound_holder: bool) -> Option<Time> {
        let problem =
            executor.health.problem().filter(|_| executor.health.keeps_failing() || has_sound_holder);
        problem.map(|(_, since)| since)
    }

    fn in_service(self) -> impl Iterator<Item = &'a ExecutorRecord> {
        self.fleet.iter().filter(|executor| executor.gone_reason.is_none())
    }

    fn executor_view(self, record: &ExecutorRecord, has_sound_holder: bool) -> ExecutorView {
        let disk = self.catalog.disk(record.id);
        // The target of a hand-off counts as holding it already.
        let (mut live_partitions, mut live_bytes) =
            (disk.unstored().0 + disk.incoming().len(), disk.unstored().1 + disk.incoming_bytes());
        for (_, released) in disk.holdings_among(self.catalog.releasing()) {
            live_partitions -= released.indexes.len();
            live_bytes -= released.bytes;
        }
        let (mut last_copies, mut unplaced_bytes) = (0, None);
        if record.state == ExecutorState::Draining {
            for copy in self.last_copies(record.id, |holder| self.is_active(holder)) {
                last_copies += 1;
                if record.data_url.is_some() && copy.is_unplaced() {
                    *unplaced_bytes.get_or_insert(0) += copy.content.bytes;
                }
            }
        }
        let may_store =
            self.group.settings.data.store.is_some() && self.jobs.attempts_on(record.id).is_empty();
        let set_aside_since = self.set_aside_since(record, has_sound_holder);
        ExecutorView {
            id: record.id,
            state: record.state,
            origin: if record.is_external() { Origin::External } else { Origin::Launched },
            slots: record.slots,
            running: self.busy_slots(record),
            further_slots: self.jobs.slots_taken_on(record.id)
                - self.jobs.attempts_on(record.id).len() as u32,
            own_work: record.own_work.clone(),
            last_busy_at: record.last_busy_at.unwrap_or(self.group.now),
            drain: record.drain_cause.map(|cause| Drain { cause, deadline: record.deadline }),
            is_outdated: self.group.is_outdated(record),
            is_short_of_disk: self.is_short_of_disk(record),
            set_aside_since,
            live_partitions: live_partitions as u64,
            live_bytes,
            data_expires_at: may_store.then(|| self.unstored_expires_at(record.id)).flatten(),
            last_copies,
            unplaced_bytes,
            serves_data: record.data_url.is_some(),
            room_bytes: self.room(record, has_sound_holder),
            pending: record
                .launcher_note
                .clone()
                .filter(|_| record.is_pending())
                .map(|why| (record.created_at, why)),
            ending: self.ending(record),
        }
    }
}
