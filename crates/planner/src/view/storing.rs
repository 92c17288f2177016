//! Which partitions go to the store next, and in which objects.

use std::collections::BTreeSet;

use slackwater_model::{DatasetId, DatasetState, ExecutorId, JobId, StoreWhen, Time, limits};
use slackwater_records::{Capability, CopyKey, Location, ObjectRecord, ObjectState, StoreOperation};

use super::View;
use crate::catalog::Dataset;

/// Each holds a few parts in the memory of an executor or of a server.
const WRITES_PER_EXECUTOR: usize = 2;
const WRITES_PER_GROUP: usize = 16;

/// Partitions that are to share an object, in rising order.
pub struct Pack {
    pub source: ExecutorId,
    pub dataset: DatasetId,
    pub indexes: Vec<u32>,
}

/// An object that a server is to write.
#[derive(Clone, Debug)]
pub struct ObjectWrite {
    pub object: ObjectRecord,
    /// In the order of their bytes. `None` if some have gone since it was planned.
    pub copies: Option<Vec<Location>>,
    pub can_upload: bool,
    pub can_batch: bool,
}

impl<'a> View<'a> {
    /// What to begin now: all that only the `leaving` hold, and with `always` the results on every executor.
    pub fn packs(self, leaving: &BTreeSet<ExecutorId>) -> Vec<Pack> {
        let is_always = self.group.settings.data.store_when == StoreWhen::Always;
        if !self.group.may_try_store() || (leaving.is_empty() && !is_always) {
            return Vec::new();
        }
        let sources = Vec::from_iter(self.catalog.objects_being_written().filter_map(|object| object.source));
        // A store that has failed is tried with one object.
        let most =
            if self.group.store_failure(StoreOperation::Write).is_some() { 1 } else { WRITES_PER_GROUP };
        let others = self.fleet.iter().filter(|executor| is_always && !leaving.contains(&executor.id));
        let executors = leaving.iter().map(|id| &self.fleet[*id]).chain(others);
        let able =
            executors.filter(|it| it.data_url.is_some() && it.copy_paused_until <= Some(self.group.now));
        // A partition that two of them hold goes once.
        let (mut packs, mut taken) = (Vec::new(), BTreeSet::new());
        for executor in able {
            let own = sources.iter().filter(|source| **source == executor.id).count();
            let room =
                WRITES_PER_EXECUTOR.saturating_sub(own).min(most.saturating_sub(sources.len() + packs.len()));
            let is_leaving = leaving.contains(&executor.id);
            let datasets =
                self.unstored_on(executor.id).filter(|it| is_leaving || !it.record().is_intermediate);
            let own = datasets.flat_map(|dataset| self.pack(executor.id, dataset, is_leaving, &taken));
            for pack in Vec::from_iter(own.take(room)) {
                taken.extend(pack.indexes.iter().map(|index| (pack.dataset.clone(), *index)));
                packs.push(pack);
            }
        }
        packs
    }

