//! Adding items to an open stage.

use serde_json::Value;
use slackwater_model::{Document, Faults, Job, JobId, NewItems, Problem, limits};
use slackwater_planner::Growth;
use slackwater_store::InGroup;

use super::jobs::check_stage;
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
};

impl App {
    /// The items are stored first, and count once the ledger has their number. A repeat does what is left of that.
    pub async fn add_items(&self, user: &User, id: JobId, body: Value) -> Result<Job> {
        let InGroup { group_id, item: job } = self.find_job(user, Permission::Use, id).await?;
        let NewItems { stage, first_index, items, close, .. } = NewItems::read(body)?;
        check_stage(&job, stage.as_deref())?;
        let position = job.stages.iter().position(|own| Some(&own.name) == stage.as_ref()).unwrap_or(0);
        let definitions = self.store.stage_definitions(id).await?;
        let definition = definitions.get(position).ok_or_else(|| Problem::not_found("job", id))?;
        let (stage, items) = (&job.stages[position], items.unwrap_or_default());
        let (name, has) = (&stage.name, stage.tasks.total);
        if !definition.has_items {
            return Err(
                Problem::conflict("stage_closed", format!("Stage {name} is not one with items.")).into()
            );
        }

        let (mut faults, total) = (Faults::default(), first_index.saturating_add(items.len() as u32));
        for taker in
            definitions.iter().filter(|it| it.items_from == Some(position as u32)).chain([definition])
        {
            let command = taker.command.as_deref().unwrap_or_default();
            taker.item_form.check_items(command, items.iter().map(String::as_str), "items", &mut faults);
        }
        if total > limits::TASKS {
            faults.add("items", format!("must leave the job with at most {} tasks", limits::TASKS));
        }
        faults.into_result()?;
        let growth = Growth {
            job: id,
            stage: position as u32,
            first: first_index,
            total,
            is_last: close.unwrap_or(false),
        };
        let is_running = job.finished_at.is_none();
        if growth.is_new_to(name, has, stage.is_open)? && !is_running {
            return Err(growth.too_late().into());
        }
        if !items.is_empty()
            && let Some(index) = self.store.append_items(id, growth.stage, first_index, items).await?
        {
            let detail =
                format!("Item {index} of stage {name} is another than the one that was given before.");
            return Err(Problem::conflict("items_differ", detail).into());
        }
        if !(is_running && stage.is_open) {
            return Ok(job);
        }

        let actor = user.name.clone();
        let outcome = self.dispatch.write(group_id, move |ledger| ledger.grow_stage(growth, &actor)).await;
        let job = self.job(user, id, None).await?;
        let stage = &job.stages[position];
        match outcome {
            // An earlier try of this request may have ended the job just now.
            Err(error) if growth.is_new_to(name, stage.tasks.total, stage.is_open)? => Err(error),
            _ => Ok(job),
        }
    }
}
