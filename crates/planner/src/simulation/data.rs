//! Results in a simulation: they are checked, handed off, stored, read and deleted.

use slackwater_model::{
    DatasetId, DatasetState, Duration, ExecutorId, PartitionCopy, Problem, SyncRequest, Time,
};
use slackwater_records::{Changes, CopyState, ObjectId, ObjectState};

use super::{Event::Data, Simulation};
use crate::{KEEPER, KnownDatasets};

/// What every task leaves behind.
#[derive(Clone, Copy, Debug)]
pub struct Results {
    pub bytes: u64,
    /// From the end of its job until it has been read, and is released.
    pub read_after: Duration,
    /// In bytes a second, from one executor to the store or to a peer. Above zero.
    pub speed: u64,
}

pub(super) enum Event {
    Checks,
    Receives(ExecutorId, PartitionCopy),
    Stores(ObjectId, u64, Duration),
    Reads(DatasetId),
    ExecutorsDelete,
    StoreDeletes(ObjectId),
}

impl Simulation<'_> {
    pub(super) fn react_to_data(&mut self, results: Results, changes: &Changes, now: Time) {
        if self.ledger.due_data_checks().next().is_some() {
            self.plan(now, Data(Event::Checks));
        }
        for (key, copy) in changes.copies.iter().filter_map(|(key, copy)| Some((key, (*copy)?))) {
            if copy.state == CopyState::Incoming {
                let (dataset, index, content) = (key.dataset.to_string(), key.index, copy.content);
                let copy = PartitionCopy {
                    dataset,
                    index,
                    total: 0,
                    version: content.version,
                    bytes: None,
                    sha256: None,
                };
                let at = self.transfer(key.executor, content.bytes, results, now);
                self.plan(at, Data(Event::Receives(key.executor, copy)));
            }
        }
        for object in changes.objects.iter().filter_map(|(_, object)| object.as_ref()) {
            match (object.state, object.source) {
                (ObjectState::Writing, Some(source)) => {
                    let at = self.transfer(source, object.bytes, results, now);
                    self.plan(at, Data(Event::Stores(object.id, object.bytes, at.since(now))));
                }
                (ObjectState::Deleting, _) => self.plan(now, Data(Event::StoreDeletes(object.id))),
                _ => {}
            }
        }
        for job in changes.jobs.iter().filter(|job| job.finished_at.is_some()) {
            self.plan(now + results.read_after, Data(Event::Reads(DatasetId::of_stage(job.id, 0))));
        }
        if changes.datasets.iter().any(|dataset| dataset.state == DatasetState::Releasing) {
            self.plan(now, Data(Event::ExecutorsDelete));
        }
    }

    /// When it is done. An executor's transfers take turns.
    fn transfer(&mut self, executor: ExecutorId, bytes: u64, results: Results, now: Time) -> Time {
        let busy_until = self.busy_until.entry(executor).or_insert(now);
        *busy_until = now.max(*busy_until) + Duration::from_millis(bytes * 1000 / results.speed);
        *busy_until
    }

    pub(super) fn apply_to_data(&mut self, event: Event) -> Result<(), Problem> {
        match event {
            Event::Checks => {
                for check in Vec::from_iter(self.ledger.due_data_checks()) {
                    self.ledger.data_checked(check.executor, check.sample.as_ref(), &Ok(()));
                }
            }
            Event::Receives(executor, copy) => {
                self.report(executor, SyncRequest { stored: vec![copy], ..SyncRequest::default() })?;
            }
            Event::Stores(object, bytes, took) => {
                self.outcome.stored_bytes += bytes;
                self.ledger.object_written(object, took);
            }
            Event::Reads(dataset) => self.ledger.release_dataset(&dataset, false, KEEPER),
            Event::ExecutorsDelete => {
                for executor in Vec::from_iter(self.listening.keys().copied()) {
                    let removed = self.ledger.orders(executor, self.poll)?.delete;
                    if !removed.is_empty() {
                        self.report(executor, SyncRequest { removed, ..SyncRequest::default() })?;
                    }
                }
            }
            Event::StoreDeletes(object) => self.ledger.objects_deleted(&[object]),
        }
        Ok(())
    }

    /// Unless it has stopped meanwhile.
    fn report(&mut self, executor: ExecutorId, news: SyncRequest) -> Result<(), Problem> {
        if self.listening.contains_key(&executor) {
            let running =
                self.ledger.orders(executor, self.poll)?.start.iter().map(|start| start.attempt).collect();
            self.ledger.sync(executor, &SyncRequest { running, ..news }, &KnownDatasets::new())?;
        }
        Ok(())
    }
}
