//! Inputs that have parts: one part of every partition in one file, or all parts of one partition in a folder.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use slackwater_client::fetch::{Locate, parts};
use slackwater_model::{PartLayout, Source, limits};
use tokio::task::spawn_blocking;

use super::{copy, lost, unstorable};
use crate::{Context, failure::Failure, partition_writer::PartitionWriter};

/// Each is an open file of the task.
const HOLDERS_AT_ONCE: usize = 3;

/// Whether they are neighbours in one input with mode `part`.
pub(super) fn share_a_file(one: &Source, next: &Source) -> bool {
    one.part.is_some() && (one.part, &one.dataset) == (next.part, &next.dataset) && one.index < next.index
}

/// The file of an input with mode `part`. Its pieces are in the order of their partitions.
pub(super) struct Gathering<'a> {
    context: &'a Context,
    writer: PartitionWriter<'a>,
    last: Option<Source>,
}

impl<'a> Gathering<'a> {
    pub fn new(context: &'a Context, path: PathBuf) -> Self {
        Self { context, writer: PartitionWriter::new(context, path), last: None }
    }

    pub fn goes_on_with(&self, next: &Source) -> bool {
        self.last.as_ref().is_some_and(|last| share_a_file(last, next))
    }

    /// Asks each holder once for its share of a batch. What that does not bring is read by ranges.
    pub async fn add(&mut self, sources: &[Source], locator: &impl Locate) -> Result<(), Failure> {
        let fetcher = &self.context.fetcher;
        for batch in sources.chunks(limits::PARTS_PER_BATCH) {
            let mut by_holder = BTreeMap::<_, Vec<_>>::new();
            for source in batch {
                if let Some((data_url, _)) = source.url.rsplit_once("/partitions/") {
                    by_holder.entry(data_url).or_default().push(source);
                }
            }
            let reads = Vec::from_iter(by_holder.iter().map(|(data_url, share)| async move {
                let parts = fetcher.read_part_batch(data_url, share).await.unwrap_or_default();
                stream::iter(Vec::from_iter(share.iter().map(|source| source.index)).into_iter().zip(parts))
            }));
            let mut fetched: BTreeMap<_, _> =
                stream::iter(reads).buffer_unordered(HOLDERS_AT_ONCE).flatten().collect().await;
            for source in batch {
                let entry = match fetched.remove(&source.index) {
                    Some((_, Some(bytes))) => {
                        self.writer.write(&bytes).await.map_err(unstorable)?;
                        continue;
                    }
                    Some((entry, None)) => entry,
                    None => {
                        fetcher.read_entry(source, source.part.unwrap_or(0), locator).await.map_err(lost)?
                    }
                };
                copy(fetcher.read_part(source.clone(), entry, 0..entry.bytes), locator, &mut self.writer)
                    .await?;
            }
        }
        self.last = sources.last().cloned();
        Ok(())
    }

    pub async fn finish(self) -> Result<(), Failure> {
        self.writer.finish(false).await.map(|(file, _)| file.keep()).map_err(unstorable)
    }
}

/// Leaves only the standard output in a partition's file at `path`. Returns the folder of its other parts, if it has any.
pub(super) async fn unpack(
    context: &Context,
    source: &Source,
    path: &Path,
) -> Result<Option<PathBuf>, Failure> {
    let Some(layout) = source.parts else { return Ok(None) };
    let (path, body_bytes) = (path.to_owned(), parts::body_bytes(source));
    context.partitions.room_for(body_bytes - layout.output_bytes).map_err(unstorable)?;
    let unpacked = spawn_blocking(move || unpack_file(&path, layout, body_bytes)).await;
    unpacked
        .unwrap_or_else(|error| Err(error.into()))
        .map_err(|error| Failure::here("cannot unpack an input", &error))
}

fn unpack_file(path: &Path, layout: PartLayout, body_bytes: u64) -> io::Result<Option<PathBuf>> {
    let (mut file, mut index) =
        (File::options().read(true).write(true).open(path)?, vec![0; layout.index_bytes() as usize]);
    file.read_exact_at(&mut index, body_bytes)?;
    let all = parts::read_index(&index, layout, body_bytes)
        .ok_or_else(|| io::Error::other("its index of parts is malformed"))?;
    // The parts of `partition_by` are the standard output itself.
    let has_files = layout.numbered().is_none() || body_bytes > layout.output_bytes;
    let folder = path.with_extension("parts");
    for (name, entry) in all.into_iter().filter(|_| has_files) {
        let target = folder.join(name);
        fs::create_dir_all(target.parent().unwrap_or(&folder))?;
        let mode = if entry.is_executable { 0o777 } else { 0o666 };
        file.seek(SeekFrom::Start(entry.offset))?;
        io::copy(
            &mut (&file).take(entry.bytes),
            &mut File::options().write(true).create_new(true).mode(mode).open(target)?,
        )?;
    }
    file.set_len(layout.output_bytes)?;
    Ok(has_files.then_some(folder))
}
