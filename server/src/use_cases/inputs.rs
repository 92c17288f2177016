//! Telling an executor what its attempts read, and where that is.

use std::ops::Range;

use slackwater_model::{Attempt, AttemptId, DatasetId, InputMode, InputPage, MissingInput, Problem, Source};
use slackwater_records::{StageInput, TaskKey};
use slackwater_store::Listing;

use crate::{
    app::App,
    auth::{Caller, Permission, forbidden},
    error::Result,
    secrets::Purpose,
};

/// Both answers have data keys, which open everything that their executors hold.
const FOR_USERS: Permission = Permission::Administer;

impl App {
    /// The listing's key counts partitions through all of the inputs.
    pub async fn attempt_inputs(
        &self,
        caller: &Caller,
        id: AttemptId,
        listing: Listing<u64>,
        host: Option<&str>,
    ) -> Result<InputPage> {
        let details = self.find_attempt(caller, FOR_USERS, id).await?;
        if !details.attempt.is_open {
            return Err(
                Problem::new(410, "attempt_closed", format!("Attempt {id} is no longer open.")).into()
            );
        }
        let first = listing.after.map_or(0, |after| after.saturating_add(1));
        let (mut to_skip, mut room, mut end, mut count) = (first, listing.limit, first, 0);
        let mut page = InputPage::default();
        for input in &details.inputs {
            let index = details.attempt.index;
            let mut indexes = match input.mode {
                InputMode::Each => index..index + 1,
                // An open stage has grown since the job was submitted.
                _ => {
                    0..self.store.dataset(&input.dataset).await?.map_or(input.total, |found| found.item.total)
                }
            };
            count += indexes.len() as u64;
            let skipped = to_skip.min(indexes.len() as u64);
            to_skip -= skipped;
            indexes.start += skipped as u32;
            indexes.end = indexes.end.min(indexes.start + room);
            let listed = self.list_input(&details.attempt, input, indexes.clone(), &mut page).await?;
            room = if listed < indexes.len() as u32 { 0 } else { room - listed };
            end += u64::from(listed);
        }
        self.open_to_executor(&mut page.items, host).await;
        Ok(InputPage { next_cursor: (end < count).then(|| (end - 1).to_string()), ..page })
    }

    /// Adds as many of `indexes` as have room for their items, and returns their number.
    async fn list_input(
        &self,
        &Attempt { job, index: own_index, .. }: &Attempt,
        input: &StageInput,
        indexes: Range<u32>,
        page: &mut InputPage,
    ) -> Result<u32> {
        if indexes.is_empty() {
            return Ok(0);
        }
        let items = match input.items_at.filter(|_| input.mode != InputMode::Part) {
            Some(stage) => {
                let tasks = Vec::from_iter(indexes.clone().map(|index| TaskKey { job, stage, index }));
                self.store.item_page(&tasks).await?
            }
            None => vec![None; indexes.len()],
        };
        let gaps = match input.stage.filter(|_| input.mode != InputMode::Each) {
            Some(stage) => self.store.given_up_tasks(job, stage, indexes.clone()).await?,
            None => Vec::new(),
        };
        let count = items.len() as u32;
        let (missing, present): (Vec<_>, Vec<_>) =
            indexes.zip(items).partition(|(index, _)| gaps.binary_search(index).is_ok());
        let (indexes, items): (Vec<_>, Vec<_>) = present.into_iter().unzip();
        let sources = self.sources(&input.dataset, &indexes).await?.into_iter().zip(items);
        page.items.extend(sources.map(|(source, item)| Source {
            stage: input.maker.clone(),
            item,
            part: (input.mode == InputMode::Part).then_some(own_index),
            ..source
        }));
        page.missing.extend(missing.into_iter().map(|(index, item)| MissingInput {
            dataset: input.dataset.clone(),
            index,
            stage: input.maker.clone(),
            item,
        }));
        Ok(count)
    }

    /// By its dataset and not by an attempt, since one that was sent ahead has begun before it is known to have.
    pub async fn files_source(&self, caller: &Caller, id: &DatasetId, host: Option<&str>) -> Result<Source> {
        match caller {
            Caller::User(user) => drop(self.find_dataset(user, FOR_USERS, id).await?),
            Caller::Executor(claim) => {
                let executor = self.store.executor(claim.executor).await?;
                let group = self.store.dataset(id).await?.map(|found| found.group_id);
                let is_serving = executor.is_some_and(|found| found.item.state.is_serving());
                if !(claim.purpose == Purpose::Sync && is_serving && group == Some(claim.group)) {
                    return Err(
                        forbidden("Only an executor that serves a dataset's group may do this.").into()
                    );
                }
            }
        }
        let mut sources = self.sources(id, &[0]).await?;
        self.open_to_executor(&mut sources, host).await;
        Ok(sources.remove(0))
    }
}
