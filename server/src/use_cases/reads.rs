//! Reading data: finding where it is, or saying why it cannot be had.

use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use slackwater_client::fetch::Locate;
use slackwater_model::{
    Dataset, DatasetId, Job, JobId, JobState, Problem, Source,
    records::{Content, Location, ReleaseReason},
};

use super::{datasets::check_index, holds::ReadHold, reader::Reader};
use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
};

pub struct Download {
    pub total_bytes: u64,
    /// The part that `body` has, if a part was asked for.
    pub range: Option<Range<u64>>,
    pub etag: String,
    /// An error in it must abort the connection.
    pub body: BoxStream<'static, Result<Bytes>>,
}

/// The headers of those names.
pub struct RangeRequest {
    pub range: Option<String>,
    pub if_range: Option<String>,
}

impl RangeRequest {
    /// One range is served as asked. For several, a malformed one or other bytes than before, it is the whole.
    fn resolve(&self, total_bytes: u64, etag: &str) -> Result<Option<Range<u64>>> {
        let is_unchanged = self.if_range.as_ref().is_none_or(|seen| seen == etag);
        let single =
            self.range.as_ref().filter(|range| is_unchanged && total_bytes > 0 && !range.contains(','));
        let Some(parsed) = single.and_then(|range| http_range_header::parse_range_header(range).ok()) else {
            return Ok(None);
        };
        match parsed.validate(total_bytes).as_deref() {
            Ok([range]) => Ok(Some(*range.start()..range.end() + 1)),
            _ => Err(Problem::new(
                416,
                "range_not_satisfiable",
                format!("The range is outside the {total_bytes} bytes."),
            )
            .into()),
        }
    }
}

impl App {
    pub async fn read_partition(
        &self,
        user: &User,
        id: &DatasetId,
        index: u32,
        asked: &RangeRequest,
    ) -> Result<Download> {
        let hold = self.begin_read(user, id, Some(index)).await?;
        let source = self.sources(id, index..index + 1).await?.remove(0);
        let version =
            source.sha256.map(|sum| sum.to_string()).or(source.version.map(|version| version.to_string()));
        let (total_bytes, etag) =
            (source.bytes, format!("\"{}\"", version.unwrap_or(format!("{id}-{index}"))));
        let range = asked.resolve(total_bytes, &etag)?;
        let reader =
            Reader::of_partition(self.clone(), hold, source, range.clone().unwrap_or(0..total_bytes));
        Ok(Download { total_bytes, range, etag, body: reader.start().await? })
    }

    pub async fn read_result(&self, user: &User, id: JobId, asked: &RangeRequest) -> Result<Download> {
        let hold = self
            .begin_read(user, &result_of(&self.find_job(user, Permission::Use, id).await?.item)?, None)
            .await?;
        // Read again, since only now can nothing be released or run again under it.
        let job = self.job(user, id, None).await?;
        let dataset = self.dataset(user, &result_of(&job)?).await?;
        if !dataset.is_complete || dataset.released > 0 {
            return Err(self.unreadable(&dataset, None).await);
        }
        let etag = format!("\"{id}-{}\"", job.finished_at.map_or(0, |at| at.0.as_microsecond()));
        let range = asked.resolve(dataset.bytes, &etag)?;
        let reader =
            Reader::of_dataset(self.clone(), hold, &dataset, range.clone().unwrap_or(0..dataset.bytes));
        Ok(Download { total_bytes: dataset.bytes, range, etag, body: reader.start().await? })
    }

    async fn begin_read(&self, user: &User, id: &DatasetId, index: Option<u32>) -> Result<ReadHold> {
        let found = self.find_dataset(user, Permission::Use, id).await?;
        index.map_or(Ok(()), |index| check_index(&found.item, index))?;
        match self.hold_for_read(user, found.group_id, id).await {
            Err(error) if error.0.status == 410 => {
                Err(self.unreadable(&self.dataset(user, id).await?, index).await)
            }
            hold => hold,
        }
    }

    /// The best source of each of these partitions, or why one of them has none.
    pub(super) async fn sources(&self, dataset: &DatasetId, indexes: Range<u32>) -> Result<Vec<Source>> {
        let mut locations = self.store.locations(dataset, indexes.clone()).await?;
        locations.dedup_by_key(|location| location.key.index);
        let found = locations.iter().map(|location| Some(location.key.index)).chain([None]);
        if let Some((missing, _)) = indexes.zip(found).find(|(index, found)| Some(*index) != *found) {
            let found =
                self.store.dataset(dataset).await?.ok_or_else(|| Problem::not_found("dataset", dataset))?;
            return Err(self.unreadable(&found.item, Some(missing)).await);
        }
        Ok(locations.into_iter().map(|location| self.source(location)).collect())
    }

    pub(super) fn source(&self, Location { key, total, content, data_url }: Location) -> Source {
        let Content { version, bytes, sha256 } = content;
        let query = version.map(|version| format!("?version={version}")).unwrap_or_default();
        let url = format!("{data_url}/partitions/{}/{}{query}", key.dataset, key.index);
        Source {
            dataset: key.dataset,
            index: key.index,
            total,
            version,
            bytes,
            sha256,
            url,
            key: self.signer.data_key(key.executor),
        }
    }

    async fn unreadable(&self, dataset: &Dataset, index: Option<u32>) -> Error {
        let id = &dataset.id;
        let what =
            index.map_or(format!("Dataset {id}"), |index| format!("Partition {index} of dataset {id}"));
        if let Some((reason, detail)) = dataset.release_reason.as_ref().zip(dataset.release_detail.as_ref()) {
            let code = if reason == ReleaseReason::Corrupted.as_str() {
                "partition_lost"
            } else {
                "dataset_released"
            };
            return Problem::new(410, code, format!("{what} is gone ({reason}): {detail}.")).into();
        }
        let Some(index) = index else {
            let detail =
                format!("{what} is no longer whole: {} of its partitions were released.", dataset.released);
            return Problem::new(410, "partition_released", detail).into();
        };
        match self.store.partition_status(id, index).await {
            Err(error) => return error.into(),
            Ok(status) if status.is_released => {
                Problem::new(410, "partition_released", format!("{what} has been released."))
            }
            Ok(status) if status.is_on_disk => Problem::conflict(
                "not_served",
                format!("{what} is on an executor that registered no data_url."),
            ),
            Ok(_) => Problem::new(
                404,
                "partition_not_ready",
                format!("{what} has not been written yet, or is being remade."),
            ),
        }
        .into()
    }
}

impl Locate for App {
    async fn locate(&self, source: &Source) -> Vec<Source> {
        let locations = self.store.locations(&source.dataset, source.index..source.index + 1).await;
        locations.unwrap_or_default().into_iter().map(|location| self.source(location)).collect()
    }
}

fn result_of(job: &Job) -> Result<DatasetId> {
    let id = job.id;
    let (code, detail) = match (job.state, job.stages.last().and_then(|stage| stage.dataset.clone())) {
        (JobState::Succeeded, Some(dataset)) => return Ok(dataset),
        (_, None) => ("no_output", format!("The last stage of job {id} has `output: false`.")),
        (JobState::Running, _) => {
            ("job_running", format!("Job {id} is still running. GET /jobs/{id}?wait=30s waits for it."))
        }
        (JobState::Failed | JobState::Cancelled, _) => {
            let why = job.error.as_deref().unwrap_or("it was cancelled");
            ("job_not_succeeded", format!("Job {id} has no whole result: {why}"))
        }
    };
    Err(Problem::conflict(code, detail).into())
}
