//! How an attempt opens and ends, and what that means for its task.

use std::collections::BTreeSet;

use slackwater_model::{
    AttemptId, AttemptOutcome, Duration, ExecutorId, FailedOutput, FinishedAttempt, OnFailure, Output,
    ReportedOutcome, limits, text::count,
};
use slackwater_records::{
    ClosedAttempt, Content, CopyKey, ExecutorRecord, LateReport, MetricEvent, ObjectId, OpenAttempt,
    StageDefinition, TaskKey, TaskRecord, Tries,
};

use super::{Jobs, ReadyTask};
use crate::{
    catalog::Catalog,
    facts::{Fact, Facts, Failure},
};

/// Interruptions that use no attempt. Beyond them the task itself is the likely cause.
const FREE_INTERRUPTIONS: u32 = 5;
/// An executor is not believed that a task began longer than this before it said so.
const LONGEST_UNHEARD: Duration = Duration::from_secs(1);
pub(super) const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
pub(super) const LONGEST_RETRY_DELAY: Duration = Duration::from_mins(1);

impl Jobs {
    pub fn open_attempt(
        &mut self,
        id: AttemptId,
        task: TaskKey,
        ready: ReadyTask,
        executor: ExecutorId,
    ) -> Facts {
        let (now, mut facts) = (self.now, Facts::of(Fact::AttemptOpened(executor)));
        if let Some(ready_at) = ready.due_at.or(self.stage(task).ready_since()) {
            facts.push(MetricEvent::Waited(now.since(ready_at)));
        }
        let stage = self.stage(task);
        if stage.definition().has_workers {
            facts.push(MetricEvent::GivenToWorker);
        }
        let definition =
            stage.sent_ahead(task.index).map_or(stage.definition().number, |sent| sent.definition);
        for index in stage.held_before(task.index) {
            self.requeue(TaskKey { index, ..task }, Tries::default(), Duration::ZERO);
        }
        self.set_task(task, None);
        self.edit_stage(task.job, task.stage).start(task.index, now);
        self.tell_readers(task);
        let attempt = OpenAttempt {
            id,
            executor,
            task,
            tries: ready.tries,
            started_at: now,
            charged_from: now,
            definition,
        };
        self.attempts.entry(executor).or_default().insert(id, attempt);
        self.changed.new_attempts.insert((id, executor));
        self.reindex(task.job);
        facts
    }

