//! Copies coming and going, and the release of datasets.

use slackwater_model::{
    DatasetId, DatasetState, JobId, JobState, Time,
    records::{Content, CopyKey, NewEvent, ReleaseReason},
};

use super::{KEEPER, Ledger};

impl Ledger {
    /// Asks for a dataset's release. Unless forced, it waits for the jobs that make or read it.
    pub fn release_dataset(&mut self, id: &DatasetId, force: bool, actor: &str) {
        let Some(dataset) = self.datasets.get(id).filter(|dataset| dataset.is_live()) else { return };
        let users = self.jobs_using(id);
        if force || users.is_empty() {
            for job in users {
                self.doom_job(job, format!("dataset {id}, which it needs, was released by force"));
            }
            self.begin_release(id, ReleaseReason::Requested, "it was asked for", actor);
        } else if dataset.record.release_reason.is_none() {
            let record = &mut self.datasets.edit(id).record;
            record.release_reason = Some(ReleaseReason::Requested);
            let message = format!("Asked for the release of {id}, which waits until it is no longer in use.");
            let event = NewEvent::new("release_deferred", actor, message).of_dataset(record);
            self.record(event);
        }
        self.round_now();
    }

    /// The running jobs that make a dataset, or have yet to finish reading it.
    fn jobs_using(&self, id: &DatasetId) -> Vec<JobId> {
        let maker = self.datasets[id].record.job;
        self.jobs.keys_where(|job| {
            let mut unfinished = job.stages.iter().filter(|stage| !stage.has_succeeded());
            let reads_it =
                unfinished.any(|stage| stage.definition.inputs.iter().any(|input| input.dataset == *id));
            job.record.state == JobState::Running && (reads_it || Some(job.record.id) == maker)
        })
    }

    /// Begins the releases that were deferred or have come due, where nothing uses the dataset.
    pub(super) fn release_due_datasets(&mut self) {
        let now = self.now;
        let due = self.datasets.keys_where(|dataset| {
            let record = &dataset.record;
            dataset.is_live()
                && (record.release_reason.is_some() || record.expires_at.is_some_and(|at| at <= now))
        });
        for id in due.into_iter().filter(|id| self.jobs_using(id).is_empty()).collect::<Vec<_>>() {
            match self.datasets[&id].record.release_reason {
                Some(reason) => self.begin_release(&id, reason, "it is no longer in use", KEEPER),
                None => self.begin_release(&id, ReleaseReason::Expired, "its time to live ran out", KEEPER),
            }
        }
    }

    /// From here on every answer orders its copies deleted, until each is reported gone.
    pub(super) fn begin_release(&mut self, id: &DatasetId, reason: ReleaseReason, why: &str, actor: &str) {
        if !self.datasets.get(id).is_some_and(|dataset| dataset.is_live()) {
            return;
        }
        let record = &mut self.datasets.edit(id).record;
        (record.state, record.release_reason, record.expires_at) =
            (DatasetState::Releasing, Some(reason), None);
        let what = record
            .stage
            .as_ref()
            .map_or(format!("dataset {id}"), |stage| format!("the output of stage {stage}"));
        let event =
            NewEvent::new("dataset_released", actor, format!("Releasing {what}: {why}.")).of_dataset(record);
        self.record(event);
        self.update_state(id);
    }

    /// A job has ended: what it leaves starts to age.
    pub(super) fn leave_behind(&mut self, id: &DatasetId, expires_at: Option<Time>) {
        let dataset = self.datasets.edit(id);
        if dataset.partitions.is_empty() {
            self.begin_release(id, ReleaseReason::Incomplete, "its job ended and it is empty", KEEPER);
        } else if dataset.is_live() {
            dataset.record.expires_at = expires_at;
        }
    }

    /// Lets a released dataset fill again. Copies that were ordered deleted may be gone by now, so
    /// they are forgotten; any that remain show up in an inventory and are deleted as strays.
    pub(super) fn reopen(&mut self, id: &DatasetId) {
        let dataset = &self.datasets[id];
        if dataset.is_live() {
            return;
        }
        let copies = dataset.partitions.iter().flat_map(|(&index, partition)| {
            partition.holders.iter().map(move |&executor| CopyKey { dataset: id.clone(), index, executor })
        });
        for key in copies.collect::<Vec<_>>() {
            self.executors.edit(&key.executor).record.inventory_wanted = true;
            self.remove_copy(&key);
        }
        let record = &mut self.datasets.edit(id).record;
        (record.state, record.release_reason, record.released_at) = (DatasetState::Filling, None, None);
    }

    pub(super) fn add_copy(&mut self, key: CopyKey, content: Content) {
        self.executors.edit(&key.executor).hold(&key, content.bytes);
        self.datasets.edit(&key.dataset).add_holder(&key, content);
        self.update_state(&key.dataset);
        self.changes.copies.insert(key, Some(content));
        self.is_stirred = true;
    }

    fn remove_copy(&mut self, key: &CopyKey) {
        if let Some(content) = self.datasets.edit(&key.dataset).remove_holder(key) {
            self.executors.edit(&key.executor).let_go(key, content.bytes);
            self.update_state(&key.dataset);
            self.changes.copies.insert(key.clone(), None);
            self.is_stirred = true;
        }
    }

    /// A copy is gone, for the reason `why`. If it was the last of a live partition, a running job
    /// remakes it; any other dataset is corrupted, and goes from every other executor too.
    pub(super) fn lose_copy(&mut self, key: &CopyKey, why: &str) {
        self.remove_copy(key);
        let dataset = &self.datasets[&key.dataset];
        if !dataset.is_live() || dataset.partitions.contains_key(&key.index) {
            return;
        }
        if let Some(maker) = dataset.record.job.filter(|job| self.is_running(*job)) {
            self.unsettled.insert(maker);
            return;
        }
        let loss = format!("partition {} of dataset {} was lost: {why}", key.index, key.dataset);
        for job in self.jobs_using(&key.dataset) {
            self.doom_job(job, loss.clone());
        }
        self.begin_release(&key.dataset, ReleaseReason::Corrupted, &loss, KEEPER);
    }

    fn update_state(&mut self, id: &DatasetId) {
        let dataset = self.datasets.edit(id);
        let record = &mut dataset.record;
        if record.state.is_live() {
            let is_complete = dataset.partitions.len() as u32 == record.total;
            record.state = if is_complete { DatasetState::Complete } else { DatasetState::Filling };
        } else if record.state == DatasetState::Releasing && dataset.partitions.is_empty() {
            (record.state, record.released_at) = (DatasetState::Released, Some(self.now));
        }
    }
}
