//! The partitions that this executor holds: in files, or in memory if they are tiny and their tasks were short.
//!
//! A file is named by dataset, index and version, so two attempts never share one. Only files that
//! were published here are served or deleted, whatever names a request or an order contains.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use slackwater_client::fetch::parts;
use slackwater_model::{AttemptId, Checksum, DatasetId, PartitionCopy, limits};
use tempfile::TempPath;

use crate::Reserve;

/// Of one partition in memory, and of all of them.
const TINY_BYTES: u64 = 4 << 10;
const MEMORY_BYTES: u64 = 32 << 20;

/// A whole partition that is yet to be published.
pub(crate) enum Written {
    File(TempPath),
    Memory(Bytes),
}

impl Written {
    /// Otherwise its file goes when this is dropped.
    pub fn keep(mut self) {
        if let Self::File(path) = &mut self {
            path.disable_cleanup(true);
        }
    }
}

pub(crate) enum Stored {
    File(PathBuf),
    Memory(Bytes),
}

/// With its bytes, if it has no file.
type Held = (PartitionCopy, Option<Bytes>);

pub(crate) struct PartitionStore {
    dir: PathBuf,
    reserve: Reserve,
    by_file_name: Mutex<HashMap<String, Held>>,
    bytes_in_memory: AtomicU64,
}

impl PartitionStore {
    pub fn new(dir: PathBuf, reserve: Reserve) -> Self {
        Self { dir, reserve, by_file_name: Mutex::default(), bytes_in_memory: AtomicU64::new(0) }
    }

    fn copies(&self) -> MutexGuard<'_, HashMap<String, Held>> {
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

    /// The same, or an error if that is less than `bytes`.
    pub fn room_for(&self, bytes: u64) -> io::Result<u64> {
        let full = || format!("the disk is full, but for its reserve of {}", self.reserve);
        let free = Some(self.free_bytes()?).filter(|free| *free >= bytes);
        free.ok_or_else(|| io::Error::new(io::ErrorKind::StorageFull, full()))
    }

    pub fn has_memory_for(&self, bytes: u64) -> bool {
        bytes <= TINY_BYTES && self.bytes_in_memory.load(Ordering::Relaxed) + bytes <= MEMORY_BYTES
    }

    pub fn publish(&self, written: &Written, copy: PartitionCopy) -> io::Result<()> {
        copy.dataset.parse::<DatasetId>().map_err(io::Error::other)?;
        let name = file_name(&copy.dataset, copy.index, copy.version);
        let bytes = match written {
            Written::File(path) => fs::rename(path, self.dir.join(&name)).map(|()| None)?,
            Written::Memory(bytes) => Some(bytes.clone()),
        };
        self.bytes_in_memory.fetch_add(length(bytes.as_ref()), Ordering::Relaxed);
        self.copies().insert(name, (copy, bytes));
        Ok(())
    }

    /// Where a copy is, or as the error the copy itself if its file turns out to be damaged or gone.
    pub fn find(
        &self,
        dataset: &str,
        index: u32,
        version: Option<AttemptId>,
    ) -> Option<Result<Stored, PartitionCopy>> {
        let name = file_name(dataset, index, version);
        let (copy, bytes) = self.copies().get(&name)?.clone();
        Some(match bytes {
            Some(bytes) => Ok(Stored::Memory(bytes)),
            None if self.check(&name, &copy) => Ok(Stored::File(self.dir.join(name))),
            None => Err(copy),
        })
    }

    /// These copies one after the other, unless one is not here or they are more than `most_bytes`.
    pub fn read_all(&self, copies: &[PartitionCopy], most_bytes: u64) -> Option<Vec<u8>> {
        let mut all = Vec::new();
        for copy in copies {
            let name = file_name(&copy.dataset, copy.index, copy.version);
            let (own, bytes) = self.copies().get(&name).map(|(own, bytes)| (own.bytes, bytes.clone()))?;
            let own = own.filter(|own| all.len() as u64 + own <= most_bytes)?;
            match bytes {
                Some(bytes) => all.extend_from_slice(&bytes),
                None if !self.is_intact(&name, Some(own)) => return None,
                None => _ = fs::File::open(self.dir.join(name)).ok()?.take(own).read_to_end(&mut all).ok()?,
            }
        }
        Some(all)
    }

