//! Retrying a job, and changing it on the way.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use slackwater_model::{
    Dataset, Document, Faults, Job, JobId, JobPatch, JobState, Problem, RetryChanges, Stage, StageSpec,
    TreeSize, text::clean_head,
};
use slackwater_planner::{Act, Mend, RetryTerms};
use slackwater_records::StageDefinition;

use super::{Mode, Outcome, jobs::check_stage};
use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
    http::body::read_job,
};

/// Of an item that a message repeats.
const QUOTED_BYTES: usize = 200;

impl App {
    pub async fn patch_job(&self, user: &User, id: JobId, body: Value) -> Result<Job> {
        let group = self.find_job(user, Permission::Use, id).await?.group_id;
        let (patch, actor) = (JobPatch::read(body)?, user.name.clone());
        self.dispatch.write(group, move |ledger| ledger.patch_job(id, &patch, &actor)).await?;
        self.job(user, id, None).await
    }

    /// `changes` is a [`RetryChanges`], or null.
    pub async fn retry_job(
        &self,
        user: &User,
        id: JobId,
        mut terms: RetryTerms,
        changes: Value,
        mode: Mode,
    ) -> Result<Outcome<Job>> {
        let found = self.find_job(user, Permission::Use, id).await?;
        if !changes.is_null() {
            *terms.mend = self.mend(&found.item, RetryChanges::read(changes)?).await?;
        }
        Ok(Outcome {
            forecast: self.act(user, found.group_id, Act::Retry(id, terms), mode).await?,
            item: self.job(user, id, None).await?,
        })
    }

    async fn mend(&self, job: &Job, mut changes: RetryChanges) -> Result<Mend> {
        let name = changes.stage.take();
        check_stage(job, name.as_deref())?;
        let mut mend = Mend {
            max_running: changes.max_running.take(),
            skip_failed: changes.skip_failed.take().unwrap_or(false),
            run_skipped: changes.run_skipped.take().unwrap_or(false),
            only_timed_out: changes.only_timed_out.take().unwrap_or(false),
            reopen: changes.reopen.take().unwrap_or(false),
            ..Mend::default()
        };
        if changes == RetryChanges::default() {
            return Ok(mend);
        }
        let position = stage_to_change(job, name.as_deref())?;
        let old = self.store.stage_definitions(job.id).await?.into_iter().nth(position);
        let old =
            StageDefinition { earlier: Vec::new(), ..old.ok_or_else(|| Problem::not_found("job", job.id))? };
        mend.stage = position as u32;
        let items_at = old.items_at(mend.stage);
        mend.skip = self.tasks_to_skip(job.id, &job.stages[position], items_at, &changes).await?;
        let mut new = changed(&old, changes);
        if new != old {
            let longest = match items_at {
                Some(stage) => self.store.longest_item(job.id, stage).await?,
                None => None,
            };
            new.task_bytes = check(&new, items_at.map(|_| longest))?;
            mend.definition = Some(new);
        }
        Ok(mend)
    }

    async fn tasks_to_skip(
        &self,
        job: JobId,
        stage: &Stage,
        items_at: Option<u32>,
        changes: &RetryChanges,
    ) -> Result<Vec<u32>> {
        let (items, name) = (changes.skip.as_deref().unwrap_or_default(), &stage.name);
        let mut found = match items_at.filter(|_| !items.is_empty()) {
            Some(position) => self.store.find_items(job, position, items).await?,
            None => Vec::new(),
        };
        found.retain(|(index, _)| *index < stage.tasks.total);
        let (known, mut faults) =
            (BTreeSet::from_iter(found.iter().map(|(_, at)| &items[*at])), Faults::default());
        for (position, item) in items.iter().enumerate().filter(|(_, item)| !known.contains(item)) {
            let item = clean_head(item, QUOTED_BYTES);
            faults.add(
                format!("skip[{position}]"),
                format!("must be an item of stage {name}, and {item:?} is not"),
            );
        }
        let indexes = changes.skip_indexes.iter().flatten().copied();
        for (position, _) in indexes.clone().enumerate().filter(|(_, index)| *index >= stage.tasks.total) {
            let rule = format!("must be below {}, the number of tasks of stage {name}", stage.tasks.total);
            faults.add(format!("skip_indexes[{position}]"), rule);
        }
        faults.into_result()?;
        Ok(found.into_iter().map(|(index, _)| index).chain(indexes).collect())
    }

