//! A stage, which answers every question about the state and readiness of its tasks.
//!
//! A task has a row only while it is out of the ordinary: requeued, waiting for a holder, sent ahead, failed or skipped.
//! Of the rest, one with an open attempt is running, those below the cursor have succeeded, and the others have not started.
//! One that the cursor passes because it lacks its input is given a row like a requeued one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use slackwater_model::{DatasetId, Time, limits};
use slackwater_records::{SentAhead, StageDefinition, StageInput, StageProgress, TaskRecord, Tries, Wait};

use super::flow::Flow;
use crate::index::set_member;

/// Of a stage's requeued tasks, so many are tried. If none of them has anywhere to go, hardly another has.
const REQUEUED_TRIED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskStatus {
    Waiting,
    Running,
    Succeeded,
    Failed,
    Skipped,
}

/// A task that could start now.
#[derive(Clone, Copy, Debug)]
pub struct ReadyTask {
    pub index: u32,
    pub tries: Tries,
    /// When its back-off ended, if it was requeued.
    pub due_at: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Stage {
    definition: Arc<StageDefinition>,
    progress: StageProgress,
    rows: BTreeMap<u32, TaskRecord>,
    running: BTreeSet<u32>,
    /// The requeued ones among `rows` that have their input, by when they may start.
    queue: BTreeSet<(Time, u32)>,
    /// So many of those could start at `counted_at`.
    due_count: u32,
    counted_at: Time,
    /// The ones among `rows` that wait to hear of an input.
    awaiting_holders: BTreeSet<u32>,
    /// How many of `rows` are sent ahead.
    ahead_count: u32,
    /// A digest of which among `rows` have failed or were skipped; 0 for none.
    gaps: u64,
    /// Tasks whose own partition is being made, or will not be.
    without_input: BTreeSet<u32>,
    /// Those of them that have no row, and those that are requeued.
    held: BTreeSet<u32>,
    parked: BTreeSet<u32>,
    flow: Flow,
}

impl Stage {
    pub(super) fn new(definition: Arc<StageDefinition>, progress: StageProgress) -> Self {
        Self {
            definition,
            progress,
            rows: BTreeMap::new(),
            running: BTreeSet::new(),
            queue: BTreeSet::new(),
            due_count: 0,
            counted_at: Time::EPOCH,
            awaiting_holders: BTreeSet::new(),
            ahead_count: 0,
            gaps: 0,
            without_input: BTreeSet::new(),
            held: BTreeSet::new(),
            parked: BTreeSet::new(),
            flow: Flow::FREE,
        }
    }

    pub fn definition(&self) -> &Arc<StageDefinition> {
        &self.definition
    }

    pub fn progress(&self) -> &StageProgress {
        &self.progress
    }

    /// Its own, and those of its tasks and open attempts.
    pub(super) fn row_count(&self) -> usize {
        1 + self.rows.len() + self.running.len()
    }

    pub fn output(&self) -> Option<&DatasetId> {
        self.definition.dataset.as_ref()
    }

    pub fn inputs(&self) -> &[StageInput] {
        &self.definition.inputs
    }

    pub(super) fn outside_inputs(&self) -> impl Iterator<Item = &DatasetId> {
        self.definition.outside_inputs()
    }

    pub(super) fn status(&self, index: u32) -> TaskStatus {
        match self.rows.get(&index) {
            Some(
                TaskRecord::Requeued { .. } | TaskRecord::AwaitingHolder { .. } | TaskRecord::SentAhead(_),
            ) => TaskStatus::Waiting,
            Some(TaskRecord::Failed { .. }) => TaskStatus::Failed,
            Some(TaskRecord::Skipped { .. }) => TaskStatus::Skipped,
            None if self.running.contains(&index) => TaskStatus::Running,
            None if self.was_reached(index) => TaskStatus::Succeeded,
            None => TaskStatus::Waiting,
        }
    }

    /// Whether the task has had its turn in the stage's order, so that only a row can make it wait again.
    pub(super) fn was_reached(&self, index: u32) -> bool {
        index < self.progress.cursor
    }

