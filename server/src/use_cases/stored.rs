//! Reading copies that are in a store, and finding out what is wrong with one that cannot be read.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};
use slackwater_client::fetch::Chunks;
use slackwater_model::{Presigned, Problem, Source};
use slackwater_records::{ObjectId, ObjectKey, StoreOperation, StoredLocation};

use super::{Download, Part, RangeRequest};
use crate::{
    app::App,
    error::{Error, Result},
    secrets::are_equal,
};

const ROUTE: &str = "/api/v1/pieces/";
/// In place of the server's own URL, in the sources that it reads by itself.
const HERE: &str = "store:";

/// All that is needed to read a piece, so that its URL can be served without a look at the database.
#[derive(Clone, Debug)]
pub struct PieceAddress {
    object: ObjectKey,
    index: u32,
    offset: u64,
    bytes: u64,
}

impl fmt::Display for PieceAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { object: ObjectKey { store, dataset, id }, index, offset, bytes } = self;
        write!(formatter, "{store}~{dataset}~{}~{index}~{offset}~{bytes}", id.0)
    }
}

impl FromStr for PieceAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let fields = <[&str; 6]>::try_from(Vec::from_iter(text.split('~')));
        let [store, dataset, id, index, offset, bytes] =
            fields.map_err(|_| anyhow::anyhow!("it has six fields"))?;
        let (store, dataset) =
            (store.parse().map_err(anyhow::Error::msg)?, dataset.parse().map_err(anyhow::Error::msg)?);
        let object = ObjectKey { store, dataset, id: ObjectId(id.parse()?) };
        Ok(Self { object, index: index.parse()?, offset: offset.parse()?, bytes: bytes.parse()? })
    }
}

impl PieceAddress {
    /// `None` for a copy on an executor.
    pub(super) fn of(url: &str) -> Option<Self> {
        url.strip_prefix(HERE)?.parse().ok()
    }

    fn range(&self, within: Range<u64>) -> Range<u64> {
        self.offset + within.start..self.offset + within.end
    }
}

impl App {
    pub(super) fn stored_source(
        &self,
        StoredLocation { object, index, total, offset, content, .. }: StoredLocation,
    ) -> Source {
        let partition = (object.dataset.clone(), index);
        let address = PieceAddress { object, index, offset, bytes: content.bytes };
        content.at(partition, total, format!("{HERE}{address}"), String::new())
    }

    fn key_of(&self, address: &PieceAddress) -> String {
        format!("swo_{}", self.signer.sign(&format!("piece {address}")))
    }

    fn opened_by(&self, address: &str, key: Option<&str>) -> Option<PieceAddress> {
        address.parse().ok().filter(|address| key.is_some_and(|key| are_equal(key, &self.key_of(address))))
    }

    pub fn is_key_of_piece(&self, path: &str, key: Option<&str>) -> bool {
        path.strip_prefix(ROUTE).and_then(|address| self.opened_by(address, key)).is_some()
    }

    /// Gives the stored copies among `sources` addresses that an executor can use, which has reached this server at `host`.
    pub(super) async fn open_to_executor(&self, sources: &mut [Source], host: Option<&str>) {
        let reached_at =
            self.url.split_once("://").zip(host).map(|((scheme, _), host)| format!("{scheme}://{host}"));
        let base = self.executor_url.clone().or(reached_at).unwrap_or_else(|| self.url.clone());
        let through_server =
            |address: &PieceAddress| (format!("{base}{ROUTE}{address}"), self.key_of(address));
        let mut presigned = BTreeMap::new();
        for source in sources {
            for other in &mut source.other_holders {
                if let Some(address) = PieceAddress::of(&other.url) {
                    (other.url, other.key) = through_server(&address);
                }
            }
            let Some(address) = PieceAddress::of(&source.url) else { continue };
            (source.url, source.key) = through_server(&address);
            let PieceAddress { object, offset, .. } = address;
            if let (false, Ok(bucket)) =
                (presigned.contains_key(&object.id), self.dispatch.object_stores().get(object.store))
            {
                presigned.insert(object.id, bucket.presign_read(&object).await);
            }
            source.presigned =
                presigned.get(&object.id).cloned().flatten().map(|url| Presigned { url, offset });
        }
    }

    pub(super) async fn open_piece(
        &self,
        address: &PieceAddress,
        range: Range<u64>,
    ) -> std::result::Result<Chunks, String> {
        if range.is_empty() {
            return Ok(futures_util::stream::empty().boxed());
        }
        self.dispatch
            .object_stores()
            .get(address.object.store)?
            .read(&address.object, address.range(range))
            .await
    }

