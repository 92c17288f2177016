//! Streaming partitions from their executors to a reader: the right bytes or an error.

use std::{collections::VecDeque, ops::Range};

use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use slackwater_client::fetch::{FetchError, PartitionRead};
use slackwater_model::{Dataset, DatasetId, Problem, Source, limits};

use super::holds::ReadHold;
use crate::{
    app::App,
    error::{Error, Result},
};

/// A read that resumes inside a partition fetches it from its start, so that the checksum still
/// covers it, unless that would keep the reader waiting for more than some seconds.
const LONGEST_REFETCH_BYTES: u64 = 2 << 30;

/// Reads a range of one dataset's bytes, looking its partitions up a page at a time.
pub(super) struct Reader {
    app: App,
    hold: ReadHold,
    dataset: DatasetId,
    current: Option<PartitionRead>,
    next: VecDeque<Source>,
    unlisted: Range<u32>,
    bytes_to_skip: u64,
    bytes_to_send: u64,
}

impl Reader {
    pub fn of_partition(app: App, hold: ReadHold, source: Source, range: Range<u64>) -> Self {
        let (dataset, bytes_to_send) = (source.dataset.clone(), range.end - range.start);
        let current = Some(app.fetcher.read_range(source, range));
        Self {
            app,
            hold,
            dataset,
            current,
            next: VecDeque::new(),
            unlisted: 0..0,
            bytes_to_skip: 0,
            bytes_to_send,
        }
    }

    pub fn of_dataset(app: App, hold: ReadHold, dataset: &Dataset, range: Range<u64>) -> Self {
        let (bytes_to_skip, bytes_to_send) = (range.start, range.end - range.start);
        let (dataset, unlisted) = (dataset.id.clone(), 0..dataset.total);
        Self {
            app,
            hold,
            dataset,
            current: None,
            next: VecDeque::new(),
            unlisted,
            bytes_to_skip,
            bytes_to_send,
        }
    }

    /// Reads the first bytes right away, so that a failure there is an answer and not an abort.
    pub async fn start(mut self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let first = self.next_chunk().await?;
        let rest = stream::try_unfold(self, |mut reader| async {
            let chunk =
                reader.next_chunk().await.inspect_err(|error| tracing::warn!(%error, "aborting a read"))?;
            Ok(chunk.map(|chunk| (chunk, reader)))
        });
        Ok(stream::iter(first.map(Ok)).chain(rest).boxed())
    }

    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        while self.bytes_to_send > 0 {
            let chunk = match &mut self.current {
                Some(read) => read.next(&self.app).await,
                None => Ok(None),
            };
            match chunk {
                Ok(Some(mut chunk)) => {
                    let skipped = self.bytes_to_skip.min(chunk.len() as u64);
                    chunk.advance(skipped as usize);
                    chunk.truncate(usize::try_from(self.bytes_to_send).unwrap_or(usize::MAX));
                    (self.bytes_to_skip, self.bytes_to_send) =
                        (self.bytes_to_skip - skipped, self.bytes_to_send - chunk.len() as u64);
                    if !chunk.is_empty() {
                        return Ok(Some(chunk));
                    }
                }
                Ok(None) => self.current = Some(self.open_next().await?),
                Err(error) => return Err(self.explain(error).await),
            }
        }
        Ok(None)
    }

    async fn open_next(&mut self) -> Result<PartitionRead> {
        loop {
            match self.next.pop_front() {
                Some(source) if source.bytes <= self.bytes_to_skip => self.bytes_to_skip -= source.bytes,
                Some(source) if self.bytes_to_skip > LONGEST_REFETCH_BYTES => {
                    let rest = std::mem::take(&mut self.bytes_to_skip)..source.bytes;
                    return Ok(self.app.fetcher.read_range(source, rest));
                }
                Some(source) => return Ok(self.app.fetcher.read(source)),
                None => self.look_up_more().await?,
            }
        }
    }

    async fn look_up_more(&mut self) -> Result<()> {
        let page = self.unlisted.start..self.unlisted.end.min(self.unlisted.start + limits::PAGE);
        self.unlisted.start = page.end;
        self.next = self.app.sources(&self.dataset, page).await?.into();
        // Any release ends the hold. Without it, these could be the partitions of a later run.
        if self.next.is_empty() || !self.app.store.has_hold(self.hold.id).await? {
            let detail = format!("Dataset {} was released while it was being read.", self.dataset);
            return Err(Problem::new(410, "dataset_released", detail).into());
        }
        Ok(())
    }

    /// By now the partition may be known to be lost, which says more than a failed connection.
    async fn explain(&self, error: FetchError) -> Error {
        let known = self.app.sources(&self.dataset, error.from.index..error.from.index + 1).await.err();
        known.unwrap_or_else(|| Problem::new(502, "holder_unreachable", error.to_string()).into())
    }
}
