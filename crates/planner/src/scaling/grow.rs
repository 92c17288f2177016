//! Step 4: scaling up.

use slackwater_model::{ExecutorState, ScaleUp, Time, limits, text::count};
use slackwater_records::DrainCause;

use super::{Action, Round};

/// What became of a wish for more slots.
#[derive(Clone, Copy, Debug)]
pub(super) enum Growth {
    Launched(u32),
    WaitsForTimer(Time),
    AtMaximum,
    AtMaxPending,
    BackingOff,
    Paused,
    /// Calling off drains was enough.
    Met,
}

impl Round<'_> {
    /// Returns `None` if the round has neither a floor deficit nor demand.
    pub(super) fn scale_up(&mut self) -> Option<Growth> {
        let floor = u64::from(self.policy.min_parallelism);
        if self.lasting_capacity() < floor {
            self.forget_demand();
            let deficit = self.call_off_idle_drains(floor - self.lasting_capacity());
            let why = format!("the group was {} below its minimum of {floor}", count(deficit, "slot"));
            return Some(self.launch(self.executors_for(deficit), why));
        }
        let (missing, tasks) = (self.missing_slots(), self.tasks());
        if missing == 0 {
            self.forget_demand();
            return None;
        }

        let demand = self.call_off_idle_drains(missing);
        let since = *self.plan.memory.demand_since.get_or_insert(self.now);
        let due = self.plan.memory.next_launch_at.unwrap_or(since + self.policy.scheduler_backlog_timeout);
        if demand > 0 && self.room() > 0 && !self.has_come(due) {
            return Some(Growth::WaitsForTimer(due));
        }

        let need = self.executors_for(demand);
        let step = match self.policy.scale_up {
            ScaleUp::Doubling => 2_u64.saturating_pow(self.plan.memory.doublings),
            _ => need,
        };
        let why = format!("{} wanted {}", count(tasks, "task"), count(demand, "more slot"));
        let growth = self.launch(need.min(step), why);
        if let Growth::Launched(_) = growth {
            let memory = &mut self.plan.memory;
            memory.doublings = if need > step { memory.doublings + 1 } else { 0 };
            let next = *memory.next_launch_at.insert(self.now + self.policy.sustained_backlog_timeout);
            self.has_come(next);
        }
        Some(growth)
    }

    pub(super) fn forget_demand(&mut self) {
        let memory = &mut self.plan.memory;
        (memory.demand_since, memory.next_launch_at, memory.doublings) = (None, None, 0);
    }

    fn executors_for(&self, slots: u64) -> u64 {
        slots.div_ceil(self.policy.executor_parallelism.into())
    }

    /// How many more executors fit under the maximum.
    pub(super) fn room(&self) -> u64 {
        self.maximum().saturating_sub(self.lasting_capacity()) / u64::from(self.policy.executor_parallelism)
    }

    /// Takes back executors that were leaving for idleness. Returns the slots that are still missing.
    fn call_off_idle_drains(&mut self, mut missing_slots: u64) -> u64 {
        for position in
            self.positions(|e| e.is_draining_for(DrainCause::Idle) && e.is_usable() && e.can_stay())
        {
            let slots = u64::from(self.snapshot.executors[position].slots);
            if missing_slots > 0 && self.capacity() + slots <= self.maximum() {
                self.call_off(position, "its slots are needed again");
                missing_slots = missing_slots.saturating_sub(slots);
            }
        }
        missing_slots
    }

    pub(super) fn launch(&mut self, wanted: u64, why: String) -> Growth {
        let fitting = wanted.min(self.room());
        let mut count = u32::try_from(fitting).unwrap_or(u32::MAX).min(limits::LAUNCHES_AT_ONCE);
        if wanted == 0 {
            return Growth::Met;
        } else if self.snapshot.is_paused {
            return Growth::Paused;
        } else if count == 0 {
            return Growth::AtMaximum;
        }
        count = count.min(self.room_in_queue());
        if count == 0 {
            return Growth::AtMaxPending;
        }
        if let Some(retry_at) = self.plan.memory.launch_failure.as_ref().map(|failure| failure.retry_at) {
            // One executor at a time finds out whether launches work again. A queue can take hours, so there it is
            // enough that one has been accepted.
            let (booting, accepted) =
                (self.positions(|e| e.state == ExecutorState::Booting), self.accepted_launches());
            if !self.has_come(retry_at) || booting.len() > accepted.len() {
                return Growth::BackingOff;
            }
            if accepted.iter().all(|since| *since < retry_at) {
                count = 1;
            }
        }
        self.plan.actions.push(Action::Launch { count, why });
        Growth::Launched(count)
    }
}
