//! A dataset with its partitions and holds.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{DatasetState, ExecutorId, Hold, HoldId, PartitionCopy};
use slackwater_records::{
    Content, CopyKey, CopyRecord, CopyState, DatasetRecord, ObjectId, PartitionRelease, Piece, ReleasedRun,
};
use smallvec::SmallVec;
use uuid::Uuid;

use super::{runs::Runs, sparse_array::SparseArray};

#[derive(Clone, Debug)]
pub struct Dataset {
    /// Its counts are only filled in by [`Dataset::current_record`].
    pub(super) record: DatasetRecord,
    pub(super) partitions: SparseArray<Partition>,
    /// Its copies that are incoming or to be deleted.
    pub(super) in_transit: BTreeMap<(u32, ExecutorId), CopyRecord>,
    /// Its partitions that are in objects, or on their way there.
    pub(super) pieces: SparseArray<Piece>,
    pub(super) objects: BTreeSet<ObjectId>,
    pub(super) released: Runs,
    /// Partitions whose release waits until the dataset is no longer in use.
    pub(super) pending_releases: BTreeSet<u32>,
    pub(super) holds: BTreeMap<HoldId, Hold>,
    bytes: u64,
    part_bytes: u64,
    stored: u32,
}

/// A partition that an executor or a store holds.
#[derive(Clone, Debug)]
pub struct Partition {
    pub content: Content,
    pub holders: SmallVec<[ExecutorId; 1]>,
}

impl Dataset {
    pub(super) fn new(record: DatasetRecord) -> Self {
        Self {
            record: DatasetRecord {
                registered: 0,
                released: 0,
                stored: 0,
                bytes: 0,
                part_bytes: 0,
                ..record
            },
            partitions: SparseArray::new(),
            in_transit: BTreeMap::new(),
            pieces: SparseArray::new(),
            objects: BTreeSet::new(),
            released: Runs::default(),
            pending_releases: BTreeSet::new(),
            holds: BTreeMap::new(),
            bytes: 0,
            part_bytes: 0,
            stored: 0,
        }
    }

    /// Without its counts.
    pub fn record(&self) -> &DatasetRecord {
        &self.record
    }

    pub fn partition(&self, index: u32) -> Option<&Partition> {
        self.partitions.get(index)
    }

    pub fn holders(&self, index: u32) -> &[ExecutorId] {
        self.partition(index).map_or(&[], |partition| &partition.holders)
    }

    pub fn piece(&self, index: u32) -> Option<&Piece> {
        self.pieces.get(index)
    }

    pub fn is_stored(&self, index: u32) -> bool {
        self.piece(index).is_some_and(|piece| piece.is_confirmed)
    }

    pub fn is_all_stored(&self) -> bool {
        self.stored as usize == self.partitions.len()
    }

    /// Whether none of it has been released.
    pub fn is_whole(&self) -> bool {
        self.is_live() && self.released.is_empty()
    }

