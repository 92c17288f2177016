//! An object store, and the server that works on it.

use slackwater_model::*;
use slackwater_records::*;

use super::{World, checksum};
use crate::{WriteFault, tests::steps::pick};

impl World {
    /// Writes or deletes one of the objects that are due. If it `fails`, a write may have arrived all the same.
    pub fn work_on_object(&mut self, number: usize, fails: bool) -> Option<()> {
        let due =
            self.ledger.own_objects().filter(|it| it.state == ObjectState::Deleting || it.source.is_some());
        let object = pick(due.cloned(), number)?;
        let Some(write) = self.ledger.object_write(&object) else {
            if fails {
                self.write(|ledger, _| ledger.store_failed(StoreOperation::Delete, "it is down"));
            } else {
                self.bucket.remove(&object.id);
                self.write(|ledger, _| ledger.objects_deleted(&[object.id]));
            }
            return Some(());
        };
        let is_readable = |copy: &Location| {
            self.machines.get(&copy.key.executor).is_some_and(|it| it.is_alive)
                && self.is_on_disk(&copy.key, copy.content)
        };
        let copies = write.copies.filter(|copies| copies.iter().all(is_readable));
        let fault = match &copies {
            None => Some(WriteFault::Source("it cannot be read".into())),
            Some(_) => fails.then(|| WriteFault::Store("it is down".into())),
        };
        self.bucket
            .extend(copies.map(|all| (object.id, all.iter().map(|it| (it.key.index, it.content)).collect())));
        self.write(|ledger, _| match fault {
            Some(fault) => ledger.object_failed(object.id, &fault),
            None => ledger.object_written(object.id, Duration::from_millis(1)),
        });
        Some(())
    }

    /// An upload that is not finished stands for one whose server has died.
    pub fn upload(&mut self, number: u32, index: u32, is_finished: bool) -> Option<()> {
        let (id, total): (DatasetId, _) = (format!("uploaded-{number}").parse().ok()?, 1 + number % 3);
        if !self.tables.datasets.contains_key(&id) {
            self.write(|ledger, _| ledger.create_dataset(&id, &DatasetSpec::new("g", total), "test")).ok()?;
        }
        let index = index % total;
        let object = self.write(|ledger, _| ledger.begin_upload(&id, index)).ok()?.id;
        let content = Content { version: None, bytes: 7, sha256: Some(checksum((&id, index))), parts: None };
        self.bucket.insert(object, [(index, content)].into());
        is_finished.then(|| self.write(|ledger, _| ledger.finish_upload(object, content).ok()))?
    }

    /// A reader finds it missing, or one of its partitions damaged.
    pub fn lose_object(&mut self, number: usize) -> Option<()> {
        let ((_, index), piece) =
            pick(self.tables.pieces.clone().into_iter().filter(|(_, it)| it.is_confirmed), number)?;
        let only = number.is_multiple_of(2).then_some(index);
        self.write(|ledger, _| ledger.object_lost(piece.object, only, "its object is missing"));
        Some(())
    }

    /// What counts as stored is really there, and there is no object that nobody knows of.
    pub(super) fn check_the_bucket_is_as_recorded(&self) {
        for ((dataset, index), piece) in &self.tables.pieces {
            let object = &self.tables.objects[&piece.object];
            assert_eq!(
                object.state,
                if piece.is_confirmed { ObjectState::Stored } else { ObjectState::Writing }
            );
            assert!(
                self.tables.datasets[dataset].state.is_live() && !self.tables.is_released(dataset, *index)
            );
            assert!(!piece.is_confirmed || self.bucket[&piece.object][index] == piece.content);
            let mut copies =
                self.tables.live_copies().filter(|(key, _)| (&key.dataset, key.index) == (dataset, *index));
            assert!(copies.all(|(_, content)| content == piece.content));
        }
        for id in self.bucket.keys() {
            assert_ne!(self.tables.datasets[&self.tables.objects[id].dataset].state, DatasetState::Released);
        }
    }

    pub(super) fn check_results_are_stored(&self, changes: &Changes) {
        let is_always = self.ledger.settings().data.store_when == StoreWhen::Always;
        for job in changes.jobs.iter().filter(|job| is_always && job.finished_at == Some(self.now)) {
            let results =
                self.tables.datasets.values().filter(|it| it.job == Some(job.id) && !it.is_intermediate);
            for result in results.filter(|it| job.state == JobState::Succeeded && it.state.is_live()) {
                assert_eq!(result.stored, result.registered, "{job:?} has succeeded too soon");
            }
        }
    }
}
