//! Noting what a group's history and a job's timeline are drawn from.

use slackwater_model::{
    JobId, JobState, Time,
    records::{Levels, Sample},
};

use super::{Ledger, state::Job};

impl Ledger {
    /// The sample that this transaction falls in.
    pub(super) fn sample(&mut self) -> &mut Sample {
        self.changes.samples.extend(self.group.meter.advance(self.now));
        &mut self.group.meter.open
    }

    pub(super) fn note_levels(&mut self) {
        let mut levels = Levels { backlog: self.group.backlog, ..Levels::default() };
        for executor in self.executors.values().filter(|executor| executor.record.gone_reason.is_none()) {
            levels.capacity += u64::from(executor.record.slots);
            levels.busy += executor.attempts.len() as u64;
            levels.bytes += executor.bytes();
        }
        self.sample();
        self.group.meter.set(levels);
        let waits = self.jobs.values().filter_map(|job| waiting_since(job, self.now));
        self.group.waiting_since = waits.min().filter(|_| levels.backlog > 0);
    }

    pub(super) fn note_stage_times(&mut self, id: JobId) {
        let (now, job) = (self.now, self.jobs.edit(&id));
        let is_running = job.record.state == JobState::Running;
        for position in 0..job.stages.len() {
            let is_open = job.is_open(&job.stages[position]);
            let is_over = !is_running || job.stages[position].is_settled();
            let progress = &mut job.stages[position].progress;
            if !is_over && progress.finished_at.is_some() && progress.finished_at <= job.record.retried_at {
                (progress.ready_at, progress.started_at) = (None, None);
            }
            progress.ready_at = progress.ready_at.or((is_open && is_running).then_some(now));
            progress.finished_at =
                (is_over && progress.ready_at.is_some()).then(|| progress.finished_at.unwrap_or(now));
        }
    }
}

/// Since when the job's longest-waiting runnable task has been ready.
fn waiting_since(job: &Job, now: Time) -> Option<Time> {
    if job.record.state != JobState::Running || job.runnable(now) == 0 {
        return None;
    }
    let waits = job.stages.iter().filter(|stage| job.is_open(stage)).flat_map(|stage| {
        let requeued = stage.queue.first().map(|(not_before, _)| *not_before).filter(|at| *at <= now);
        [stage.progress.ready_at.filter(|_| stage.unstarted() > 0), requeued]
    });
    waits.flatten().min()
}
