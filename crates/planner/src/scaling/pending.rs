//! Executors that wait in their launcher's queue: only so many at a time, and only while they are needed.

use slackwater_model::{Duration, ExecutorState, Time};
use slackwater_records::GoneReason;

use super::Round;

/// By then one that fails as soon as it starts has been seen to do so.
const ACCEPTED_AFTER: Duration = Duration::from_mins(1);

impl Round<'_> {
    /// How many more may be launched before some have started.
    pub(super) fn room_in_queue(&self) -> u32 {
        let booting = || self.positions(|executor| executor.state == ExecutorState::Booting).len() as u32;
        self.snapshot.max_pending.map_or(u32::MAX, |most| most.saturating_sub(booting()))
    }

    /// When each that has been in the queue for a while was launched.
    pub(super) fn accepted_launches(&self) -> Vec<Time> {
        let all = self
            .pending()
            .into_iter()
            .filter_map(|position| Some(self.snapshot.executors[position].pending.as_ref()?.0));
        all.filter(|since| *since + ACCEPTED_AFTER <= self.now).collect()
    }

    /// Oldest first.
    pub(super) fn pending(&self) -> Vec<usize> {
        let mut pending = self.positions(|it| it.state == ExecutorState::Booting && it.pending.is_some());
        pending.sort_by_key(|position| self.snapshot.executors[*position].id);
        pending
    }

    /// The newest go first, since they have the least to lose by their place. They get as long as an idle executor
    /// would, or a demand that flickers would cost a submission each time.
    pub(super) fn cancel_needless_launches(&mut self, wants_more: bool) {
        let needless = if wants_more { Vec::new() } else { self.needless_launches() };
        if needless.is_empty() {
            self.plan.memory.needless_since = None;
            return;
        }
        let (full, surplus) =
            (self.policy.executor_idle_timeout, self.policy.surplus_idle_timeout.duration());
        let since = *self.plan.memory.needless_since.get_or_insert(self.now);
        if self.has_come(since + surplus.map_or(full, |surplus| surplus.min(full))) {
            self.plan.memory.needless_since = None;
            for position in needless {
                self.stop(position, GoneReason::Idle, "it was no longer needed, and had not started");
            }
        }
    }

    fn needless_launches(&self) -> Vec<usize> {
        let (snapshot, pending) = (&self.snapshot, self.pending());
        if pending.is_empty() || snapshot.has_stages_to_come || snapshot.is_demand_stale {
            return Vec::new();
        }
        let (most, load) = match snapshot.packing.filter(|_| !snapshot.is_paused) {
            Some(packing) => (packing.unused_pending as usize, self.load() - snapshot.backlog),
            None => (usize::MAX, self.load()),
        };
        let above_floor = self.lasting_capacity().saturating_sub(self.policy.min_parallelism.into());
        let (mut spare, peer) =
            (self.usable_capacity().saturating_sub(load).min(above_floor), self.awaited_peer());
        let is_spare = |position: &usize| {
            let executor = &snapshot.executors[*position];
            let rest = spare.checked_sub(executor.slots.into()).filter(|_| Some(executor.id) != peer);
            rest.map(|rest| spare = rest).is_some()
        };
        pending.into_iter().rev().filter(is_spare).take(most).collect()
    }
}
