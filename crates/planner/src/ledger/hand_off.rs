//! Moving a draining executor's last copies to peers that stay.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{
    DrainForecast, Duration, ExecutorId, ExecutorState, limits,
    records::{CopyKey, CopyRecord, CopyState, Location, NewEvent, PartitionKey},
    text::count,
};

use super::{
    EXECUTOR, KEEPER, Ledger,
    state::{Dataset, Executor},
};

/// After a failure other peers get their turn first, and the holder has time to report a loss.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
/// Keeps a round's transaction short. Later rounds plan the rest.
const HAND_OFFS_PER_ROUND: usize = 5000;

/// Receivers in order of preference, each with the bytes that it can still take.
struct Rooms(Vec<(ExecutorId, u64)>);

impl Rooms {
    fn place(&mut self, bytes: u64, is_able: impl Fn(ExecutorId) -> bool) -> Option<ExecutorId> {
        let (receiver, room) =
            self.0.iter_mut().find(|(receiver, room)| *room >= bytes && is_able(*receiver))?;
        *room -= bytes;
        Some(*receiver)
    }
}

impl Ledger {
    pub(super) fn is_active(&self, executor: ExecutorId) -> bool {
        self.executors[&executor].record.state == ExecutorState::Active
    }

    /// An executor's live partitions of which no executor that `stays` has a copy.
    pub(super) fn last_copies<'a>(
        &'a self,
        executor: &'a Executor,
        stays: &'a impl Fn(ExecutorId) -> bool,
    ) -> impl Iterator<Item = (&'a Dataset, u32)> {
        let holdings = executor.holdings.iter().map(|(id, holding)| (&self.datasets[id], holding));
        let live = holdings.filter(|(dataset, _)| dataset.is_live());
        let partitions =
            live.flat_map(|(dataset, holding)| holding.indexes.iter().map(move |index| (dataset, *index)));
        partitions
            .filter(|(dataset, index)| !dataset.partitions[index].holders.iter().any(|holder| stays(*holder)))
    }

    /// A hand-off is needless once its target no longer stays, or a holder does after all.
    pub(super) fn drop_needless_hand_offs(&mut self) {
        let needless = self.executors.values().flat_map(|target| {
            let needless = target.incoming.keys().filter(|partition @ (dataset, index)| {
                let holders = &self.datasets[dataset].partitions[index].holders;
                !self.is_active(target.record.id)
                    || holders.iter().any(|holder| self.is_active(*holder))
                    || self.source_of(partition).is_none()
            });
            needless.map(|(dataset, index)| target.key(dataset, *index))
        });
        for key in needless.collect::<Vec<_>>() {
            self.set_copy(&key, None);
        }
    }

    /// Gives each last copy of a draining executor to the first of `receivers` that has room.
    pub(super) fn plan_hand_offs(&mut self, receivers: &[ExecutorId]) {
        let is_paused =
            |receiver: &&ExecutorId| self.executors[*receiver].record.copy_paused_until > Some(self.now);
        let mut rooms = self.rooms(receivers.iter().filter(|receiver| !is_paused(receiver)).copied());
        if rooms.0.is_empty() {
            return;
        }
        for source in self
            .executors
            .keys_where(|e| e.record.state == ExecutorState::Draining && e.record.data_url.is_some())
        {
            let stays = |holder| self.is_active(holder);
            let unplaced = self
                .last_copies(&self.executors[&source], &stays)
                .filter(|(d, index)| d.in_transit_of(*index).next().is_none());
            let unplaced = unplaced.map(|(dataset, index)| {
                (dataset.record.id.clone(), index, dataset.partitions[&index].content)
            });
            let mut handed: BTreeMap<ExecutorId, u32> = BTreeMap::new();
            for (dataset, index, content) in unplaced.take(HAND_OFFS_PER_ROUND).collect::<Vec<_>>() {
                if let Some(executor) =
                    rooms.place(content.bytes, |receiver| !self.executors[&receiver].is_full_of_copies())
                {
                    self.set_copy(
                        &CopyKey { dataset, index, executor },
                        Some(CopyRecord { state: CopyState::Incoming, content }),
                    );
                    *handed.entry(executor).or_default() += 1;
                }
            }
            for (receiver, partitions) in handed {
                let [from, to] = [source, receiver].map(|executor| &self.executors[&executor].record.name);
                let message = format!("Moving {} from {from} to {to}.", count(partitions, "partition"));
                self.record(NewEvent::new("hand_off_started", KEEPER, message).of_executor(source));
            }
        }
    }

    fn rooms(&self, receivers: impl Iterator<Item = ExecutorId>) -> Rooms {
        Rooms(receivers.filter_map(|receiver| Some((receiver, self.executors[&receiver].room()?))).collect())
    }

    pub(super) fn source_of(&self, (dataset, index): &PartitionKey) -> Option<Location> {
        let Dataset { record, partitions, .. } = &self.datasets[dataset];
        let partition = partitions.get(index)?;
        partition.holders.iter().map(|holder| &self.executors[holder]).find_map(|holder| {
            let data_url = holder.record.data_url.clone()?;
            Some(Location {
                key: holder.key(dataset, *index),
                total: record.total,
                content: partition.content,
                data_url,
            })
        })
    }

    /// The target's word drops no copy of the holder's, which is asked to look for itself.
    pub(super) fn hand_off_failed(&mut self, key: &CopyKey) {
        self.set_copy(key, None);
        for holder in self.datasets[&key.dataset].partitions[&key.index].holders.clone() {
            self.executors.edit(&holder).record.inventory_wanted = true;
        }
        let target = &mut self.executors.edit(&key.executor).record;
        if target.copy_paused_until <= Some(self.now) {
            target.copy_paused_until = Some(self.now + PAUSE_AFTER_FAILURE);
            let message = format!(
                "{} could not copy partition {} of {}; its log says why.",
                target.name, key.index, key.dataset
            );
            self.record(
                NewEvent::new("hand_off_failed", EXECUTOR, message)
                    .of_dataset(&self.datasets[&key.dataset].record)
                    .of_executor(key.executor),
            );
        }
    }

    /// What draining these executors together would come to. Changes nothing.
    pub fn forecast_drains(&self, leaving: &BTreeSet<ExecutorId>) -> Vec<DrainForecast> {
        let stays = |executor| self.is_active(executor) && !leaving.contains(&executor);
        let mut rooms = self.rooms(self.executors.keys().copied().filter(|executor| stays(*executor)));
        let gets_a_new_peer = self.can_launch_a_peer(leaving);
        // A partition that several of them hold is moved once.
        let mut seen = BTreeSet::new();

        let forecast = |executor: &Executor| {
            let mut forecast = DrainForecast {
                id: executor.record.id,
                name: executor.record.name.clone(),
                group: self.group.name.clone(),
                interrupted_tasks: executor.attempts.len() as u32,
                moved_partitions: 0,
                moved_bytes: 0,
                lost_partitions: 0,
                lost_bytes: 0,
                lost_datasets: Vec::new(),
            };
            for (dataset, index) in self.last_copies(executor, &stays) {
                let (id, bytes) = (&dataset.record.id, dataset.partitions[&index].content.bytes);
                if !seen.insert((id.clone(), index)) {
                    continue;
                }
                let has_target =
                    dataset.in_transit_of(index).any(stays) || rooms.place(bytes, |_| true).is_some();
                if self.source_of(&(id.clone(), index)).is_some() && (has_target || gets_a_new_peer) {
                    (forecast.moved_partitions, forecast.moved_bytes) =
                        (forecast.moved_partitions + 1, forecast.moved_bytes + bytes);
                } else {
                    (forecast.lost_partitions, forecast.lost_bytes) =
                        (forecast.lost_partitions + 1, forecast.lost_bytes + bytes);
                    if forecast.lost_datasets.last() != Some(id)
                        && forecast.lost_datasets.len() < limits::PAGE as usize
                    {
                        forecast.lost_datasets.push(id.clone());
                    }
                }
            }
            forecast
        };
        leaving.iter().filter_map(|id| self.executors.get(id)).map(forecast).collect()
    }

    fn can_launch_a_peer(&self, leaving: &BTreeSet<ExecutorId>) -> bool {
        let policy = self.settings.dynamic_allocation;
        let counted =
            self.executors().filter(|e| matches!(e.state, ExecutorState::Booting | ExecutorState::Active));
        let staying_slots: u64 =
            counted.filter(|e| !leaving.contains(&e.id)).map(|e| u64::from(e.slots)).sum();
        let fits = staying_slots + u64::from(policy.executor_parallelism)
            <= policy.max_parallelism.unwrap_or(0).into();
        // A new peer is like the launched executors so far, whose command may not take hand-offs.
        let mut launched = self.executors().filter(|e| e.launched_by.is_some() && e.state.is_serving());
        policy.enabled
            && !self.settings.paused
            && self.group.memory.launch_failure.is_none()
            && fits
            && launched.all(|e| e.can_copy)
    }
}
