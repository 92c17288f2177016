//! A partition being written. One piece is hashed while the one before goes to disk, short of the disk's reserve.

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use sha2::{Digest, Sha256};
use slackwater_client::fetch::parts;
use slackwater_model::{Checksum, Output, limits};
use tempfile::TempPath;
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::Receiver,
    task::{JoinHandle, spawn_blocking},
};

use crate::{Context, partitions::Written};

/// Large enough that handing it to another thread costs nothing, and small enough to stay in the processor's cache.
const PIECE_BYTES: usize = 256 << 10;
/// A piece grows up to this while the one before is being written, so that neither side waits for the other's hiccups.
const LARGEST_PIECE_BYTES: usize = 2 << 20;
/// How much may be written between two looks at the free space.
const CHECK_DISK_EVERY_BYTES: u64 = 4 << 20;
const FIRST_READ_BYTES: usize = 4 << 10;

/// It gives back the file, and its piece to be filled again.
type Writing = JoinHandle<io::Result<(File, Vec<u8>)>>;

/// Dropped halfway, it leaves no file.
pub(crate) struct PartitionWriter<'a> {
    context: &'a Context,
    path: PathBuf,
    /// From the first piece on.
    created: Option<TempPath>,
    writing: Option<Writing>,
    piece: Vec<u8>,
    /// The start of what has gone to disk, in case its task fails.
    start: Vec<u8>,
    hasher: Option<Sha256>,
    /// Before `piece`.
    bytes: u64,
    check_disk_at: u64,
}

impl<'a> PartitionWriter<'a> {
    pub fn new(context: &'a Context, path: PathBuf) -> Self {
        let (piece, start) = (Vec::new(), Vec::new());
        Self {
            context,
            path,
            created: None,
            writing: None,
            piece,
            start,
            hasher: None,
            bytes: 0,
            check_disk_at: 0,
        }
    }

    /// For bytes whose checksum is not known yet.
    pub fn hashing(self) -> Self {
        Self { hasher: Some(Sha256::new()), ..self }
    }

    pub async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.piece.extend_from_slice(chunk);
        self.note_added(chunk.len()).await
    }

    pub async fn copy_from(&mut self, pipe: &mut Receiver) -> io::Result<()> {
        loop {
            self.piece.reserve(FIRST_READ_BYTES);
            let added @ 1.. = pipe.read_buf(&mut self.piece).await? else { return Ok(()) };
            #[cfg(target_os = "linux")]
            if self.bytes == 0 && self.piece.len() >= PIECE_BYTES {
                // The command then waits less for us. It is refused if the user has too many large pipes.
                let _ = nix::fcntl::fcntl(&*pipe, nix::fcntl::F_SETPIPE_SZ(2 * PIECE_BYTES as i32));
            }
            self.note_added(added).await?;
        }
    }

    async fn note_added(&mut self, bytes: usize) -> io::Result<()> {
        self.hasher.iter_mut().for_each(|hasher| hasher.update(&self.piece[self.piece.len() - bytes..]));
        let is_disk_busy = self.writing.as_ref().is_some_and(|writing| !writing.is_finished());
        if self.piece.len() < if is_disk_busy { LARGEST_PIECE_BYTES } else { PIECE_BYTES } {
            return Ok(());
        }
        let (mut file, spare) = self.file_for_piece().await?;
        let mut piece = std::mem::replace(&mut self.piece, spare);
        if self.start.is_empty() {
            self.start = piece[..limits::FAILED_OUTPUT_BYTES].to_vec();
        }
        self.writing = Some(spawn_blocking(move || {
            file.write_all(&piece)?;
            piece.clear();
            Ok((file, piece))
        }));
        Ok(())
    }

    /// At least as much of its start as a failed attempt keeps, and its length.
    pub fn so_far(&self) -> (&[u8], u64) {
        (if self.start.is_empty() { &self.piece } else { &self.start }, self.bytes + self.piece.len() as u64)
    }

    /// The length and the digest of what it has so far. It must be [hashing](Self::hashing).
    pub fn digest_so_far(&self) -> (u64, u32) {
        (self.so_far().1, parts::digest(self.hasher.clone().unwrap_or_default()))
    }

    /// The file once the piece before is written, and an empty buffer.
    async fn file_for_piece(&mut self) -> io::Result<(File, Vec<u8>)> {
        let ready = match self.writing.take() {
            Some(writing) => writing.await??,
            None => {
                let file = self.context.work_dir.mending(|| File::create_new(&self.path))?;
                self.created = Some(TempPath::try_from_path(&self.path)?);
                (file, Vec::new())
            }
        };
        let end = self.bytes + self.piece.len() as u64;
        if end > self.check_disk_at {
            let free = self.context.partitions.room_for(self.piece.len() as u64)?;
            self.check_disk_at = self.bytes + free.min(CHECK_DISK_EVERY_BYTES);
        }
        self.bytes = end;
        Ok(ready)
    }

    /// If it `may_stay_in_memory`, it does so where the store has room for that.
    pub async fn finish(mut self, may_stay_in_memory: bool) -> io::Result<(Written, Output)> {
        let sha256 = self.hasher.take().map(|hasher| Checksum(hasher.finalize().into()));
        let output = Output { bytes: self.bytes + self.piece.len() as u64, sha256, parts: None };
        if may_stay_in_memory && self.context.partitions.has_memory_for(output.bytes) {
            return Ok((Written::Memory(bytes::Bytes::copy_from_slice(&self.piece)), output));
        }
        // The rest is too little to be worth another thread.
        self.file_for_piece().await?.0.write_all(&self.piece)?;
        Ok((Written::File(self.created.take().ok_or(io::ErrorKind::NotFound)?), output))
    }
}