    /// Applies a reported result. Returns false if its output, should it have one, does not count.
    pub fn apply_result(
        &mut self,
        catalog: &Catalog,
        reporter: &ExecutorRecord,
        finished: &FinishedAttempt,
    ) -> (bool, Facts) {
        let executor = reporter.id;
        let Some(&(mut attempt)) = self.attempts_on(executor).get(&finished.attempt) else {
            let error = finished.error.clone().filter(|_| finished.outcome == ReportedOutcome::Failed);
            let log = finished.log.clone().or(error.as_ref().map(|_| String::new()));
            let late = log.map(|log| LateReport { attempt: finished.attempt, executor, error, log });
            return (false, late.map(|late| Fact::ReportedLate(Box::new(late))).into_iter().collect());
        };
        let (task, definition) = (attempt.task, self.definition(attempt.task, attempt.definition).clone());
        let (mut error, ran) = (finished.error.clone(), Duration::from_millis(finished.ran_ms.unwrap_or(0)));
        // One that was sent ahead began before the ledger heard of it.
        let unheard = Duration::from_millis(
            ran.as_millis().saturating_sub(self.now.since(attempt.started_at).as_millis()),
        );
        attempt.started_at = attempt.started_at - unheard.min(LONGEST_UNHEARD);
        let output = finished.output.filter(|output| is_valid(output, &definition));
        // The dataset or this partition may have been released while the task was being run again.
        let target = definition.dataset.as_ref().filter(|dataset| catalog.awaits(dataset, task.index));
        let object = finished.object.map(ObjectId).filter(|object| {
            target
                .zip(output)
                .is_some_and(|(dataset, it)| catalog.is_pushed(*object, (dataset, task.index), it.bytes))
        });
        let outcome = match finished.outcome {
            ReportedOutcome::Succeeded if definition.dataset.is_some() && output.is_none() => {
                error = Some("the executor reported success without a valid `output`".to_owned());
                AttemptOutcome::Failed
            }
            ReportedOutcome::Succeeded
                if reporter.pushes_output() && target.is_some() && object.is_none() =>
            {
                error = Some("the output that it pushed is not in the store".to_owned());
                AttemptOutcome::Interrupted
            }
            ReportedOutcome::Succeeded => AttemptOutcome::Succeeded,
            ReportedOutcome::Failed
                if definition.timeout.is_some_and(|t| self.now >= attempt.charged_from + t || ran >= t) =>
            {
                AttemptOutcome::TimedOut
            }
            ReportedOutcome::Failed => AttemptOutcome::Failed,
            ReportedOutcome::Interrupted => AttemptOutcome::Interrupted,
            ReportedOutcome::InputLost => AttemptOutcome::InputLost,
            ReportedOutcome::Unknown(word) => {
                error = Some(format!("the executor reported the unknown outcome {:?}", word.as_str()));
                AttemptOutcome::Failed
            }
        };
        if let (AttemptOutcome::Succeeded, Some(millis)) = (outcome, finished.ran_ms) {
            let pace = self.paces.entry((executor, task.job, task.stage)).or_default();
            (pace.tasks, pace.millis) = (pace.tasks + 1, pace.millis.saturating_add(millis));
        }
        let failed_output =
            finished.failed_output.as_ref().filter(|_| finished.outcome == ReportedOutcome::Failed);
        let failed_output = failed_output.and_then(FailedOutput::kept);
        let [peak_memory_bytes, cpu_ms] = [finished.peak_memory_bytes, finished.cpu_ms]
            .map(|amount| amount.filter(|amount| amount <= limits::MEMORY_BYTES.end()));
        let log = finished.log.clone();
        let closed =
            ClosedAttempt { attempt, outcome, error, log, output: failed_output, peak_memory_bytes, cpu_ms };
        if let (Some(lost), AttemptOutcome::InputLost) = (&finished.lost_input, outcome) {
            return (false, self.close(closed).then(self.await_holder(catalog, attempt, lost)));
        }

        let (mut counts, mut facts) = (false, Facts::none());
        if let (AttemptOutcome::Succeeded, Some(dataset), Some(output)) =
            (outcome, &definition.dataset, output)
        {
            counts = target.is_some();
            let Output { bytes, sha256, parts } = output;
            let content = Content { version: Some(attempt.id), bytes, sha256, parts };
            match object {
                Some(object) => facts.push(Fact::OutputPushed(object, content)),
                None if counts => {
                    facts.push(Fact::OutputWritten(CopyKey::new(dataset, task.index, executor), content))
                }
                None => self.recheck(task.job, task.stage, Some(task.index)),
            }
        }
        (counts, facts.then(self.end(closed, finished.try_elsewhere)))
    }

    /// Ends everything that an executor runs.
    pub fn end_attempts_on(&mut self, executor: ExecutorId, outcome: AttemptOutcome, error: &str) -> Facts {
        let attempts: Vec<_> = self.attempts_on(executor).values().copied().collect();
        attempts
            .into_iter()
            .map(|attempt| self.end_attempt(attempt, outcome, Some(error.to_owned())))
            .collect()
    }

    /// An attempt that is not listed as `running` is sent again, until it is too old for that to be a lost answer.
    pub fn lose_unlisted_attempts(&mut self, executor: &ExecutorRecord, running: &[AttemptId]) -> Facts {
        let attempts = self.attempts_on(executor.id).values();
        let mut old: Vec<_> =
            attempts.filter(|it| self.now > it.charged_from + executor.heartbeat_timeout).copied().collect();
        if !old.is_empty() {
            let listed: BTreeSet<_> = running.iter().collect();
            old.retain(|attempt| !listed.contains(&attempt.id));
        }
        let error = || Some(format!("executor {} no longer lists it", executor.name));
        old.into_iter().map(|attempt| self.end_attempt(attempt, AttemptOutcome::Lost, error())).collect()
    }

    pub(super) fn end_attempt(
        &mut self,
        attempt: OpenAttempt,
        outcome: AttemptOutcome,
        error: Option<String>,
    ) -> Facts {
        self.end(ClosedAttempt::new(attempt, outcome, error), false)
    }

    /// Their tasks wait again.
    pub(super) fn cancel_attempts(&mut self, is_chosen: impl Fn(TaskKey) -> bool) -> Facts {
        let attempts = Vec::from_iter(self.all_attempts().filter(|attempt| is_chosen(attempt.task)).copied());
        attempts
            .into_iter()
            .map(|attempt| self.end_attempt(attempt, AttemptOutcome::Cancelled, None))
            .collect()
    }

