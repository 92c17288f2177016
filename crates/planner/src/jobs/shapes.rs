//! Tasks that have `resources`: how many wait in each shape, what they take, and whose claim to room is the best.

use std::{cmp::Reverse, collections::BTreeMap};

use slackwater_model::{ExecutorId, JobId, Resources, Time};

use super::{Job, Jobs, Stage};

/// By what each task needs. Tasks without `resources` have the empty shape.
pub type Shapes = BTreeMap<Resources, Wanted>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wanted {
    /// Tasks that could start now.
    pub tasks: u64,
    pub stages_to_come: u64,
}

/// A stage's claim to room. The fields are compared in this order, and the greatest is the best.
///
/// A start only ever lowers it, and a new job ranks below all that have waited, so no stage is passed over for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: i32,
    busy_slots: Reverse<u64>,
    served_at: Reverse<Time>,
    job: Reverse<JobId>,
    position: u32,
}

impl Rank {
    pub fn priority(self) -> i32 {
        self.priority
    }

    pub fn stage(self) -> (JobId, u32) {
        (self.job.0, self.position)
    }
}

impl Job {
    pub fn rank(&self, position: u32) -> Rank {
        let (record, stage) = (&self.record, self.stage(position));
        Rank {
            priority: record.priority,
            busy_slots: Reverse(stage.busy_slots()),
            served_at: Reverse(stage.progress().last_started_at.unwrap_or(record.created_at)),
            job: Reverse(record.id),
            position,
        }
    }

    /// Of its stages that have `resources` and could start a task.
    pub fn claims(&self) -> impl Iterator<Item = Rank> {
        let shaped = self.ready_stages().filter(|(_, stage)| !stage.definition().resources.is_empty());
        shaped.filter(|(_, stage)| stage.ready_count() > 0).map(|(position, _)| self.rank(position))
    }

    /// The stages with `resources` that have something left to do.
    pub fn shaped_stages(&self) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(|stage| !stage.definition().resources.is_empty() && !stage.is_settled())
    }

    pub(super) fn has_shapes(&self) -> bool {
        self.stages.iter().any(|stage| !stage.definition().resources.is_empty())
    }

    /// Under a `max_running`, the stages that go first count.
    pub(super) fn shapes(&self) -> Shapes {
        let (mut shapes, mut allowed) = (Shapes::new(), self.runnable());
        for (_, stage) in self.ready_stages().filter(|(_, stage)| stage.ready_count() > 0) {
            let tasks = stage.ready_count().min(allowed);
            allowed -= tasks;
            shapes.entry(stage.definition().resources.clone()).or_default().tasks += u64::from(tasks);
        }
        for stage in self.stages_to_come() {
            shapes.entry(stage.definition().resources.clone()).or_default().stages_to_come += 1;
        }
        shapes
    }
}

/// The sum over the running jobs that have `resources` in any stage.
#[derive(Clone, Debug, Default)]
pub(super) struct ShapeIndex {
    by_job: BTreeMap<JobId, Shapes>,
    sum: Shapes,
}

impl ShapeIndex {
    /// The sum, in which the rest of the `runnable` tasks have the empty shape.
    pub fn with_plain_tasks(&self, runnable: u64) -> Shapes {
        let (mut shapes, counted) =
            (self.sum.clone(), self.sum.values().map(|wanted| wanted.tasks).sum::<u64>());
        shapes.entry(Resources::new()).or_default().tasks += runnable - counted;
        shapes
    }

    pub fn set(&mut self, id: JobId, mut new: Option<Shapes>) {
        new.iter_mut().for_each(|new| new.retain(|_, wanted| *wanted != Wanted::default()));
        for (shape, wanted) in new.iter().flatten() {
            let sum = self.sum.entry(shape.clone()).or_default();
            (sum.tasks, sum.stages_to_come) =
                (sum.tasks + wanted.tasks, sum.stages_to_come + wanted.stages_to_come);
        }
        for (shape, wanted) in self.by_job.remove(&id).into_iter().flatten() {
            let sum = self.sum.entry(shape.clone()).or_default();
            (sum.tasks, sum.stages_to_come) =
                (sum.tasks - wanted.tasks, sum.stages_to_come - wanted.stages_to_come);
            if *sum == Wanted::default() {
                self.sum.remove(&shape);
            }
        }
        self.by_job.extend(new.map(|new| (id, new)));
    }
}

impl Jobs {
    /// If not, every task takes one slot and nothing else.
    pub fn has_shapes(&self) -> bool {
        !self.index.shapes.by_job.is_empty()
    }

    pub fn with_shapes(&self) -> impl Iterator<Item = JobId> {
        self.index.shapes.by_job.keys().copied()
    }

    pub fn shapes(&self) -> Shapes {
        let index = &self.index.shapes;
        let mut shapes = index.with_plain_tasks(self.runnable());
        shapes.entry(Resources::new()).or_default().stages_to_come +=
            u64::from(self.index.with_stages_to_come.iter().any(|id| !index.by_job.contains_key(id)));
        shapes
    }

    /// What each of an executor's open attempts takes.
    pub fn needs_on(&self, executor: ExecutorId) -> impl Iterator<Item = &Resources> {
        self.attempts_on(executor).values().map(|open| &self.definition(open.task, open.definition).resources)
    }

    pub fn slots_taken_on(&self, executor: ExecutorId) -> u32 {
        match self.has_shapes() {
            true => self.needs_on(executor).map(Resources::slots).sum(),
            false => self.attempts_on(executor).len() as u32,
        }
    }

    /// The sum of [`Jobs::needs_on`], unless no attempt there has `resources`.
    pub fn used_on(&self, executor: ExecutorId) -> Option<Resources> {
        if !self.has_shapes() || self.needs_on(executor).all(Resources::is_empty) {
            return None;
        }
        let mut used = Resources::new();
        for (name, amount) in self.needs_on(executor).flat_map(Resources::iter) {
            used.set(name, used.get(name) + amount);
        }
        Some(used.with(Resources::SLOTS, self.slots_taken_on(executor).into()))
    }
}