    pub(super) fn succeeded(&self) -> impl Iterator<Item = u32> {
        (0..self.progress.cursor).filter(|index| self.status(*index) == TaskStatus::Succeeded)
    }

    pub(super) fn rows(&self) -> &BTreeMap<u32, TaskRecord> {
        &self.rows
    }

    pub(super) fn awaiting_holders(&self) -> impl Iterator<Item = (u32, &TaskRecord)> {
        self.awaiting_holders.iter().map(|index| (*index, &self.rows[index]))
    }

    /// Some of the tasks that could start, in the order in which to try them: requeued ones first.
    pub fn ready_tasks(&self) -> impl Iterator<Item = ReadyTask> {
        let requeued = self.due().take(REQUEUED_TRIED).filter_map(|(at, index)| match self.rows[&index] {
            TaskRecord::Requeued { tries, .. } => Some(ReadyTask { index, tries, due_at: Some(at) }),
            _ => None,
        });
        let never_started = (self.progress.cursor..self.progress.total)
            .filter(|index| !self.rows.contains_key(index) && !self.held.contains(index))
            .take(self.startable().min(1) as usize);
        requeued.chain(never_started.map(|index| ReadyTask { index, tries: Tries::default(), due_at: None }))
    }

    pub(super) fn sent_ahead(&self, index: u32) -> Option<SentAhead> {
        if let TaskRecord::SentAhead(sent) = self.rows.get(&index)? { Some(*sent) } else { None }
    }

    pub(super) fn busy_slots(&self) -> u64 {
        u64::from(self.progress.running) * u64::from(self.definition.resources.slots())
    }

    pub(super) fn ahead_count(&self) -> u32 {
        self.ahead_count
    }

    /// Since when its tasks that have never started have been ready.
    pub(super) fn ready_since(&self) -> Option<Time> {
        self.progress.ready_at.map(|at| self.progress.refilled_at.map_or(at, |refilled| refilled.max(at)))
    }

    /// When it fails for having been left open. Not while a task runs, whose end is news.
    pub(super) fn given_up_on_at(&self) -> Option<Time> {
        let StageProgress { is_open, running, news_at, .. } = self.progress;
        Some(news_at.filter(|_| is_open && running == 0)? + self.definition.open_timeout?)
    }

    pub(super) fn grow(&mut self, total: u32, is_open: bool, now: Time) {
        if self.unstarted() == 0 {
            self.note_refill(now);
        }
        (self.progress.total, self.progress.is_open) = (total, is_open);
    }

    pub(super) fn note_refill(&mut self, now: Time) {
        self.progress.refilled_at = Some(now);
    }

    pub fn ready_count(&self) -> u32 {
        self.startable() + self.due_count
    }

    pub(super) fn waiting_since(&self) -> Option<Time> {
        let unstarted = self.ready_since().filter(|_| self.startable() > 0);
        unstarted.into_iter().chain(self.due().next().map(|(at, _)| at)).min()
    }

    pub(super) fn next_retry_at(&self) -> Option<Time> {
        self.delayed().next()
    }

    /// Tasks that have failed or were skipped.
    pub(super) fn given_up(&self) -> u32 {
        self.progress.failed + self.progress.skipped
    }

    pub(super) fn gaps(&self) -> u64 {
        self.gaps
    }

    /// A share of an open stage is only known once that is closed.
    pub(super) fn has_too_many_failures(&self) -> bool {
        let StageProgress { failed, total, is_open, .. } = self.progress;
        let total = if is_open { limits::TASKS } else { total };
        failed > self.definition.tolerate.map_or(0, |tolerance| tolerance.of(total))
    }

    pub(super) fn has_waiting_tasks(&self) -> bool {
        self.waiting_count() > 0
    }

    pub(super) fn waiting_count(&self) -> u32 {
        let StageProgress { total, running, succeeded, is_blocked, .. } = self.progress;
        if is_blocked { 0 } else { total - running - succeeded - self.given_up() }
    }

