//! Step 1: drains under way, and those that a changed spec calls for.

use std::cmp::Reverse;

use slackwater_model::{Duration, ExecutorState, Origin, OwnWork, text::count};
use slackwater_records::{DrainCause, GoneReason};

use super::{Drain, Round};

/// At most this share of a group is replaced at a time, so that the rest keeps working.
const REPLACED_AT_ONCE_DIVISOR: usize = 4;
/// Time for a trial, and it keeps a bad machine from being launched on in a tight loop.
const REPLACED_AFTER_SET_ASIDE: Duration = Duration::from_mins(1);

const OUTDATED: &str = "its launcher, slots or resources were changed";

impl Round<'_> {
    pub(super) fn advance_drains(&mut self) {
        for position in 0..self.snapshot.executors.len() {
            let executor = &self.snapshot.executors[position];
            let (Some(drain), running, last_copies) =
                (executor.drain, executor.tasks(), executor.last_copies)
            else {
                continue;
            };
            let (may_call_off, own_work) =
                (drain.cause.is_the_keepers() && executor.can_stay(), executor.own_work.as_ref());
            let (is_optional, has_agreed) =
                (may_call_off && drain.cause == DrainCause::Idle, own_work.is_none_or(OwnWork::may_stop));
            if may_call_off && !self.policy.enabled {
                self.call_off(position, "dynamic allocation was disabled");
            } else if is_optional && own_work.is_some_and(OwnWork::is_in_use) {
                let why = executor.kept_because().unwrap_or("it has work again").to_owned();
                self.call_off(position, &why);
            } else if is_optional && self.snapshot.is_demand_stale {
                self.call_off(position, "the demand is no longer known");
            } else if running == 0 && last_copies == 0 && has_agreed {
                let (reason, why) = ending(drain.cause);
                let is_broken = drain.cause == DrainCause::Replaced && !executor.is_outdated;
                let why = if is_broken { "it was set aside" } else { why };
                self.stop(position, reason, why);
            } else if is_optional
                && executor.unplaced_bytes.is_some()
                && self.receivers().is_empty()
                && !self.can_have_cheaper_peer()
                && !self.has_working_store()
            {
                self.call_off(position, "no peer is left to take its data");
            } else if drain.deadline.is_some_and(|deadline| self.has_come(deadline)) {
                if may_call_off && last_copies > 0 {
                    self.call_off(position, "it still held the last copy of live data at the deadline");
                } else if may_call_off && !has_agreed {
                    self.call_off(position, "it had not agreed to stop by the deadline");
                } else {
                    let (tasks, partitions) = (count(running, "task"), count(last_copies, "partition"));
                    let what = if drain.cause == DrainCause::Leaving {
                        "it had to leave"
                    } else {
                        "its drain timed out"
                    };
                    let own = if has_agreed { "" } else { ", and whatever its own work had there" };
                    let why = format!("{what}, interrupting {tasks} and losing {partitions}{own}");
                    self.stop(position, GoneReason::DrainTimeout, why);
                }
            }
        }
    }

    /// It takes up room that a working executor could have.
    pub(super) fn replace_one_that_is_set_aside(&mut self) {
        for position in self.positions(|e| e.origin == Origin::Launched && e.state == ExecutorState::Active) {
            let since = self.snapshot.executors[position].set_aside_since;
            if since.is_some_and(|since| self.has_come(since + REPLACED_AFTER_SET_ASIDE)) {
                let why = "it is set aside, and the group has no room for another".to_owned();
                return self.drain(position, Drain { cause: DrainCause::Replaced, deadline: None }, why);
            }
        }
    }

    pub(super) fn begin_required_drains(&mut self) {
        let mut launched = self
            .positions(|e| e.origin == Origin::Launched && e.counts_as_capacity() && !e.awaits_successor());
        // The cheapest to lose come first.
        launched.sort_by_key(|position| {
            let executor = &self.snapshot.executors[*position];
            (executor.state.is_serving(), executor.running, executor.live_bytes, Reverse(executor.id))
        });
        let under_way = self.positions(|e| {
            e.is_draining_for(DrainCause::Replaced) || e.is_draining_for(DrainCause::OverMaximum)
        });
        let at_once = ((launched.len() + under_way.len()) / REPLACED_AT_ONCE_DIVISOR).max(1);
        let mut allowed = at_once.saturating_sub(under_way.len());
        let mut capacity = self.lasting_capacity();
        // Working executors only make way as their successors come up, or a bad image would empty the group.
        let unproven = match self.plan.memory.launch_failure {
            Some(_) => usize::MAX,
            None => self.positions(|e| e.state == ExecutorState::Booting && !e.is_outdated).len(),
        };

        for position in launched {
            let executor = &self.snapshot.executors[position];
            let (cause, why) = if self.plan.memory.must_fit_maximum && capacity > self.maximum() {
                (DrainCause::OverMaximum, "the group was above its maximum")
            } else if executor.is_outdated {
                (DrainCause::Replaced, OUTDATED)
            } else {
                continue;
            };
            let slots = u64::from(executor.slots);
            if executor.state == ExecutorState::Booting {
                self.stop(position, ending(cause).0, why);
            } else if allowed > if cause == DrainCause::Replaced { unproven } else { 0 } {
                allowed -= 1;
                self.drain(position, Drain { cause, deadline: None }, why.to_owned());
            } else {
                continue;
            }
            capacity -= slots;
        }
        self.plan.memory.must_fit_maximum &= capacity > self.maximum();
    }
}

fn ending(cause: DrainCause) -> (GoneReason, &'static str) {
    match cause {
        DrainCause::Idle => (GoneReason::Idle, "it was idle"),
        DrainCause::Replaced => (GoneReason::Replaced, OUTDATED),
        DrainCause::OverMaximum => (GoneReason::OverMaximum, "the group was above its maximum"),
        DrainCause::Operator | DrainCause::Leaving => (GoneReason::Drained, "it was drained"),
    }
}
