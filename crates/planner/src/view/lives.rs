//! Executors with a time limit: which tasks they can still finish, and when they make way.

use slackwater_model::{Duration, ExecutorState, Resources, words::span};
use slackwater_records::{ExecutorRecord, Life, StageDefinition};

use super::View;
use crate::scaling::Ending;

/// Neither the last drain nor the early launch of a successor takes more than one part in so many of a life.
const PARTS_OF_LIFE: u64 = 4;
/// One part in so many of the last drain is kept for moving what the last tasks write.
const PARTS_OF_DRAIN: u64 = 3;
const LONGEST_RESERVE: Duration = Duration::from_mins(5);
/// What a task's timeout must leave of an allocation, for its start and its reserve.
const LONGEST_OVERHEAD: Duration = Duration::from_mins(15);

impl View<'_> {
    fn last_drain(self, executor: &ExecutorRecord, life: Life) -> Duration {
        self.group.policy_of(executor).drain_timeout.min(life.length / PARTS_OF_LIFE)
    }

    fn reserve(self, executor: &ExecutorRecord, life: Life) -> Duration {
        (self.last_drain(executor, life) / PARTS_OF_DRAIN).min(LONGEST_RESERVE)
    }

    /// The timeout that it had time for when it registered.
    fn longest_task(self, executor: &ExecutorRecord) -> Option<Duration> {
        let life = executor.life?;
        Some(Duration::from_millis(life.length.as_millis() - self.reserve(executor, life).as_millis()))
    }

    /// Why a stage can never run, if all of `executors` came too late for it and so would their successors.
    pub(super) fn why_never_in_time<'e>(
        self,
        stage: &StageDefinition,
        executors: impl Iterator<Item = &'e ExecutorRecord>,
    ) -> Option<String> {
        let (timeout, mut longest) = (stage.timeout?, None);
        for executor in executors.filter(|it| it.state.is_serving() && self.could_hold(it, &stage.resources))
        {
            let own = self.longest_task(executor).filter(|own| *own < timeout)?;
            longest = longest
                .max(Some(own).filter(|_| !executor.is_external() && !self.group.is_outdated(executor)));
        }
        Some(format!(
            "stage {} has a timeout of {}, but a new executor has only {} for a task once it has started; lower the \
             timeout, or give executors more time or a shorter setup, and retry",
            stage.name,
            span(timeout),
            span(longest?)
        ))
    }

    /// Whether a task that began now would be over in time.
    pub(super) fn has_time_for(self, executor: &ExecutorRecord, timeout: Option<Duration>) -> bool {
        let life = executor.life.zip(timeout);
        life.is_none_or(|(life, timeout)| {
            self.group.now + timeout + self.reserve(executor, life) <= life.ends_at
        })
    }

    pub(super) fn ending(self, executor: &ExecutorRecord) -> Option<Ending> {
        let (life, shortest) = (executor.life?, self.jobs.shortest_timeout());
        let drain_at = life.ends_at - self.last_drain(executor, life);
        let is_replaced = !executor.is_external() && self.group.policy_of(executor).enabled;
        let replace_at = is_replaced.then(|| drain_at - life.waited.min(life.length / PARTS_OF_LIFE));
        let is_free = self.jobs.slots_taken_on(executor.id) < executor.slots;
        let lacks_time = is_free && !self.has_time_for(executor, shortest);
        Some(Ending {
            at: life.ends_at,
            drain_at,
            replace_at,
            awaits_successor: replace_at.is_some_and(|at| at <= self.group.now),
            lacks_time,
            is_too_old: lacks_time && is_replaced && shortest <= self.longest_task(executor),
        })
    }

    /// Why no executor that the group would launch for such a task could finish it. It completes "the timeout …".
    pub fn why_too_long(self, need: &Resources, timeout: Option<Duration>) -> Option<String> {
        let timeout =
            timeout.filter(|_| self.group.pools.iter().any(|pool| pool.launcher.time_limit().is_some()))?;
        let kinds = self.kinds();
        let fitting = || kinds.0.iter().position(|kind| kind.can_hold(need));
        let pool = &self.group.pools[kinds.home_of(need).or_else(fitting)?];
        let time = pool.launcher.time_limit()?;
        let longest = Duration::from_millis(
            time.as_millis() - (time / PARTS_OF_LIFE).min(LONGEST_OVERHEAD).as_millis(),
        );
        let lasts = |it: &ExecutorRecord| {
            it.is_external()
                && it.state == ExecutorState::Active
                && self.has_time_for(it, Some(timeout))
                && self.could_hold(it, need)
        };
        (timeout > longest && !self.fleet.iter().any(lasts)).then(|| {
            let (longest, time) = (span(longest), span(time));
            format!("is above the {longest} that an allocation of {time} has for a task; lower it, or raise the launcher's time")
        })
    }
}
