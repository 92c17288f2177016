//! Objects: planning them in a round, and what servers and users then say of them.

use std::collections::BTreeSet;

use bytesize::ByteSize;
use slackwater_model::{
    AttemptId, DatasetId, DatasetSpec, DatasetState, Duration, ExecutorId, ExecutorState, JobId, Problem,
    limits, text,
};
use slackwater_records::{Content, NewEvent, ObjectId, ObjectKey, ObjectRecord, ObjectState, StoreOperation};

use super::Ledger;
use crate::{
    facts::{Fact, Facts, KEEPER},
    view::{ObjectWrite, Pack},
};

/// Why an object was not written.
#[derive(Clone, Debug)]
pub enum WriteFault {
    Store(String),
    /// Its bytes could not be had from its executor, or its user.
    Source(String),
}

impl Ledger {
    pub(super) fn review_objects(&mut self) {
        self.catalog.take_over_objects(self.group.lease());
        if self.catalog.unsettled_objects().next().is_none() {
            self.group.forget_old_store_failure();
        }
    }

    /// For the `idle` executors, and for what no peer takes of those that drain.
    pub(super) fn begin_storing(&mut self, idle: BTreeSet<ExecutorId>) {
        if let Some(store) = self.group.settings.data.store {
            let mut leaving = idle;
            leaving.extend(self.fleet.ids_where(|executor| executor.state == ExecutorState::Draining));
            for Pack { source, dataset, indexes } in self.view().packs(&leaving) {
                self.catalog.begin_object(self.group.new_object(store), &dataset, &indexes, Some(source));
            }
        }
        // Deletions that this round has brought about.
        self.catalog.take_over_objects(self.group.lease());
    }

    /// Whether a job that has nothing left to run must wait for its results to be stored.
    pub(super) fn awaits_store(&mut self, job: JobId) -> bool {
        let awaits = self.view().awaits_store(job);
        if let Some(error) = awaits.then(|| self.view().why_unstorable(job)).flatten() {
            self.jobs.fail_job(job, error);
        }
        awaits
    }

    /// The objects that this server is to write or delete.
    pub fn own_objects(&self) -> impl Iterator<Item = &ObjectRecord> {
        let own =
            |object: &&ObjectRecord| object.host == self.group.server.host && object.lease_ends_at.is_some();
        self.catalog.unsettled_objects().filter(own)
    }

    pub fn object_write(&self, object: &ObjectRecord) -> Option<ObjectWrite> {
        self.view().object_write(object)
    }

    pub fn may_try_store(&self) -> bool {
        self.group.may_try_store()
    }

    /// This server is still writing it. Returns whether there is any point in that.
    pub fn renew_object(&mut self, id: ObjectId) -> bool {
        let is_own = |object: &&ObjectRecord| {
            object.host == self.group.server.host && object.state == ObjectState::Writing
        };
        let Some(object) = self.catalog.object(id).filter(is_own).cloned() else { return false };
        self.catalog.renew_lease(id, self.group.lease());
        if object.source.is_none() && self.catalog[&object.dataset].record().job.is_none() {
            self.catalog.note_upload_under_way(&self.group, &object.dataset);
        }
        true
    }

    /// The store has all of it, and the bytes that were sent matched their checksums.
    pub fn object_written(&mut self, id: ObjectId, took: Duration) {
        let Some(object) = self.catalog.object(id).filter(|it| it.state == ObjectState::Writing).cloned()
        else {
            return;
        };
        self.group.note_store_speed(object.bytes, took);
        self.apply(|it| {
            it.group.note_store_success(StoreOperation::Write).then(it.catalog.confirm_object(id))
        });
        let dataset = &self.catalog[&object.dataset];
        let record = dataset.current_record();
        if dataset.is_all_stored() && record.state == DatasetState::Complete {
            let what = record
                .stage
                .as_ref()
                .map_or(format!("dataset {}", record.id), |it| format!("the output of stage {it}"));
            let message = format!("Stored {what}, {}, in store {}.", ByteSize(record.bytes), object.store);
            self.pass_on(Facts::of(NewEvent::new("dataset_stored", KEEPER, message).of_dataset(&record)));
        }
    }

