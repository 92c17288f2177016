//! How many tasks to send ahead to an executor, and when to take them back.

use std::{cell::LazyCell, collections::BTreeMap};

use slackwater_model::{ExecutorId, ExecutorState, JobId, limits};
use slackwater_records::{Capability, ExecutorRecord, OpenAttempt, TaskKey};

use super::View;
use crate::{
    fleet::Standing,
    jobs::{Pace, Stage},
};

/// Each slot gets about this much work ahead. Its executor reports three times as often.
const AHEAD_MILLIS: u64 = 300;
/// A smaller stage would gain little, and is better placed task by task.
const FEWEST_TASKS: u32 = if cfg!(test) { 4 } else { 64 };
/// So many for each success, so that one short task among long ones costs little.
const GROWTH: u64 = 4;

impl View<'_> {
    /// For an executor that has just finished some tasks of a stage at this `pace`.
    pub fn room_ahead(self, (id, job, position): (ExecutorId, JobId, u32), pace: Pace) -> usize {
        let per_slot = AHEAD_MILLIS / (pace.millis / pace.tasks).max(1);
        let Some(executor) = self.fleet.get(id).filter(|it| per_slot > 0 && it.can(Capability::Ahead)) else {
            return 0;
        };
        let stage = self.jobs.job(job).stage(position);
        // A task takes the place of another, which may have been started with other resources.
        let is_as_large = |open: &OpenAttempt| {
            (open.task.job, open.task.stage) != (job, position)
                || self.jobs.definition(open.task, open.definition).resources == stage.definition().resources
        };
        let is_able = stage.definition().needs().all(|need| executor.can(need))
            && (stage.definition().earlier.is_empty() || self.jobs.attempts_on(id).values().all(is_as_large))
            && (executor.pool.is_none()
                || self.kinds().may_use(self.group.pool_of(executor), &stage.definition().resources));
        let is_suited = is_able && stage.inputs().is_empty() && stage.progress().total >= FEWEST_TASKS;
        if !is_suited
            || !self.may_hold_ahead(executor, job, stage)
            || !self.jobs.keeps_its_slots(job, position)
            || self.must_yield_slots(job)
        {
            return 0;
        }
        let own =
            Vec::from_iter(self.jobs.ahead_on(id).filter(|(it, _)| (it.job, it.stage) == (job, position)));
        if own.iter().any(|(_, sent)| sent.is_recalled) {
            return 0;
        }
        let slots = self.tasks_of(id, job, position);
        let bounds = [
            (slots * per_slot).saturating_sub(own.len() as u64),
            GROWTH * pace.tasks,
            // Its share of what is left.
            u64::from(stage.ready_count()) * slots / u64::from(stage.progress().running.max(1)),
            limits::AHEAD_PER_EXECUTOR.saturating_sub(self.jobs.ahead_on(id).len()) as u64,
            (limits::ANSWER_BYTES / stage.definition().task_bytes.max(1)).saturating_sub(own.len()) as u64,
        ];
        bounds.into_iter().min().unwrap_or(0) as usize
    }

    /// The tasks that should not wait where they are.
    pub fn recalls(self) -> Vec<TaskKey> {
        let has_idle_slot = LazyCell::new(|| {
            let is_free = |it: &ExecutorRecord| self.jobs.slots_taken_on(it.id) < it.slots;
            self.fleet.iter().any(|it| is_free(it) && self.is_fit(it) && !self.is_short_of_disk(it))
        });
        let mut recalls = Vec::new();
        for id in self.jobs.executors_with_ahead() {
            let mut by_stage = BTreeMap::<_, Vec<_>>::new();
            for (task, sent) in self.jobs.ahead_on(id) {
                by_stage.entry((task.job, task.stage)).or_default().push((task, sent));
            }
            for ((job, position), mut queue) in by_stage {
                let (stage, all) = (self.jobs.job(job).stage(position), queue.len());
                queue.retain(|(_, sent)| !sent.is_recalled);
                let may_stay = self.may_hold_ahead(&self.fleet[id], job, stage)
                    && self.tasks_of(id, job, position) > 0
                    && !queue.first().is_some_and(|(_, sent)| self.jobs.is_stuck(*sent));
                let may_spread =
                    !self.jobs.job(job).is_full() && self.fits_cap(self.jobs.job(job).owner(), stage);
                let is_wanted = stage.ready_count() == 0 && may_spread && queue.len() == all;
                let kept = match may_stay {
                    true if is_wanted && *has_idle_slot => all / 2,
                    true => all,
                    false => 0,
                };
                recalls.extend(queue.into_iter().skip(kept).map(|(task, _)| task));
            }
        }
        recalls
    }

    /// Those that their executor has neither given back nor begun, though it has had as long as for a heartbeat.
    pub fn ignored_recalls(self) -> Vec<TaskKey> {
        let all = self.jobs.executors_with_ahead().flat_map(|id| self.jobs.ahead_on(id));
        let ignored = all.filter(|(_, it)| {
            it.is_recalled && it.since + self.fleet[it.executor].heartbeat_timeout < self.group.now
        });
        ignored.map(|(task, _)| task).collect()
    }

    fn may_hold_ahead(self, executor: &ExecutorRecord, job: JobId, stage: &Stage) -> bool {
        let lacks_room = || {
            self.is_short_of_disk(executor)
                || (self.must_await_data_check(executor) && self.fleet.has_sound_holder())
        };
        let must_give_way = || {
            self.jobs.job(job).is_overfull()
                || self.room_of(self.jobs.job(job).owner()) < 0
                || self.is_outranked(job)
        };
        !self.group.settings.paused
            && self.is_fit(executor)
            && self.has_time_for(executor, stage.definition().timeout)
            && self.jobs.job(job).may_start_tasks()
            && !must_give_way()
            && !(stage.output().is_some() && lacks_room())
    }

    pub(super) fn is_fit(self, executor: &ExecutorRecord) -> bool {
        executor.state == ExecutorState::Active && self.standing(executor) == Standing::Good
    }

    pub(super) fn tasks_of(self, executor: ExecutorId, job: JobId, position: u32) -> u64 {
        let attempts = self.jobs.attempts_on(executor).values();
        attempts.filter(|it| (it.task.job, it.task.stage) == (job, position)).count() as u64
    }
}
