//! Open stages: they gain tasks until they are closed, and so do the stages that read each of their partitions.

use slackwater_model::{JobId, Problem, Time, limits, text::count};
use slackwater_records::{NewEvent, StageProgress};

use super::{Job, Jobs, Stage};
use crate::facts::{Fact, Facts};

/// The items themselves must be stored already.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub job: JobId,
    pub stage: u32,
    /// The index of the first item that was given.
    pub first: u32,
    /// It has at least this many items now.
    pub total: u32,
    /// And no more.
    pub is_last: bool,
}

impl Growth {
    /// Whether it adds to what a stage has, or else why it contradicts that.
    pub fn is_new_to(self, name: &str, total: u32, is_open: bool) -> Result<bool, Problem> {
        let has = count(total, "item");
        if self.first > total {
            let detail = format!("Stage {name} has {has}, so the next index is {total}.");
            return Err(Problem::conflict("items_missing", detail));
        }
        if self.total > total && !is_open {
            let detail = format!("Stage {name} is not open, and takes no more than the {has} that it has.");
            return Err(Problem::conflict("stage_closed", detail));
        }
        if self.is_last && self.total < total {
            let detail = format!("Stage {name} has {has}, and so cannot end after {}.", self.total);
            return Err(Problem::conflict("items_differ", detail));
        }
        Ok(self.total > total || (self.is_last && is_open))
    }

    pub fn too_late(self) -> Problem {
        Problem::conflict("job_ended", format!("Job {} has ended. A retry takes it up again.", self.job))
    }
}

impl Jobs {
    pub fn grow(&mut self, growth: Growth, actor: &str) -> Result<Facts, Problem> {
        let Growth { job: id, stage: position, total, is_last, .. } = growth;
        if !self.is_running(id) {
            return Err(growth.too_late());
        }
        let (job, stage) = (self.job(id), self.job(id).stage(position));
        let (name, before) = (stage.definition().name.clone(), *stage.progress());
        let (is_new, mut facts) = (growth.is_new_to(&name, before.total, before.is_open)?, Facts::none());
        let grows = |stage: &Stage| is_new && stage.definition().grows_with == Some(position);
        let sizes = job.stages.iter().map(|stage| if grows(stage) { total } else { stage.progress().total });
        if sizes.map(u64::from).sum::<u64>() > limits::TASKS.into() {
            let rule = format!("must leave the job with at most {} tasks in all", limits::TASKS);
            return Err(Problem::invalid_field("items", rule));
        }
        let growing =
            Vec::from_iter((0..).zip(&job.stages).filter(|(_, stage)| grows(stage)).map(|(at, _)| at));
        for position in growing {
            let (now, stage) = (self.now, self.edit_stage(id, position));
            stage.grow(total, !is_last, now);
            if let Some(dataset) = stage.output() {
                facts.push(Fact::OutputGrew(dataset.clone(), total, !is_last));
            }
        }
        self.note_news(id, position);
        if is_new && is_last {
            let message = format!("Closed stage {name}, with {}.", count(total, "item"));
            facts.push(NewEvent::new("stage_closed", actor, message).of_job(id));
        }
        Ok(if is_new { facts.and(Fact::Due(self.now)) } else { facts })
    }

    /// Starts an open stage's timeout again.
    pub(super) fn note_news(&mut self, job: JobId, position: u32) {
        let progress = *self.job(job).stage(position).progress();
        if progress.is_open {
            let news_at = Some(self.now);
            self.edit_stage(job, position).set_progress(StageProgress { news_at, ..progress });
        }
    }

    pub(super) fn fail_if_left_open(&mut self, id: JobId) {
        let is_overdue = |stage: &&Stage| stage.given_up_on_at().is_some_and(|at| at <= self.now);
        if let Some(stage) = self.job(id).stages.iter().find(is_overdue).map(Stage::definition) {
            let (name, timeout) = (&stage.name, stage.open_timeout.unwrap_or_default());
            self.fail_job(id, format!("stage {name} was left open, and had no news for {timeout}"));
        }
    }
}

impl Job {
    pub(super) fn given_up_on_at(&self) -> Option<Time> {
        self.stages.iter().filter_map(Stage::given_up_on_at).min()
    }

    /// Whether nothing of it can run until more items come.
    pub(super) fn awaits_items(&self) -> bool {
        self.stages.iter().any(|stage| stage.progress().is_open)
            && self.ready_stages().all(|(_, stage)| stage.is_idle())
    }
}