    /// For each copy the entry at that offset, followed by its part if that is small.
    pub fn read_parts(&self, entries: &[(PartitionCopy, u64)]) -> Option<Vec<u8>> {
        let mut all = Vec::new();
        for (copy, offset) in Some(entries).filter(|entries| entries.len() <= limits::PARTS_PER_BATCH)? {
            let name = file_name(&copy.dataset, copy.index, copy.version);
            self.copies().get(&name)?;
            let (file, mut raw) = (fs::File::open(self.dir.join(name)).ok()?, [0; parts::ENTRY_BYTES]);
            file.read_exact_at(&mut raw, *offset).ok()?;
            let entry = parts::Entry::take(&mut &raw[..], *offset)?;
            all.extend_from_slice(&raw);
            if entry.is_batched() {
                let start = all.len();
                all.resize(start + entry.bytes as usize, 0);
                file.read_exact_at(&mut all[start..], entry.offset).ok()?;
            }
        }
        Some(all)
    }

    /// A reader found a wrong checksum. Returns the copy if its file is to blame, and so has been dropped.
    pub fn verify(&self, dataset: &str, index: u32, version: Option<AttemptId>) -> Option<PartitionCopy> {
        let name = file_name(dataset, index, version);
        let (copy, _) = self.copies().get(&name)?.clone();
        let is_damaged = checksum_of(&self.dir.join(name))
            .is_ok_and(|actual| copy.sha256.is_some_and(|sum| sum != actual));
        if is_damaged { self.delete(vec![copy]).pop() } else { None }
    }

    /// Everything that is really there.
    pub fn inventory(&self) -> Vec<PartitionCopy> {
        let mut copies =
            Vec::from_iter(self.copies().values().map(|(copy, bytes)| (copy.clone(), bytes.is_some())));
        copies.retain(|(copy, is_in_memory)| {
            *is_in_memory || self.check(&file_name(&copy.dataset, copy.index, copy.version), copy)
        });
        copies.into_iter().map(|(copy, _)| copy).collect()
    }

    /// Whether a copy's file is the plain file of the right size that was published.
    fn is_intact(&self, name: &str, bytes: Option<u64>) -> bool {
        match fs::symlink_metadata(self.dir.join(name)) {
            Ok(file) => file.is_file() && Some(file.len()) == bytes,
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Drops a copy whose file is not.
    fn check(&self, name: &str, copy: &PartitionCopy) -> bool {
        let is_intact = self.is_intact(name, copy.bytes);
        if !is_intact {
            self.delete(vec![copy.clone()]);
        }
        is_intact
    }

    /// Returns those that are now gone, including any that were never here.
    pub fn delete(&self, mut copies: Vec<PartitionCopy>) -> Vec<PartitionCopy> {
        copies.retain(|copy| {
            let name = file_name(&copy.dataset, copy.index, copy.version);
            let Some(bytes) = self.copies().get(&name).map(|(_, bytes)| bytes.clone()) else { return true };
            match bytes.map_or_else(|| fs::remove_file(self.dir.join(&name)), |_| Ok(())) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!(file = name, %error, "cannot delete a partition");
                    false
                }
                _ => {
                    let freed = self.copies().remove(&name).and_then(|(_, bytes)| bytes);
                    self.bytes_in_memory.fetch_sub(length(freed.as_ref()), Ordering::Relaxed);
                    true
                }
            }
        });
        copies
    }
}

fn length(bytes: Option<&Bytes>) -> u64 {
    bytes.map_or(0, |bytes| bytes.len() as u64)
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
