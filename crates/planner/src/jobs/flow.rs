//! How data flows between a job's stages: which tasks have their input, and how far a stage may run ahead.
//!
//! A stage that is read with mode `each` feeds its reader. A reader's task has its input once the task of the same
//! index has succeeded in every feeder. None of this is stored: it follows from the feeders' cursors, rows and attempts.

use slackwater_model::{InputMode, JobId};
use slackwater_records::{StageInput, TaskKey};

use super::{Job, Jobs, Stage, stage::TaskStatus, stage_set::StageSet};
use crate::facts::{Fact, Facts};

/// A stage starts no new task while so many of its partitions wait for one reader. It may be twice as many as that
/// reader runs, so that the reader's pool sees enough of a backlog to grow.
const LEAD: u32 = if cfg!(test) { 3 } else { 32 };

/// What the other stages of its job allow a stage's tasks that have never started.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    /// From this index on, some feeder has not begun its task.
    pub inputs_begun: u32,
    /// The position of a reader that it is too far ahead of.
    pub lagging_reader: Option<u32>,
}

impl Flow {
    pub const FREE: Self = Self { inputs_begun: u32::MAX, lagging_reader: None };
}

impl Job {
    /// The stages whose tasks may start as they get their own partitions.
    pub(super) fn ready_set(&self) -> StageSet {
        self.positions().fold(StageSet::default(), |ready, (position, stage)| {
            let is_ready = !stage.progress().is_blocked && self.unready_input(stage, ready).is_none();
            if is_ready { ready.with(position) } else { ready }
        })
    }

    /// The position of a stage that keeps all tasks of `stage` waiting.
    pub(super) fn unready_input(&self, stage: &Stage, ready: StageSet) -> Option<u32> {
        stage.inputs().iter().find_map(|input| {
            let flows = |maker: &u32| input.mode == InputMode::Each && ready.contains(*maker);
            input.stage.filter(|maker| !flows(maker) && !self.stage(*maker).is_settled())
        })
    }

    /// The position of a feeder that can still do more.
    pub(super) fn unsettled_feeder(&self, stage: &Stage) -> Option<u32> {
        stage.definition().feeders().find(|feeder| !self.stage(*feeder).is_settled())
    }

    /// The stages that the one at `position` feeds.
    pub(super) fn fed_by(&self, position: u32) -> impl Iterator<Item = (u32, &Stage)> {
        let later = self.positions().skip(position as usize + 1);
        later.filter(move |(_, stage)| stage.definition().feeders().any(|feeder| feeder == position))
    }

    /// To be called whenever a task has gained or lost a row or an attempt.
    pub(super) fn tell_readers(&mut self, TaskKey { stage: position, index, .. }: TaskKey) {
        let has_input =
            |reader: &Stage| reader.definition().feeders().all(|it| !self.stage(it).is_outstanding(index));
        let readers = Vec::from_iter(self.fed_by(position).map(|(at, reader)| (at, has_input(reader))));
        for (at, has_input) in readers {
            self.stages[at as usize].set_has_input(index, has_input);
        }
    }

    pub(super) fn update_flows(&mut self) {
        let ready = self.ready_set();
        for position in 0..self.stages.len() as u32 {
            let stage = self.stage(position);
            // One that is not ready may be waiting for this very stage to finish.
            let lags = |(at, reader): &(u32, &Stage)| {
                let taken = reader.progress().total - reader.waiting_count();
                ready.contains(*at)
                    && stage.progress().succeeded.saturating_sub(taken)
                        >= LEAD.max(2 * reader.progress().running)
            };
            let cursors = stage.definition().feeders().map(|feeder| self.stage(feeder).progress().cursor);
            let flow = Flow {
                inputs_begun: cursors.min().unwrap_or(u32::MAX),
                lagging_reader: self.fed_by(position).find(lags).map(|(at, _)| at),
            };
            self.stages[position as usize].set_flow(flow);
        }
    }
}

impl Jobs {
    /// To be called just before the readers of `task` are told of its success.
    pub(super) fn note_success(&mut self, task: TaskKey) {
        let (now, job) = (self.now, self.job(task.job));
        let starved = job.fed_by(task.stage).filter(|(_, reader)| reader.ready_count() == 0);
        for position in Vec::from_iter(starved.map(|(position, _)| position)) {
            self.edit_stage(task.job, position).note_refill(now);
        }
        let definition = self.stage(task).definition().clone();
        for feeder in definition.feeders() {
            self.read_partitions.entry(task.job).or_default().insert((feeder, task.index));
        }
    }

    /// Frees each partition whose last reader has just succeeded. What a retry may read again stays.
    pub(super) fn free_what_was_read(&mut self, id: JobId) -> Facts {
        let Some(partitions) = self.read_partitions.remove(&id) else { return Facts::none() };
        let job = self.job(id);
        let provisional = job.provisional_stages();
        let is_done_with = |(position, index): &(u32, u32)| {
            job.positions().all(|(at, reader)| {
                let is_done = |input: &StageInput| {
                    input.mode == InputMode::Each
                        && reader.status(*index) == TaskStatus::Succeeded
                        && !provisional.contains(at)
                };
                reader.inputs().iter().filter(|input| input.stage == Some(*position)).all(is_done)
            })
        };
        let read = partitions.into_iter().filter(is_done_with);
        read.filter_map(|(position, index)| {
            Some(Fact::PartitionConsumed((job.stage(position).output()?.clone(), index)))
        })
        .collect()
    }
}