    pub(super) fn delayed_count(&self) -> u32 {
        self.queue.len() as u32 - self.due_count
    }

    /// Those that could start, were it not so far ahead of a reader.
    pub(super) fn held_back_count(&self) -> u32 {
        self.flow.lagging_reader.map_or(0, |_| self.unstarted_with_input())
    }

    /// What the first of its waiting tasks waits for, if its job lets it start. `None` for its own partition.
    pub(super) fn own_wait(&self) -> Option<Wait> {
        Some(match self.queue.first().map(|(_, index)| &self.rows[index]) {
            _ if self.startable() + self.ahead_count > 0 => Wait::Slot,
            Some(task @ TaskRecord::Requeued { tries, .. }) => Wait::of_task(task, self.counted_at)
                .unwrap_or(if tries.failed_on.is_empty() { Wait::Slot } else { Wait::SlotElsewhere }),
            _ if !self.awaiting_holders.is_empty() => Wait::Holder,
            _ => Wait::Reader { position: self.flow.lagging_reader? },
        })
    }

    /// Whether it has nothing running and nothing that could still run.
    pub fn is_settled(&self) -> bool {
        self.is_idle() && (!self.progress.is_open || self.progress.is_blocked)
    }

    /// The same, but for tasks that it may yet gain.
    pub(super) fn is_idle(&self) -> bool {
        self.progress.running == 0 && !self.has_waiting_tasks()
    }

    pub fn has_succeeded(&self) -> bool {
        !self.progress.is_open && self.progress.succeeded == self.progress.total
    }

    /// Tasks that have never started, and are not skipped.
    fn unstarted(&self) -> u32 {
        let StageProgress { total, running, succeeded, .. } = self.progress;
        total - succeeded - running - self.rows.len() as u32
    }

    fn unstarted_with_input(&self) -> u32 {
        let StageProgress { cursor, total, .. } = self.progress;
        let end = self.flow.inputs_begun.clamp(cursor, total);
        // Each range that is counted here is nearly always empty.
        let beyond = total - end - self.rows.range(end..).count() as u32;
        let held = self.held.len() - self.held.range(..cursor).count() - self.held.range(end..).count();
        self.unstarted() - beyond - held as u32
    }

    fn startable(&self) -> u32 {
        if self.flow.lagging_reader.is_some() { 0 } else { self.unstarted_with_input() }
    }

    /// Whether a task that has had its turn, or was skipped, is yet to succeed.
    pub(super) fn is_outstanding(&self, index: u32) -> bool {
        self.running.contains(&index) || self.rows.contains_key(&index)
    }

    /// The waiting tasks whose own partition is being made, or will not be.
    pub(super) fn awaiting_input(&self) -> impl Iterator<Item = u32> {
        let unstarted = self.held.range(self.progress.cursor..);
        unstarted.chain(&self.parked).copied()
    }

    /// The tasks that the cursor would pass on its way to `index`.
    pub(super) fn held_before(&self, index: u32) -> Vec<u32> {
        self.held.range(self.progress.cursor.min(index)..index).copied().collect()
    }

    pub(super) fn set_has_input(&mut self, index: u32, has_input: bool) {
        self.list(index, false);
        set_member(&mut self.without_input, &index, !has_input);
        self.list(index, true);
    }

    pub(super) fn set_flow(&mut self, flow: Flow) {
        self.flow = flow;
    }

    /// Requeued tasks whose back-off is over, each with the time since when.
    fn due(&self) -> impl Iterator<Item = (Time, u32)> {
        self.queue.range(..=(self.counted_at, u32::MAX)).copied()
    }

    fn delayed(&self) -> impl Iterator<Item = Time> {
        self.queue.range((self.counted_at, u32::MAX)..).map(|(at, _)| *at)
    }

    /// Moves on to `now`, looking only at the tasks whose back-off has ended since the last time.
    pub(super) fn count_due(&mut self, now: Time) {
        if now < self.counted_at {
            (self.due_count, self.counted_at) = (0, Time::EPOCH);
        }
        self.due_count += self.delayed().take_while(|at| *at <= now).count() as u32;
        self.counted_at = now;
    }