    /// Why a job may not read it, completing "it …".
    pub fn fault_as_input(&self) -> Option<&'static str> {
        if self.has_pending_release() {
            Some("is about to be released")
        } else if !self.released.is_empty() {
            Some("has had partitions released")
        } else {
            (self.record.state != DatasetState::Complete).then_some("is not complete")
        }
    }

    pub fn hold_count(&self) -> usize {
        self.holds.len()
    }

    /// Besides those of reads in flight.
    pub fn has_lasting_holds(&self) -> bool {
        self.holds.values().any(|hold| !hold.is_read)
    }

    pub fn current_record(&self) -> DatasetRecord {
        let (registered, released) = (self.partitions.len() as u32, self.released.len() as u32);
        let Self { stored, bytes, part_bytes, .. } = *self;
        DatasetRecord { registered, released, stored, bytes, part_bytes, ..self.record.clone() }
    }

    pub fn has_parts(&self) -> bool {
        self.part_bytes > 0
    }

    /// How many of its partitions can be read.
    pub fn registered(&self) -> u32 {
        if self.is_live() { self.partitions.len() as u32 } else { 0 }
    }

    /// How many of its partitions are not missing. A released partition is not a lost one.
    pub fn accounted_for(&self) -> u32 {
        if self.is_live() { (self.partitions.len() + self.released.len()) as u32 } else { 0 }
    }

    pub fn is_missing(&self, index: u32) -> bool {
        !self.is_live() || !(self.partition(index).is_some() || self.released.contains(&index))
    }

    /// The row that begins at `first`.
    pub(super) fn released_run(&self, first: u32) -> Option<ReleasedRun> {
        let done =
            self.released.count_from(first).map(|count| ReleasedRun { state: PartitionRelease::Done, count });
        let pending = ReleasedRun { state: PartitionRelease::Pending, count: 1 };
        done.or(self.pending_releases.contains(&first).then_some(pending))
    }

    pub(super) fn set_released_run(&mut self, first: u32, run: Option<ReleasedRun>) {
        self.released.set(first, run.filter(|run| run.state == PartitionRelease::Done).map(|run| run.count));
        let is_pending = run.is_some_and(|run| run.state == PartitionRelease::Pending);
        crate::index::set_member(&mut self.pending_releases, &first, is_pending);
    }

    /// The copy of a partition on one executor, in whatever state.
    pub(super) fn copy(&self, index: u32, executor: ExecutorId) -> Option<CopyRecord> {
        let held = self.partition(index).filter(|partition| partition.holders.contains(&executor));
        let held = held.map(|partition| CopyRecord { state: CopyState::Held, content: partition.content });
        held.or_else(|| self.in_transit.get(&(index, executor)).copied())
    }

    /// The executors with an incoming copy of a partition, or one to delete.
    pub fn in_transit_of(&self, index: u32) -> impl Iterator<Item = ExecutorId> {
        let all = (index, ExecutorId(Uuid::nil()))..=(index, ExecutorId(Uuid::max()));
        self.in_transit.range(all).map(|((_, executor), _)| *executor)
    }

    pub fn is_live(&self) -> bool {
        self.record.state.is_live()
    }

    pub(super) fn has_pending_release(&self) -> bool {
        self.is_live() && (self.record.release_reason.is_some() || !self.pending_releases.is_empty())
    }

    fn register(&mut self, index: u32, content: Content) -> &mut Partition {
        self.partitions.get_or_insert_with(index, || {
            self.bytes += content.bytes;
            self.part_bytes += content.part_bytes();
            Partition { content, holders: SmallVec::new() }
        })
    }

    fn forget_if_unheld(&mut self, index: u32) {
        if let Some(partition) =
            self.partition(index).filter(|it| it.holders.is_empty() && !self.is_stored(index))
        {
            let content = partition.content;
            (self.bytes, self.part_bytes) =
                (self.bytes - content.bytes, self.part_bytes - content.part_bytes());
            self.partitions.remove(index);
        }
    }

    pub(super) fn add_piece(&mut self, index: u32, piece: Piece) {
        self.pieces.get_or_insert_with(index, || piece);
        if piece.is_confirmed {
            self.stored += 1;
            self.register(index, piece.content);
        }
    }

    pub(super) fn remove_piece(&mut self, index: u32) {
        self.stored -= u32::from(self.is_stored(index));
        self.pieces.remove(index);
        self.forget_if_unheld(index);
    }

    pub(super) fn add_holder(&mut self, key: &CopyKey, content: Content) {
        let partition = self.register(key.index, content);
        if let Err(position) = partition.holders.binary_search(&key.executor) {
            partition.holders.insert(position, key.executor);
        }
    }

    pub(super) fn remove_holder(&mut self, key: &CopyKey) {
        let Some(partition) = self.partitions.get_mut(key.index) else { return };
        partition.holders.retain(|holder| *holder != key.executor);
        self.forget_if_unheld(key.index);
    }

    pub fn describe(&self, index: u32, Content { version, bytes, sha256, .. }: Content) -> PartitionCopy {
        PartitionCopy {
            dataset: self.record.id.to_string(),
            index,
            total: self.record.total,
            version,
            bytes: Some(bytes),
            sha256,
        }
    }
}
