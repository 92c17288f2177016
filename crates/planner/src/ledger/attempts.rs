//! How an attempt ends, and what that means for its task.

use slackwater_model::{
    AttemptId, AttemptOutcome, DatasetId, Duration, ExecutorId, FinishedAttempt, JobId, JobState, OnFailure,
    PartitionCopy, ReportedOutcome, limits,
    records::{ClosedAttempt, Content, CopyKey, OpenAttempt, TaskKey, TaskRecord, Tries},
    text::count,
};

use super::{
    Ledger,
    state::{Dataset, Stage},
};

/// Interruptions that use no attempt. Beyond them the task itself is the likely cause.
const FREE_INTERRUPTIONS: u32 = 5;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(1);

impl Ledger {
    pub(super) fn stage(&self, task: TaskKey) -> &Stage {
        &self.jobs[&task.job].stages[task.stage as usize]
    }

    pub(super) fn stage_mut(&mut self, task: TaskKey) -> &mut Stage {
        &mut self.jobs.edit(&task.job).stages[task.stage as usize]
    }

    pub(super) fn set_task(&mut self, key: TaskKey, task: Option<TaskRecord>) {
        let stage = self.stage_mut(key);
        let old = stage.set_task(key.index, task.clone());
        for (record, step) in [(&old, -1), (&task, 1)] {
            let counter = match record {
                Some(TaskRecord::Failed { .. }) => &mut stage.progress.failed,
                Some(TaskRecord::Skipped) => &mut stage.progress.skipped,
                _ => continue,
            };
            *counter = counter.saturating_add_signed(step);
        }
        if old.is_some() || task.is_some() {
            self.changes.tasks.insert(key, task);
        }
    }

    /// Applies a reported result. Returns false if its output, should it have one, does not count.
    pub(super) fn apply_result(&mut self, executor: ExecutorId, finished: &FinishedAttempt) -> bool {
        let Some(&attempt) = self.executors[&executor].attempts.get(&finished.attempt) else { return false };
        let definition = self.stage(attempt.task).definition.clone();
        let (id, mut error, log) = (attempt.id, finished.error.clone(), finished.log.clone());
        let output = finished.output.filter(|output| output.bytes <= limits::PARTITION_BYTES);

        let outcome = match finished.outcome {
            ReportedOutcome::Succeeded if definition.dataset.is_some() && output.is_none() => {
                error = Some("the executor reported success without a valid `output`".to_owned());
                AttemptOutcome::Failed
            }
            ReportedOutcome::Succeeded => AttemptOutcome::Succeeded,
            ReportedOutcome::Failed
                if definition.timeout.is_some_and(|t| self.now >= attempt.charged_from + t) =>
            {
                AttemptOutcome::TimedOut
            }
            ReportedOutcome::Failed => AttemptOutcome::Failed,
            ReportedOutcome::Interrupted => AttemptOutcome::Interrupted,
            ReportedOutcome::InputLost => AttemptOutcome::InputLost,
        };
        // The dataset or this partition may have been released while the task was being run again.
        let is_wanted = |dataset: &Dataset| dataset.is_live() && dataset.is_missing(attempt.task.index);
        let dataset = definition.dataset.as_ref().filter(|dataset| is_wanted(&self.datasets[*dataset]));
        let kept = dataset.zip(output).filter(|_| outcome == AttemptOutcome::Succeeded);
        if let Some((dataset, output)) = kept {
            let content = Content { version: Some(id), bytes: output.bytes, sha256: output.sha256 };
            self.add_copy(CopyKey { dataset: dataset.clone(), index: attempt.task.index, executor }, content);
        }
        match finished.lost_input.as_ref().filter(|_| outcome == AttemptOutcome::InputLost) {
            Some(lost) => {
                self.close_attempt(executor, id, outcome, error, log);
                self.await_holder(attempt, lost);
            }
            None => self.end_attempt(executor, id, outcome, error, log),
        }
        kept.is_some()
    }

    /// Closes an attempt, if it is still open, and decides what becomes of its task.
    pub(super) fn end_attempt(
        &mut self,
        executor: ExecutorId,
        id: AttemptId,
        outcome: AttemptOutcome,
        error: Option<String>,
        log: Option<String>,
    ) {
        let mut reason = error.clone().unwrap_or_else(|| outcome.to_string());
        // A pointer and not the log itself, which a viewer may not read.
        if log.as_ref().is_some_and(|log| !log.is_empty()) {
            reason += &format!("; see /attempts/{id}/log");
        }
        let Some(OpenAttempt { task, tries, .. }) = self.close_attempt(executor, id, outcome, error, log)
        else {
            return;
        };
        match outcome {
            AttemptOutcome::Succeeded => self.stage_mut(task).progress.succeeded += 1,
            AttemptOutcome::Failed | AttemptOutcome::TimedOut => self.charge_failure(task, tries, &reason),
            AttemptOutcome::Interrupted | AttemptOutcome::Lost | AttemptOutcome::InputLost => {
                self.charge_interruption(task, tries, &reason);
            }
            AttemptOutcome::Cancelled => self.requeue(task, tries, Duration::ZERO),
        }
    }