    /// Its row must be gone.
    pub(super) fn start(&mut self, index: u32, now: Time) {
        let progress = &mut self.progress;
        progress.last_started_at = Some(now);
        progress.started_at.get_or_insert(now);
        progress.running += 1;
        self.running.insert(index);
        self.reach(index);
    }

    pub(super) fn reach(&mut self, index: u32) {
        self.progress.cursor = self.progress.cursor.max(index + 1);
    }

    /// Unless it `has_succeeded`, it must be given a row next.
    pub(super) fn stop(&mut self, index: u32, has_succeeded: bool) {
        self.running.remove(&index);
        self.progress.running -= 1;
        self.progress.succeeded += u32::from(has_succeeded);
    }

    /// One that had succeeded is about to be requeued.
    pub(super) fn withdraw_success(&mut self) {
        self.progress.succeeded -= 1;
    }

    /// Returns whether there is a row to save or to delete.
    pub(super) fn set_task(&mut self, index: u32, task: Option<TaskRecord>) -> bool {
        for (record, step) in [(self.rows.get(&index), -1), (task.as_ref(), 1)] {
            let counter = match record {
                Some(TaskRecord::Failed { .. }) => &mut self.progress.failed,
                Some(TaskRecord::Skipped { .. }) => &mut self.progress.skipped,
                _ => continue,
            };
            *counter = counter.saturating_add_signed(step);
        }
        let has_row = task.is_some() || self.rows.contains_key(&index);
        self.restore_task(index, task);
        has_row
    }

    /// As if no task had started. None may be running, or have a row unless it is skipped.
    pub(super) fn rewind(&mut self) {
        let progress = &mut self.progress;
        (progress.cursor, progress.succeeded) = (0, 0);
        (progress.ready_at, progress.started_at, progress.finished_at) = (None, None, None);
    }

    pub(super) fn set_definition(&mut self, definition: Arc<StageDefinition>) {
        self.definition = definition;
    }

    pub(super) fn set_blocked(&mut self, is_blocked: bool) {
        self.progress.is_blocked = is_blocked;
    }

    /// For a change of its times, and for one that is saved already.
    pub(super) fn set_progress(&mut self, progress: StageProgress) {
        self.progress = progress;
    }

    /// Takes in a row that its progress counts already.
    pub(super) fn restore_task(&mut self, index: u32, task: Option<TaskRecord>) {
        self.list(index, false);
        match task {
            Some(task) => self.rows.insert(index, task),
            None => self.rows.remove(&index),
        };
        self.list(index, true);
    }

    /// Enters a task in whatever follows from its row and its input, or takes it out.
    fn list(&mut self, index: u32, is_in: bool) {
        let (has_input, step) = (!self.without_input.contains(&index), if is_in { 1 } else { -1 });
        match self.rows.get(&index) {
            None if has_input => {}
            None => set_member(&mut self.held, &index, is_in),
            Some(&TaskRecord::Requeued { not_before, .. }) if has_input => {
                set_member(&mut self.queue, &(not_before, index), is_in);
                if not_before <= self.counted_at {
                    self.due_count = self.due_count.saturating_add_signed(step);
                }
            }
            Some(TaskRecord::Requeued { .. }) => set_member(&mut self.parked, &index, is_in),
            Some(TaskRecord::AwaitingHolder { .. }) => set_member(&mut self.awaiting_holders, &index, is_in),
            Some(TaskRecord::SentAhead(_)) => self.ahead_count = self.ahead_count.saturating_add_signed(step),
            Some(TaskRecord::Failed { .. } | TaskRecord::Skipped { .. }) => self.gaps ^= digest(index),
        }
    }

    /// The same for an attempt.
    pub(super) fn restore_running(&mut self, index: u32, is_running: bool) {
        set_member(&mut self.running, &index, is_running);
    }
}

/// Sums of these are stored, so it must never change, as the standard library's hash may.
fn digest(index: u32) -> u64 {
    let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(u64::from(index) + 1)))
}