    pub fn object_failed(&mut self, id: ObjectId, fault: &WriteFault) {
        let Some(object) = self.catalog.object(id).filter(|it| it.state == ObjectState::Writing).cloned()
        else {
            return;
        };
        // An executor is not to blame for a partition that it was told to delete.
        let is_whole = self.object_write(&object).is_some_and(|write| write.copies.is_some());
        match (fault, object.source) {
            (WriteFault::Store(error), _) => self.store_failed(StoreOperation::Write, error),
            (WriteFault::Source(error), Some(source)) if is_whole => {
                self.apply(|it| {
                    it.fleet.pause_storing_from(source, &text::clean_head(error, limits::ERROR_BYTES))
                });
                self.question_holders(&object.dataset, object.index);
            }
            (WriteFault::Source(_), _) => {}
        }
        self.catalog.give_up_writing(id);
    }

    pub fn objects_deleted(&mut self, ids: &[ObjectId]) {
        ids.iter().for_each(|id| self.catalog.note_deleted(*id));
        self.apply(|it| it.group.note_store_success(StoreOperation::Delete));
    }

    pub fn store_failed(&mut self, operation: StoreOperation, error: &str) {
        self.apply_with_round(|it| it.group.note_store_failure(operation, error));
    }

    /// The store has no such object, or other bytes for the partition at `only`. The text says which.
    pub fn object_lost(&mut self, id: ObjectId, only: Option<u32>, why: &str) {
        self.apply(|it| it.catalog.lose_pieces(id, only, why).and(Fact::Due(it.group.now)));
    }
}

/// Uploads, and the output that executors push.
impl Ledger {
    pub fn create_dataset(&mut self, id: &DatasetId, spec: &DatasetSpec, actor: &str) -> Result<(), Problem> {
        self.group.require_store()?;
        self.try_apply(|it| it.catalog.create(&it.group, id, spec, actor))
    }

    /// Notes the object before its first byte. It must be [renewed](Ledger::renew_object) while it is written.
    pub fn begin_upload(&mut self, dataset: &DatasetId, index: u32) -> Result<ObjectKey, Problem> {
        self.catalog.check_upload(dataset, index)?;
        let key = self.expect_object(dataset, index)?;
        self.catalog.note_upload_under_way(&self.group, dataset);
        Ok(key)
    }

    /// The same for the output of an open attempt.
    pub fn begin_push(&mut self, executor: ExecutorId, attempt: AttemptId) -> Result<ObjectKey, Problem> {
        let open = self.jobs.attempts_on(executor).get(&attempt);
        let target =
            open.and_then(|open| Some((self.jobs.stage(open.task).output()?.clone(), open.task.index)));
        let (dataset, index) = target.filter(|(dataset, index)| self.catalog.awaits(dataset, *index)).ok_or_else(|| {
            let detail = format!("No output of attempt {attempt} on this executor is awaited. Report its result without one.");
            Problem::conflict("output_unwanted", detail)
        })?;
        self.expect_object(&dataset, index)
    }

    pub fn finish_push(&mut self, id: ObjectId, bytes: u64) {
        self.catalog.note_pushed(id, bytes);
        self.renew_object(id);
        self.apply(|it| it.group.note_store_success(StoreOperation::Write));
    }

    fn expect_object(&mut self, dataset: &DatasetId, index: u32) -> Result<ObjectKey, Problem> {
        let store = self.group.require_store()?;
        let object = self.group.new_object(store);
        self.catalog.begin_object(object, dataset, &[index], None);
        Ok(ObjectKey { store, dataset: dataset.clone(), id: object.0 })
    }

    pub fn finish_upload(&mut self, id: ObjectId, content: Content) -> Result<(), Problem> {
        self.try_apply(|it| it.catalog.confirm_upload(&it.group, id, content))?;
        self.apply(|it| it.group.note_store_success(StoreOperation::Write));
        Ok(())
    }
}
