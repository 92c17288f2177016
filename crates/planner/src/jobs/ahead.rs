//! Tasks that are sent to an executor before their turn, so that short ones do not wait for a round trip each.
//!
//! One that is sent ahead only ever takes the slot of a task of its own stage that has just succeeded there. So it
//! changes neither how many tasks run on the executor nor how many of its job do. The executor does that at once, and
//! the ledger does the same when it hears of the success.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{AttemptId, Duration, ExecutorId, JobId, Time};
use slackwater_records::{MetricEvent, SentAhead, TaskKey, TaskRecord, Tries};

use super::{Jobs, ReadyTask, stage::TaskStatus};
use crate::{facts::Facts, group::Shift};

/// One that has waited this long is stuck behind a task that was not short after all.
const PATIENCE: Duration = Duration::from_secs(1);

/// Those on one executor, in the order in which they were sent.
pub type Ahead = BTreeMap<AttemptId, TaskKey>;

/// The tasks of one stage that one executor has just reported as succeeded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub tasks: u64,
    pub millis: u64,
}

/// By executor, job and stage.
pub type Paces = BTreeMap<(ExecutorId, JobId, u32), Pace>;

impl Jobs {
    pub fn ahead_on(&self, executor: ExecutorId) -> impl ExactSizeIterator<Item = (TaskKey, SentAhead)> {
        static NONE: Ahead = Ahead::new();
        self.ahead.get(&executor).unwrap_or(&NONE).values().map(|task| (*task, self.sent(*task)))
    }

    pub fn executors_with_ahead(&self) -> impl Iterator<Item = ExecutorId> {
        self.ahead.keys().copied()
    }

    pub fn is_ahead(&self, executor: ExecutorId, attempt: &AttemptId) -> bool {
        self.find_ahead(executor, attempt).is_some()
    }

    fn find_ahead(&self, executor: ExecutorId, attempt: &AttemptId) -> Option<TaskKey> {
        self.ahead.get(&executor)?.get(attempt).copied()
    }

    fn sent(&self, task: TaskKey) -> SentAhead {
        self.stage(task).sent_ahead(task.index).expect("only tasks that are sent ahead are listed")
    }

    pub fn take_paces(&mut self) -> Paces {
        std::mem::take(&mut self.paces)
    }

    /// Sends up to `most` of a stage's next tasks. It stops at one that has failed before, which needs a placement.
    pub fn send_ahead(
        &mut self,
        (executor, job, stage): (ExecutorId, JobId, u32),
        most: usize,
        mut new_id: impl FnMut() -> AttemptId,
    ) -> Facts {
        let mut count = 0;
        while count < most {
            let next = self.job(job).stage(stage).ready_tasks().next();
            let Some(ReadyTask { index, .. }) = next.filter(|ready| ready.tries == Tries::default()) else {
                break;
            };
            let definition = self.job(job).stage(stage).definition().number;
            let sent =
                SentAhead { attempt: new_id(), executor, since: self.now, is_recalled: false, definition };
            self.set_task(TaskKey { job, stage, index }, Some(TaskRecord::SentAhead(sent)));
            self.edit_stage(job, stage).reach(index);
            count += 1;
        }
        self.reindex(job);
        if count == 0 { Facts::none() } else { Facts::of(MetricEvent::SentAhead(count as u32)) }
    }

    /// Gives the slot of `ended` to the task that its executor has `begun` in its place, or else that it `may_start`.
    pub fn pass_slot_on(
        &mut self,
        executor: ExecutorId,
        ended: TaskKey,
        begun: &BTreeSet<AttemptId>,
        may_start: bool,
    ) -> Facts {
        if self.stage(ended).status(ended.index) != TaskStatus::Succeeded {
            return Facts::none();
        }
        let may_start = may_start && self.job(ended.job).may_start_tasks();
        let alike =
            || self.ahead_on(executor).filter(|(task, _)| (task.job, task.stage) == (ended.job, ended.stage));
        let heir = (alike().find(|(_, sent)| begun.contains(&sent.attempt)))
            .or_else(|| alike().find(|(_, sent)| may_start && !sent.is_recalled));
        heir.map(|(_, sent)| self.open_ahead(executor, sent.attempt)).unwrap_or_default()
    }

