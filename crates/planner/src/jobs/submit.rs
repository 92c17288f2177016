//! Turning a job's spec into stages and datasets.

use std::sync::Arc;

use slackwater_model::{
    DatasetId, Faults, InputMode, InputSpec, Items, JobId, JobState, OnFailure, PackedJob, PackedStage,
    Problem, Split, StageSpec, Time, limits, text::count,
};
use slackwater_records::{
    DatasetRecord, JobRecord, NewEvent, StageDefinition, StageInput, StageProgress, Submitted, Trace,
};

use super::{Job, Jobs, Stage};
use crate::{
    catalog::Catalog,
    facts::{Fact, Facts},
    group::Group,
};

pub const DEFAULT_MAX_ATTEMPTS: u32 = 3;

/// Only the number of the job's items is read here; the items are stored apart.
#[derive(Clone, Debug)]
pub struct Submission {
    pub id: JobId,
    pub job: PackedJob,
    pub idempotency_key: Option<String>,
    pub trace: Option<Trace>,
}

impl Jobs {
    pub fn submit(
        &mut self,
        group: &Group,
        catalog: &Catalog,
        submission: &Submission,
        actor: &str,
    ) -> Result<Facts, Problem> {
        let Submission { id, job: ref packed @ PackedJob { ref spec, .. }, ref idempotency_key, trace } =
            *submission;
        // The database would refuse it too, but together with the whole transaction.
        if idempotency_key.as_ref().is_some_and(|key| self.index.idempotency_keys.contains(key)) {
            return Err(Problem::conflict(
                "concurrent_change",
                "Another request did the same at the same time.",
            ));
        }
        if self.jobs.len() >= limits::RUNNING_JOBS {
            let detail =
                format!("Group {} runs {} jobs, which is the limit.", group.name(), limits::RUNNING_JOBS);
            return Err(Problem::new(429, "too_many_jobs", detail));
        }
        let mut faults = Faults::default();
        for (position, stage) in spec.stages.iter().enumerate() {
            if let Some(Err(fault)) =
                stage.files.as_ref().map(|it| self.check_as_files(group, catalog, &it.dataset))
            {
                faults.add(format!("stages[{position}].files.dataset"), fault);
            }
        }
        let find = |input: &DatasetId| self.check_as_input(group, catalog, input);
        let stages = define_stages(id, packed, self.now, find, faults)?;
        let outputs = stages.iter().filter_map(|stage| {
            let mut inputs = stages.iter().flat_map(Stage::inputs);
            let is_intermediate = inputs.any(|input| Some(&input.dataset) == stage.output());
            let record = DatasetRecord::new(stage.output()?.clone(), stage.progress().total, self.now);
            let parts = stage.definition().split.as_ref().map(|split| split.parts);
            let record = DatasetRecord { is_open: stage.progress().is_open, parts, ..record };
            let (job, stage) = (Some(id), Some(stage.definition().name.clone()));
            Some(Fact::OutputDefined(Box::new(DatasetRecord { job, stage, is_intermediate, ..record })))
        });
        let facts: Facts = outputs.collect();
        let message =
            format!("Submitted {} in {}.", count(tasks(&stages), "task"), count(stages.len(), "stage"));

        let record = JobRecord {
            id,
            name: spec.name.clone(),
            state: JobState::Running,
            error: None,
            priority: spec.priority.unwrap_or(0),
            max_running: spec.max_running,
            on_failure: spec.on_failure.unwrap_or(OnFailure::Stop),
            result_ttl: spec.result_ttl,
            idempotency_key: idempotency_key.clone(),
            fingerprint: packed.fingerprints.first().copied(),
            created_at: self.now,
            retried_at: None,
            finished_at: None,
            short_of_disk_since: None,
            cancel_at: None,
            submitted: Submitted {
                by: Some(actor.to_owned()),
                priority: spec.priority.unwrap_or(0),
                max_running: spec.max_running,
                labels: spec.labels.clone().unwrap_or_default(),
                trace,
            },
        };
        self.add(Job { record, stages });
        self.changed.new_jobs.insert(id);
        self.changed.jobs.insert(id);
        self.note_stage_times(id);
        self.reindex(id);
        Ok(facts.and(NewEvent::new("job_submitted", actor, message).of_job(id)).and(Fact::Due(self.now)))
    }

    pub(super) fn check_as_files(
        &self,
        group: &Group,
        catalog: &Catalog,
        id: &DatasetId,
    ) -> Result<(), String> {
        match self.check_as_input(group, catalog, id).map(|dataset| dataset.total) {
            Ok(1) => Ok(()),
            Ok(_) => Err("must name a dataset of one partition, which is a tar archive".to_owned()),
            Err(fault) => Err(format!("names a dataset that {fault}")),
        }
    }

    /// A dataset that a job may read, or else what is wrong with it.
    pub(super) fn check_as_input<'a>(
        &self,
        group: &Group,
        catalog: &'a Catalog,
        id: &DatasetId,
    ) -> Result<&'a DatasetRecord, String> {
        let dataset =
            catalog.live(id).ok_or_else(|| format!("is released, or not in group {}", group.name()))?;
        let unfinished =
            self.running_maker(dataset.record()).map(|_| "belongs to a job that is still running");
        dataset.fault_as_input().or(unfinished).map_or(Ok(dataset.record()), |fault| Err(fault.to_owned()))
    }
}

fn tasks(stages: &[Stage]) -> u64 {
    stages.iter().map(|stage| u64::from(stage.progress().total)).sum()
}

