//! A group's data: its datasets, the copies that executors and stores have of their partitions, and holds.
//!
//! It knows executors and jobs by their ids alone. Where a job matters, it is told with a [`DatasetUse`].

mod copies;
mod dataset;
mod disk;
mod holds;
mod objects;
mod pieces;
mod release;
mod reports;
mod rows;
mod runs;
mod sparse_array;
mod uploads;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops,
};

pub use dataset::Dataset;
pub use disk::Disk;
pub use objects::Lease;
pub use release::DatasetUse;
pub use reports::{KnownDatasets, Report};
use slackwater_model::{DatasetId, DatasetState, ExecutorId, HoldId, Problem, Time};
use slackwater_records::{CopyKey, DatasetRecord, ObjectId, PartitionKey};
pub use uploads::taken as dataset_taken;

use crate::index::{Index, set_member};

#[derive(Clone, Debug)]
pub struct Catalog {
    datasets: BTreeMap<DatasetId, Dataset>,
    /// The same copies by executor. One that has none has no entry.
    disks: BTreeMap<ExecutorId, Disk>,
    objects: BTreeMap<ObjectId, objects::Object>,
    /// Those that are being written or deleted.
    unsettled_objects: BTreeSet<ObjectId>,
    index: DatasetIndex,
    /// Pending releases to which something has happened since a round last looked at them.
    releases_to_review: BTreeSet<DatasetId>,

    // The rest lasts for one transaction.
    now: Time,
    changed: Changed,
}

/// The keys of the rows that must be saved.
#[derive(Clone, Debug, Default)]
struct Changed {
    datasets: BTreeSet<DatasetId>,
    copies: BTreeSet<CopyKey>,
    released_partitions: BTreeSet<PartitionKey>,
    holds: BTreeSet<(DatasetId, HoldId)>,
    objects: BTreeSet<ObjectId>,
    pieces: BTreeSet<PartitionKey>,
}

/// Derived. [`Catalog::reindex`] brings it up to date with the datasets that changed.
#[derive(Clone, Debug, Default)]
struct DatasetIndex {
    /// Of those whose release is not yet pending.
    expires_at: Index<DatasetId, Time>,
    first_hold_expires_at: Index<DatasetId, Time>,
    releasing: BTreeSet<DatasetId>,
}

impl Catalog {
    pub fn new(now: Time) -> Self {
        Self {
            datasets: BTreeMap::new(),
            disks: BTreeMap::new(),
            objects: BTreeMap::new(),
            unsettled_objects: BTreeSet::new(),
            index: DatasetIndex::default(),
            releases_to_review: BTreeSet::new(),
            now,
            changed: Changed::default(),
        }
    }

    pub fn begin(&mut self, now: Time) {
        self.now = now;
    }

    pub fn get(&self, id: &DatasetId) -> Option<&Dataset> {
        self.datasets.get(id)
    }

    pub fn live(&self, id: &DatasetId) -> Option<&Dataset> {
        self.get(id).filter(|dataset| dataset.is_live())
    }

    pub fn live_ids(&self) -> Vec<DatasetId> {
        self.datasets.iter().filter(|(_, dataset)| dataset.is_live()).map(|(id, _)| id.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.datasets.is_empty()
    }

    /// For each dataset, about how many rows it is loaded from.
    pub fn row_counts(&self) -> impl Iterator<Item = usize> {
        self.datasets
            .values()
            .map(|it| 1 + it.partitions.len() + it.pieces.len() + it.released.firsts().len() + it.holds.len())
    }

    pub fn disk(&self, executor: ExecutorId) -> &Disk {
        static EMPTY: Disk = Disk::new();
        self.disks.get(&executor).unwrap_or(&EMPTY)
    }

    /// The hand-offs under way, each with its target.
    pub fn incoming(&self) -> impl Iterator<Item = (ExecutorId, &PartitionKey)> {
        self.disks
            .iter()
            .flat_map(|(target, disk)| disk.incoming().keys().map(|partition| (*target, partition)))
    }

    /// The datasets whose copies are all to be deleted.
    pub fn releasing(&self) -> &BTreeSet<DatasetId> {
        &self.index.releasing
    }

    /// The next times at which something falls due by itself.
    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        let leases = self.unsettled_objects().filter_map(|object| object.lease_ends_at).min();
        [self.index.expires_at.least(), self.index.first_hold_expires_at.least(), leases]
            .into_iter()
            .flatten()
    }

    /// Does nothing if it is there already.
    pub fn add(&mut self, record: DatasetRecord) {
        if !self.datasets.contains_key(&record.id) {
            self.changed.datasets.insert(record.id.clone());
            self.datasets.insert(record.id.clone(), Dataset::new(record));
        }
    }

    pub fn reindex(&mut self) {
        for id in &self.changed.datasets {
            let (dataset, index) = (&self.datasets[id], &mut self.index);
            let record = &dataset.record;
            index.expires_at.set(id, record.expires_at.filter(|_| record.release_reason.is_none()));
            index.first_hold_expires_at.set(id, dataset.holds.values().map(|hold| hold.expires_at).min());
            set_member(&mut index.releasing, id, record.state == DatasetState::Releasing);
            set_member(&mut self.releases_to_review, id, dataset.has_pending_release());
        }
    }

    fn require_live(&self, id: &DatasetId) -> Result<&Dataset, Problem> {
        self.live(id)
            .ok_or_else(|| Problem::new(410, "dataset_released", format!("Dataset {id} has been released.")))
    }

    /// The only way to change a dataset, so that no change goes unsaved.
    fn edit(&mut self, id: &DatasetId) -> &mut Dataset {
        if !self.changed.datasets.contains(id) {
            self.changed.datasets.insert(id.clone());
        }
        self.datasets.get_mut(id).expect("only datasets of the catalog are referred to")
    }
}

impl ops::Index<&DatasetId> for Catalog {
    type Output = Dataset;

    fn index(&self, id: &DatasetId) -> &Dataset {
        &self.datasets[id]
    }
}
