//! `slackwater job result --to`: a stage's output as a folder.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    pin::pin,
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use slackwater_client::Client;
use slackwater_model::{DatasetId, Duration, Part, Partition, check_part_name};

use crate::{commands::datasets, failure::Exit, table::printable};

const AT_ONCE: usize = 8;
const HOLD_TTL: Duration = Duration::from_secs(60);

pub(super) struct Folder<'a> {
    pub client: &'a Client,
    pub dataset: &'a DatasetId,
    pub path: &'a Path,
    pub is_flat: bool,
}

/// A part of a partition, or without one its standard output.
type Download<'a> = (&'a Partition, Option<Part>);

impl Folder<'_> {
    /// Returns the number of partitions.
    pub async fn write(&self) -> anyhow::Result<u32> {
        let (client, dataset) = (self.client, self.dataset);
        if !client.dataset(dataset).await?.state.is_live() {
            return Err(datasets::why_missing(client, dataset, 0).await);
        }
        // A reader's token cannot hold, and then takes its chance.
        let Ok(hold) = client.hold(dataset, HOLD_TTL).await else { return self.write_all().await };
        let renew = async {
            loop {
                tokio::time::sleep((HOLD_TTL / 3).to_std()).await;
                drop(client.renew_hold(dataset, hold.id, HOLD_TTL).await);
            }
        };
        let written = tokio::select! { written = self.write_all() => written, never = renew => never };
        // It runs out by itself.
        drop(client.end_hold(dataset, hold.id).await);
        written
    }

    async fn write_all(&self) -> anyhow::Result<u32> {
        let partitions = self.client.api().list_partitions(self.dataset).all().await?;
        let downloads = self.plan(&partitions).await?;
        fs::create_dir_all(self.path).with_context(|| format!("cannot create {}", self.path.display()))?;
        let download = async |(name, (partition, part)): (PathBuf, Download<'_>)| {
            let path = self.path.join(name);
            let saved = match part {
                Some(part) => {
                    let read = self.client.api().read_part(self.dataset, partition.index).number(part.number);
                    save(read.stream().await?, &path, part.is_executable).await
                }
                None => save(self.client.read_partition(self.dataset, partition.clone()), &path, false).await,
            };
            saved.with_context(|| format!("cannot write {}", printable(&path.to_string_lossy())))
        };
        stream::iter(downloads).map(download).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        Ok(partitions.len() as u32)
    }

    /// By the path of each below the folder. Nothing is written before all are known to differ.
    async fn plan<'a>(&self, partitions: &'a [Partition]) -> anyhow::Result<HashMap<PathBuf, Download<'a>>> {
        let list = async |partition: &'a Partition| match partition.parts {
            0 => Ok((partition, Vec::new())),
            _ => self
                .client
                .api()
                .list_parts(self.dataset, partition.index)
                .await
                .map(|list| (partition, list.items)),
        };
        let (mut lists, mut downloads) =
            (stream::iter(partitions).map(list).buffered(AT_ONCE), HashMap::new());
        while let Some((partition @ Partition { index, .. }, parts)) = lists.try_next().await? {
            for part in parts.into_iter().map(Some).chain((partition.bytes > 0).then_some(None)) {
                let name = match &part {
                    Some(part) if self.is_flat => part.name.clone(),
                    Some(part) => format!("{index}/{}", part.name),
                    None => format!("{index}.out"),
                };
                let shown = printable(&name);
                check_part_name(&name).map_err(|fault| anyhow::anyhow!("the name {shown} {fault}"))?;
                if let Some((Partition { index: other, .. }, _)) =
                    downloads.insert(PathBuf::from(name), (partition, part))
                {
                    let clash = match other == index {
                        true => format!("Task {index} has both standard output and a file {shown}"),
                        false => format!("Tasks {other} and {index} both have {shown}"),
                    };
                    return Err(
                        Exit::Conflict.with(format!("{clash}, so nothing was written. Leave out --flat."))
                    );
                }
            }
        }
        // Or an earlier download's would pass for the output of a task that has none.
        for partition in partitions {
            let name = PathBuf::from(format!("{}.out", partition.index));
            if self.path.join(&name).is_file() {
                downloads.entry(name).or_insert((partition, None));
            }
        }
        Ok(downloads)
    }
}

/// The file appears whole or not at all.
async fn save(
    chunks: impl Stream<Item = slackwater_client::Result<Bytes>>,
    path: &Path,
    is_executable: bool,
) -> anyhow::Result<()> {
    let (mut chunks, folder) = (pin!(chunks), path.parent().unwrap_or(path));
    fs::create_dir_all(folder)?;
    let mode = Permissions::from_mode(if is_executable { 0o777 } else { 0o666 });
    let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk)?;
    }
    Ok(file.persist(path).map(drop)?)
}
