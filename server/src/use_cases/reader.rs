//! Streaming partitions from their executors or their store to a reader: the right bytes or an error.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ops::Range,
};

use bytes::{Buf, Bytes};
use futures_util::{
    StreamExt,
    future::join_all,
    stream::{self, BoxStream},
};
use slackwater_client::fetch::PartitionRead;
use slackwater_model::{Dataset, DatasetId, Problem, Source, limits};
use slackwater_records::GroupId;
use slackwater_store::PartitionPage;

use super::{holds::ReadHold, stored::PieceAddress};
use crate::{app::App, error::Result};

/// A read that resumes inside a partition fetches it from its start, so that the checksum still
/// covers it, unless that would keep the reader waiting for more than some seconds.
const LONGEST_REFETCH_BYTES: u64 = 2 << 30;

/// Up to this size, asking for a partition costs more than sending it.
pub(super) const SMALL_BYTES: u64 = 64 << 10;
const HOLDERS_AT_ONCE: usize = 16;

/// Reads a range of one dataset's bytes, looking its partitions up a page at a time.
pub(super) struct Reader {
    app: App,
    hold: ReadHold,
    dataset: DatasetId,
    current: Option<PartitionRead>,
    next: VecDeque<Source>,
    /// Small ones among those, by index. `None` for one that must be asked for alone.
    fetched: HashMap<u32, Option<Bytes>>,
    unlisted: Range<u32>,
    /// In place of those, for a dataset with gaps.
    pages: VecDeque<PartitionPage>,
    bytes_to_skip: u64,
    bytes_to_send: u64,
}

impl Reader {
    pub fn of_one(
        app: App,
        hold: ReadHold,
        dataset: &DatasetId,
        read: PartitionRead,
        bytes_to_send: u64,
    ) -> Self {
        Self { current: Some(read), bytes_to_send, ..Self::of_partitions(app, hold, dataset, Vec::new()) }
    }

    pub fn of_partitions(app: App, hold: ReadHold, dataset: &DatasetId, sources: Vec<Source>) -> Self {
        Self {
            app,
            hold,
            dataset: dataset.clone(),
            current: None,
            bytes_to_skip: 0,
            bytes_to_send: sources.iter().map(Source::output_bytes).sum(),
            next: sources.into(),
            fetched: HashMap::new(),
            unlisted: 0..0,
            pages: VecDeque::new(),
        }
    }

    pub fn of_dataset(app: App, hold: ReadHold, dataset: &Dataset, range: Range<u64>) -> Self {
        let (bytes_to_skip, bytes_to_send) = (range.start, range.end - range.start);
        let reader = Self::of_partitions(app, hold, &dataset.id, Vec::new());
        Self { unlisted: 0..dataset.total, bytes_to_skip, bytes_to_send, ..reader }
    }

