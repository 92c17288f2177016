//! Steps 3 and 5: which executors are idle, and which of them go.

use std::cmp::Reverse;

use slackwater_model::{Duration, ExecutorState, Origin, ScaleDown, Time, text::count};
use slackwater_records::DrainCause;

use super::{Drain, Round, peers::Peers, way_out::WayOut};

/// Moving more than this costs more than keeping the executor for its full idle timeout.
const CHEAP_TO_MOVE_BYTES: u64 = 256 << 20;

/// Tasks that end together do so within this, and so their executors fall due together.
const TOGETHER_WITHIN: Duration = Duration::from_millis(250);

pub(super) struct Idle {
    position: usize,
    timeout: Duration,
    /// Why it has that timeout.
    standing: &'static str,
}

impl Round<'_> {
    pub(super) fn observe_idleness(&mut self) -> Vec<Idle> {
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
                // It has only not synced yet, and draining it would call for a launch.
                Some(_) if self.snapshot.backlog > 0 => (full, "Idle, but tasks are ready"),
                Some(_) if self.snapshot.has_stages_to_come => {
                    (full, "Idle, but a running job has stages to come")
                }
                Some(surplus) => (surplus, "Idle and surplus"),
            };
            Idle { position, timeout, standing }
        };
        let idle: Vec<_> = positions.into_iter().enumerate().map(observe).collect();
        let spares =
            idle.iter().take(self.policy.spare_executors as usize).map(|idle| &executors[idle.position]);
        self.spares =
            spares.filter(|spare| self.now < spare.last_busy_at + full).map(|spare| spare.id).collect();
        idle
    }

    /// After the cooldown. If all that are due leave at once, also after those that are due a moment later, each of
    /// which would otherwise stay for the whole next cooldown.
    fn next_scale_down(&self, idle: &[&Idle], peers: &Peers) -> Option<Time> {
        let cooldown = self.policy.scale_down_cooldown;
        let cooled_at = self.plan.memory.last_scale_down_at.map(|last| last + cooldown);
        if self.policy.scale_down == ScaleDown::OnePerRound {
            return cooled_at;
        }
        let free = idle.iter().filter_map(|idle| {
            let executor = &self.snapshot.executors[idle.position];
            (executor.kept_because().is_none() && !matches!(self.way_out(executor, peers), WayOut::Stay(_)))
                .then(|| executor.last_busy_at + idle.timeout)
        });
        let dues: Vec<_> = free.collect();
        let latest = dues.iter().copied().min().max(cooled_at)? + TOGETHER_WITHIN.min(cooldown / 4);
        dues.into_iter().filter(|due| *due <= latest).max().max(cooled_at)
    }

    pub(super) fn scale_down(&mut self, idle: &[Idle]) {
        let mut idle = Vec::from_iter(idle);
        idle.sort_by_key(|idle| {
            let executor = &self.snapshot.executors[idle.position];
            (executor.live_partitions > 0, executor.last_busy_at, Reverse(executor.id))
        });
        let floor = u64::from(self.policy.min_parallelism);
        let demanded = if self.snapshot.unmet_demand > 0 { self.load() } else { 0 };
        let mut active_slots = self.sum(|e| if e.state == ExecutorState::Active { e.slots } else { 0 });
        let (awaited_peer, mut peers) = (self.awaited_peer(), self.peers());
        let (opens_at, mut may_drain) = (self.next_scale_down(&idle, &peers), true);
        let last_scale_down_at = self.plan.memory.last_scale_down_at;

        for &Idle { position, timeout, standing } in idle {
            let executor = self.snapshot.executors[position].clone();
            let (slots, way_out) = (u64::from(executor.slots), self.way_out(&executor, &peers));
            // It would have gone with the last ones but for its upload, so it does not wait for another turn.
            let is_straggler = self.snapshot.store.is_some()
                && self.policy.scale_down == ScaleDown::AtOnce
                && Some(executor.last_busy_at + timeout) <= last_scale_down_at;
            if let Some(why) = executor.kept_because() {
                self.say(position, format!("Idle, but {why}."));
            } else if active_slots - slots < floor {
                self.say(position, format!("Idle, but needed for the minimum of {}.", count(floor, "slot")));
            } else if self.snapshot.is_demand_stale {
                self.say(position, "Idle, but nothing is scaled down while the demand is not known.");
            } else if active_slots - slots < demanded {
                self.say(
                    position,
                    format!("Idle, but needed for the demand of {}.", count(demanded, "slot")),
                );
            } else if awaited_peer == Some(executor.id) {
                self.say(position, "Idle, but kept to take the data of a draining executor.");
            } else if let WayOut::Stay(obstacle) = way_out {
                let partitions = count(executor.live_partitions, "partition");
                self.say(
                    position,
                    format!("Idle, but it holds {partitions} not yet released, and {obstacle}."),
                );
            } else if !self.has_come(executor.last_busy_at + timeout) {
                self.say(position, format!("{standing}: it leaves after {timeout} without a task."));
            } else if let WayOut::Store(store) = way_out {
                self.begin_storing(position, store);
                peers.leave_out(&executor);
                active_slots -= slots;
            } else if !may_drain || (!is_straggler && opens_at.is_some_and(|at| !self.has_come(at))) {
                self.say(position, "Idle for long enough: it leaves when the scale-down cooldown allows.");
            } else {
                let drain =
                    Drain { cause: DrainCause::Idle, deadline: Some(self.now + self.policy.drain_timeout) };
                self.drain(position, drain, format!("it had no task for {timeout}"));
                peers.take_over_from(&executor);
                if !is_straggler {
                    self.plan.memory.last_scale_down_at = Some(self.now);
                }
                active_slots -= slots;
                may_drain = self.policy.scale_down == ScaleDown::AtOnce;
            }
        }
    }
}
