//! Moving a job along: freeing what was read, and ending it.

use slackwater_model::{Duration, JobId, JobState, Problem, text::count};
use slackwater_records::{MetricEvent, NewEvent};

use super::{Job, Jobs, Stage};
use crate::{
    catalog::Catalog,
    facts::{Fact, Facts, KEEPER},
    group::Group,
};

impl Jobs {
    /// With a `grace` it starts nothing more, and ends when its running tasks have, or after that long.
    pub fn cancel(
        &mut self,
        group: &Group,
        id: JobId,
        grace: Duration,
        actor: &str,
    ) -> Result<Facts, Problem> {
        if !self.is_running(id) {
            return Err(Problem::conflict("job_ended", format!("Job {id} has already ended.")));
        }
        let (running, at, mut facts) = (self.job(id).running(), self.now + grace, Facts::none());
        if grace == Duration::ZERO || running == 0 {
            facts += self.end_job(group, id, JobState::Cancelled, None, actor);
        } else if self.job(id).record.cancel_at.is_none_or(|earlier| at < earlier) {
            self.edit_record(id).cancel_at = Some(at);
            let message =
                format!("Cancelling the job, with {grace} for {} to finish.", count(running, "task"));
            facts.push(NewEvent::new("job_cancelling", actor, message).of_job(id));
        }
        Ok(facts.and(Fact::Due(self.now)))
    }

    /// Fails a job when this transaction settles it. Results that the same batch carries still count.
    pub fn fail_job(&mut self, id: JobId, error: String) {
        self.edit_record(id).error.get_or_insert(error);
    }

    /// A running job that has changed since it was last settled.
    pub fn next_to_settle(&mut self) -> Option<JobId> {
        loop {
            let id = self.to_settle.pop_first()?;
            self.settled.insert(id);
            self.reindex(id);
            if self.is_running(id) {
                return Some(id);
            }
        }
    }

    /// Draws the consequences for a job's stages and data. It changes nothing the second time.
    pub fn advance(&mut self, catalog: &Catalog, id: JobId) -> Facts {
        self.fail_if_left_open(id);
        self.stop_beyond_tolerance(id);
        if self.job(id).record.error.is_some() {
            return Facts::none();
        }
        self.skip_what_cannot_run(id);
        let facts = self.remake_what_is_needed(catalog, id).then(self.restart_outdated_stages(id));
        self.note_stage_times(id);
        self.mark_partial_stages(id);
        facts.then(consumption(self.job(id))).then(self.free_what_was_read(id))
    }

    /// A job whose result `is_in_doubt` waits until that is stored, or is known to be readable.
    pub fn end_if_over(&mut self, group: &Group, id: JobId, is_in_doubt: bool) -> Facts {
        let job = self.job(id);
        if job.record.error.is_some() || (job.is_settled() && !is_in_doubt) {
            let error = job.record.error.clone().or_else(|| job.failures());
            let state = if error.is_some() { JobState::Failed } else { JobState::Succeeded };
            self.end_job(group, id, state, error, KEEPER)
        } else if job.record.cancel_at.is_some_and(|at| at <= self.now || job.running() == 0) {
            self.end_job(group, id, JobState::Cancelled, None, KEEPER)
        } else {
            Facts::none()
        }
    }

    fn end_job(
        &mut self,
        group: &Group,
        id: JobId,
        state: JobState,
        error: Option<String>,
        actor: &str,
    ) -> Facts {
        let mut facts = Facts::none();
        self.drop_ahead_of(id);
        if self.job(id).running() > 0 {
            facts += self.cancel_attempts(|task| task.job == id);
        }
        self.mark_partial_stages(id);
        let left_out: u32 = self.job(id).stages.iter().map(Stage::given_up).sum();
        let (kind, message) = match &error {
            Some(error) => ("job_failed", format!("The job failed: {error}")),
            None if state == JobState::Cancelled => ("job_cancelled", "Cancelled the job.".to_owned()),
            None if left_out > 0 => {
                facts.push(MetricEvent::SucceededInPart);
                ("job_succeeded", format!("The job succeeded in part, without {}.", count(left_out, "task")))
            }
            None => ("job_succeeded", "The job succeeded.".to_owned()),
        };
        facts.push(NewEvent::new(kind, actor, message).of_job(id));

        let record = self.edit_record(id);
        (record.state, record.error, record.finished_at, record.cancel_at) =
            (state, error, Some(group.now), None);
        self.note_stage_times(id);
        let job = self.job(id);
        let (data, can_be_mended) =
            (group.settings.data, state == JobState::Failed || job.has_failed_tasks());
        let ttl = job.record.result_ttl.or(data.failed_result_ttl.filter(|_| can_be_mended));
        let ttl = ttl.unwrap_or(data.result_ttl);
        let unused = job.outside_inputs().map(|dataset| Fact::InputUnused(dataset.clone()));
        let finished = job.stages.iter().filter_map(|stage| {
            Some(Fact::OutputFinished {
                dataset: stage.output()?.clone(),
                ttl,
                is_partial: stage.progress().is_partial,
            })
        });
        facts.then(unused.chain(finished).collect())
    }

    /// What a job's timeline is drawn from.
    pub(super) fn note_stage_times(&mut self, id: JobId) {
        self.jobs.entry(id).and_modify(Job::update_flows);
        for position in 0..self.job(id).stages.len() as u32 {
            let (job, stage) = (self.job(id), self.job(id).stage(position));
            let (is_over, mut progress) = (!job.is_running() || stage.is_settled(), *stage.progress());
            if !is_over && progress.finished_at.is_some() && progress.finished_at <= job.record.retried_at {
                (progress.ready_at, progress.started_at) = (None, None);
            }
            let has_input = || {
                job.ready_set().contains(position)
                    && (stage.ready_count() > 0 || job.unsettled_feeder(stage).is_none())
            };
            progress.ready_at =
                progress.ready_at.or_else(|| (job.is_running() && has_input()).then_some(self.now));
            progress.finished_at =
                (is_over && progress.ready_at.is_some()).then(|| progress.finished_at.unwrap_or(self.now));
            if progress != *stage.progress() {
                self.edit_stage(id, position).set_progress(progress);
            }
        }
    }
}

/// For each output that later stages read, whether they are done with it. One that a retry may run again is not.
fn consumption(job: &Job) -> Facts {
    let between = (0..).zip(&job.stages).filter(|(position, _)| !job.is_result(*position));
    let mendable = job.mendable_stages();
    let of_stage = between.filter_map(|(position, stage)| {
        let reads_it = |reader: &Stage| reader.inputs().iter().any(|input| input.stage == Some(position));
        let mut readers = (0..).zip(&job.stages).filter(|(_, reader)| reads_it(reader));
        let is_consumed = stage.is_settled()
            && readers.all(|(own, reader)| reader.has_succeeded() && !mendable.contains(own));
        Some(Fact::OutputConsumed(stage.output()?.clone(), is_consumed))
    });
    of_stage.collect()
}