    /// It does nothing unless `attempt` is one that was sent ahead.
    pub fn open_ahead(&mut self, executor: ExecutorId, attempt: AttemptId) -> Facts {
        let Some(task) = self.find_ahead(executor, &attempt) else { return Facts::none() };
        self.open_attempt(
            attempt,
            task,
            ReadyTask { index: task.index, tries: Tries::default(), due_at: None },
            executor,
        )
    }

    /// It may have begun meanwhile, so it stays its executor's until that gives it back.
    pub fn recall(&mut self, task: TaskKey) {
        let sent = SentAhead { since: self.now, is_recalled: true, ..self.sent(task) };
        self.set_task(task, Some(TaskRecord::SentAhead(sent)));
    }

    pub(super) fn recall_all_of(&mut self, job: JobId, stage: u32) {
        for task in Vec::from_iter(self.all_ahead().filter(|task| (task.job, task.stage) == (job, stage))) {
            self.recall(task);
        }
    }

    /// It never ran, and so leaves no attempt.
    pub fn take_back(&mut self, executor: ExecutorId, attempt: &AttemptId) -> Facts {
        let Some(task) = self.find_ahead(executor, attempt) else { return Facts::none() };
        self.requeue(task, Tries::default(), Duration::ZERO);
        Facts::of(MetricEvent::TakenBack)
    }

    /// It may have run, and even have killed its executor. Counted as interrupted, it is not sent ahead again.
    pub fn lose_ahead(&mut self, task: TaskKey) {
        self.requeue(task, Tries { interruptions: 1, ..Tries::default() }, Duration::ZERO);
    }

    pub fn lose_ahead_on(&mut self, executor: ExecutorId) {
        Vec::from_iter(self.ahead_on(executor)).into_iter().for_each(|(task, _)| self.lose_ahead(task));
    }

    pub(super) fn drop_ahead_of(&mut self, job: JobId) {
        for task in Vec::from_iter(self.all_ahead().filter(|task| task.job == job)) {
            self.requeue(task, Tries::default(), Duration::ZERO);
        }
    }

    fn all_ahead(&self) -> impl Iterator<Item = TaskKey> {
        self.ahead.values().flat_map(Ahead::values).copied()
    }

    pub fn is_stuck(&self, sent: SentAhead) -> bool {
        sent.since + PATIENCE <= self.now
    }

    /// When the first on each executor would count as stuck.
    pub(super) fn ahead_deadlines(&self) -> impl Iterator<Item = Time> {
        let first = |executor| self.ahead_on(executor).find(|(_, sent)| !sent.is_recalled);
        self.executors_with_ahead().filter_map(first).map(|(_, sent)| sent.since + PATIENCE)
    }

    pub(super) fn move_ahead_deadlines(&mut self, shift: Shift) {
        for task in Vec::from_iter(self.all_ahead()) {
            let sent = self.sent(task);
            self.set_task(task, Some(TaskRecord::SentAhead(SentAhead { since: shift(sent.since), ..sent })));
        }
    }

    /// To be called just before a task's row becomes `new`.
    pub(super) fn index_ahead(&mut self, task: TaskKey, new: Option<&TaskRecord>) {
        if let Some(old) = self.stage(task).sent_ahead(task.index) {
            let ahead = self.ahead.entry(old.executor).or_default();
            ahead.remove(&old.attempt);
            if ahead.is_empty() {
                self.ahead.remove(&old.executor);
            }
        }
        if let Some(TaskRecord::SentAhead(new)) = new {
            self.ahead.entry(new.executor).or_default().insert(new.attempt, task);
        }
    }
}
