//! The jobs as rows: those that are loaded, and those that are to be saved.

use std::collections::BTreeMap;

use slackwater_records::{Changes, JobRecord, OpenAttempt, StageRecord, TaskKey, TaskRecord};

use super::{Changed, Job, Jobs, Stage};
use crate::facts::{Fact, Facts};

impl Jobs {
    /// Takes in the saved rows of the jobs that it does not hold. What has ended goes again with the transaction.
    pub fn restore(
        &mut self,
        jobs: Vec<JobRecord>,
        stages: Vec<StageRecord>,
        tasks: Vec<(TaskKey, TaskRecord)>,
    ) {
        let unknown = jobs.into_iter().filter(|record| !self.jobs.contains_key(&record.id));
        let mut jobs: BTreeMap<_, _> =
            unknown.map(|record| (record.id, Job { record, stages: Vec::new() })).collect();
        for stage in stages {
            jobs.entry(stage.job)
                .and_modify(|job| job.stages.push(Stage::new(stage.definition, stage.progress)));
        }
        let tasks = Vec::from_iter(tasks.into_iter().filter(|(key, _)| jobs.contains_key(&key.job)));
        jobs.into_values().for_each(|job| self.add(job));
        tasks.into_iter().for_each(|(key, task)| self.restore_task(key, Some(task)));
    }

    fn restore_task(&mut self, key: TaskKey, task: Option<TaskRecord>) {
        self.index_ahead(key, task.as_ref());
        self.restored_stage(key).restore_task(key.index, task);
        self.tell_readers(key);
    }

    pub fn restore_attempt(&mut self, attempt: OpenAttempt) {
        self.restored_stage(attempt.task).restore_running(attempt.task.index, true);
        self.tell_readers(attempt.task);
        self.attempts.entry(attempt.executor).or_default().insert(attempt.id, attempt);
    }

    /// Follows what another server has changed. Returns `None` if that took a job back from history.
    pub fn replay(&mut self, changes: &Changes) -> Option<()> {
        for stages in changes.new_stages.chunk_by(|a, b| a.job == b.job) {
            let record =
                &changes.jobs[changes.jobs.binary_search_by_key(&stages[0].job, |job| job.id).ok()?];
            self.restore(vec![record.clone()], stages.to_vec(), Vec::new());
        }
        for record in &changes.jobs {
            self.jobs.get(&record.id)?;
            self.unsettle(record.id).record = record.clone();
        }
        for StageRecord { job, position, definition, progress } in &changes.redefined_stages {
            // The other server has drawn the consequences.
            drop(self.set_definition(*job, *position, definition.clone()));
            self.unsettle(*job).stages[*position as usize].set_progress(*progress);
        }
        for &(job, position, progress) in &changes.stages {
            self.unsettle(job).stages[position as usize].set_progress(progress);
        }
        for (key, task) in &changes.tasks {
            self.restore_task(*key, task.clone());
        }
        // Closed first, since a task's next attempt may have opened in the same transaction.
        for OpenAttempt { id, executor, task, .. } in changes.closed.iter().map(|closed| closed.attempt) {
            self.take_attempt(executor, id);
            self.restored_stage(task).restore_running(task.index, false);
            self.tell_readers(task);
        }
        changes.opened.iter().chain(&changes.postponed).for_each(|attempt| self.restore_attempt(*attempt));
        Some(())
    }

    fn restored_stage(&mut self, task: TaskKey) -> &mut Stage {
        &mut self.unsettle(task.job).stages[task.stage as usize]
    }

    /// Also lets go of the jobs that have ended.
    pub fn take_changes(&mut self, changes: &mut Changes) -> Facts {
        let Changed { new_jobs, jobs, stages, definitions, tasks, new_attempts, attempts } =
            std::mem::take(&mut self.changed);
        changes.jobs.extend(jobs.into_iter().map(|id| self.job(id).record.clone()));
        let whole = |(job, position)| {
            let stage = self.job(job).stage(position);
            StageRecord { job, position, definition: stage.definition().clone(), progress: *stage.progress() }
        };
        for &job in &new_jobs {
            changes
                .new_stages
                .extend((0..self.job(job).stages.len() as u32).map(|position| whole((job, position))));
        }
        let redefined = definitions.iter().copied().filter(|(job, _)| !new_jobs.contains(job));
        changes.redefined_stages.extend(redefined.map(whole));
        let stages =
            stages.into_iter().filter(|key @ (job, _)| !new_jobs.contains(job) && !definitions.contains(key));
        changes
            .stages
            .extend(stages.map(|(job, position)| (job, position, *self.job(job).stage(position).progress())));
        changes
            .tasks
            .extend(tasks.into_iter().map(|key| (key, self.stage(key).rows().get(&key.index).cloned())));
        let if_open = |(id, executor)| self.attempts_on(executor).get(&id).copied();
        changes.opened.extend(new_attempts.into_iter().filter_map(if_open));
        changes.postponed.extend(attempts.into_iter().filter_map(if_open));

        std::mem::take(&mut self.to_settle).into_iter().for_each(|id| self.reindex(id));
        let mut facts = Facts::none();
        for id in self.index.take_ended() {
            for dataset in self.jobs.remove(&id).iter().flat_map(Job::outside_inputs) {
                self.outside_readers.remove(&(dataset.clone(), id));
                facts.push(Fact::InputUnused(dataset.clone()));
            }
        }
        facts
    }

    /// Everything that must be the same after saving and loading.
    #[cfg(test)]
    pub fn lasting_state(mut self, now: slackwater_model::Time) -> String {
        self.now = now;
        self.running_ids().into_iter().for_each(|id| self.reindex(id));
        format!("{:?}", (self.jobs, self.attempts, self.ahead, self.outside_readers, self.index))
    }
}
