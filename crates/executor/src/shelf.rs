//! The partitions on this executor's disk.
//!
//! A file is named by dataset, index and version, so two attempts never share one. Only files that
//! were published here are served or deleted, whatever names a request or an order contains.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use sha2::{Digest, Sha256};
use slackwater_model::{AttemptId, Checksum, DatasetId, Output, PartitionCopy};
use tokio::io::AsyncWriteExt;

use crate::Reserve;

/// How much may be written between two looks at the free space.
const CHECK_DISK_EVERY_BYTES: u64 = 4 << 20;

pub(crate) struct Shelf {
    dir: PathBuf,
    reserve: Reserve,
    by_file_name: Mutex<HashMap<String, PartitionCopy>>,
}

impl Shelf {
    pub fn new(dir: PathBuf, reserve: Reserve) -> Self {
        Self { dir, reserve, by_file_name: Mutex::default() }
    }

    fn copies(&self) -> MutexGuard<'_, HashMap<String, PartitionCopy>> {
        self.by_file_name.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_empty(&self) -> bool {
        self.copies().is_empty()
    }

    /// What may still be written without touching the reserve.
    pub fn free_bytes(&self) -> io::Result<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.dir)?;
        let bytes =
            |blocks| u64::try_from(u128::from(blocks) * u128::from(disk.fragment_size())).unwrap_or(u64::MAX);
        Ok(bytes(disk.blocks_available()).saturating_sub(self.reserve.bytes_of(bytes(disk.blocks()))))
    }

    pub fn publish(&self, finished_draft: &Path, copy: PartitionCopy) -> io::Result<()> {
        copy.dataset.parse::<DatasetId>().map_err(io::Error::other)?;
        let name = file_name(&copy.dataset, copy.index, copy.version);
        fs::rename(finished_draft, self.dir.join(&name))?;
        self.copies().insert(name, copy);
        Ok(())
    }

    /// The file of a copy, or as the error the copy itself if its file turns out to be damaged or gone.
    pub fn find(
        &self,
        dataset: &str,
        index: u32,
        version: Option<AttemptId>,
    ) -> Option<Result<PathBuf, PartitionCopy>> {
        let name = file_name(dataset, index, version);
        let copy = self.copies().get(&name)?.clone();
        Some(if self.check(&name, &copy) { Ok(self.dir.join(name)) } else { Err(copy) })
    }

    /// A reader found a wrong checksum. Returns the copy if its file is to blame, and so has been dropped.
    pub fn verify(&self, dataset: &str, index: u32, version: Option<AttemptId>) -> Option<PartitionCopy> {
        let name = file_name(dataset, index, version);
        let copy = self.copies().get(&name)?.clone();
        let is_damaged = checksum_of(&self.dir.join(name))
            .is_ok_and(|actual| copy.sha256.is_some_and(|sum| sum != actual));
        if is_damaged { self.delete(vec![copy]).pop() } else { None }
    }

    /// Everything that is really on the disk.
    pub fn inventory(&self) -> Vec<PartitionCopy> {
        let copies = self.copies().clone();
        copies.into_iter().filter(|(name, copy)| self.check(name, copy)).map(|(_, copy)| copy).collect()
    }

    /// Drops a copy whose file is not the plain file of the right size that was published.
    fn check(&self, name: &str, copy: &PartitionCopy) -> bool {
        let is_intact = match fs::symlink_metadata(self.dir.join(name)) {
            Ok(file) => file.is_file() && Some(file.len()) == copy.bytes,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        };
        if !is_intact {
            self.delete(vec![copy.clone()]);
        }
        is_intact
    }

    /// Returns those that are now gone, including any that were never here.
    pub fn delete(&self, mut copies: Vec<PartitionCopy>) -> Vec<PartitionCopy> {
        copies.retain(|copy| {
            let name = file_name(&copy.dataset, copy.index, copy.version);
            if !self.copies().contains_key(&name) {
                return true;
            }
            match fs::remove_file(self.dir.join(&name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!(file = name, %error, "cannot delete a partition");
                    false
                }
                _ => {
                    self.copies().remove(&name);
                    true
                }
            }
        });
        copies
    }
}

fn checksum_of(path: &Path) -> io::Result<Checksum> {
    let (mut file, mut hasher, mut buffer) = (fs::File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(Checksum(hasher.finalize().into())),
            length => hasher.update(&buffer[..length]),
        }
    }
}

fn file_name(dataset: &str, index: u32, version: Option<AttemptId>) -> String {
    format!("{dataset}@{index}@{}", version.map(|version| version.to_string()).unwrap_or_default())
}

/// A file being written, which is hashed on the way and stops short of the disk's reserve.
pub(crate) struct Draft<'a> {
    shelf: &'a Shelf,
    path: PathBuf,
    file: tokio::fs::File,
    hasher: Sha256,
    bytes: u64,
    check_disk_at: u64,
}

impl<'a> Draft<'a> {
    pub async fn create(shelf: &'a Shelf, path: PathBuf) -> io::Result<Self> {
        let file = tokio::fs::File::create_new(&path).await?;
        Ok(Self { shelf, path, file, hasher: Sha256::new(), bytes: 0, check_disk_at: 0 })
    }

    pub async fn write(&mut self, chunk: &[u8]) -> io::Result<()> {
        if self.bytes >= self.check_disk_at {
            let free = self.shelf.free_bytes()?;
            if free < chunk.len() as u64 {
                let message = format!("the disk is full, but for its reserve of {}", self.shelf.reserve);
                return Err(io::Error::new(io::ErrorKind::StorageFull, message));
            }
            self.check_disk_at = self.bytes + free.min(CHECK_DISK_EVERY_BYTES);
        }
        self.hasher.update(chunk);
        self.bytes += chunk.len() as u64;
        self.file.write_all(chunk).await
    }

    pub async fn finish(mut self) -> io::Result<(PathBuf, Output)> {
        // Tokio writes in the background, so the last write's error only shows here.
        self.file.flush().await?;
        Ok((self.path, Output { bytes: self.bytes, sha256: Some(Checksum(self.hasher.finalize().into())) }))
    }
}
