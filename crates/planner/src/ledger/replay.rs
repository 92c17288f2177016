//! Following what another server has committed, without loading the whole group again.

use slackwater_model::records::{Changes, DatasetRecord, ExecutorRecord, GroupRecord, HoldRecord, Usage};

use super::{
    Ledger,
    state::{Dataset, Executor, Job, Stage},
};

impl Ledger {
    /// The ledger after the transaction that came next and saved this, or `None` if it must be loaded,
    /// because that transaction took a job back from history.
    pub fn replay(mut self, group: GroupRecord, changes: Changes) -> Option<Self> {
        (self.settings, self.now) = (group.spec.effective(), group.served_at);
        self.group = group;
        self.replay_jobs(&changes)?;
        self.replay_executors(&changes);
        self.replay_data(changes);
        // This lets go of the same history as the other server did.
        self.take_changes();
        Some(self)
    }

    fn replay_jobs(&mut self, changes: &Changes) -> Option<()> {
        for stages in changes.new_stages.chunk_by(|a, b| a.job == b.job) {
            let record =
                &changes.jobs[changes.jobs.binary_search_by_key(&stages[0].job, |job| job.id).ok()?];
            let stages = stages.iter().map(|stage| Stage::new(stage.definition.clone(), stage.progress));
            self.add_job(Job { stages: stages.collect(), ..Job::new(record.clone()) });
        }
        for record in &changes.jobs {
            self.jobs.get(&record.id)?;
            self.jobs.edit(&record.id).record = record.clone();
        }
        for &(job, position, progress) in &changes.stages {
            self.jobs.edit(&job).stages[position as usize].progress = progress;
        }
        for (key, task) in &changes.tasks {
            self.stage_mut(*key).set_task(key.index, task.clone());
        }
        Some(())
    }

    fn replay_executors(&mut self, changes: &Changes) {
        for record in &changes.executors {
            let (id, record) = (record.id, ExecutorRecord { usage: Usage::default(), ..record.clone() });
            match self.executors.contains_key(&id) {
                true => self.executors.edit(&id).record = record,
                false => self.executors.insert(id, Executor::new(record)),
            }
        }
        for attempt in changes.opened.iter().chain(&changes.recharged) {
            self.executors.edit(&attempt.executor).attempts.insert(attempt.id, *attempt);
        }
        for closed in &changes.closed {
            self.executors.edit(&closed.attempt.executor).attempts.remove(&closed.attempt.id);
        }
    }

    fn replay_data(&mut self, Changes { datasets, copies, released_partitions, holds, .. }: Changes) {
        for record @ DatasetRecord { id, .. } in &datasets {
            if !self.datasets.contains_key(id) {
                self.datasets.insert(id.clone(), Dataset::new(record.clone()));
            }
            let dataset = self.datasets.edit(id);
            dataset.record = record.clone();
            dataset.holds.retain(|hold, _| !holds.contains_key(hold));
        }
        // All the old ones first, since a partition may have come back with other content.
        for key in copies.keys() {
            if let Some(old) = self.datasets[&key.dataset].copy(key.index, key.executor) {
                self.unindex_copy(key, old);
            }
        }
        for (key, copy) in copies {
            copy.into_iter().for_each(|copy| self.index_copy(&key, copy));
        }
        for ((dataset, index), release) in released_partitions {
            self.datasets.edit(&dataset).set_partition_release(index, release);
        }
        for HoldRecord { dataset, hold } in holds.into_values().flatten() {
            self.datasets.edit(&dataset).holds.insert(hold.id, hold);
        }
    }
}
