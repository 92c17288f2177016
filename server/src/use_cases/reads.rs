//! Streaming partitions from their executors to a reader: the right bytes or an error.

use std::{collections::VecDeque, ops::Range};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use slackwater_client::fetch::{FetchError, Locate, PartitionRead};
use slackwater_model::{
    Checksum, Dataset, DatasetId, JobId, JobState, Problem, Source, limits,
    records::{Content, Location},
};

use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
};

pub struct Download {
    pub total_bytes: u64,
    /// The part that `body` has, if a part was asked for.
    pub range: Option<Range<u64>>,
    pub sha256: Option<Checksum>,
    /// An error in it must abort the connection.
    pub body: BoxStream<'static, Result<Bytes>>,
}

impl App {
    pub async fn read_partition(
        &self,
        user: &User,
        id: &DatasetId,
        index: u32,
        range: Option<&str>,
    ) -> Result<Download> {
        let dataset = self.find_dataset(user, Permission::Use, id).await?.item;
        if index >= dataset.total {
            return Err(Problem::not_found("partition", format!("{index} in dataset {id}")).into());
        }
        let source = self.sources(id, index..index + 1).await?.remove(0);
        let (total_bytes, sha256) = (source.bytes, source.sha256);
        let range = parse_range(range, total_bytes)?;
        let read = self.fetcher.read_range(source, range.clone().unwrap_or(0..total_bytes));
        let reader = Reader {
            app: self.clone(),
            dataset: id.clone(),
            current: Some(read),
            next: VecDeque::new(),
            unlisted: 0..0,
        };
        Ok(Download { total_bytes, range, sha256, body: reader.start().await? })
    }

    pub async fn read_result(&self, user: &User, id: JobId) -> Result<Download> {
        let mut job = self.find_job(user, Permission::Use, id).await?.item;
        let refusal = match job.state {
            JobState::Succeeded => None,
            JobState::Running => Some(("job_running", "is still running; wait for it with ?wait")),
            JobState::Failed | JobState::Cancelled => {
                Some(("job_not_succeeded", "did not succeed, so it has no whole result"))
            }
        };
        if let Some((code, why)) = refusal {
            return Err(Problem::conflict(code, format!("Job {id} {why}.")).into());
        }
        let no_output =
            || Problem::conflict("no_output", format!("The last stage of job {id} has `output: false`."));
        let dataset = job.stages.pop().and_then(|stage| stage.dataset).ok_or_else(no_output)?;
        let dataset = self.dataset(user, &dataset).await?;
        if !dataset.is_complete {
            return Err(unreadable(&dataset, None).into());
        }
        let reader = Reader {
            app: self.clone(),
            dataset: dataset.id,
            current: None,
            next: VecDeque::new(),
            unlisted: 0..dataset.total,
        };
        Ok(Download { total_bytes: dataset.bytes, range: None, sha256: None, body: reader.start().await? })
    }

    /// The best source of each of these partitions, or why one of them has none.
    pub(super) async fn sources(&self, dataset: &DatasetId, indexes: Range<u32>) -> Result<Vec<Source>> {
        let mut locations = self.store.locations(dataset, indexes.clone()).await?;
        locations.dedup_by_key(|location| location.key.index);
        let found = locations.iter().map(|location| Some(location.key.index)).chain([None]);
        if let Some((missing, _)) = indexes.zip(found).find(|(index, found)| Some(*index) != *found) {
            let found =
                self.store.dataset(dataset).await?.ok_or_else(|| Problem::not_found("dataset", dataset))?;
            return Err(unreadable(&found.item, Some(missing)).into());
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
}

impl Locate for App {
    async fn locate(&self, source: &Source) -> Vec<Source> {
        let locations = self.store.locations(&source.dataset, source.index..source.index + 1).await;
        locations.unwrap_or_default().into_iter().map(|location| self.source(location)).collect()
    }
}

fn unreadable(dataset: &Dataset, index: Option<u32>) -> Problem {
    let id = &dataset.id;
    let what = index.map_or(format!("Dataset {id}"), |index| format!("Partition {index} of dataset {id}"));
    match &dataset.release_reason {
        Some(reason) => {
            Problem::new(410, "dataset_released", format!("{what} is gone: it was released as {reason}."))
        }
        None if dataset.is_complete => {
            Problem::conflict("not_served", format!("{what} is on an executor that registered no data_url."))
        }
        None => Problem::new(
            404,
            "partition_not_ready",
            format!("{what} has not been written yet, or is being remade."),
        ),
    }
}

/// One range is served as asked. For several, or one that is malformed, the answer is the whole.
fn parse_range(header: Option<&str>, total_bytes: u64) -> Result<Option<Range<u64>>> {
    let single = header.filter(|header| !header.contains(','));
    let parsed = single.and_then(|header| http_range_header::parse_range_header(header).ok());
    let Some(parsed) = parsed.filter(|_| total_bytes > 0) else {
        return Ok(None);
    };
    match parsed.validate(total_bytes).as_deref() {
        Ok([range]) if *range.start() < total_bytes => Ok(Some(*range.start()..range.end() + 1)),
        _ => Err(Problem::new(
            416,
            "range_not_satisfiable",
            format!("The range is outside the {total_bytes} bytes."),
        )
        .into()),
    }
}

/// Reads partitions of one dataset in order, looking them up a page at a time.
struct Reader {
    app: App,
    dataset: DatasetId,
    current: Option<PartitionRead>,
    next: VecDeque<Source>,
    unlisted: Range<u32>,
}

impl Reader {
    /// Reads the first bytes right away, so that a failure there is an answer and not an abort.
    async fn start(mut self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let first = self.next_chunk().await?;
        let rest = stream::try_unfold(self, |mut reader| async {
            let chunk =
                reader.next_chunk().await.inspect_err(|error| tracing::warn!(%error, "aborting a read"))?;
            Ok(chunk.map(|chunk| (chunk, reader)))
        });
        Ok(stream::iter(first.map(Ok)).chain(rest).boxed())
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        loop {
            if let Some(read) = &mut self.current {
                match read.next(&self.app).await {
                    Ok(Some(chunk)) => return Ok(Some(chunk)),
                    Ok(None) => {}
                    Err(error) => return Err(self.explain(error).await),
                }
            }
            if self.next.is_empty() && !self.unlisted.is_empty() {
                let page = self.unlisted.start..self.unlisted.end.min(self.unlisted.start + limits::PAGE);
                self.unlisted.start = page.end;
                self.next = self.app.sources(&self.dataset, page).await?.into();
            }
            let Some(source) = self.next.pop_front() else { return Ok(None) };
            self.current = Some(self.app.fetcher.read(source));
        }
    }

    /// By now the partition may be known to be lost, which says more than a failed connection.
    async fn explain(&self, error: FetchError) -> Error {
        let known = self.app.sources(&self.dataset, error.from.index..error.from.index + 1).await.err();
        known.unwrap_or_else(|| Problem::new(502, "holder_unreachable", error.to_string()).into())
    }
}
