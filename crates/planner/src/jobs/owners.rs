//! The running jobs of one owner: what they take together, and whose turn it is among them.

use std::collections::BTreeMap;

use slackwater_model::JobId;

use super::{
    Job, Jobs, Rank, Turn,
    shapes::{ShapeIndex, Shapes},
};
use crate::index::Index;

#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// The busy slots and the runnable tasks of each, which the next two are the sums of.
    jobs: BTreeMap<JobId, (u64, u64)>,
    busy_slots: u64,
    runnable: u64,
    turns: Index<JobId, Turn>,
    /// The same for the jobs that can use an executor that takes no output.
    turns_without_output: Index<JobId, Turn>,
    shapes: ShapeIndex,
    /// The best of each job.
    claims: Index<JobId, Rank>,
}

impl Owner {
    pub(super) fn set(&mut self, job: &Job) {
        let (id, job) = (&job.record.id, job.is_running().then_some(job));
        let new = job.map(|job| (job.busy_slots(), u64::from(job.runnable())));
        let old = match new {
            Some(new) => self.jobs.insert(*id, new),
            None => self.jobs.remove(id),
        };
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        (self.busy_slots, self.runnable) = (self.busy_slots + new.0 - old.0, self.runnable + new.1 - old.1);

        let (turn, shaped) = (job.and_then(Turn::of), job.filter(|job| job.has_shapes()));
        self.turns.set(id, turn);
        self.turns_without_output.set(id, turn.filter(|_| !job.is_some_and(Job::needs_disk)));
        self.shapes.set(*id, shaped.map(Job::shapes));
        self.claims.set(id, shaped.filter(|_| turn.is_some()).and_then(|job| job.claims().max()));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn busy_slots(&self) -> u64 {
        self.busy_slots
    }

    /// Of its tasks that could start now.
    pub fn shapes(&self) -> Shapes {
        self.shapes.with_plain_tasks(self.runnable)
    }

    /// The job whose turn comes after that of `passed_over`, among those that can run with or without output.
    pub fn next_turn(
        &self,
        passed_over: Option<&(Turn, JobId)>,
        can_take_output: bool,
    ) -> Option<(Turn, JobId)> {
        let turns = if can_take_output { &self.turns } else { &self.turns_without_output };
        turns.next_below(passed_over).copied()
    }

    /// Its jobs that have a stage with `resources` that could start a task, the best claim first.
    pub fn claimants(&self) -> impl Iterator<Item = JobId> {
        let best =
            std::iter::successors(self.claims.next_below(None), |above| self.claims.next_below(Some(above)));
        best.map(|(_, id)| *id)
    }
}

impl Jobs {
    pub fn owners(&self) -> impl Iterator<Item = (&str, &Owner)> {
        self.index.owners.iter().map(|(name, owner)| (name.as_str(), owner))
    }

    /// `None` if it has no running job.
    pub fn owner(&self, name: &str) -> Option<&Owner> {
        self.index.owners.get(name)
    }
}
