//! What a transaction needs to know of all jobs, so that it looks only at those that changed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use slackwater_model::{Duration, JobId, Time};
use slackwater_records::Queue;

use super::{Job, Rank, shapes::ShapeIndex};
use crate::index::{Index, set_member};

/// A job's place in the queue. The fields are compared in this order, and the greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    priority: i32,
    busy_slots: Reverse<u64>,
    /// Without this, the oldest job would win every tie and keep a lone slot to itself.
    last_started_at: Reverse<Option<Time>>,
    job: Reverse<JobId>,
}

impl Turn {
    pub(super) fn outranks(self, job: &Job) -> bool {
        self.priority > job.record.priority
    }

    pub(super) fn takes_a_slot_of(self, job: &Job) -> bool {
        (self.priority, self.busy_slots) > (job.record.priority, Reverse(job.busy_slots()))
    }

    fn of(job: &Job) -> Option<Self> {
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
    pub turns: Index<JobId, Turn>,
    /// The same for the jobs that can use an executor that takes no output.
    pub turns_without_output: Index<JobId, Turn>,
    pub waiting_since: Index<JobId, Time>,
    /// Of the stages that could start a task. One without a timeout counts as zero.
    pub shortest_timeout: Index<JobId, Duration>,
    pub shapes: ShapeIndex,
    /// The best of each job.
    pub claims: Index<JobId, Rank>,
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
        let job = job.is_running().then_some(job);
        let (turn, queue) = (job.and_then(Turn::of), job.map(Job::queue));
        let old = match queue {
            Some(queue) => self.queues.insert(*id, queue),
            None => self.queues.remove(id),
        };
        self.queue.replace(old.unwrap_or_default(), queue.unwrap_or_default());
        self.turns.set(id, turn);
        let shaped = job.filter(|job| job.has_shapes());
        self.shapes.set(*id, shaped.map(Job::shapes));
        self.claims.set(id, shaped.filter(|_| turn.is_some()).and_then(|job| job.claims().max()));
        let needs_disk = job.is_some_and(Job::needs_disk);
        self.turns_without_output.set(id, turn.filter(|_| !needs_disk));
        self.waiting_since.set(id, job.filter(|_| turn.is_some()).and_then(Job::waiting_since));
        let ready = job.filter(|_| turn.is_some()).into_iter().flat_map(Job::ready_stages);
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

    pub fn take_ended(&mut self) -> BTreeSet<JobId> {
        std::mem::take(&mut self.ended)
    }
}
