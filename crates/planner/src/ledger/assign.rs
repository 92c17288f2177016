//! Which task starts where.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use slackwater_model::{
    AttemptId, ExecutorId, ExecutorState, InputMode, JobId, JobState, SyncRequest, Time,
    records::{OpenAttempt, Tally, TaskKey, TaskRecord, Tries},
};

use super::{
    Ledger,
    state::{Job, Stage},
};

/// Tasks that have lost this many executors no longer share one, so that a task that kills its
/// executor does not take the same neighbours down with it until they fail too.
const SUSPECT_AFTER_INTERRUPTIONS: u32 = 3;

/// Executors that can be told to start something, oldest first, with their free slots.
type FreeSlots = BTreeMap<ExecutorId, usize>;

impl Ledger {
    pub(super) fn assign(&mut self, listening: &BTreeMap<ExecutorId, &SyncRequest>) {
        if self.settings.paused || self.jobs.is_empty() {
            return;
        }
        let mut free = self.free_slots(listening);
        if free.is_empty() {
            return;
        }
        let running_jobs = self.jobs.values().filter(|job| job.record.state == JobState::Running);
        let mut turns: BinaryHeap<_> =
            running_jobs.filter_map(|job| turn(job, job.runnable(self.now))).collect();
        while let Some(Turn { job: Reverse(job), runnable, .. }) = turns.pop() {
            let Some((task, tries, executor)) = self.next_placement(&self.jobs[&job], &free) else {
                continue;
            };
            self.open_attempt(task, tries, executor);
            free.entry(executor).and_modify(|slots| *slots -= 1);
            if free[&executor] == 0 {
                free.remove(&executor);
            }
            if free.is_empty() {
                return;
            }
            turns.extend(turn(&self.jobs[&job], runnable - 1));
        }
    }

    fn free_slots(&self, listening: &BTreeMap<ExecutorId, &SyncRequest>) -> FreeSlots {
        let free = listening.iter().filter_map(|(id, sync)| {
            let executor = self
                .executors
                .get(id)
                .filter(|e| e.record.state == ExecutorState::Active && e.record.seq == sync.seq)?;
            // A cancelled attempt has its slot until its process is dead.
            let dying =
                sync.running.iter().filter(|attempt| !executor.attempts.contains_key(attempt)).count();
            let slots = (executor.record.slots as usize).saturating_sub(executor.attempts.len() + dying);
            (slots > 0).then_some((*id, slots))
        });
        free.collect()
    }

    /// The job's first runnable task that has somewhere to go: earlier stages and requeued tasks first.
    fn next_placement(&self, job: &Job, free: &FreeSlots) -> Option<(TaskKey, Tries, ExecutorId)> {
        let mut open = (0..).zip(&job.stages).filter(|(_, stage)| job.is_open(stage));
        open.find_map(|(position, stage)| {
            let never_started =
                (stage.progress.cursor..stage.definition.total).filter(|i| !stage.tasks.contains_key(i));
            stage.due(self.now).chain(never_started.take(1)).find_map(|index| {
                let tries = match stage.tasks.get(&index) {
                    Some(TaskRecord::Requeued { tries, .. }) => *tries,
                    _ => Tries::default(),
                };
                let executor = self.place(stage, index, tries, free)?;
                Some((TaskKey { job: job.record.id, stage: position, index }, tries, executor))
            })
        })
    }

    /// The executor that holds most of the task's input, or else the oldest, so that the surplus goes idle.
    fn place(&self, stage: &Stage, index: u32, tries: Tries, free: &FreeSlots) -> Option<ExecutorId> {
        let is_suspect = |tries: Tries| tries.interruptions >= SUSPECT_AFTER_INTERRUPTIONS;
        let mut fitting = free.keys().copied().filter(|id| {
            let executor = &self.executors[id];
            let lacks_disk = stage.definition.dataset.is_some() && executor.is_short_of_disk();
            let has_rival =
                is_suspect(tries) && executor.attempts.values().any(|other| is_suspect(other.tries));
            !lacks_disk && !has_rival
        });
        if stage.definition.inputs.is_empty() {
            return fitting.next();
        }
        fitting.min_by_key(|id| Reverse(self.input_held(stage, index, *id)))
    }

    /// How much of a task's input an executor holds. Each partition counts, even an empty one.
    fn input_held(&self, stage: &Stage, index: u32, executor: ExecutorId) -> u64 {
        let held = stage.definition.inputs.iter().filter_map(|input| {
            let holding = self.executors[&executor].holdings.get(&input.dataset)?;
            match input.mode {
                InputMode::All => Some(holding.bytes + holding.indexes.len() as u64),
                InputMode::Each if holding.indexes.contains(&index) => {
                    Some(self.datasets[&input.dataset].partitions[&index].content.bytes + 1)
                }
                InputMode::Each => None,
            }
        });
        held.sum()
    }

    fn open_attempt(&mut self, task: TaskKey, tries: Tries, executor: ExecutorId) {
        let id = AttemptId(self.new_id());
        let ready_at = match self.stage(task).tasks.get(&task.index) {
            Some(TaskRecord::Requeued { not_before, .. }) => Some(*not_before),
            _ => self.stage(task).progress.ready_at,
        };
        self.changes.tallies.extend(ready_at.map(|at| Tally::Waited(self.now.since(at))));
        self.set_task(task, None);
        let now = self.now;
        let progress = &mut self.stage_mut(task).progress;
        progress.last_started_at = Some(now);
        progress.started_at.get_or_insert(now);
        progress.cursor = progress.cursor.max(task.index + 1);
        progress.running += 1;

        let attempt = OpenAttempt { id, executor, task, tries, started_at: self.now, charged_from: self.now };
        let executor = self.executors.edit(&executor);
        executor.record.has_worked = true;
        executor.attempts.insert(id, attempt);
        self.changes.opened.push(attempt);
        self.is_stirred = true;
    }
}

/// A job's place in the queue. The fields are compared in this order, and the greatest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    priority: i32,
    running: Reverse<u32>,
    /// Without this, the oldest job would win every tie and keep a lone slot to itself.
    last_started_at: Reverse<Option<Time>>,
    job: Reverse<JobId>,
    runnable: u32,
}

fn turn(job: &Job, runnable: u32) -> Option<Turn> {
    (runnable > 0).then(|| Turn {
        priority: job.record.priority,
        running: Reverse(job.running()),
        last_started_at: Reverse(job.stages.iter().filter_map(|stage| stage.progress.last_started_at).max()),
        job: Reverse(job.record.id),
        runnable,
    })
}
