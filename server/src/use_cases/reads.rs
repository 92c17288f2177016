//! Reading data: finding where it is, or saying why it cannot be had.

use std::ops::Range;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use slackwater_client::fetch::{Chunks, FetchError, Locate};
use slackwater_model::{Dataset, DatasetId, OtherHolder, Problem, Source};
use slackwater_records::ReleaseReason;
use slackwater_store::InGroup;

use super::{
    datasets::check_index,
    holds::ReadHold,
    reader::Reader,
    stored::{PieceAddress, unreachable_store},
};
use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
};

/// A reader that has failed on so many more gives up.
const OTHER_HOLDERS: usize = 3;

/// What a [`Download`] has of its bytes.
#[derive(Clone)]
pub enum Part {
    Whole,
    Range(Range<u64>),
    /// The range that was asked for is outside them.
    Nothing,
}

impl Part {
    pub fn of(&self, total_bytes: u64) -> Range<u64> {
        match self {
            Self::Whole => 0..total_bytes,
            Self::Range(range) => range.clone(),
            Self::Nothing => 0..0,
        }
    }
}

pub struct Download {
    pub total_bytes: u64,
    pub part: Part,
    pub etag: String,
    /// It is a job's result, and lacks something.
    pub is_partial: bool,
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
    pub(super) fn resolve(&self, total_bytes: u64, etag: &str) -> Part {
        let is_unchanged = self.if_range.as_ref().is_none_or(|seen| seen == etag);
        let single =
            self.range.as_ref().filter(|range| is_unchanged && total_bytes > 0 && !range.contains(','));
        let Some(parsed) = single.and_then(|range| http_range_header::parse_range_header(range).ok()) else {
            return Part::Whole;
        };
        match parsed.validate(total_bytes).as_deref() {
            Ok([range]) => Part::Range(*range.start()..range.end() + 1),
            _ => Part::Nothing,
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
        let source = self.sources(id, &[index]).await?.remove(0);
        let version =
            source.sha256.map(|sum| sum.to_string()).or(source.version.map(|version| version.to_string()));
        let (total_bytes, etag) =
            (source.output_bytes(), format!("\"{}\"", version.unwrap_or(format!("{id}-{index}"))));
        let part = asked.resolve(total_bytes, &etag);
        let (read, bytes) = (self.fetcher.read_output(source, part.of(total_bytes)), part.of(total_bytes));
        let reader = Reader::of_one(self.clone(), hold, id, read, bytes.end - bytes.start);
        Ok(Download { total_bytes, part, etag, is_partial: false, body: reader.start().await? })
    }

    /// Their length together, and their bytes.
    pub async fn read_partitions(
        &self,
        user: &User,
        id: &DatasetId,
        indexes: &[u32],
    ) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let hold = self.begin_read(user, id, indexes.last().copied()).await?;
        let sources = self.sources(id, indexes).await?;
        let bytes = sources.iter().map(Source::output_bytes).sum();
        Ok((bytes, Reader::of_partitions(self.clone(), hold, id, sources).start().await?))
    }

    pub(super) async fn begin_read(
        &self,
        user: &User,
        id: &DatasetId,
        index: Option<u32>,
    ) -> Result<ReadHold> {
        let found = self.find_dataset(user, Permission::Read, id).await?;
        index.map_or(Ok(()), |index| check_index(&found.item, index))?;
        match self.hold_for_read(user, found.group_id, id).await {
            Err(error) if error.0.status == 410 => {
                Err(self.unreadable(&self.dataset(user, id).await?, index).await)
            }
            hold => hold,
        }
    }

    /// Every source of these partitions: by index, executors first, and then the store.
    pub(super) async fn all_sources(&self, dataset: &DatasetId, indexes: &[u32]) -> Result<Vec<Source>> {
        // In this order, since a copy is in the store before it leaves its executor.
        let on_executors = self.store.locations(dataset, indexes).await?.into_iter();
        let mut sources = Vec::from_iter(on_executors.map(|location| self.signer.source(location)));
        let stored = self.store.stored_locations(dataset, indexes).await?.into_iter();
        sources.extend(stored.map(|location| self.stored_source(location)));
        sources.sort_by_key(|source| source.index);
        Ok(sources)
    }

    /// The best source of each of these partitions, or why one of them has none.
    pub(super) async fn sources(&self, dataset: &DatasetId, indexes: &[u32]) -> Result<Vec<Source>> {
        let all = self.all_sources(dataset, indexes).await?;
        let copies: Vec<_> = all.chunk_by(|a, b| a.index == b.index).collect();
        let found = copies.iter().map(|copies| Some(copies[0].index)).chain([None]);
        if let Some((missing, _)) =
            indexes.iter().copied().zip(found).find(|(index, found)| Some(*index) != *found)
        {
            let found =
                self.store.dataset(dataset).await?.ok_or_else(|| Problem::not_found("dataset", dataset))?;
            return Err(self.unreadable(&found.item, Some(missing)).await);
        }
        let source = |copies: &[Source]| {
            let others = copies[1..].iter().take(OTHER_HOLDERS).cloned();
            let other_holders = others
                .map(|Source { url, key, fingerprint, .. }| OtherHolder { url, key, fingerprint })
                .collect();
            Source { other_holders, ..copies[0].clone() }
        };
        Ok(copies.into_iter().map(source).collect())
    }

    /// Has the holders of a partition checked, and says why it could not be read from them.
    pub(super) async fn why_unfetchable(&self, error: FetchError) -> Result<Problem> {
        let (dataset, index) = (error.from.dataset.clone(), error.from.index);
        let piece = PieceAddress::of(&error.from.url);
        if let Some(piece) = &piece {
            self.check_piece(piece).await?;
        }
        // By now it may be known to be lost, which says more than a failed connection.
        self.sources(&dataset, &[index]).await?;
        if piece.is_some() {
            return Ok(unreachable_store(error.to_string()).0);
        }
        let holder = match self.store.locations(&dataset, &[index]).await?.first() {
            Some(best) => self.store.health(best.key.executor).await?,
            None => None,
        };
        let Some(InGroup { group_id, item: (name, health) }) = holder else {
            return Ok(Problem::new(502, "holder_unreachable", error.to_string()));
        };
        let detail = format!(
            "cannot read partition {index} of dataset {dataset} from executor {name}: {}",
            error.cause
        );
        let question = self.dispatch.write(group_id, move |ledger| {
            ledger.question_holders(&dataset, index);
            Ok(())
        });
        question.await?;
        // Waiting for it is only worth a reader's while if it has ever served anything.
        Ok(match health.data.is_some_and(|data| data.fault.is_some() && !data.is_proven) {
            true => Problem::conflict("not_served", format!("{detail}; check its data_url")),
            false => Problem::new(502, "holder_unreachable", detail),
        })
    }

    pub(super) async fn unreadable(&self, dataset: &Dataset, index: Option<u32>) -> Error {
        let id = &dataset.id;
        let what =
            index.map_or(format!("Dataset {id}"), |index| format!("Partition {index} of dataset {id}"));
        if let Some((reason, detail)) = dataset.release_reason.as_ref().zip(dataset.release_detail.as_ref()) {
            let code = if *reason == ReleaseReason::Corrupted.to_string() {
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
        self.all_sources(&source.dataset, &[source.index]).await.unwrap_or_default()
    }

    async fn open(&self, source: &Source, range: Range<u64>) -> Option<std::result::Result<Chunks, String>> {
        Some(self.open_piece(&PieceAddress::of(&source.url)?, range).await)
    }
}
