//! What time does to jobs: timeouts, the end of a back-off or of a cancel's grace, and a long lack of disk.

use slackwater_model::{AttemptOutcome, Duration, Time};
use slackwater_records::{OpenAttempt, StageProgress, TaskKey, TaskRecord};

use super::Jobs;
use crate::{facts::Facts, group::Shift};

/// An executor times its tasks out itself, and sends their log. The keeper steps in this much later.
const TIMEOUT_GRACE: Duration = Duration::from_secs(5);

impl Jobs {
    /// Has the jobs settled that can start a task again, or must now be cancelled or fail.
    pub fn note_time(&mut self) {
        self.to_settle.extend(self.index.next_retry_at.up_to(self.now));
        self.to_settle.extend(self.index.cancel_at.up_to(self.now));
        self.to_settle.extend(self.index.given_up_on_at.up_to(self.now));
    }

    pub fn time_out_attempts(&mut self) -> Facts {
        let overdue: Vec<_> = self.timed_attempts().filter(|(_, _, at)| *at <= self.now).collect();
        let end = |(attempt, timeout, _)| {
            self.end_attempt(attempt, AttemptOutcome::TimedOut, Some(format!("timed out after {timeout}")))
        };
        overdue.into_iter().map(end).collect()
    }

    /// Each with its timeout, and the time at which the keeper ends it.
    fn timed_attempts(&self) -> impl Iterator<Item = (OpenAttempt, Duration, Time)> {
        self.all_attempts().filter_map(|attempt| {
            let timeout = self.definition(attempt.task, attempt.definition).timeout?;
            Some((*attempt, timeout, attempt.charged_from + timeout + TIMEOUT_GRACE))
        })
    }

    /// The times at which something falls due by itself.
    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        let next = [&self.index.cancel_at, &self.index.next_retry_at, &self.index.given_up_on_at];
        let next = next.into_iter().filter_map(|index| index.least());
        next.chain(self.timed_attempts().map(|(_, _, at)| at)).chain(self.ahead_deadlines())
    }

    /// Fails the jobs that nothing but a lack of disk has kept from running for as long as `patience`.
    pub fn note_disk(&mut self, is_short: bool, patience: Duration) {
        let (now, index) = (self.now, &self.index);
        let to_update = match is_short {
            true => {
                let overdue = index.short_of_disk_since.up_to(now - patience);
                index.with_outdated_disk_wait.iter().copied().chain(overdue).collect()
            }
            false => index.short_of_disk_since.keys(),
        };
        for id in to_update {
            let job = self.job(id);
            let is_blocked = is_short && job.can_only_wait_for_disk();
            let since = is_blocked.then(|| job.record.short_of_disk_since.unwrap_or(now));
            self.edit_record(id).short_of_disk_since = since;
            if since.is_some_and(|since| since + patience <= now) && self.is_running(id) {
                self.fail_job(
                    id,
                    format!("every executor has been short of disk for {patience}; release data or add disk"),
                );
            }
        }
    }

    pub fn move_deadlines(&mut self, shift: Shift) {
        for attempt in self.attempts.values_mut().flat_map(|attempts| attempts.values_mut()) {
            attempt.charged_from = shift(attempt.charged_from);
            self.changed.attempts.insert((attempt.id, attempt.executor));
        }
        self.move_ahead_deadlines(shift);
        for id in self.index.given_up_on_at.keys() {
            for position in 0..self.job(id).stages.len() as u32 {
                let stage = self.edit_stage(id, position);
                let progress = *stage.progress();
                stage.set_progress(StageProgress { news_at: progress.news_at.map(shift), ..progress });
            }
        }
        for id in self.index.cancel_at.keys() {
            let record = self.edit_record(id);
            record.cancel_at = record.cancel_at.map(shift);
        }
        for id in self.index.short_of_disk_since.keys() {
            let record = self.edit_record(id);
            record.short_of_disk_since = record.short_of_disk_since.map(shift);
        }
    }

    pub fn move_back_offs(&mut self, shift: Shift) {
        for job in self.running_ids() {
            for position in 0..self.job(job).stages.len() as u32 {
                let stage = self.edit_stage(job, position);
                let progress = *stage.progress();
                stage.set_progress(StageProgress {
                    last_started_at: progress.last_started_at.map(shift),
                    ..progress
                });
                for (index, task) in stage.rows().clone() {
                    if let TaskRecord::Requeued { tries, not_before } = task {
                        let task = TaskRecord::Requeued { tries, not_before: shift(not_before) };
                        self.set_task(TaskKey { job, stage: position, index }, Some(task));
                    }
                }
            }
        }
    }
}