fn define_stages<'a>(
    job: JobId,
    packed: &PackedJob,
    now: Time,
    find: impl Fn(&DatasetId) -> Result<&'a DatasetRecord, String>,
    mut faults: Faults,
) -> Result<Vec<Stage>, Problem> {
    let mut stages: Vec<Stage> = Vec::new();
    for (position, (stage, packed)) in (0..).zip(packed.spec.stages.iter().zip(&packed.stages)) {
        let mut total = packed.items.as_ref().map(Items::count).or(stage.count);
        let (mut inputs, mut grows_with) = (Vec::new(), stage.is_open().then_some(position));
        for (number, input) in stage.inputs.iter().flatten().enumerate() {
            let field = format!("stages[{position}].inputs[{number}]");
            let (input, parts) = match resolve_input(input, &stages, &find) {
                Ok(resolved) => resolved,
                Err(message) => {
                    faults.add(field + ".dataset", message);
                    continue;
                }
            };
            let mut refuse =
                |why: &str| faults.add(format!("{field}.mode"), format!("cannot be `{}`: {why}", input.mode));
            // What it has one of for each task, and the open stage with which their number grows.
            let (number, noun, its_own) = match (input.mode, parts) {
                (InputMode::Each, _) => {
                    let maker = input.stage.map(|maker| stages[maker as usize].definition());
                    (Some(input.total), "partition", maker.and_then(|maker| maker.grows_with))
                }
                (InputMode::Part, None) => {
                    refuse("the stage that makes it has no `parts`");
                    continue;
                }
                (mode, parts) => (parts.filter(|_| mode == InputMode::Part), "part", None),
            };
            match (number, total) {
                (None, _) => {}
                (Some(_), None) => (total, grows_with) = (number, its_own),
                _ if grows_with != its_own => refuse("only one of the two sides grows with an open stage"),
                (Some(number), Some(tasks)) if number != tasks => {
                    refuse(&format!("it has {} for {}", count(number, noun), count(tasks, "task")));
                }
                _ => {}
            }
            inputs.push(input);
        }
        let dataset = stage.keeps_output().then(|| DatasetId::of_stage(job, position));
        let (total, is_open) = (total.unwrap_or(1), grows_with.is_some());
        let progress =
            StageProgress { total, is_open, news_at: is_open.then_some(now), ..StageProgress::default() };
        let mut definition = StageDefinition { grows_with, ..define(stage, packed, inputs, dataset) };
        if let Some(source) = packed.item_source.filter(|source| *source < stages.len()) {
            definition.items_from = Some(source as u32);
            definition.item_form = stages[source].definition().item_form.clone();
        }
        stages.push(Stage::new(Arc::new(definition), progress));
    }
    if tasks(&stages) > limits::TASKS.into() {
        faults.add("stages", format!("must have at most {} tasks in all", limits::TASKS));
    }
    faults.into_result().map(|()| stages)
}

/// With the number of its numbered parts.
fn resolve_input<'a>(
    input: &InputSpec,
    earlier: &[Stage],
    find: impl Fn(&DatasetId) -> Result<&'a DatasetRecord, String>,
) -> Result<(StageInput, Option<u32>), String> {
    let mode = input.mode.unwrap_or(InputMode::All);
    let named = (0..).zip(earlier).find(|(_, stage)| Some(&stage.definition().name) == input.stage.as_ref());
    if let Some((position, stage)) = named
        && let Some(dataset) = stage.output()
    {
        let input = StageInput {
            dataset: dataset.clone(),
            stage: Some(position),
            total: stage.progress().total,
            mode,
            maker: input.stage.clone(),
            items_at: stage.definition().items_at(position),
            is_partial: false,
        };
        return Ok((input, stage.definition().split.as_ref().map(|split| split.parts)));
    }
    let id = input.dataset.as_ref().ok_or("is required")?;
    let DatasetRecord { total, stage: maker, is_partial, parts, .. } =
        find(id).map_err(|fault| format!("names a dataset that {fault}"))?.clone();
    Ok((
        StageInput { dataset: id.clone(), stage: None, total, mode, maker, items_at: None, is_partial },
        parts,
    ))
}

fn define(
    stage: &StageSpec,
    packed: &PackedStage,
    inputs: Vec<StageInput>,
    dataset: Option<DatasetId>,
) -> StageDefinition {
    StageDefinition {
        name: stage.name.clone(),
        has_items: packed.items.is_some(),
        command: stage.command.clone(),
        env: stage.env.clone().unwrap_or_default(),
        cwd: stage.cwd.clone(),
        payload: packed.payload.clone(),
        task_bytes: packed.task_bytes,
        timeout: stage.timeout,
        max_attempts: stage.max_attempts.unwrap_or(DEFAULT_MAX_ATTEMPTS),
        inputs,
        dataset,
        item_form: stage.item_form(),
        open_timeout: stage.is_open().then(|| stage.open_timeout.unwrap_or(StageSpec::DEFAULT_OPEN_TIMEOUT)),
        grows_with: None,
        items_from: None,
        tolerate: stage.tolerate,
        ok_exit_codes: stage.ok_exit_codes.iter().flatten().copied().filter(|code| *code != 0).collect(),
        files: stage.files.as_ref().map(|files| files.dataset.clone()),
        has_workers: stage.has_workers(),
        resources: stage.resources.clone().unwrap_or_default(),
        split: (stage.parts).map(|parts| Split {
            parts,
            partition_by: stage.partition_by,
            separator: stage.separator.clone(),
        }),
        mentions_outputs: stage
            .command
            .iter()
            .flatten()
            .any(|argument| argument.contains("SLACKWATER_OUTPUTS")),
        number: 0,
        earlier: Vec::new(),
    }
}
