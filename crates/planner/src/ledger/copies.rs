//! Copies coming and going, and what that makes of their dataset.

use slackwater_model::{
    DatasetId, DatasetState,
    records::{Content, CopyKey, CopyRecord, CopyState, ReleaseReason},
};

use super::{KEEPER, Ledger};

impl Ledger {
    pub(super) fn add_copy(&mut self, key: CopyKey, content: Content) {
        self.set_copy(&key, Some(CopyRecord { state: CopyState::Held, content }));
    }

    /// The one place where a copy changes. Returns what it was before.
    pub(super) fn set_copy(&mut self, key: &CopyKey, copy: Option<CopyRecord>) -> Option<CopyRecord> {
        let old = self.datasets[&key.dataset].copy(key.index, key.executor);
        if old == copy {
            return old;
        }
        if let Some(old) = old {
            self.unindex_copy(key, old);
        }
        if let Some(copy) = copy {
            self.index_copy(key, copy);
        }
        self.changes.copies.insert(key.clone(), copy);
        self.update_state(&key.dataset);
        self.is_stirred = true;
        old
    }

    pub(super) fn index_copy(&mut self, key: &CopyKey, copy: CopyRecord) {
        let (executor, dataset) = (self.executors.edit(&key.executor), self.datasets.edit(&key.dataset));
        let own_list = match copy.state {
            CopyState::Incoming => &mut executor.incoming,
            CopyState::Doomed => &mut executor.doomed,
            CopyState::Held => {
                executor.hold(key, copy.content.bytes);
                return dataset.add_holder(key, copy.content);
            }
        };
        own_list.insert((key.dataset.clone(), key.index), copy.content);
        dataset.in_transit.insert((key.index, key.executor), copy);
    }

    pub(super) fn unindex_copy(&mut self, key: &CopyKey, copy: CopyRecord) {
        let (executor, dataset) = (self.executors.edit(&key.executor), self.datasets.edit(&key.dataset));
        let own_list = match copy.state {
            CopyState::Incoming => &mut executor.incoming,
            CopyState::Doomed => &mut executor.doomed,
            CopyState::Held => {
                executor.let_go(key, copy.content.bytes);
                return dataset.remove_holder(key);
            }
        };
        own_list.remove(&(key.dataset.clone(), key.index));
        dataset.in_transit.remove(&(key.index, key.executor));
    }

    /// A copy is gone, for the reason `why`. If it was the last of a live partition, a running job
    /// remakes it; any other dataset is corrupted, and goes from every other executor too.
    pub(super) fn lose_copy(&mut self, key: &CopyKey, why: &str) {
        let CopyKey { dataset: id, index, .. } = key;
        let was_held = self.set_copy(key, None).is_some_and(|copy| copy.state == CopyState::Held);
        let dataset = &self.datasets[id];
        if !was_held || !dataset.is_live() || dataset.partitions.contains_key(index) {
            return;
        }
        let (maker, is_awaiting_release) = (dataset.record.job, dataset.pending_releases.contains(index));
        self.cancel_hand_offs(id, *index);
        let (maker, loss) = (
            maker.filter(|job| self.is_running(*job)),
            format!("partition {index} of dataset {id} was lost: {why}"),
        );
        for job in self.jobs_yet_to_read(id).into_iter().filter(|job| Some(*job) != maker) {
            self.doom_job(job, loss.clone());
        }
        if let Some(maker) = maker {
            self.unsettled.insert(maker);
        } else if is_awaiting_release {
            self.begin_partition_release(id, *index, KEEPER);
        } else {
            self.begin_release(id, ReleaseReason::Corrupted, &loss, KEEPER);
        }
    }

    pub(super) fn cancel_hand_offs(&mut self, dataset: &DatasetId, index: u32) {
        for executor in self.datasets[dataset].in_transit_of(index).collect::<Vec<_>>() {
            if self.executors[&executor].incoming.contains_key(&(dataset.clone(), index)) {
                self.set_copy(&CopyKey { dataset: dataset.clone(), index, executor }, None);
            }
        }
    }

    pub(super) fn update_state(&mut self, id: &DatasetId) {
        let dataset = self.datasets.edit(id);
        let is_complete = dataset.accounted_for() == dataset.record.total;
        let is_gone = dataset.partitions.is_empty() && dataset.in_transit.is_empty();
        let record = &mut dataset.record;
        if record.state.is_live() {
            record.state = if is_complete { DatasetState::Complete } else { DatasetState::Filling };
        } else if record.state == DatasetState::Releasing && is_gone {
            (record.state, record.released_at) = (DatasetState::Released, Some(self.now));
        }
    }
}
