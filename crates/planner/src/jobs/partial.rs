//! Stages that succeed without some of their tasks, and what that means for the stages that read them.
//!
//! A stage that reads all of such a stage notes which partitions it did without. If those are others the next time
//! that its input is ready, what it has made is out of date, and it starts afresh.

use slackwater_model::{InputMode, JobId, OnFailure, text::count};
use slackwater_records::{NewEvent, StageProgress, TaskKey, TaskRecord};

use super::{Job, Jobs, Stage, stage_set::StageSet};
use crate::facts::{Fact, Facts, KEEPER};

impl Job {
    /// The stages of which something `is_true`, and those that read one of the set and `inherit` it.
    fn spread(&self, is_true: impl Fn(&Stage) -> bool, inherit: impl Fn(&Stage) -> bool) -> StageSet {
        (0..).zip(&self.stages).fold(StageSet::default(), |set, (position, stage)| {
            let is_member = is_true(stage) || (set.is_read_by(stage) && inherit(stage));
            if is_member { set.with(position) } else { set }
        })
    }

    /// Those whose output lacks more than was allowed, so that no stage may read all of it.
    pub(super) fn failed_stages(&self) -> StageSet {
        self.spread(
            |it| it.progress().is_blocked || it.has_too_many_failures(),
            |it| it.progress().skipped > 0,
        )
    }

    /// Those that may have more to do after a retry.
    pub(super) fn mendable_stages(&self) -> StageSet {
        self.spread(|it| it.given_up() > 0 || it.progress().gaps_read != 0, |_| true)
    }

    /// Those whose output a retry may replace.
    pub(super) fn provisional_stages(&self) -> StageSet {
        self.spread(|it| it.progress().gaps_read != 0, |_| true)
    }

    fn partial_stages(&self) -> StageSet {
        let reads_a_partial_result = |stage: &Stage| stage.inputs().iter().any(|input| input.is_partial);
        self.spread(
            |it| it.given_up() > 0 || it.progress().gaps_read != 0 || reads_a_partial_result(it),
            |_| true,
        )
    }

    fn gaps_in_inputs(&self, stage: &Stage) -> u64 {
        let whole = stage.inputs().iter().filter(|input| input.mode != InputMode::Each);
        let makers = whole.filter_map(|input| input.stage);
        makers.fold(0, |sum, maker| sum.wrapping_add(self.stage(maker).gaps().rotate_left(maker)))
    }

    /// Why it does not succeed, as far as its tasks say.
    pub(super) fn failures(&self) -> Option<String> {
        let stages = || self.stages.iter().filter(|stage| stage.has_too_many_failures());
        let stage = stages().next()?;
        let first = stage.rows().values().find_map(|task| match task {
            TaskRecord::Failed { error, .. } => Some(error),
            _ => None,
        })?;
        Some(match (stage.definition().tolerate, stages().map(|stage| stage.progress().failed).sum()) {
            (Some(tolerance), _) => {
                let (failed, name) = (count(stage.progress().failed, "task"), &stage.definition().name);
                format!("{failed} of stage {name} failed, and it tolerates {tolerance}; the first: {first}")
            }
            (None, 1_u32) => first.clone(),
            (None, failed) => format!("{failed} tasks failed; the first: {first}"),
        })
    }
}

impl Jobs {
    /// A stage without a tolerance has stopped its job at its first failure.
    pub(super) fn stop_beyond_tolerance(&mut self, id: JobId) {
        let job = self.job(id);
        let is_beyond =
            |stage: &Stage| stage.definition().tolerate.is_some() && stage.has_too_many_failures();
        if job.record.on_failure == OnFailure::Stop
            && job.stages.iter().any(is_beyond)
            && let Some(error) = job.failures()
        {
            self.fail_job(id, error);
        }
    }

    pub(super) fn restart_outdated_stages(&mut self, id: JobId) -> Facts {
        let (mut facts, mut outdated) = (Facts::none(), StageSet::default());
        for position in 0..self.job(id).stages.len() as u32 {
            let (job, stage) = (self.job(id), self.job(id).stage(position));
            let (progress, reads_outdated) = (*stage.progress(), outdated.is_read_by(stage));
            let gaps_read = if job.ready_set().contains(position) {
                job.gaps_in_inputs(stage)
            } else {
                progress.gaps_read
            };
            if gaps_read != progress.gaps_read {
                self.edit_stage(id, position).set_progress(StageProgress { gaps_read, ..progress });
            }
            let has_followed = reads_outdated && progress.skipped > 0;
            if (gaps_read != progress.gaps_read || reads_outdated) && (progress.cursor > 0 || has_followed) {
                outdated = outdated.with(position);
                facts += self.restart(id, position);
            }
        }
        facts
    }

    fn restart(&mut self, job: JobId, position: u32) -> Facts {
        let mut facts = self.cancel_attempts(|task| (task.job, task.stage) == (job, position));
        for (index, task) in self.job(job).stage(position).rows().clone() {
            if task != TaskRecord::SKIPPED_BY_REQUEST {
                self.set_task(TaskKey { job, stage: position, index }, None);
            }
        }
        let stage = self.edit_stage(job, position);
        stage.rewind();
        let definition = stage.definition().clone();
        definition
            .inputs
            .iter()
            .filter_map(|input| input.stage)
            .for_each(|maker| self.recheck(job, maker, None));
        let message =
            format!("Running stage {} again, since other tasks have succeeded before it.", definition.name);
        facts.push(NewEvent::new("stage_restarted", KEEPER, message).of_job(job));
        facts.then(definition.dataset.clone().map(Fact::OutputOutdated).into_iter().collect())
    }

    pub(super) fn mark_partial_stages(&mut self, id: JobId) {
        let partial = self.job(id).partial_stages();
        for position in 0..self.job(id).stages.len() as u32 {
            let (progress, is_partial) =
                (*self.job(id).stage(position).progress(), partial.contains(position));
            if is_partial != progress.is_partial {
                self.edit_stage(id, position).set_progress(StageProgress { is_partial, ..progress });
            }
        }
    }
}
