//! Sending copies to presigned URLs of a store, when the server asks for it.

use std::{
    fs::File,
    io::{self, Cursor, Read},
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use md5::Md5;
use sha2::{Digest, Sha256};
use slackwater_client::fetch::{Fetcher, Upload};
use slackwater_model::{PartitionCopy, limits};
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::partitions::{PartitionStore, Stored};

/// Parts of the usual size that are on their way at once. Larger ones go one at a time.
const PARTS_AT_ONCE: u64 = 4;

/// Returns the `ETag` of each part. The last part is only sent once every copy has matched its checksum.
pub(crate) async fn send(
    partitions: Arc<PartitionStore>,
    fetcher: Fetcher,
    upload: Upload,
) -> anyhow::Result<Vec<String>> {
    let Upload { copies, part_bytes, urls, headers, .. } = upload;
    let largest = limits::PARTITION_BYTES.div_ceil(limits::PARTS);
    ensure!((1..=largest).contains(&part_bytes), "a part must have 1 to {largest} bytes");
    let (sender, mut parts) = mpsc::channel(1);
    let reading = spawn_blocking(move || cut_into_parts(&partitions, &copies, part_bytes as usize, &sender));
    let (fetcher, headers) = (&fetcher, &headers);
    let put = move |(part, url): (Bytes, String)| async move {
        // The store then refuses a part that was damaged on its way.
        let copy = part.clone();
        let md5 = spawn_blocking(move || BASE64_STANDARD.encode(Md5::digest(copy))).await?;
        let headers = [headers.as_slice(), &[("content-md5".to_owned(), md5)]].concat();
        fetcher.put_part(&url, &headers, part).await.map_err(|error| anyhow!(error))
    };
    let parts = stream::poll_fn(move |context| parts.poll_recv(context)).zip(stream::iter(urls));
    let at_once = (PARTS_AT_ONCE * limits::PART_BYTES / part_bytes).clamp(1, PARTS_AT_ONCE);
    let etags = parts.map(put).buffered(at_once as usize).try_collect().await?;
    reading.await?.map(|()| etags)
}

fn cut_into_parts(
    partitions: &PartitionStore,
    copies: &[PartitionCopy],
    part_bytes: usize,
    parts: &mpsc::Sender<Bytes>,
) -> anyhow::Result<()> {
    let mut part = Vec::with_capacity(part_bytes);
    for copy in copies {
        let what = || format!("partition {} of dataset {}", copy.index, copy.dataset);
        let mut reader = open(partitions, copy).with_context(what)?;
        let (mut hasher, mut left) = (Sha256::new(), copy.bytes.unwrap_or(0));
        while left > 0 {
            if part.len() == part_bytes {
                parts.blocking_send(std::mem::replace(&mut part, Vec::with_capacity(part_bytes)).into())?;
            }
            let (start, wanted) = (part.len(), left.min((part_bytes - part.len()) as u64));
            ensure!(
                reader.by_ref().take(wanted).read_to_end(&mut part)? as u64 == wanted,
                "{} is too short",
                what()
            );
            hasher.update(&part[start..]);
            left -= wanted;
        }
        ensure!(copy.sha256.is_none_or(|sum| sum.0[..] == hasher.finalize()[..]), "{} is damaged", what());
    }
    Ok(parts.blocking_send(part.into())?)
}

fn open(partitions: &PartitionStore, copy: &PartitionCopy) -> io::Result<Box<dyn Read>> {
    match partitions.find(&copy.dataset, copy.index, copy.version) {
        Some(Ok(Stored::File(path))) => Ok(Box::new(File::open(path)?)),
        Some(Ok(Stored::Memory(bytes))) => Ok(Box::new(Cursor::new(bytes))),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
