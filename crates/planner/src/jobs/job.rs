//! A job, and what its stages together say of it.

use slackwater_model::{DatasetId, JobState, Time};
use slackwater_records::{JobRecord, StageInput, Trace};

use super::stage::Stage;

#[derive(Clone, Debug)]
pub struct Job {
    pub(super) record: JobRecord,
    pub(super) stages: Vec<Stage>,
}

impl Job {
    pub fn is_running(&self) -> bool {
        self.record.state == JobState::Running
    }

    pub fn owner(&self) -> &str {
        self.record.owner()
    }

    pub fn priority(&self) -> i32 {
        self.record.priority
    }

    pub fn trace(&self) -> Option<Trace> {
        self.record.submitted.trace
    }

    pub fn stage(&self, position: u32) -> &Stage {
        &self.stages[position as usize]
    }

    pub fn positions(&self) -> impl DoubleEndedIterator<Item = (u32, &Stage)> + Clone {
        self.stages.iter().enumerate().map(|(position, stage)| (position as u32, stage))
    }

    /// The stages whose tasks may start, each with its position, in the order in which they get slots. Those that
    /// read others go first and from the last, since they free what they read.
    pub fn ready_stages(&self) -> impl Iterator<Item = (u32, &Stage)> {
        let ready = self.ready_set();
        let all = self.positions().filter(move |(position, _)| ready.contains(*position));
        let reads = |stage: &Stage| stage.inputs().iter().any(|input| input.stage.is_some());
        all.clone()
            .rev()
            .filter(move |(_, stage)| reads(stage))
            .chain(all.filter(move |(_, stage)| !reads(stage)))
    }

    /// Works out what its stages' counts of ready tasks depend on.
    pub(super) fn bring_up_to(&mut self, now: Time) {
        self.stages.iter_mut().for_each(|stage| stage.count_due(now));
        self.update_flows();
    }

    pub fn outputs(&self) -> impl Iterator<Item = &DatasetId> {
        self.stages.iter().filter_map(Stage::output)
    }

    pub fn is_settled(&self) -> bool {
        self.stages.iter().all(Stage::is_settled)
    }

    pub fn has_failed_tasks(&self) -> bool {
        self.stages.iter().any(|stage| stage.progress().failed > 0)
    }

    pub fn queued(&self) -> u32 {
        self.stages.iter().map(Stage::waiting_count).sum()
    }

    pub fn running(&self) -> u32 {
        self.stages.iter().map(|stage| stage.progress().running).sum()
    }

    pub(super) fn busy_slots(&self) -> u64 {
        self.stages.iter().map(Stage::busy_slots).sum()
    }

    /// Whether it runs as many tasks as it may.
    pub fn is_full(&self) -> bool {
        self.record.max_running.is_some_and(|max| self.running() >= max)
    }

    /// Its `max_running` was lowered, and some slots are to be given up.
    pub fn is_overfull(&self) -> bool {
        self.record.max_running.is_some_and(|max| self.running() > max)
    }

    pub fn may_start_tasks(&self) -> bool {
        self.is_running() && self.record.cancel_at.is_none() && self.record.error.is_none()
    }

    /// The datasets that it reads but does not make.
    pub(super) fn outside_inputs(&self) -> impl Iterator<Item = &DatasetId> {
        self.stages.iter().flat_map(Stage::outside_inputs)
    }

    /// The stages that read the stage at `position`, each with the input by which it does.
    pub(super) fn readers(&self, position: u32) -> impl Iterator<Item = (&Stage, &StageInput)> {
        let inputs =
            self.stages.iter().flat_map(|stage| stage.inputs().iter().map(move |input| (stage, input)));
        inputs.filter(move |(_, input)| input.stage == Some(position))
    }

    /// Whether no stage reads the one at `position`.
    pub(super) fn is_result(&self, position: u32) -> bool {
        self.readers(position).next().is_none()
    }

    pub(super) fn maker_of(&self, dataset: &DatasetId) -> Option<u32> {
        (0..)
            .zip(&self.stages)
            .find_map(|(position, stage)| (stage.output() == Some(dataset)).then_some(position))
    }

    /// How many tasks could start now. Assignment and demand both go by this.
    pub(super) fn runnable(&self) -> u32 {
        if self.record.cancel_at.is_some() {
            return 0;
        }
        let ready: u32 = self.ready_stages().map(|(_, stage)| stage.ready_count()).sum();
        self.record.max_running.map_or(ready, |max| ready.min(max.saturating_sub(self.running())))
    }

    /// Since when its longest-waiting ready task has been ready.
    pub(super) fn waiting_since(&self) -> Option<Time> {
        self.ready_stages().filter_map(|(_, stage)| stage.waiting_since()).min()
    }

    pub(super) fn has_stages_to_come(&self) -> bool {
        self.stages_to_come().next().is_some()
    }

    /// Those that will have tasks to start once others have run.
    pub(super) fn stages_to_come(&self) -> impl Iterator<Item = &Stage> {
        let ready = self.ready_set();
        let is_to_come = move |(position, stage): &(u32, &Stage)| {
            let awaits_others = !ready.contains(*position)
                || self.unsettled_feeder(stage).is_some()
                || stage.held_back_count() > 0;
            awaits_others && !stage.is_settled() && self.record.cancel_at.is_none() && !self.awaits_items()
        };
        self.positions().filter(is_to_come).map(|(_, stage)| stage)
    }

    /// Whether every stage that could run has output.
    pub(super) fn needs_disk(&self) -> bool {
        self.ready_stages().all(|(_, stage)| stage.ready_count() == 0 || stage.output().is_some())
    }

    pub(super) fn can_only_wait_for_disk(&self) -> bool {
        self.running() == 0 && self.runnable() > 0 && self.needs_disk()
    }
}
