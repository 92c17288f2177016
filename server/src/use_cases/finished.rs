//! Waiting for some of a stage's tasks, and reading their results in the same request.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use slackwater_client::fetch::Unmoved;
use slackwater_model::{
    Duration, FinishedTask, FinishedTasks, Job, JobId, Problem, Source, TaskState, limits,
};
use slackwater_records::GroupId;
use slackwater_store::{InGroup, Listing, TaskCursor, TaskFilter};
use tokio::time::timeout;

use super::{jobs::check_stage, reader::SMALL_BYTES};
use crate::{
    app::App,
    auth::{Permission, User},
    dispatch::{Milestone, Topic},
    error::Result,
};

/// A holder that is slower is left to the route for one partition, which has it checked.
const FETCH_PATIENCE: Duration = Duration::from_secs(2);

struct Found {
    sources: Vec<Source>,
    failed: Vec<FinishedTask>,
    has_job_ended: bool,
}

impl App {
    /// `indexes` are in order, and may be of tasks that an open stage has yet to get.
    pub async fn finished_tasks(
        &self,
        user: &User,
        id: JobId,
        stage: Option<&str>,
        indexes: &[u32],
        wait: Duration,
    ) -> Result<FinishedTasks> {
        let InGroup { group_id: group, item: job } = self.find_job(user, Permission::Read, id).await?;
        check_stage(&job, stage)?;
        let position = job.stages.iter().position(|own| Some(&*own.name) == stage);
        let position = position.unwrap_or(job.stages.len() - 1);
        let read = || async {
            let job = self.find_job(user, Permission::Read, id).await?.item;
            self.find_finished(&job, position, indexes).await
        };
        let has_news = |it: &Found| it.has_job_ended || !it.sources.is_empty() || !it.failed.is_empty();
        let concerns = |milestone: &Milestone| milestone.concerns_job(id);
        let Found { sources, failed: mut items, has_job_ended } =
            self.wait_for((group, Topic::Tasks), wait, concerns, read, has_news).await?;

        let outputs = timeout(FETCH_PATIENCE.to_std(), self.small_outputs(group, &sources)).await;
        let outputs = outputs.unwrap_or_else(|_| Ok(HashMap::new()))?;
        items.extend(sources.iter().map(|source| {
            let mut task = FinishedTask::new(source.index, TaskState::Succeeded);
            task.output_base64 = outputs.get(&source.index).map(|bytes| BASE64_STANDARD.encode(bytes));
            task
        }));
        items.sort_by_key(|task| task.index);
        Ok(FinishedTasks::new(items, has_job_ended))
    }

    /// `job` was read first, so if that has ended, this has all that there will be.
    async fn find_finished(&self, job: &Job, position: usize, indexes: &[u32]) -> Result<Found> {
        let stage = &job.stages[position];
        let no_output = || Problem::conflict("no_output", format!("Stage {} keeps no output.", stage.name));
        let mut sources = self.all_sources(stage.dataset.as_ref().ok_or_else(no_output)?, indexes).await?;
        sources.dedup_by_key(|source| source.index);

        let filter =
            TaskFilter { stage: Some(stage.name.clone()), state: Some(TaskState::Failed), has_failed: false };
        let (mut failed, mut next) = (Vec::new(), indexes.first().filter(|_| stage.tasks.failed > 0));
        while let Some(&first) = next {
            let listing =
                Listing { after: TaskCursor::before(position as u32, first), ..Listing::first(limits::PAGE) };
            let page = self.store.tasks(job.id, &filter, &listing).await?;
            let last = page.items.last().filter(|_| page.next_cursor.is_some());
            next = last.and_then(|last| indexes.iter().find(|index| **index > last.index));
            for task in page.items.iter().filter(|task| indexes.binary_search(&task.index).is_ok()) {
                let (mut finished, last) =
                    (FinishedTask::new(task.index, TaskState::Failed), task.attempts.last());
                (finished.attempt, finished.error) =
                    (last.map(|it| it.id), last.and_then(|it| it.error.clone()));
                failed.push(finished);
            }
        }
        Ok(Found { sources, failed, has_job_ended: job.finished_at.is_some() })
    }

    /// It needs no hold: each is checked against its checksum, and one that has gone meanwhile is left out.
    async fn small_outputs(&self, group: GroupId, sources: &[Source]) -> Result<HashMap<u32, Bytes>> {
        let (small, mut bytes) = (sources.iter().filter(|source| source.bytes <= SMALL_BYTES), 0);
        let small = Vec::from_iter(small.take_while(|source| {
            bytes += source.bytes;
            bytes <= limits::BATCH_BYTES
        }));
        let mut outputs = self.read_together(group, &small).await?;
        if let ([only], true) = (&small[..], outputs.is_empty()) {
            outputs.extend(self.read_whole((*only).clone()).await.map(|bytes| (only.index, bytes)));
        }
        Ok(outputs)
    }

    async fn read_whole(&self, source: Source) -> Option<Bytes> {
        let whole = 0..source.output_bytes();
        let (mut read, mut bytes) = (self.fetcher.read_output(source, whole), Vec::new());
        while let Some(chunk) = read.next(&Unmoved).await.ok()? {
            bytes.extend(chunk);
        }
        Some(bytes.into())
    }
}
