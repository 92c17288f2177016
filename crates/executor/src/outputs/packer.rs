//! Adding parts to a partition. One thread reads and hashes them, while its writer does its own work.

use std::io::{self, Read};

use sha2::{Digest, Sha256};
use slackwater_client::fetch::parts::{self, Entry};
use slackwater_model::PartLayout;
use tokio::{sync::mpsc, task::spawn_blocking};

use crate::{failure::Failure, partition_writer::PartitionWriter};

const CHUNK_BYTES: usize = 256 << 10;

pub(super) struct Packer {
    chunks: mpsc::Sender<Vec<u8>>,
    chunk: Vec<u8>,
    offset: u64,
    entries: Vec<Entry>,
}

impl Packer {
    /// Adds the next part, which is these pieces one after the other.
    pub fn add(
        &mut self,
        pieces: impl IntoIterator<Item = impl Read>,
        is_executable: bool,
    ) -> Result<(), Failure> {
        let (start, mut hasher) = (self.offset, Sha256::new());
        for mut piece in pieces {
            loop {
                let (filled, room) = (self.chunk.len(), (CHUNK_BYTES - self.chunk.len()) as u64);
                let read = (&mut piece).take(room).read_to_end(&mut self.chunk).map_err(unwritable)? as u64;
                hasher.update(&self.chunk[filled..]);
                self.offset += read;
                if read < room {
                    break;
                }
                self.flush()?;
            }
        }
        self.entries.push(Entry::new(start, self.offset - start, parts::digest(hasher), is_executable));
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Failure> {
        let full = std::mem::replace(&mut self.chunk, Vec::with_capacity(CHUNK_BYTES));
        self.chunks.blocking_send(full).map_err(|_| Failure::Interrupted)
    }
}

pub(super) fn unwritable(error: io::Error) -> Failure {
    Failure::here("cannot write the output", &error)
}

/// Writes the parts that `fill` adds, and returns their entries.
pub(super) async fn pack(
    writer: &mut PartitionWriter<'_>,
    fill: impl FnOnce(&mut Packer) -> Result<(), Failure> + Send + 'static,
) -> Result<Vec<Entry>, Failure> {
    let (chunks, mut filled) = mpsc::channel(2);
    let mut packer = Packer { chunks, chunk: Vec::new(), offset: writer.so_far().1, entries: Vec::new() };
    let filling =
        spawn_blocking(move || fill(&mut packer).and_then(|()| packer.flush()).map(|()| packer.entries));
    while let Some(chunk) = filled.recv().await {
        writer.write(&chunk).await.map_err(unwritable)?;
    }
    filling.await.map_err(|error| unwritable(error.into()))?
}

pub(super) async fn write_index(
    writer: &mut PartitionWriter<'_>,
    (output_bytes, output_digest): (u64, u32),
    entries: &[Entry],
    names: &[String],
) -> Result<PartLayout, Failure> {
    let index = parts::write_index(entries, names);
    writer.write(&index).await.map_err(unwritable)?;
    let names_bytes = index.len() - entries.len() * parts::ENTRY_BYTES;
    Ok(PartLayout::new(output_bytes, output_digest, entries.len() as u32, names_bytes as u32))
}
