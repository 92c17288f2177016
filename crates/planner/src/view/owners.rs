//! Sharing slots between owners, and holding each to its cap.

use std::{cmp::Reverse, collections::BTreeMap};

use slackwater_model::{JobId, Resources};

use super::View;
use crate::jobs::{Owner, Shapes, Stage, Turn};

/// An owner's claim to the next slot. The fields are compared in this order, and the greatest goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share {
    busy_slots: Reverse<u64>,
    /// Without this, the owner with the oldest jobs would win every tie and keep a lone slot.
    served: Reverse<Option<usize>>,
}

/// By owner, the last job that could start nothing in this transaction.
pub(super) type PassedOver = BTreeMap<String, (Turn, JobId)>;

impl View<'_> {
    pub(super) fn share(self, name: &str) -> Share {
        Share {
            busy_slots: Reverse(self.jobs.owner(name).map_or(0, Owner::busy_slots)),
            served: Reverse(self.group.record.memory.served_owners.iter().position(|served| served == name)),
        }
    }

    pub fn cap_of(self, name: &str) -> Option<u32> {
        self.group.settings.owners.as_ref()?.of(name)
    }

    /// The slots that are left under an owner's cap, which is negative once that has been lowered.
    pub(super) fn room_of(self, name: &str) -> i64 {
        let busy = || self.jobs.owner(name).map_or(0, Owner::busy_slots).cast_signed();
        self.cap_of(name).map_or(i64::MAX, |cap| i64::from(cap) - busy())
    }

    pub(super) fn fits_cap(self, name: &str, stage: &Stage) -> bool {
        i64::from(stage.definition().resources.slots()) <= self.room_of(name)
    }

    /// An owner's later jobs wait for its next task too, or their small tasks would keep a large one out for ever.
    fn awaits_room(self, name: &str, job: JobId) -> bool {
        let Some(cap) = self.cap_of(name) else { return false };
        let mut ready = self.jobs.job(job).ready_stages().map(|(_, stage)| stage);
        let next = ready.find(|stage| stage.ready_count() > 0 && stage.definition().resources.slots() <= cap);
        self.room_of(name) <= 0 || next.is_some_and(|stage| !self.fits_cap(name, stage))
    }

    /// The job that gets the next slot, among those that can run with or without output.
    pub(super) fn next_turn(self, passed_over: &PassedOver, can_take_output: bool) -> Option<(Turn, JobId)> {
        let turns = self.jobs.owners().filter_map(|(name, owner)| {
            let turn @ (_, job) = owner.next_turn(passed_over.get(name), can_take_output)?;
            (!self.awaits_room(name, job)).then(|| (turn.0.priority, self.share(name), turn))
        });
        turns.max().map(|(.., turn)| turn)
    }

    /// Of each owner, the turn of its first job other than `id` that could take a slot which `id` frees.
    fn rivals_of(self, id: JobId) -> impl Iterator<Item = (Turn, Option<u64>)> {
        let own = self.jobs.job(id).owner();
        self.jobs.owners().filter_map(move |(name, owner)| {
            let first = owner.next_turn(None, true)?;
            let (turn, job) = if first.1 == id { owner.next_turn(Some(&first), true)? } else { first };
            let others_slots = (name != own).then(|| owner.busy_slots());
            (name == own || !self.awaits_room(name, job)).then_some((turn, others_slots))
        })
    }

    pub(super) fn is_outranked(self, id: JobId) -> bool {
        self.rivals_of(id).any(|(turn, _)| turn.priority > self.jobs.job(id).priority())
    }

    /// Whether a slot that a job frees would go to another.
    pub(super) fn must_yield_slots(self, id: JobId) -> bool {
        let job = self.jobs.job(id);
        let own = (job.priority(), self.share(job.owner()).busy_slots);
        self.rivals_of(id).any(|(turn, others_slots)| match others_slots {
            Some(slots) => (turn.priority, Reverse(slots)) > own,
            None => turn.takes_a_slot_of(job),
        })
    }

    /// By shape, the runnable tasks for which their owners' caps have no room. The widest get it first.
    fn over_caps(self) -> impl Iterator<Item = (Resources, u64)> {
        let capped = self.jobs.owners().filter(move |(name, _)| self.cap_of(name).is_some());
        capped.flat_map(move |(name, owner)| {
            let (mut shapes, mut room) =
                (Vec::from_iter(owner.shapes()), self.room_of(name).max(0).cast_unsigned());
            shapes.sort_by_key(|(need, _)| Reverse(need.slots()));
            shapes.into_iter().map(move |(need, wanted)| {
                let allowed = wanted.tasks.min(room / u64::from(need.slots()));
                room -= allowed * u64::from(need.slots());
                (need, wanted.tasks - allowed)
            })
        })
    }

    /// The tasks that more slots could really run.
    pub fn backlog(self) -> u64 {
        self.jobs.runnable() - self.over_caps().map(|(_, tasks)| tasks).sum::<u64>()
    }

    /// The same by shape.
    pub(super) fn backlog_by_shape(self) -> Shapes {
        let mut shapes = self.jobs.shapes();
        for (need, tasks) in self.over_caps() {
            shapes.entry(need).or_default().tasks -= tasks;
        }
        shapes
    }

    /// Those whose next task only waits for their cap, each with that.
    pub fn capped_owners(self) -> BTreeMap<String, u32> {
        let capped = self.jobs.owners().filter_map(|(name, owner)| {
            let (cap, (_, job)) = (self.cap_of(name)?, owner.next_turn(None, true)?);
            let mut ready = self.jobs.job(job).ready_stages().filter(|(_, stage)| stage.ready_count() > 0);
            ready.any(|(_, stage)| !self.fits_cap(name, stage)).then(|| (name.to_owned(), cap))
        });
        capped.collect()
    }
}
