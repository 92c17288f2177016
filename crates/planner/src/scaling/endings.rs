//! Executors whose time runs out. Each has a successor launched early, and is drained in time whether or not that has come.

use slackwater_model::{ExecutorState, Time};
use slackwater_records::DrainCause;

use super::{Drain, Round};

/// How an executor with a time limit stands.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub at: Time,
    pub drain_at: Time,
    /// When its successor is due, if the keeper launches one.
    pub replace_at: Option<Time>,
    /// That time has come.
    pub awaits_successor: bool,
    /// It has a free slot, but every ready task's timeout would outlast it.
    pub lacks_time: bool,
    /// That, and a new one of its pool would do.
    pub is_too_old: bool,
}

impl Ending {
    pub fn leaves_slots_usable(self) -> bool {
        !self.awaits_successor && !self.lacks_time
    }
}

impl Round<'_> {
    pub(super) fn begin_last_drains(&mut self) {
        for position in self.positions(|executor| executor.ending.is_some() && executor.state.is_serving()) {
            let executor = &self.snapshot.executors[position];
            let (Some(ending), drain, slots) = (executor.ending, executor.drain, executor.slots) else {
                continue;
            };
            let asked = drain.filter(|drain| !drain.cause.is_the_keepers()).and_then(|drain| drain.deadline);
            let deadline = Some(asked.map_or(ending.at, |asked| asked.min(ending.at)));
            let last = Drain { cause: DrainCause::Leaving, deadline };
            let can_launch = !self.snapshot.is_paused && self.plan.memory.launch_failure.is_none();
            let why = if drain == Some(last) {
                continue;
            } else if self.has_come(ending.drain_at) {
                "its time is running out"
            } else if drain.is_some() {
                continue;
            } else if ending.is_too_old && self.snapshot.backlog > 0 && can_launch {
                "no task that waits could finish in the time that it has left"
            } else if ending.replace_at.is_some_and(|at| self.has_come(at)) && self.can_do_without(slots) {
                "its time is running out, and the group can do without it"
            } else {
                continue;
            };
            self.drain(position, last, why.to_owned());
        }
    }

    /// Above the maximum, a successor has come.
    fn can_do_without(&self, slots: u32) -> bool {
        let active = self.sum(|it| if it.state == ExecutorState::Active { it.slots } else { 0 });
        let needed = self.load().max(self.policy.min_parallelism.into());
        active > self.maximum() || (active - u64::from(slots) >= needed && self.snapshot.backlog == 0)
    }
}
