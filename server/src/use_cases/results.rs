//! Reading a job's result, whole or in part.

use slackwater_model::{DatasetId, Job, JobId, JobState, Problem};

use super::{Download, RangeRequest, jobs::check_stage, reader::Reader};
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
    secrets,
};

impl App {
    /// The output of `stage`, or else of the last one. Unless one `takes_any_part`, its job must have succeeded.
    pub async fn read_result(
        &self,
        user: &User,
        id: JobId,
        stage: Option<&str>,
        takes_any_part: bool,
        asked: &RangeRequest,
    ) -> Result<Download> {
        let job = self.find_job(user, Permission::Read, id).await?.item;
        let hold = self.begin_read(user, &result_of(&job, stage, takes_any_part)?, None).await?;
        // Read again, since only now can nothing be released or run again under it.
        let job = self.job(user, id, None).await?;
        let dataset = self.dataset(user, &result_of(&job, stage, takes_any_part)?).await?;
        let has_succeeded = job.state == JobState::Succeeded;
        if !dataset.state.is_live() || (dataset.released > 0 && !takes_any_part) {
            return Err(self.unreadable(&dataset, None).await);
        }
        if has_succeeded && dataset.is_complete && dataset.released == 0 {
            let etag = format!("\"{id}-{}\"", job.finished_at.map_or(0, |at| at.0.as_microsecond()));
            let (total_bytes, is_partial) = (dataset.bytes - dataset.part_bytes, dataset.is_partial);
            let part = asked.resolve(total_bytes, &etag);
            let reader = Reader::of_dataset(self.clone(), hold, &dataset, part.of(total_bytes));
            return Ok(Download { total_bytes, part, etag, is_partial, body: reader.start().await? });
        }

        let pages = self.store.partition_pages(&dataset.id).await?;
        let count: usize = pages.iter().map(|page| page.indexes.len()).sum();
        let own = job.stages.iter().find(|stage| stage.dataset.as_ref() == Some(&dataset.id));
        if !takes_any_part && own.is_none_or(|stage| stage.tasks.succeeded as usize != count) {
            return Err(self.unreadable(&self.dataset(user, &dataset.id).await?, None).await);
        }
        let is_partial = count < dataset.total as usize || own.is_none_or(|it| it.is_partial || it.is_open);
        let digests = Vec::from_iter(pages.iter().map(|page| page.digest));
        let etag = format!("\"{}\"", hex::encode(secrets::hash(&format!("{} {digests:?}", dataset.id))));
        let total_bytes = pages.iter().map(|page| page.bytes).sum();
        let part = asked.resolve(total_bytes, &etag);
        let reader = Reader::of_pages(self.clone(), hold, &dataset, pages, part.of(total_bytes));
        Ok(Download { total_bytes, part, etag, is_partial, body: reader.start().await? })
    }
}

fn result_of(job: &Job, stage: Option<&str>, takes_any_part: bool) -> Result<DatasetId> {
    check_stage(job, stage)?;
    let (id, found) = (job.id, job.stages.iter().rfind(|each| stage.is_none_or(|name| name == each.name)));
    let (code, detail) = match (job.state, found.and_then(|stage| stage.dataset.clone())) {
        (state, Some(dataset)) if state == JobState::Succeeded || takes_any_part => return Ok(dataset),
        (_, None) => {
            let which = stage.map_or("The last stage".to_owned(), |name| format!("Stage {name}"));
            ("no_output", format!("{which} of job {id} has `output: false`."))
        }
        (JobState::Running, _) => {
            ("job_running", format!("Job {id} is still running. GET /jobs/{id}?wait=30s waits for it."))
        }
        _ => {
            let why = job.error.as_deref().unwrap_or("it was cancelled.");
            ("job_not_succeeded", format!("Job {id} has no whole result: {why}"))
        }
    };
    Err(Problem::conflict(code, detail).into())
}