    /// Those of these small stored partitions that could be read together and are right, by index.
    pub(super) async fn read_small_pieces(&self, sources: Vec<(&Source, PieceAddress)>) -> Vec<(u32, Bytes)> {
        let mut by_object = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (source, address) in sources {
            let (sources, ranges) = by_object.entry(address.object.clone()).or_default();
            sources.push(source);
            ranges.push(address.range(0..address.bytes));
        }
        let mut pieces = Vec::new();
        for (object, (sources, ranges)) in by_object {
            let read = async {
                self.dispatch.object_stores().get(object.store)?.read_ranges(&object, &ranges).await
            };
            let Ok(all) = read.await else { break };
            let is_right = |(source, bytes): &(&Source, Bytes)| {
                bytes.len() as u64 == source.bytes
                    && source.sha256.is_none_or(|sum| sum.0[..] == Sha256::digest(bytes)[..])
            };
            pieces.extend(
                sources.into_iter().zip(all).filter(is_right).map(|(source, bytes)| (source.index, bytes)),
            );
        }
        pieces
    }

    /// For an executor, which checks the bytes by itself. If it has found them wrong, it asks to `verify`.
    pub async fn read_piece(
        &self,
        address: &str,
        key: Option<&str>,
        verify: bool,
        asked: &RangeRequest,
    ) -> Result<Download> {
        let address = self.opened_by(address, key).ok_or_else(|| {
            Problem::new(
                401,
                "unauthorized",
                "This takes the key that came with its URL in an attempt's inputs.",
            )
        })?;
        let (total_bytes, etag) = (address.bytes, format!("\"{}\"", address.object.id.0));
        let part = if verify { Part::Whole } else { asked.resolve(total_bytes, &etag) };
        let opened = self.open_piece(&address, part.of(total_bytes)).await;
        if verify || opened.is_err() {
            // It runs to its end, and so records its verdict, even if the caller hangs up.
            let app = self.clone();
            tokio::spawn(async move { app.check_piece(&address).await }).await.map_err(Error::bug)??;
        }
        let body = opened.map_err(unreachable_store)?.map_err(unreachable_store).boxed();
        Ok(Download { total_bytes, part, etag, is_partial: false, body })
    }

    /// Reads it anew. One that is missing or damaged is a lost copy, and a store that cannot say is a problem of its group.
    pub(super) async fn check_piece(&self, address: &PieceAddress) -> Result<()> {
        let (ObjectKey { store, ref dataset, id }, index) = (address.object.clone(), address.index);
        let current =
            self.store.stored_locations(dataset, &[index]).await?.pop().filter(|it| it.object.id == id);
        let Some((location, (_, group, _))) = current.zip(self.store.known_objects(&[id]).await?.pop())
        else {
            return Ok(());
        };
        let stores = self.dispatch.object_stores();
        let verdict = async {
            match stores.get(store)?.size(&address.object).await? {
                None if stores.can_tell_loss(store, location.written_by) => {
                    return Ok(Some((None, "is missing")));
                }
                None => {
                    return Err(format!(
                        "partition {index} of {dataset} is in the store `local` of another server"
                    ));
                }
                Some(size) if size < address.offset + address.bytes => {
                    return Ok(Some((Some(index), "is cut short")));
                }
                Some(_) => {}
            }
            let add = |hasher: Sha256, chunk: Bytes| async move { Ok(hasher.chain_update(chunk)) };
            let actual = self
                .open_piece(address, 0..address.bytes)
                .await?
                .try_fold(Sha256::new(), add)
                .await?
                .finalize();
            Ok(location
                .content
                .sha256
                .is_some_and(|sum| sum.0[..] != actual[..])
                .then_some((Some(index), "is damaged")))
        };
        let verdict: std::result::Result<_, String> = verdict.await;
        let failure = verdict.clone().err();
        let record = self.dispatch.write(group, move |ledger| {
            match &verdict {
                Ok(Some((only, fault))) => {
                    ledger.object_lost(id, *only, &format!("its object in store {store} {fault}"))
                }
                Ok(None) => {}
                Err(error) => ledger.store_failed(StoreOperation::Read, error),
            }
            Ok(())
        });
        record.await?;
        failure.map_or(Ok(()), |error| Err(unreachable_store(error)))
    }
}

pub(super) fn unreachable_store(cause: String) -> Error {
    Problem::new(502, "store_unreachable", cause).into()
}
