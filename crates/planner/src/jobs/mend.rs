//! Changing a job that has been submitted: its turn, a stage's definition, and which tasks are to run.

use std::sync::Arc;

use slackwater_model::{JobId, JobPatch, Problem, StageSpec, limits, text::count};
use slackwater_records::{MetricEvent, NewEvent, StageDefinition, TaskKey, TaskRecord};

use super::{Jobs, stage::TaskStatus};
use crate::{
    catalog::Catalog,
    facts::{Fact, Facts},
    group::Group,
};

/// What a retry changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mend {
    /// The position of the stage that the next three are about.
    pub stage: u32,
    /// A changed copy of the stage's, which still has its `number`.
    pub definition: Option<StageDefinition>,
    pub skip: Vec<u32>,
    pub reopen: bool,
    pub skip_failed: bool,
    pub run_skipped: bool,
    pub only_timed_out: bool,
    /// 0 for any number.
    pub max_running: Option<u32>,
}

impl Mend {
    /// Whether a task with this row gets a fresh set of attempts.
    pub(super) fn takes_up(&self, task: &TaskRecord) -> bool {
        match task {
            TaskRecord::Failed { has_timed_out, .. } => *has_timed_out || !self.only_timed_out,
            TaskRecord::Skipped { by_request } => !by_request || self.run_skipped,
            _ => true,
        }
    }
}

impl Jobs {
    pub fn patch(&mut self, id: JobId, patch: &JobPatch, actor: &str) -> Result<Facts, Problem> {
        if !self.is_running(id) {
            return Err(Problem::conflict("job_ended", format!("Job {id} has already ended.")));
        }
        Ok(self.change_turn(id, patch.priority, patch.max_running, actor))
    }

    fn change_turn(
        &mut self,
        id: JobId,
        priority: Option<i32>,
        max_running: Option<u32>,
        actor: &str,
    ) -> Facts {
        let (record, mut changes) = (&self.job(id).record, Vec::new());
        let priority = priority.unwrap_or(record.priority);
        let max_running = max_running.or(record.max_running).filter(|most| *most > 0);
        if priority != record.priority {
            changes.push(format!("priority from {} to {priority}", record.priority));
        }
        if max_running != record.max_running {
            let [old, new] =
                [record.max_running, max_running].map(|it| it.map_or("none".to_owned(), |it| it.to_string()));
            changes.push(format!("max_running from {old} to {new}"));
        }
        if changes.is_empty() {
            return Facts::none();
        }
        let record = self.edit_record(id);
        (record.priority, record.max_running) = (priority, max_running);
        let event = NewEvent::new("job_changed", actor, format!("Changed {}.", changes.join(", ")));
        Facts::of(event.of_job(id)).and(Fact::Due(self.now))
    }

    pub(super) fn check_mend(
        &self,
        group: &Group,
        catalog: &Catalog,
        id: JobId,
        mend: &Mend,
    ) -> Result<(), Problem> {
        let (job, old) = (self.job(id), self.job(id).stage(mend.stage).definition());
        if mend.reopen && (job.stages.len() > 1 || !old.has_items || !old.inputs.is_empty()) {
            return Err(Problem::invalid_field(
                "reopen",
                "is only for a job of one stage, with items and no inputs",
            ));
        }
        let Some(new) = &mend.definition else { return Ok(()) };
        if new.number != old.number {
            return Err(Problem::conflict(
                "concurrent_change",
                "Another request has just changed this stage.",
            ));
        }
        if old.earlier.len() >= limits::REDEFINITIONS {
            let detail = format!(
                "Stage {} has been changed {} times, which is the limit.",
                old.name,
                limits::REDEFINITIONS
            );
            return Err(Problem::conflict("too_many_changes", detail));
        }
        let files = new.files.iter().filter(|_| new.files != old.files);
        let fault = files.filter_map(|files| self.check_as_files(group, catalog, files).err()).next();
        fault.map_or(Ok(()), |fault| Err(Problem::invalid_field("files.dataset", fault)))
    }

    /// The tasks that `mend` skips, while it is still known which have failed.
    pub(super) fn to_skip(&self, job: JobId, mend: &Mend) -> Vec<TaskKey> {
        let stages = (0..).zip(&self.job(job).stages).filter(|_| mend.skip_failed);
        let failed = stages.flat_map(|(position, stage)| {
            let rows = stage.rows().iter().filter(|(_, task)| matches!(task, TaskRecord::Failed { .. }));
            rows.map(move |(index, _)| (position, *index))
        });
        let named = mend.skip.iter().map(|index| (mend.stage, *index));
        named.chain(failed).map(|(stage, index)| TaskKey { job, stage, index }).collect()
    }

