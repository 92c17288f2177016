//! Steps 3 and 5: which executors are idle, and which of them go.

use std::cmp::Reverse;

use slackwater_model::{Duration, ExecutorState, Origin, ScaleDown, records::DrainCause, text::count};

use super::{Drain, Round};

/// Moving more than this costs more than keeping the executor for its full idle timeout.
const CHEAP_TO_MOVE_BYTES: u64 = 256 << 20;

pub(super) struct Idle {
    position: usize,
    timeout: Duration,
    /// Why it has that timeout.
    standing: &'static str,
}

impl Round<'_> {
    pub(super) fn idle_executors(&self) -> Vec<Idle> {
        let executors = &self.snapshot.executors;
        let mut positions = self.positions(|e| {
            e.state == ExecutorState::Active && e.origin == Origin::Launched && e.running == 0
        });
        positions.sort_by_key(|position| executors[*position].id);

        let full = self.policy.executor_idle_timeout;
        let surplus = self.policy.surplus_idle_timeout.duration().filter(|surplus| *surplus < full);
        let observe = |(age_rank, position): (usize, usize)| {
            let (timeout, standing) = match surplus {
                None => (full, "Idle"),
                Some(_) if age_rank < self.policy.spare_executors as usize => {
                    (full, "Idle, and kept as a spare")
                }
                Some(_) if executors[position].live_bytes > CHEAP_TO_MOVE_BYTES => {
                    (full, "Idle, with more data than is cheap to move")
                }
                Some(_) if self.snapshot.has_stages_to_come => {
                    (full, "Idle, but a running job has stages to come")
                }
                Some(surplus) => (surplus, "Idle and surplus"),
            };
            Idle { position, timeout, standing }
        };
        positions.into_iter().enumerate().map(observe).collect()
    }

    pub(super) fn scale_down(&mut self, mut idle: Vec<Idle>) {
        idle.sort_by_key(|idle| {
            let executor = &self.snapshot.executors[idle.position];
            (executor.live_partitions > 0, executor.last_busy_at, Reverse(executor.id))
        });
        let cooled_at =
            self.plan.memory.last_scale_down_at.map(|last| last + self.policy.scale_down_cooldown);
        let floor = u64::from(self.policy.min_parallelism);
        let mut active_slots = self.sum(|e| if e.state == ExecutorState::Active { e.slots } else { 0 });
        let mut may_drain = true;

        for Idle { position, timeout, standing } in idle {
            let executor = self.snapshot.executors[position].clone();
            let slots = u64::from(executor.slots);
            if active_slots - slots < floor {
                self.say(position, format!("Idle, but needed for the minimum of {}.", count(floor, "slot")));
            } else if executor.live_partitions > 0 {
                let partitions = count(executor.live_partitions, "partition");
                self.say(
                    position,
                    format!("Idle, but it holds the last copy of {partitions} not yet released."),
                );
            } else if !self.has_come(executor.last_busy_at + timeout) {
                self.say(position, format!("{standing}: it leaves after {timeout} without a task."));
            } else if !may_drain || cooled_at.is_some_and(|cooled_at| !self.has_come(cooled_at)) {
                self.say(position, "Idle for long enough: it leaves when the scale-down cooldown allows.");
            } else {
                let drain =
                    Drain { cause: DrainCause::Idle, deadline: Some(self.now + self.policy.drain_timeout) };
                self.drain(position, drain, format!("it had no task for {timeout}"));
                self.plan.memory.last_scale_down_at = Some(self.now);
                active_slots -= slots;
                may_drain = self.policy.scale_down == ScaleDown::AtOnce;
            }
        }
    }
}
