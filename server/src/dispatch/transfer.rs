//! Moving partitions from an executor to an object: straight where both can, and otherwise through this server.

use std::collections::VecDeque;

use bytes::Bytes;
use futures_util::stream;
use slackwater_client::fetch::{Fetcher, Holder, PartitionRead, Unmoved};
use slackwater_model::{Source, limits};
use slackwater_planner::{ObjectWrite, WriteFault};
use tokio_util::sync::CancellationToken;

use super::Dispatch;

const GIVEN_UP: &str = "it is no longer wanted";

pub(super) async fn transfer(
    dispatch: &Dispatch,
    write: ObjectWrite,
    given_up: &CancellationToken,
) -> Result<(), WriteFault> {
    let ObjectWrite { object, copies, can_upload, can_batch } = write;
    let copies =
        copies.filter(|copies| !copies.is_empty()).ok_or_else(|| WriteFault::Source(GIVEN_UP.to_owned()))?;
    let bucket = dispatch.object_stores().for_writing(object.store).map_err(WriteFault::Store)?;
    let (fetcher, key, data_url) = (&dispatch.0.fetcher, object.key(), copies[0].data_url.clone());
    let sources =
        VecDeque::from_iter(copies.into_iter().map(|copy| dispatch.0.launchers.signer.source(copy)));

    if can_upload && bucket.can_presign_write(object.bytes) {
        let holder = Holder::of(&sources[0], &data_url);
        let send = |upload| async move {
            let sent = given_up.run_until_cancelled(fetcher.order_upload(holder, &upload)).await;
            sent.unwrap_or_else(|| Err(GIVEN_UP.to_owned()))
        };
        match bucket.write_presigned(&key, sources.iter().map(Source::copy).collect(), send).await {
            Ok(()) => return Ok(()),
            // The other way also shows whether the fault is the executor's or the store's.
            Err(error) => {
                tracing::warn!(data_url, error, "an executor could not upload, so the server tries")
            }
        }
    }

    let reader = Reader { fetcher, batch_url: can_batch.then_some(data_url), sources, current: None };
    let chunks = stream::try_unfold(reader, |mut reader| async move {
        let chunk = given_up.run_until_cancelled(reader.next()).await.ok_or(GIVEN_UP)??;
        Ok(chunk.map(|chunk| (chunk, reader)))
    });
    bucket.write(&key, Some(object.bytes), chunks).await
}

/// Partitions of one executor in a row, each checked against its checksum.
struct Reader<'a> {
    fetcher: &'a Fetcher,
    /// Of an executor that serves many in one answer, until that fails.
    batch_url: Option<String>,
    sources: VecDeque<Source>,
    current: Option<PartitionRead>,
}

impl Reader<'_> {
    async fn next(&mut self) -> Result<Option<Bytes>, String> {
        loop {
            if let Some(read) = &mut self.current
                && let Some(chunk) = read.next(&Unmoved).await.map_err(|error| error.to_string())?
            {
                return Ok(Some(chunk));
            }
            if let Some(batch) = self.next_batch().await {
                return Ok(Some(batch));
            }
            let Some(source) = self.sources.pop_front() else { return Ok(None) };
            self.current = Some(self.fetcher.read(source));
        }
    }

    async fn next_batch(&mut self) -> Option<Bytes> {
        let mut bytes = 0;
        let fits = |source: &&Source| {
            bytes += source.bytes;
            bytes <= limits::BATCH_BYTES
        };
        let batch = Vec::from_iter(self.sources.iter().take(limits::PAGE as usize).take_while(fits));
        let data_url = self.batch_url.take_if(|_| batch.len() > 1)?;
        let pieces = self.fetcher.read_batch(&data_url, &batch).await?;
        self.sources.drain(..pieces.len());
        self.batch_url = Some(data_url);
        Some(pieces.concat().into())
    }
}
