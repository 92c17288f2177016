//! What a drain would come to, by the rules that place its hand-offs.

use std::collections::BTreeSet;

use slackwater_model::{DatasetId, DrainForecast, ExecutorId, limits};
use slackwater_records::{Capability, ExecutorRecord, PartitionKey, StoreOperation};

use super::{View, hand_off::LastCopy};

pub struct DrainOutlook<'a> {
    pub executor: &'a ExecutorRecord,
    pub running: usize,
    /// Last copies that a peer or the store will take, each with its size.
    pub moved: Vec<(PartitionKey, u64)>,
    /// Those that none can take.
    pub stranded: Vec<(PartitionKey, u64)>,
    /// The dataset of each running task whose output will be stranded too.
    pub unwritten: Vec<&'a DatasetId>,
}

impl<'a> View<'a> {
    /// For executors that are drained together.
    pub fn drain_outlooks(self, leaving: &BTreeSet<ExecutorId>) -> Vec<DrainOutlook<'a>> {
        let stays = |executor| self.is_active(executor) && !leaving.contains(&executor);
        let mut rooms = self.rooms(self.fleet.iter().filter(|executor| stays(executor.id)));
        let has_store = self.group.settings.data.store.is_some()
            && self.group.store_failure(StoreOperation::Write).is_none();
        let has_other_way =
            has_store || (0..self.group.pools.len()).any(|pool| self.can_launch_a_peer(pool, leaving));
        // A partition that several of them hold is moved once.
        let mut seen = BTreeSet::new();
        let outlook = |executor: &'a ExecutorRecord| {
            let (mut moved, mut stranded) = (Vec::new(), Vec::new());
            for LastCopy { dataset, index, content } in self.last_copies(executor.id, stays) {
                let partition = (dataset.record().id.clone(), index);
                if seen.insert(partition.clone()) {
                    let has_target =
                        dataset.in_transit_of(index).any(stays) || rooms.place(content.bytes).is_some();
                    let moves = self.source_of(&partition).is_some() && (has_target || has_other_way);
                    if moves { &mut moved } else { &mut stranded }.push((partition, content.bytes));
                }
            }
            let attempts = self.jobs.attempts_on(executor.id);
            let mut unwritten =
                Vec::from_iter(attempts.values().filter_map(|it| self.jobs.stage(it.task).output()));
            unwritten.retain(|_| executor.data_url.is_none() || !(rooms.place(1).is_some() || has_other_way));
            DrainOutlook {
                executor,
                running: attempts.len() + executor.own_busy_slots() as usize,
                moved,
                stranded,
                unwritten,
            }
        };
        leaving.iter().filter_map(|id| self.fleet.get(*id)).map(outlook).collect()
    }

    pub fn forecast_drains(self, leaving: &BTreeSet<ExecutorId>) -> Vec<DrainForecast> {
        let bytes = |copies: &[(PartitionKey, u64)]| copies.iter().map(|(_, bytes)| bytes).sum();
        let forecast = |DrainOutlook { executor, running, moved, stranded, unwritten }| {
            let lost =
                BTreeSet::from_iter(stranded.iter().map(|((id, _), _)| id).chain(unwritten.iter().copied()));
            DrainForecast {
                id: executor.id,
                name: executor.name.clone(),
                group: self.group.name().to_owned(),
                interrupted_tasks: running as u32,
                has_own_work: executor.own_work.is_some(),
                moved_partitions: moved.len() as u64,
                moved_bytes: bytes(&moved),
                lost_partitions: (stranded.len() + unwritten.len()) as u64,
                lost_bytes: bytes(&stranded),
                lost_datasets: lost.into_iter().take(limits::PAGE as usize).cloned().collect(),
            }
        };
        self.drain_outlooks(leaving).into_iter().map(forecast).collect()
    }

    fn can_launch_a_peer(self, pool: usize, leaving: &BTreeSet<ExecutorId>) -> bool {
        let policy = self.group.policy(pool);
        let staying = self.fleet.counted(self.group, pool).filter(|executor| !leaving.contains(&executor.id));
        let slots = staying.map(|executor| u64::from(executor.slots)).sum::<u64>()
            + u64::from(policy.executor_parallelism);
        // A new peer is like the launched executors so far, whose command may not take hand-offs.
        let own = self.fleet.iter().filter(|executor| self.group.pool_of(executor) == pool);
        let mut launched = own.filter(|executor| !executor.is_external() && executor.state.is_serving());
        self.group.is_working(pool)
            && !self.group.settings.paused
            && slots <= policy.max_parallelism.unwrap_or(0).into()
            && launched.all(|executor| executor.can(Capability::Copy))
    }
}
