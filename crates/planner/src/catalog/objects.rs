//! The life of an object: planned, confirmed, and deleted. One server at a time does the work, under a lease.

use std::collections::BTreeSet;

use slackwater_model::{DatasetId, ExecutorId, StoreName, Time};
use slackwater_records::{HostId, MetricEvent, ObjectId, ObjectRecord, ObjectState, Piece};

use super::Catalog;
use crate::{
    facts::{Fact, Facts},
    group::Shift,
    index::set_member,
};

#[derive(Clone, Debug)]
pub(super) struct Object {
    pub record: ObjectRecord,
    /// The partitions that have a piece in it.
    pub indexes: BTreeSet<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub host: HostId,
    pub ends_at: Time,
}

impl Catalog {
    pub fn object(&self, id: ObjectId) -> Option<&ObjectRecord> {
        self.objects.get(&id).map(|object| &object.record)
    }

    pub fn has_objects(&self) -> bool {
        !self.objects.is_empty()
    }

    /// Those that are being written or deleted.
    pub fn unsettled_objects(&self) -> impl Iterator<Item = &ObjectRecord> {
        self.unsettled_objects.iter().map(|id| &self.objects[id].record)
    }

    pub fn objects_being_written(&self) -> impl Iterator<Item = &ObjectRecord> {
        self.unsettled_objects().filter(|object| object.state == ObjectState::Writing)
    }

    /// In the order of their bytes.
    pub fn pieces_of(&self, id: ObjectId) -> impl Iterator<Item = (u32, Piece)> {
        self.objects.get(&id).into_iter().flat_map(|Object { record, indexes }| {
            indexes.iter().filter_map(|index| Some((*index, *self[&record.dataset].piece(*index)?)))
        })
    }

    /// Plans an object of these partitions on `source`, or without one of a partition that is yet to come.
    /// The `indexes` must be in rising order.
    pub fn begin_object(
        &mut self,
        (id, store, lease): (ObjectId, StoreName, Lease),
        dataset: &DatasetId,
        indexes: &[u32],
        source: Option<ExecutorId>,
    ) {
        let mut record = ObjectRecord {
            id,
            dataset: dataset.clone(),
            index: indexes[0],
            store,
            state: ObjectState::Writing,
            source,
            bytes: 0,
            host: lease.host,
            lease_ends_at: Some(lease.ends_at),
        };
        self.put_object(record.clone());
        for &index in indexes.iter().filter(|_| source.is_some()) {
            let Some(content) = self[dataset].partition(index).map(|it| it.content) else { continue };
            self.set_piece(
                dataset,
                index,
                Some(Piece { object: id, offset: record.bytes, content, is_confirmed: false }),
            );
            record.bytes += content.bytes;
        }
        self.put_object(record);
    }

    /// It is whole in its store, so its pieces count from now on. Nothing counts of one that was given up meanwhile.
    pub fn confirm_object(&mut self, id: ObjectId) -> Facts {
        let Some(record) = self.object(id).filter(|it| it.state == ObjectState::Writing).cloned() else {
            return Facts::none();
        };
        for (index, piece) in Vec::from_iter(self.pieces_of(id)) {
            self.set_piece(&record.dataset, index, Some(Piece { is_confirmed: true, ..piece }));
        }
        let maker = self[&record.dataset].record.job.map(Fact::OutputStored);
        let facts = Facts::of(MetricEvent::Stored(record.bytes)).then(maker.into_iter().collect());
        self.put_object(ObjectRecord { state: ObjectState::Stored, lease_ends_at: None, ..record });
        facts
    }

    /// Whatever there is of it goes, and its partitions can be planned again.
    pub fn give_up_writing(&mut self, id: ObjectId) {
        if self.object(id).is_some_and(|object| object.state == ObjectState::Writing) {
            self.delete_object(id);
        }
    }

    pub(super) fn delete_objects_of(&mut self, dataset: &DatasetId) {
        self[dataset].objects.clone().into_iter().for_each(|id| self.delete_object(id));
    }

    fn delete_object(&mut self, id: ObjectId) {
        let Object { record, indexes } = self.objects[&id].clone();
        indexes.into_iter().for_each(|index| self.set_piece(&record.dataset, index, None));
        self.mark_for_deletion(id);
    }

    /// A server that is writing it keeps its lease, since only that one knows when the writing has stopped.
    pub(super) fn mark_for_deletion(&mut self, id: ObjectId) {
        let record = self.objects[&id].record.clone();
        self.put_object(ObjectRecord { state: ObjectState::Deleting, ..record });
    }

    pub fn note_deleted(&mut self, id: ObjectId) {
        if let Some(record) = self.object(id).filter(|it| it.state == ObjectState::Deleting).cloned() {
            self.forget_object(id);
            self.update_state(&record.dataset);
        }
    }

    /// Gives `lease` to the deletions that have none. What was being written under one that has ended is given up.
    pub fn take_over_objects(&mut self, lease: Lease) {
        let ended = self.unsettled_objects().filter(|object| object.lease_ends_at <= Some(self.now));
        for id in Vec::from_iter(ended.map(|object| object.id)) {
            self.give_up_writing(id);
            self.renew_lease(id, lease);
        }
    }

    pub fn renew_lease(&mut self, id: ObjectId, Lease { host, ends_at }: Lease) {
        let record = self.objects[&id].record.clone();
        self.put_object(ObjectRecord { host, lease_ends_at: Some(ends_at), ..record });
    }

    pub(super) fn move_leases(&mut self, shift: Shift) {
        for record in Vec::from_iter(self.unsettled_objects().cloned()) {
            self.put_object(ObjectRecord { lease_ends_at: record.lease_ends_at.map(shift), ..record });
        }
    }

    pub(super) fn put_object(&mut self, record: ObjectRecord) {
        self.changed.objects.insert(record.id);
        self.edit(&record.dataset).objects.insert(record.id);
        set_member(&mut self.unsettled_objects, &record.id, record.state != ObjectState::Stored);
        let indexes = self.objects.remove(&record.id).map(|old| old.indexes).unwrap_or_default();
        self.objects.insert(record.id, Object { record, indexes });
    }

    pub(super) fn forget_object(&mut self, id: ObjectId) {
        let Some(Object { record, .. }) = self.objects.remove(&id) else { return };
        self.changed.objects.insert(id);
        self.unsettled_objects.remove(&id);
        self.edit(&record.dataset).objects.remove(&id);
    }
}