    pub fn of_pages(
        app: App,
        hold: ReadHold,
        dataset: &Dataset,
        pages: Vec<PartitionPage>,
        range: Range<u64>,
    ) -> Self {
        Self { unlisted: 0..0, pages: pages.into(), ..Self::of_dataset(app, hold, dataset, range) }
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
                None => Ok(self.take_fetched()),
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
                Ok(None) => self.current = self.open_next().await?,
                Err(error) => return Err(self.app.why_unfetchable(error).await?.into()),
            }
        }
        Ok(None)
    }

    /// `None` if the next partition is fetched already.
    async fn open_next(&mut self) -> Result<Option<PartitionRead>> {
        loop {
            let Some(source) = self.next.front().cloned() else {
                self.look_up_more().await?;
                continue;
            };
            let bytes = source.output_bytes();
            if bytes <= self.bytes_to_skip {
                self.bytes_to_skip -= bytes;
                self.fetched.remove(&source.index);
                self.next.pop_front();
                continue;
            }
            if self.fetched.is_empty() {
                self.fetch_small_ones().await?;
            }
            if self.fetched.get(&source.index).is_some_and(Option::is_some) {
                return Ok(None);
            }
            self.fetched.remove(&source.index);
            self.next.pop_front();
            let is_far_in = self.bytes_to_skip > LONGEST_REFETCH_BYTES;
            let rest = if is_far_in { std::mem::take(&mut self.bytes_to_skip) } else { 0 }..bytes;
            return Ok(Some(self.app.fetcher.read_output(source, rest)));
        }
    }

    /// As many of the next partitions as are fetched, in one piece.
    fn take_fetched(&mut self) -> Option<Bytes> {
        let mut pieces = Vec::new();
        while let Some(index) = self.next.front().map(|source| source.index)
            && self.fetched.get(&index).is_some_and(Option::is_some)
        {
            pieces.extend(self.fetched.remove(&index).flatten());
            self.next.pop_front();
        }
        (!pieces.is_empty()).then(|| pieces.concat().into())
    }

    async fn fetch_small_ones(&mut self) -> Result<()> {
        let mut room = Some(limits::BATCH_BYTES);
        let fits = |source: &&Source| {
            room = room.and_then(|room| room.checked_sub(source.bytes));
            source.bytes <= SMALL_BYTES && room.is_some()
        };
        let small = Vec::from_iter(self.next.iter().take_while(fits));
        let mut fetched = self.app.read_together(self.hold.group, &small).await?;
        self.fetched.extend(small.iter().map(|source| (source.index, fetched.remove(&source.index))));
        Ok(())
    }

    async fn look_up_more(&mut self) -> Result<()> {
        let page = self.unlisted.start..self.unlisted.end.min(self.unlisted.start + limits::PAGE);
        self.unlisted.start = page.end;
        let (page, bytes) =
            self.pages.pop_front().map_or((Vec::from_iter(page), None), |it| (it.indexes, Some(it.bytes)));
        self.next = self.app.sources(&self.dataset, &page).await?.into();
        if bytes.is_some_and(|bytes| bytes != self.next.iter().map(Source::output_bytes).sum::<u64>()) {
            return Err(Problem::conflict(
                "result_changed",
                "A task was run again while its result was being read.",
            )
            .into());
        }
        // Any release ends the hold. Without it, these could be the partitions of a later run.
        if self.next.is_empty() || !self.app.store.has_hold(self.hold.id).await? {
            // A loss ends it too, and must be told apart, since a retry mends that.
            self.app.sources(&self.dataset, &page).await?;
            let detail = format!("Dataset {} was released while it was being read.", self.dataset);
            return Err(Problem::new(410, "dataset_released", detail).into());
        }
        Ok(())
    }
}

impl App {
    /// The standard output of some small partitions. Those that are left out must be read alone.
    pub(super) async fn read_together(
        &self,
        group: GroupId,
        sources: &[&Source],
    ) -> Result<HashMap<u32, Bytes>> {
        let mut fetched = self.ask_each_holder_once(group, sources).await?;
        for source in sources.iter().filter(|source| source.parts.is_some()) {
            fetched.entry(source.index).and_modify(|bytes| bytes.truncate(source.output_bytes() as usize));
        }
        Ok(fetched)
    }

    async fn ask_each_holder_once(&self, group: GroupId, sources: &[&Source]) -> Result<HashMap<u32, Bytes>> {
        let (mut fetched, mut by_holder, mut stored) =
            (HashMap::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for &source in sources {
            if source.output_bytes() == 0 {
                fetched.insert(source.index, Bytes::new());
            } else if let Some(address) = PieceAddress::of(&source.url) {
                stored.push((source, address));
            } else if let Some((data_url, _)) = source.url.rsplit_once("/partitions/") {
                by_holder.entry(data_url).or_default().push(source);
            }
        }
        fetched.extend(self.read_small_pieces(stored).await);
        if by_holder.values().flatten().count() < 2 {
            return Ok(fetched);
        }
        let data_urls = Vec::from_iter(by_holder.keys().copied());
        let able = self.store.batch_servers(group, &data_urls).await?;
        for data_urls in able.chunks(HOLDERS_AT_ONCE) {
            let shares =
                Vec::from_iter(data_urls.iter().map(|data_url| (data_url, &by_holder[data_url.as_str()])));
            let reads =
                Vec::from_iter(shares.iter().map(|(url, sources)| self.fetcher.read_batch(url, sources)));
            for ((_, sources), pieces) in shares.iter().zip(join_all(reads).await) {
                fetched.extend(sources.iter().map(|source| source.index).zip(pieces.into_iter().flatten()));
            }
        }
        Ok(fetched)
    }
}