    /// Whether a retry would be taken. Unlike a dry run it leaves the group's writer alone, so a page may ask often.
    pub async fn can_retry(
        &self,
        job: &Job,
        definitions: &[StageDefinition],
        outputs: &[Dataset],
    ) -> Result<bool> {
        let is_whole = |dataset: &Dataset| dataset.state.is_live() && dataset.released == 0;
        let had_done_all =
            job.state == JobState::Succeeded && job.stages.iter().all(|it| it.tasks.failed == 0);
        let has_its_result = had_done_all && outputs.iter().filter(|it| !it.is_intermediate).all(is_whole);
        if job.state == JobState::Running
            || has_its_result
            || self.store.job_terms(job.id).await?.is_group_deleted
        {
            return Ok(false);
        }
        let stages = job.stages.iter().zip(definitions);
        let to_run =
            stages.filter(|(it, _)| had_done_all || it.is_partial || it.tasks.succeeded < it.tasks.total);
        let inputs = to_run.flat_map(|(_, definition)| definition.outside_inputs());
        let ids = Vec::from_iter(BTreeSet::from_iter(inputs.cloned()));
        let inputs = self.store.datasets_by_id(&ids).await?;
        let is_readable = |it: &Dataset| {
            is_whole(it) && it.is_complete && !it.release_pending && it.job_state != Some(JobState::Running)
        };
        Ok(inputs.len() == ids.len() && inputs.iter().all(|input| is_readable(&input.item)))
    }
}

fn stage_to_change(job: &Job, name: Option<&str>) -> Result<usize> {
    let all = || job.stages.iter().enumerate();
    let is_meant = |stage: &Stage| name.map_or(stage.tasks.failed > 0, |name| name == stage.name);
    match Vec::from_iter(all().filter(|(_, stage)| is_meant(stage)))[..] {
        [(position, _)] => Ok(position),
        [] => Ok(all().position(|(_, it)| it.is_open || it.tasks.succeeded < it.tasks.total).unwrap_or(0)),
        ref several => {
            let names = Vec::from_iter(several.iter().map(|(_, stage)| stage.name.as_str())).join(", ");
            Err(Problem::invalid_field("stage", format!("is required, since tasks have failed in {names}"))
                .into())
        }
    }
}

fn changed(old: &StageDefinition, changes: RetryChanges) -> StageDefinition {
    let mut new = old.clone();
    changes.unset_env.iter().flatten().for_each(|name| _ = new.env.remove(name));
    new.env.extend(changes.env.into_iter().flatten());
    new.resources = changes.resources.unwrap_or_default().applied_to(new.resources);
    StageDefinition {
        command: changes.command.or(new.command),
        timeout: changes.timeout.map_or(new.timeout, |timeout| timeout.duration()),
        max_attempts: changes.max_attempts.unwrap_or(new.max_attempts),
        tolerate: changes.tolerate.or(new.tolerate),
        files: changes.files.map(|files| files.dataset).or(new.files),
        ..new
    }
}

/// By the rules of a submission, for a stage that may have items and a longest one. Returns its `task_bytes`.
fn check(definition: &StageDefinition, items: Option<Option<String>>) -> Result<usize> {
    let StageDefinition { name, command, env, cwd, timeout, .. } = definition.clone();
    let mut stage = StageSpec::default();
    (stage.name, stage.command, stage.env, stage.cwd, stage.timeout) =
        (name, command, Some(env), cwd, timeout);
    (stage.open, stage.items) = (items.is_some().then_some(true), items.map(Vec::from_iter));
    stage.payload = definition.payload.as_ref().map(|payload| json!(payload));
    stage.set_item_form(&definition.item_form);
    match read_job(&json!({ "stages": [stage] }).to_string(), &mut TreeSize::of_body(), false) {
        Ok(job) => Ok(job.stages[0].task_bytes),
        Err(Error(problem)) => {
            let mut faults = Faults::default();
            for fault in &problem.errors {
                let field = fault.field.trim_start_matches("stages[0].");
                faults.add(if field == "items" { "command" } else { field }, &fault.message);
            }
            Err(faults.into_result().err().unwrap_or(problem).into())
        }
    }
}