    fn close_attempt(
        &mut self,
        executor: ExecutorId,
        id: AttemptId,
        outcome: AttemptOutcome,
        error: Option<String>,
        log: Option<String>,
    ) -> Option<OpenAttempt> {
        let executor = self.executors.edit(&executor);
        let attempt = executor.attempts.remove(&id)?;
        executor.record.last_busy_at = Some(self.now);
        self.stage_mut(attempt.task).progress.running -= 1;
        self.changes.closed.push(ClosedAttempt {
            attempt,
            outcome,
            error,
            log: log.filter(|log| !log.is_empty()),
        });
        self.unsettled.insert(attempt.task.job);
        self.is_stirred = true;
        Some(attempt)
    }

    pub(super) fn requeue(&mut self, task: TaskKey, tries: Tries, delay: Duration) {
        self.set_task(task, Some(TaskRecord::Requeued { tries, not_before: self.now + delay }));
        self.unsettled.insert(task.job);
        self.is_stirred = true;
    }

    fn charge_interruption(&mut self, task: TaskKey, tries: Tries, reason: &str) {
        let tries = Tries { interruptions: tries.interruptions + 1, ..tries };
        if tries.interruptions > FREE_INTERRUPTIONS {
            self.charge_failure(task, tries, &format!("interrupted {} times; {reason}", tries.interruptions));
        } else {
            self.requeue(task, tries, Duration::ZERO);
        }
    }

    fn charge_failure(&mut self, task: TaskKey, tries: Tries, reason: &str) {
        let tries = Tries { failures: tries.failures + 1, ..tries };
        let definition = &self.stage(task).definition;
        if tries.failures < definition.max_attempts {
            return self.requeue(
                task,
                tries,
                FIRST_RETRY_DELAY.back_off(tries.failures, LONGEST_RETRY_DELAY),
            );
        }
        let attempts = count(tries.failures, "attempt");
        let error =
            format!("task {} of stage {} failed after {attempts}: {reason}", task.index, definition.name);
        self.set_task(task, Some(TaskRecord::Failed { error: error.clone() }));
        self.unsettled.insert(task.job);
        if self.jobs[&task.job].record.on_failure == OnFailure::Stop {
            self.doom_job(task.job, error);
        }
    }

    /// A reader's word drops no copy: the task waits until the holder has reported again or is gone.
    fn await_holder(&mut self, attempt: OpenAttempt, lost: &PartitionCopy) {
        let OpenAttempt { task, tries, .. } = attempt;
        let inputs = &self.stage(task).definition.inputs;
        let input = inputs.iter().find(|input| input.dataset.as_str() == lost.dataset);
        let holder = input.and_then(|input| {
            let partition = self.datasets.get(&input.dataset)?.partitions.get(&lost.index)?;
            (partition.content.version == lost.version)
                .then(|| (input.dataset.clone(), partition.holders.clone()))
        });
        match holder {
            Some((dataset, holders)) => {
                for holder in &holders {
                    self.executors.edit(holder).record.inventory_wanted = true;
                }
                let waiting =
                    TaskRecord::AwaitingHolder { tries, holder: holders[0], dataset, index: lost.index };
                self.set_task(task, Some(waiting));
            }
            None => self.charge_interruption(task, tries, "an input was lost"),
        }
    }

    /// `holder` has sent an inventory or is gone, so it is known whether it had what readers missed.
    pub(super) fn wake_tasks_awaiting(&mut self, holder: ExecutorId) {
        if !std::mem::take(&mut self.executors.edit(&holder).record.inventory_wanted) {
            return;
        }
        let mut waiting: Vec<(TaskKey, Tries, DatasetId, u32)> = Vec::new();
        for (&job, entry) in self.jobs.iter().filter(|(_, job)| job.record.state == JobState::Running) {
            for (stage, tasks) in (0..).zip(entry.stages.iter().map(|stage| &stage.tasks)) {
                for (&task_index, task) in tasks {
                    if let TaskRecord::AwaitingHolder { tries, holder: awaited, dataset, index } = task
                        && *awaited == holder
                    {
                        waiting.push((
                            TaskKey { job, stage, index: task_index },
                            *tries,
                            dataset.clone(),
                            *index,
                        ));
                    }
                }
            }
        }
        for (task, tries, dataset, index) in waiting {
            let executor = &self.executors[&holder];
            if executor.holdings.get(&dataset).is_some_and(|holding| holding.indexes.contains(&index)) {
                let name = &executor.record.name;
                let reason =
                    format!("could not fetch partition {index} of {dataset} from {name}, which still has it");
                self.charge_failure(task, tries, &reason);
            } else {
                self.requeue(task, tries, Duration::ZERO);
            }
        }
    }

    /// Fails a job when this transaction settles it. Results that the same batch carries still count.
    pub(super) fn doom_job(&mut self, job: JobId, error: String) {
        self.jobs.edit(&job).record.error.get_or_insert(error);
        self.unsettled.insert(job);
    }
}
