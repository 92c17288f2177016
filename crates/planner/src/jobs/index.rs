//! What a transaction needs to know of all jobs, so that it looks only at those that changed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use slackwater_model::{Duration, JobId, Time};
use slackwater_records::Queue;

use super::{Job, Owner, shapes::ShapeIndex};
use crate::index::{Index, set_member};

/// A job's place among those of its owner. The fields are compared in this order, and the greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub priority: i32,
    busy_slots: Reverse<u64>,
    /// Without this, the oldest job would win every tie and keep a lone slot to itself.
    last_started_at: Reverse<Option<Time>>,
    job: Reverse<JobId>,
}

impl Turn {
    /// Whether it would get a slot that `job`, which has the same owner, frees.
    pub fn takes_a_slot_of(self, job: &Job) -> bool {
        (self.priority, self.busy_slots) > (job.priority(), Reverse(job.busy_slots()))
    }

    pub(super) fn of(job: &Job) -> Option<Self> {
        (job.runnable() > 0).then(|| Self {
            priority: job.record.priority,
            busy_slots: Reverse(job.busy_slots()),
            last_started_at: Reverse(
                job.stages.iter().filter_map(|stage| stage.progress().last_started_at).max(),
            ),
            job: Reverse(job.record.id),
        })
    }
}

/// Of the running jobs, but for `ended`.
#[derive(Clone, Debug, Default)]
pub(super) struct JobIndex {
    /// The sum of `queues`.
    pub queue: Queue,
    queues: BTreeMap<JobId, Queue>,
    pub owners: BTreeMap<String, Owner>,
    pub waiting_since: Index<JobId, Time>,
    /// Of the stages that could start a task. One without a timeout counts as zero.
    pub shortest_timeout: Index<JobId, Duration>,
    pub shapes: ShapeIndex,
    pub next_retry_at: Index<JobId, Time>,
    pub cancel_at: Index<JobId, Time>,
    pub given_up_on_at: Index<JobId, Time>,
    pub short_of_disk_since: Index<JobId, Time>,
    /// Those whose `short_of_disk_since` is to be set or cleared, if every executor is short of disk.
    pub with_outdated_disk_wait: BTreeSet<JobId>,
    pub with_stages_to_come: BTreeSet<JobId>,
    pub awaiting_holders: BTreeSet<JobId>,
    pub idempotency_keys: BTreeSet<String>,
    ended: BTreeSet<JobId>,
}

impl JobIndex {
    pub fn set(&mut self, job: &Job) {
        let id = &job.record.id;
        if let Some(key) = &job.record.idempotency_key {
            set_member(&mut self.idempotency_keys, key, job.is_running());
        }
        set_member(&mut self.ended, id, !job.is_running());
        self.set_owner(job);
        let job = job.is_running().then_some(job);
        let (runnable, queue) = (job.filter(|job| job.runnable() > 0), job.map(Job::queue));
        let old = match queue {
            Some(queue) => self.queues.insert(*id, queue),
            None => self.queues.remove(id),
        };
        self.queue.replace(old.unwrap_or_default(), queue.unwrap_or_default());
        self.shapes.set(*id, job.filter(|job| job.has_shapes()).map(Job::shapes));
        self.waiting_since.set(id, runnable.and_then(Job::waiting_since));
        let ready = runnable.into_iter().flat_map(Job::ready_stages);
        let timeouts = ready.filter(|(_, it)| it.ready_count() > 0).map(|(_, it)| it.definition().timeout);
        self.shortest_timeout.set(id, timeouts.map(Option::unwrap_or_default).min());
        let stages = || job.into_iter().flat_map(|job| &job.stages);
        self.next_retry_at.set(id, stages().filter_map(|stage| stage.next_retry_at()).min());
        self.cancel_at.set(id, job.and_then(|job| job.record.cancel_at));
        self.given_up_on_at.set(id, job.and_then(Job::given_up_on_at));
        let since = job.and_then(|job| job.record.short_of_disk_since);
        self.short_of_disk_since.set(id, since);
        set_member(
            &mut self.with_outdated_disk_wait,
            id,
            job.is_some_and(Job::can_only_wait_for_disk) != since.is_some(),
        );
        set_member(&mut self.with_stages_to_come, id, job.is_some_and(Job::has_stages_to_come));
        set_member(
            &mut self.awaiting_holders,
            id,
            stages().any(|stage| stage.awaiting_holders().next().is_some()),
        );
    }

    fn set_owner(&mut self, job: &Job) {
        let owner = match self.owners.get_mut(job.owner()) {
            Some(owner) => owner,
            None => self.owners.entry(job.owner().to_owned()).or_default(),
        };
        owner.set(job);
        if owner.is_empty() {
            self.owners.remove(job.owner());
        }
    }

    pub fn take_ended(&mut self) -> BTreeSet<JobId> {
        std::mem::take(&mut self.ended)
    }
}
