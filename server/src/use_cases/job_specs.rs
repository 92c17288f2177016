//! A job's definition, put together again from what is stored, so that it can be submitted anew.

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use serde_json::json;
use slackwater_model::{
    InputMode, InputSpec, JobId, JobSpec, OnFailure, Problem, Stage, StageFiles, StageSpec,
};
use slackwater_planner::DEFAULT_MAX_ATTEMPTS;
use slackwater_records::{StageDefinition, StageInput};

use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
};

/// Pieces of JSON.
pub type SpecText = BoxStream<'static, Result<String>>;

/// Which definition, and how much of it.
#[derive(Clone, Copy)]
pub struct SpecChoice {
    /// After so many changes; 0 as it was submitted.
    pub number: u32,
    /// Of each stage.
    pub most_items: usize,
}

impl App {
    /// Its items can be far too many to hold, so they are streamed.
    pub async fn job_spec_text(&self, user: &User, id: JobId, choice: SpecChoice) -> Result<SpecText> {
        let (job, SpecChoice { number, most_items }) =
            (self.find_job(user, Permission::Read, id).await?.item, choice);
        let latest = job.stages.iter().map(|stage| stage.definition).max().unwrap_or(0);
        if number > latest {
            return Err(Problem::invalid_field("definition", format!("must be at most {latest}")).into());
        }
        let (terms, mut head) = (self.store.job_terms(id).await?, JobSpec::new(job.group, Vec::new()));
        let (priority, max_running) = match number {
            0 => (terms.submitted_priority, terms.submitted_max_running),
            _ => (job.priority, job.max_running),
        };
        (head.name, head.max_running, head.result_ttl) = (job.name, max_running, terms.result_ttl);
        head.priority = Some(priority).filter(|priority| *priority != 0);
        head.on_failure = Some(job.on_failure).filter(|choice| *choice != OnFailure::Stop);
        let piece = |text: String| stream::iter([Ok(text)]).boxed();
        let head = serde_json::to_string(&head).map_err(Error::bug)?;
        let mut pieces = vec![piece(head.trim_end_matches("]}").to_owned())];
        for ((position, stage), definition) in
            (0..).zip(&job.stages).zip(self.store.stage_definitions(id).await?)
        {
            let definition = definition.as_of(number);
            let mut spec = stage_spec(stage, definition, &job.stages);
            for value in
                spec.env.iter_mut().flat_map(|env| env.values_mut()).filter(|_| !user.may(Permission::Use))
            {
                JobSpec::HIDDEN.clone_into(value);
            }
            let mut text = serde_json::to_string(&spec).map_err(Error::bug)?;
            text.pop();
            // As it was written, which a tree would not keep.
            text.extend(
                definition.payload.iter().map(|payload| format!(r#","payload":{}"#, payload.0.get())),
            );
            pieces.push(piece(if position == 0 { text } else { format!(",{text}") }));
            if definition.has_items {
                let count = most_items.min(stage.tasks.total as usize);
                pieces.extend([
                    piece(r#","items":["#.to_owned()),
                    self.items_text(id, position, count),
                    piece("]".to_owned()),
                ]);
            }
            pieces.push(piece("}".to_owned()));
        }
        let by = job.submitted_by.map(|name| format!(r#","submitted_by":{}"#, json!(name)));
        // Not in the head, where they would follow its stages.
        let labels = (!job.labels.is_empty()).then(|| format!(r#","labels":{}"#, json!(job.labels)));
        pieces.push(piece(format!("]{}{}}}", labels.unwrap_or_default(), by.unwrap_or_default())));
        Ok(stream::iter(pieces).flatten().boxed())
    }

    /// `None` if its text is longer than `most_bytes`.
    pub async fn job_spec(
        &self,
        user: &User,
        id: JobId,
        choice: SpecChoice,
        most_bytes: usize,
    ) -> Result<Option<JobSpec>> {
        let (mut pieces, mut text) = (self.job_spec_text(user, id, choice).await?, String::new());
        while let Some(piece) = pieces.try_next().await? {
            text += &piece;
            if text.len() > most_bytes {
                return Ok(None);
            }
        }
        serde_json::from_str(&text).map(Some).map_err(Error::bug)
    }

    fn items_text(&self, job: JobId, stage: u32, count: usize) -> SpecText {
        let batches = stream::try_unfold((self.store.clone(), 0), move |(store, first)| async move {
            if first >= count {
                return Ok(None);
            }
            let mut items = store.item_batch(job, stage, first).await?;
            if items.is_empty() {
                return Err(Problem::not_found("job", job).into());
            }
            items.truncate(count - first);
            let (list, comma) = (json!(items).to_string(), if first == 0 { "" } else { "," });
            Ok(Some((format!("{comma}{}", &list[1..list.len() - 1]), (store, first + items.len()))))
        });
        batches.boxed()
    }
}

/// Without its items and payload, and without what is the default.
fn stage_spec(stage: &Stage, definition: &StageDefinition, all: &[Stage]) -> StageSpec {
    let input = |input: &StageInput| match input.stage {
        Some(position) => InputSpec::stage(&all[position as usize].name, input.mode),
        None => InputSpec::dataset(input.dataset.clone(), input.mode),
    };
    let is_sized = definition.has_items || definition.inputs.iter().any(|input| input.mode != InputMode::All);
    let StageDefinition { name, command, cwd, timeout, .. } = definition.clone();
    let mut spec = StageSpec::default();
    (spec.name, spec.command, spec.cwd, spec.timeout) = (name, command, cwd, timeout);
    spec.count = Some(stage.tasks.total).filter(|count| !is_sized && *count > 1);
    spec.inputs =
        Some(Vec::from_iter(definition.inputs.iter().map(input))).filter(|inputs| !inputs.is_empty());
    spec.env = Some(definition.env.clone()).filter(|env| !env.is_empty());
    spec.max_attempts = Some(definition.max_attempts).filter(|most| *most != DEFAULT_MAX_ATTEMPTS);
    if definition.has_items {
        spec.set_item_form(&definition.item_form);
    }
    (spec.tolerate, spec.files) = (definition.tolerate, definition.files.clone().map(StageFiles::new));
    spec.ok_exit_codes = Some(definition.ok_exit_codes.clone()).filter(|codes| !codes.is_empty());
    spec.open = (definition.has_items && (stage.is_open || stage.tasks.total == 0)).then_some(true);
    spec.open_timeout =
        definition.open_timeout.filter(|it| spec.is_open() && *it != StageSpec::DEFAULT_OPEN_TIMEOUT);
    spec.worker = definition.has_workers.then_some(true);
    spec.resources = Some(definition.resources.clone()).filter(|resources| !resources.is_empty());
    if let Some(split) = definition.split.clone() {
        (spec.parts, spec.partition_by, spec.separator) =
            (Some(split.parts), split.partition_by, split.separator);
    }
    spec.output = definition.dataset.is_none().then_some(false);
    spec
}
