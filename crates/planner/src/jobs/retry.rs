//! Running an ended job again: only what failed, never ran, or has lost its output.

use slackwater_model::{Duration, JobId, JobState, Problem};
use slackwater_records::{NewEvent, TaskKey, TaskRecord, Tries};

use super::{Job, Jobs, Mend};
use crate::{
    RetryTerms,
    catalog::Catalog,
    facts::{Fact, Facts},
    group::Group,
};

impl Jobs {
    /// One that has ended must have been [restored](Jobs::restore).
    pub fn retry(
        &mut self,
        group: &Group,
        catalog: &Catalog,
        id: JobId,
        terms: &RetryTerms,
        actor: &str,
    ) -> Result<Facts, Problem> {
        let (job, mend) = (self.jobs.get(&id).ok_or_else(|| Problem::not_found("job", id))?, &*terms.mend);
        self.check_mend(group, catalog, id, mend)?;
        if job.is_running() {
            return Ok(self.retry_running(id, terms, actor));
        }
        let had_done_all = job.record.state == JobState::Succeeded && !has_more_to_run(job, mend);
        self.check_retry(group, catalog, id, had_done_all, mend)?;
        let record = self.edit_record(id);
        (record.state, record.error, record.retried_at) = (JobState::Running, None, Some(group.now));
        (record.finished_at, record.short_of_disk_since) = (None, None);

        let (to_skip, mut facts) = (self.to_skip(id, mend), self.mend(id, mend, actor));
        for position in 0..self.job(id).stages.len() as u32 {
            self.reset_stage(id, position, |task| mend.takes_up(task));
            self.note_news(id, position);
            self.recheck(id, position, None);
            let (job, stage) = (self.job(id), self.job(id).stage(position));
            let Some(dataset) = stage.output().cloned() else { continue };
            if !stage.has_succeeded() {
                facts.push(Fact::OutputNeeded(dataset.clone()));
            }
            // Results that were released as a failed job went along have been read, and are not wanted again.
            facts.push(Fact::OutputRetried {
                dataset,
                keeps_releases: !had_done_all && !terms.remake_released && job.is_result(position),
            });
        }
        let event = NewEvent::new("job_retried", actor, "Retrying what failed or is missing.").of_job(id);
        Ok(facts.and(event).then(self.skip(id, to_skip, actor)).and(Fact::Due(self.now)))
    }

    /// Without `terms` it only stops being cancelled, so that a repeated request does nothing more.
    fn retry_running(&mut self, id: JobId, terms: &RetryTerms, actor: &str) -> Facts {
        let (mend, event) = (&*terms.mend, |message| NewEvent::new("job_retried", actor, message).of_job(id));
        let (to_skip, mut facts) = (self.to_skip(id, mend), self.mend(id, mend, actor));
        if self.job(id).record.cancel_at.is_some() {
            self.edit_record(id).cancel_at = None;
            facts.push(event("Called off the cancellation."));
        }
        let has_failures = self.job(id).stages.iter().any(|stage| stage.given_up() > 0);
        let retries = terms.while_running && (has_failures || terms.remake_released);
        if !retries && *mend == Mend::default() {
            return facts;
        }
        for position in 0..self.job(id).stages.len() as u32 {
            // What follows from a failure is worked out again.
            self.reset_stage(id, position, |task| match task {
                TaskRecord::Failed { .. } => retries && mend.takes_up(task),
                TaskRecord::Skipped { .. } => mend.takes_up(task),
                _ => false,
            });
            self.recheck(id, position, None);
            let job = self.job(id);
            let remakes = retries && terms.remake_released && job.is_result(position);
            if let Some(dataset) = job.stage(position).output().filter(|_| remakes).cloned() {
                facts.push(Fact::OutputRetried { dataset, keeps_releases: false });
            }
        }
        if retries {
            facts.push(event("Retrying what has failed or is missing so far."));
        }
        facts.then(self.skip(id, to_skip, actor)).and(Fact::Due(self.now))
    }

    fn check_retry(
        &self,
        group: &Group,
        catalog: &Catalog,
        id: JobId,
        had_done_all: bool,
        mend: &Mend,
    ) -> Result<(), Problem> {
        let (job, provisional) = (self.job(id), self.job(id).provisional_stages());
        let results = (0..).zip(&job.stages).filter(|(position, _)| job.is_result(*position));
        if had_done_all
            && results.filter_map(|(_, stage)| stage.output()).all(|result| catalog[result].is_whole())
        {
            return Err(Problem::conflict(
                "nothing_to_retry",
                format!("Job {id} succeeded, and its result is still there."),
            ));
        }
        for (position, stage) in (0..).zip(&job.stages) {
            // A job that succeeded has consumed what lay between, so it starts again from its inputs.
            if !had_done_all && stage.has_succeeded() && !provisional.contains(position) {
                continue;
            }
            let changed = mend.definition.as_ref().filter(|_| position == mend.stage);
            for input in changed.unwrap_or(stage.definition()).outside_inputs() {
                self.check_as_input(group, catalog, input).map_err(|fault| {
                    Problem::conflict(
                        "input_unavailable",
                        format!("Job {id} reads dataset {input}, which {fault}."),
                    )
                })?;
            }
            let output = stage.output().filter(|_| provisional.contains(position));
            let is_in_use =
                |id: &&_| catalog[*id].has_lasting_holds() || self.outside_readers(id).next().is_some();
            if let Some(output) = output.filter(is_in_use) {
                let detail =
                    format!("A retry may replace dataset {output}, which is held or read by another job.");
                return Err(Problem::conflict("result_in_use", detail));
            }
        }
        Ok(())
    }

    /// Gives the chosen tasks a fresh set of attempts.
    fn reset_stage(&mut self, job: JobId, position: u32, is_chosen: impl Fn(&TaskRecord) -> bool) {
        let stage = self.edit_stage(job, position);
        stage.set_blocked(false);
        for (index, task) in stage.rows().clone().into_iter().filter(|(_, task)| is_chosen(task)) {
            let key = TaskKey { job, stage: position, index };
            match task {
                TaskRecord::Skipped { .. } if !self.stage(key).was_reached(index) => self.set_task(key, None),
                _ => self.requeue(key, Tries::default(), Duration::ZERO),
            }
        }
    }
}

/// Of a job that has succeeded.
fn has_more_to_run(job: &Job, mend: &Mend) -> bool {
    mend.reopen
        || job.has_failed_tasks()
        || (mend.run_skipped && job.stages.iter().any(|it| it.given_up() > 0))
}