    fn end(&mut self, closed: ClosedAttempt, try_elsewhere: bool) -> Facts {
        let ClosedAttempt { attempt, outcome, .. } = closed;
        match outcome {
            AttemptOutcome::Succeeded => self.close(closed),
            AttemptOutcome::Cancelled => {
                let facts = self.close(closed);
                self.requeue(attempt.task, attempt.tries, Duration::ZERO);
                facts
            }
            _ => {
                let reason = closed.error.clone().unwrap_or_else(|| outcome.to_string());
                let has_log = closed.log.as_ref().is_some_and(|log| !log.is_empty());
                let failure = Failure { attempt, outcome, reason, has_log, try_elsewhere };
                self.close(closed).and(Fact::AttemptFailed(Box::new(failure)))
            }
        }
    }

    fn close(&mut self, closed: ClosedAttempt) -> Facts {
        let OpenAttempt { id, executor, task, .. } = closed.attempt;
        self.take_attempt(executor, id);
        let has_succeeded = closed.outcome == AttemptOutcome::Succeeded;
        self.edit_stage(task.job, task.stage).stop(task.index, has_succeeded);
        if has_succeeded {
            self.note_success(task);
        }
        self.tell_readers(task);
        self.note_news(task.job, task.stage);
        let computed =
            closed.cpu_ms.map(|millis| Fact::from(MetricEvent::Computed(Duration::from_millis(millis))));
        [Fact::AttemptClosed(Box::new(closed))].into_iter().chain(computed).collect()
    }

    pub(super) fn take_attempt(&mut self, executor: ExecutorId, id: AttemptId) {
        let attempts = self.attempts.entry(executor).or_default();
        attempts.remove(&id);
        if attempts.is_empty() {
            self.attempts.remove(&executor);
        }
    }

    /// Decides what becomes of a failed attempt's task. One that `must_move` uses up no attempt.
    pub fn retry_or_fail(&mut self, failure: Failure, executor_name: &str, must_move: bool) {
        let Failure {
            attempt: OpenAttempt { id, executor, task, tries, .. },
            outcome,
            mut reason,
            has_log,
            ..
        } = failure;
        if !reason.contains(&format!("executor {executor_name} ")) {
            reason += &format!(" (on executor {executor_name})");
        }
        // A pointer and not the log itself, which a viewer may not read.
        if has_log {
            reason += &format!("; see /attempts/{id}/log");
        }
        let mut tries = Tries { failed_on: tries.failed_on.and(executor), ..tries };
        if matches!(outcome, AttemptOutcome::Interrupted | AttemptOutcome::Lost | AttemptOutcome::InputLost) {
            return self.charge_interruption(task, tries, Duration::ZERO, &reason);
        }
        tries.failed_on.must_move = must_move;
        match must_move {
            true => self.requeue(task, tries, Duration::ZERO),
            false => self.charge_failure(task, tries, &reason, outcome == AttemptOutcome::TimedOut),
        }
    }

    pub(super) fn requeue(&mut self, task: TaskKey, tries: Tries, delay: Duration) {
        self.set_task(task, Some(TaskRecord::Requeued { tries, not_before: self.now + delay }));
    }

    pub(super) fn charge_interruption(&mut self, task: TaskKey, tries: Tries, delay: Duration, reason: &str) {
        let tries = Tries { interruptions: tries.interruptions + 1, ..tries };
        if tries.interruptions > FREE_INTERRUPTIONS {
            self.charge_failure(
                task,
                tries,
                &format!("interrupted {} times; {reason}", tries.interruptions),
                false,
            );
        } else {
            self.requeue(task, tries, delay);
        }
    }

    fn charge_failure(&mut self, task: TaskKey, tries: Tries, reason: &str, has_timed_out: bool) {
        let tries = Tries { failures: tries.failures + 1, ..tries };
        let definition = self.stage(task).definition();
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
        let tolerates_some = definition.tolerate.is_some();
        self.set_task(task, Some(TaskRecord::Failed { error: error.clone(), has_timed_out }));
        if self.job(task.job).record.on_failure == OnFailure::Stop && !tolerates_some {
            self.fail_job(task.job, error);
        }
    }
}

fn is_valid(output: &Output, definition: &StageDefinition) -> bool {
    let numbered = output.parts.and_then(|parts| parts.numbered());
    output.bytes <= limits::PARTITION_BYTES
        && output.parts.is_none_or(|parts| parts.fits(output.bytes))
        && numbered == definition.split.as_ref().map(|split| split.parts)
}
