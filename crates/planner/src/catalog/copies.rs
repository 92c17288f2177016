//! Copies coming and going, and what that makes of their dataset.

use slackwater_model::{DatasetId, DatasetState, ExecutorId};
use slackwater_records::{Content, CopyKey, CopyRecord, CopyState, ReleaseReason};

use super::{Catalog, DatasetUse};
use crate::facts::{Fact, Facts, KEEPER};

impl Catalog {
    pub fn add_copy(&mut self, key: CopyKey, content: Content) -> Facts {
        let old = self.set_copy(&key, Some(CopyRecord { state: CopyState::Held, content }));
        let is_gained = content.bytes > 0 && old.is_none_or(|old| old.state != CopyState::Held);
        is_gained.then_some(Fact::CopyGained(key)).into_iter().collect()
    }

    /// The executor of `key` is to fetch it from a peer.
    pub fn begin_hand_off(&mut self, key: &CopyKey, content: Content) {
        self.set_copy(key, Some(CopyRecord { state: CopyState::Incoming, content }));
    }

    pub fn cancel_hand_off(&mut self, key: &CopyKey) {
        self.set_copy(key, None);
    }

    /// Every copy that an executor has or is to fetch.
    pub fn copies_on(&self, executor: ExecutorId) -> Vec<CopyKey> {
        let disk = self.disk(executor);
        let all = disk.incoming().keys().map(|(id, index)| (id, *index)).chain(disk.files());
        all.map(|(id, index)| CopyKey::new(id, index, executor)).collect()
    }

    /// A copy is gone, for the reason `why`.
    pub fn lose_copy(&mut self, key: &CopyKey, why: &str) -> Facts {
        let CopyKey { dataset: id, index, .. } = key;
        let was_held = self.set_copy(key, None).is_some_and(|copy| copy.state == CopyState::Held);
        if was_held { self.note_if_lost(id, *index, why) } else { Facts::none() }
    }

    /// After a copy that counted has gone.
    pub(super) fn note_if_lost(&mut self, id: &DatasetId, index: u32, why: &str) -> Facts {
        if !self[id].is_live() || self[id].partition(index).is_some() {
            return Facts::none();
        }
        self.cancel_hand_offs(id, index);
        self.set_piece(id, index, None);
        let loss = format!("partition {index} of dataset {id} was lost: {why}");
        Facts::of(Fact::PartitionLost { partition: (id.clone(), index), loss })
    }

    /// A running job remakes a lost partition. Any other dataset is corrupted, and goes from every executor.
    pub fn write_off(&mut self, id: &DatasetId, index: u32, loss: &str, usage: DatasetUse) -> Facts {
        if usage.running_maker.is_some() {
            Facts::none()
        } else if self[id].pending_releases.contains(&index) {
            self.begin_partition_release(id, index, usage, KEEPER)
        } else {
            self.begin_release(id, ReleaseReason::Corrupted, loss, KEEPER)
        }
    }

    pub(super) fn cancel_hand_offs(&mut self, id: &DatasetId, index: u32) {
        for executor in self[id].in_transit_of(index).collect::<Vec<_>>() {
            if self[id].in_transit[&(index, executor)].state == CopyState::Incoming {
                self.cancel_hand_off(&CopyKey::new(id, index, executor));
            }
        }
    }

    /// The one place where a copy changes. Returns what it was before.
    pub(super) fn set_copy(&mut self, key: &CopyKey, copy: Option<CopyRecord>) -> Option<CopyRecord> {
        let old = self[&key.dataset].copy(key.index, key.executor);
        if old != copy {
            old.into_iter().for_each(|old| self.unindex_copy(key, old));
            copy.into_iter().for_each(|copy| self.index_copy(key, copy));
            self.changed.copies.insert(key.clone());
            self.update_state(&key.dataset);
        }
        old
    }

    pub(super) fn index_copy(&mut self, key: &CopyKey, copy: CopyRecord) {
        let is_stored = copy.state == CopyState::Held && self[&key.dataset].is_stored(key.index);
        let disk = self.disks.entry(key.executor).or_default();
        disk.add(key, copy);
        if is_stored {
            disk.count_stored(&key.dataset, copy.content.bytes, true);
        }
        let dataset = self.edit(&key.dataset);
        match copy.state {
            CopyState::Held => dataset.add_holder(key, copy.content),
            CopyState::Incoming | CopyState::Deleting => {
                _ = dataset.in_transit.insert((key.index, key.executor), copy)
            }
        }
    }

    pub(super) fn unindex_copy(&mut self, key: &CopyKey, copy: CopyRecord) {
        let is_stored = copy.state == CopyState::Held && self[&key.dataset].is_stored(key.index);
        let disk = self.disks.entry(key.executor).or_default();
        if is_stored {
            disk.count_stored(&key.dataset, copy.content.bytes, false);
        }
        disk.remove(key, copy);
        if disk.is_empty() {
            self.disks.remove(&key.executor);
        }
        let dataset = self.edit(&key.dataset);
        match copy.state {
            CopyState::Held => dataset.remove_holder(key),
            CopyState::Incoming | CopyState::Deleting => {
                _ = dataset.in_transit.remove(&(key.index, key.executor))
            }
        }
    }

    /// Its stage has gained tasks, or was closed.
    pub fn grow(&mut self, id: &DatasetId, total: u32, is_open: bool) {
        let record = &mut self.edit(id).record;
        (record.total, record.is_open) = (total, is_open);
        self.update_state(id);
    }

    pub(super) fn update_state(&mut self, id: &DatasetId) {
        let (now, dataset) = (self.now, self.edit(id));
        let is_complete = !dataset.record.is_open && dataset.accounted_for() == dataset.record.total;
        let is_gone =
            dataset.partitions.is_empty() && dataset.in_transit.is_empty() && dataset.objects.is_empty();
        let record = &mut dataset.record;
        if record.state.is_live() {
            record.state = if is_complete { DatasetState::Complete } else { DatasetState::Filling };
        } else if record.state == DatasetState::Releasing && is_gone {
            (record.state, record.released_at) = (DatasetState::Released, Some(now));
        }
    }
}