    /// The live datasets of which an executor holds something that no store has.
    pub(super) fn unstored_on(self, executor: ExecutorId) -> impl Iterator<Item = &'a Dataset> {
        let holdings = self.catalog.disk(executor).holdings().iter();
        holdings
            .filter(|(_, holding)| holding.unstored().0 > 0)
            .filter_map(move |(id, _)| self.catalog.live(id))
    }

    fn pack(
        self,
        source: ExecutorId,
        dataset: &Dataset,
        is_leaving: bool,
        taken: &BTreeSet<(DatasetId, u32)>,
    ) -> Vec<Pack> {
        let id = &dataset.record().id;
        let holding = &self.catalog.disk(source).holdings()[id];
        let (count, size) = holding.unstored();
        // While more is coming, small partitions wait for company.
        let takes_all = is_leaving || !self.is_growing(dataset);
        if !takes_all && count < limits::PARTITIONS_PER_OBJECT && size < limits::PART_BYTES {
            return Vec::new();
        }
        let is_draining = !self.is_active(source);
        let has_peer = |index| {
            dataset.in_transit_of(index).next().is_some()
                || dataset.holders(index).iter().any(|it| self.is_active(*it))
        };
        // From the newest, so that the walk ends before it comes to all that was stored earlier.
        let unstored =
            holding.indexes.iter().rev().copied().filter(|index| !dataset.is_stored(*index)).take(count);
        let free = unstored
            .filter(|index| dataset.piece(*index).is_none() && !taken.contains(&(id.clone(), *index)));
        let (mut packs, mut indexes, mut bytes) = (Vec::new(), Vec::new(), 0);
        for index in free.filter(|index| !(is_draining && has_peer(*index))) {
            let own = dataset.partition(index).map_or(0, |partition| partition.content.bytes);
            if own >= limits::PART_BYTES {
                packs.push(vec![index]);
            } else {
                if bytes + own > limits::PART_BYTES || indexes.len() == limits::PARTITIONS_PER_OBJECT {
                    packs.push(std::mem::take(&mut indexes));
                    bytes = 0;
                }
                indexes.push(index);
                bytes += own;
            }
            if packs.len() == WRITES_PER_EXECUTOR {
                break;
            }
        }
        packs.extend(Some(indexes).filter(|rest| takes_all && !rest.is_empty()));
        let pack = |indexes: Vec<u32>| Pack {
            source,
            dataset: id.clone(),
            indexes: indexes.into_iter().rev().collect(),
        };
        packs.into_iter().map(pack).collect()
    }

    fn is_growing(self, dataset: &Dataset) -> bool {
        let record = dataset.record();
        let has_writer =
            record.job.is_none_or(|job| self.jobs.is_running(job) && !self.jobs.job(job).is_settled());
        record.state == DatasetState::Filling && has_writer
    }

    /// When all that no store has on an executor will have expired, if nothing stands in the way of that.
    pub(super) fn unstored_expires_at(self, executor: ExecutorId) -> Option<Time> {
        let expiry = |dataset: &Dataset| {
            let record = dataset.record();
            let is_final = record.release_reason.is_none() && !self.is_growing(dataset);
            record
                .expires_at
                .filter(|_| is_final && dataset.hold_count() == 0 && !self.jobs.use_of(record).is_input)
        };
        self.unstored_on(executor).map(expiry).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// With `always`, the results of a job that is about to succeed which are not all stored.
    fn results_to_store(self, job: JobId) -> impl Iterator<Item = &'a Dataset> {
        let job = self.jobs.job(job);
        let outputs = job.outputs().filter_map(move |id| self.catalog.live(id));
        outputs.filter(move |dataset| self.group.must_store(dataset) && !job.has_failed_tasks())
    }

    pub fn awaits_store(self, job: JobId) -> bool {
        self.results_to_store(job).next().is_some()
    }

    /// Why a job would wait for the store for ever.
    pub fn why_unstorable(self, job: JobId) -> Option<String> {
        let is_result =
            |dataset: &Dataset| self.results_to_store(job).any(|it| it.record().id == dataset.record().id);
        let mut unserved = self.fleet.iter().filter(|executor| executor.data_url.is_none());
        let name = &unserved.find(|executor| self.unstored_on(executor.id).any(is_result))?.name;
        Some(format!(
            "store_when is always, but executor {name} has no data_url from which to store its results"
        ))
    }

    /// `None` unless it is to be written from an executor.
    pub fn object_write(self, object: &ObjectRecord) -> Option<ObjectWrite> {
        let source = self.fleet.get(object.source.filter(|_| object.state == ObjectState::Writing)?);
        let (total, data_url) =
            (self.catalog[&object.dataset].record().total, source.and_then(|it| it.data_url.clone()));
        let copies = self.catalog.pieces_of(object.id).map(|(index, piece)| {
            let key = CopyKey::new(&object.dataset, index, source?.id);
            Some(Location {
                key,
                total,
                content: piece.content,
                data_url: data_url.clone()?,
                fingerprint: source?.fingerprint,
            })
        });
        let is_whole =
            |copies: &Vec<Location>| copies.iter().map(|it| it.content.bytes).sum::<u64>() == object.bytes;
        Some(ObjectWrite {
            object: object.clone(),
            copies: copies.collect::<Option<_>>().filter(is_whole),
            can_upload: source.is_some_and(|it| it.can(Capability::Upload)),
            can_batch: source.is_some_and(|it| it.can(Capability::Batch)),
        })
    }
}