    pub(super) fn skip(&mut self, job: JobId, mut tasks: Vec<TaskKey>, actor: &str) -> Facts {
        let skipped = TaskRecord::SKIPPED_BY_REQUEST;
        tasks.sort();
        tasks.dedup();
        tasks.retain(|task| {
            let stage = self.stage(*task);
            stage.status(task.index) != TaskStatus::Succeeded
                && stage.rows().get(&task.index) != Some(&skipped)
        });
        if tasks.is_empty() {
            return Facts::none();
        }
        let facts = self.cancel_attempts(|task| tasks.binary_search(&task).is_ok());
        tasks.iter().for_each(|task| self.set_task(*task, Some(skipped.clone())));
        let message = format!("Skipped {}.", count(tasks.len(), "task"));
        facts.and(NewEvent::new("tasks_skipped", actor, message).of_job(job))
    }

    /// All of `mend` but the skips.
    pub(super) fn mend(&mut self, id: JobId, mend: &Mend, actor: &str) -> Facts {
        let mut facts = self.change_turn(id, None, mend.max_running, actor);
        if let Some(definition) = &mend.definition {
            facts += self.redefine(id, mend.stage, definition, actor);
        }
        if mend.reopen && !self.job(id).stage(mend.stage).progress().is_open {
            facts += self.reopen(id, mend.stage, actor);
        }
        facts
    }

    fn redefine(&mut self, id: JobId, position: u32, new: &StageDefinition, actor: &str) -> Facts {
        let old = self.job(id).stage(position).definition().clone();
        let number = 1 + self.job(id).stages.iter().map(|it| it.definition().number).max().unwrap_or(0);
        let mut earlier = old.earlier.clone();
        earlier.push(Arc::new(StageDefinition { earlier: Vec::new(), ..(*old).clone() }));
        let (open_timeout, grows_with) = (old.open_timeout, old.grows_with);
        let definition = StageDefinition { number, earlier, open_timeout, grows_with, ..new.clone() };
        self.changed.definitions.insert((id, position));
        let unused = self.set_definition(id, position, Arc::new(definition));
        self.recall_all_of(id, position);

        let changes = [
            ("command", old.command != new.command),
            ("env", old.env != new.env),
            ("timeout", old.timeout != new.timeout),
            ("max_attempts", old.max_attempts != new.max_attempts),
            ("tolerate", old.tolerate != new.tolerate),
            ("files", old.files != new.files),
            ("resources", old.resources != new.resources),
        ];
        // Only named, since a viewer reads events.
        let names = Vec::from_iter(changes.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name));
        let message = format!("Changed {} of stage {}, as definition {number}.", names.join(", "), old.name);
        let event = NewEvent::new("job_changed", actor, message).of_job(id);
        unused.and(event).and(MetricEvent::Redefined).and(Fact::Due(self.now))
    }

    /// Keeps `outside_readers` true.
    pub(super) fn set_definition(
        &mut self,
        id: JobId,
        position: u32,
        definition: Arc<StageDefinition>,
    ) -> Facts {
        let before = Vec::from_iter(self.job(id).outside_inputs().cloned());
        self.unsettle(id).stages[position as usize].set_definition(definition);
        before.iter().for_each(|dataset| _ = self.outside_readers.remove(&(dataset.clone(), id)));
        self.outside_readers.extend(self.jobs[&id].outside_inputs().map(|dataset| (dataset.clone(), id)));
        before.into_iter().map(Fact::InputUnused).collect()
    }

    fn reopen(&mut self, id: JobId, position: u32, actor: &str) -> Facts {
        let (now, stage) = (self.now, self.edit_stage(id, position));
        let (mut definition, total) = (StageDefinition::clone(stage.definition()), stage.progress().total);
        definition.open_timeout.get_or_insert(StageSpec::DEFAULT_OPEN_TIMEOUT);
        definition.grows_with = Some(position);
        let event =
            NewEvent::new("stage_opened", actor, format!("Opened stage {} for more items.", definition.name));
        let growth = definition.dataset.clone().map(|dataset| Fact::OutputGrew(dataset, total, true));
        stage.grow(total, true, now);
        stage.set_definition(Arc::new(definition));
        self.changed.definitions.insert((id, position));
        self.note_news(id, position);
        Facts::from_iter(growth).and(event.of_job(id))
    }
}
