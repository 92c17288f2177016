//! The executor's own folder inside the work directory. It touches nothing outside such folders.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;

use crate::tree::{remove_tree, rm};

const PREFIX: &str = "slackwater-executor-";
const LOCK: &str = "lock";
const PRIVATE: u32 = 0o700;

pub(crate) struct WorkDir {
    path: PathBuf,
    /// Whom the file system takes this process for, which over NFS may be someone else.
    owner: u32,
    /// Held for life, so that a folder whose lock is free is known to be a dead executor's.
    lock: Mutex<File>,
    was_mended: AtomicBool,
}

impl WorkDir {
    pub fn create(parent: &Path) -> anyhow::Result<Self> {
        let create = || {
            let parent = std::path::absolute(parent)?;
            fs::create_dir_all(&parent)?;
            remove_abandoned(&parent)?;
            let mut builder = tempfile::Builder::new();
            let path = builder
                .prefix(PREFIX)
                .permissions(Permissions::from_mode(PRIVATE))
                .tempdir_in(parent)?
                .keep();
            let (owner, lock) = (fs::metadata(&path)?.uid(), Mutex::new(lock(&path)?));
            let work_dir = Self { path, owner, lock, was_mended: AtomicBool::new(false) };
            [work_dir.partitions(), work_dir.scratch()].into_iter().try_for_each(fs::create_dir)?;
            work_dir.make_no_inputs()?;
            io::Result::Ok(work_dir)
        };
        create().with_context(|| format!("cannot use {}; choose another with --work-dir", parent.display()))
    }

    pub fn partitions(&self) -> PathBuf {
        self.path.join("partitions")
    }

    pub fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    /// Made when it is needed, and so never mended.
    pub fn outputs(&self) -> PathBuf {
        self.path.join("outputs")
    }

    /// The folder of inputs that all tasks without any share. It is empty and read-only.
    pub fn no_inputs(&self) -> PathBuf {
        self.path.join("no-inputs")
    }

    fn make_no_inputs(&self) -> io::Result<()> {
        DirBuilder::new().mode(0o500).recursive(true).create(self.no_inputs())
    }

    /// Makes again what has been deleted or made read-only, by a task or by whoever cleans the temporary directory.
    pub fn mend(&self) -> io::Result<()> {
        let mut held = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        let mut is_mended = false;
        for dir in [self.path.clone(), self.partitions(), self.scratch()] {
            is_mended |= self.mend_dir(&dir)?;
        }
        if !self.path.join(LOCK).exists() {
            *held = lock(&self.path)?;
        }
        if !self.no_inputs().exists() {
            self.make_no_inputs()?;
        }
        if is_mended {
            tracing::warn!(path = %self.path.display(), "the work directory was deleted or read-only, and is mended");
            self.was_mended.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Returns whether it needed that.
    fn mend_dir(&self, dir: &Path) -> io::Result<bool> {
        match fs::symlink_metadata(dir) {
            // In a shared directory, anyone may have taken the name meanwhile.
            Ok(found) if !found.is_dir() || found.uid() != self.owner => {
                Err(io::Error::other(format!("{} is no longer this executor's folder", dir.display())))
            }
            Ok(found) if found.mode() & PRIVATE == PRIVATE => Ok(false),
            Ok(_) => fs::set_permissions(dir, Permissions::from_mode(PRIVATE)).map(|()| true),
            Err(_) => {
                dir.parent().map(fs::create_dir_all).transpose()?;
                DirBuilder::new().mode(PRIVATE).create(dir).map(|()| true)
            }
        }
    }

    /// Tries a `write` that fails once more, after mending.
    pub fn mending<T>(&self, write: impl Fn() -> io::Result<T>) -> io::Result<T> {
        write().or_else(|_| self.mend().and_then(|()| write()))
    }

    /// Whether it has been mended since the last call, and so may have lost partitions.
    pub fn take_news_of_mending(&self) -> bool {
        self.was_mended.swap(false, Ordering::Relaxed)
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.path) {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove the work directory");
        }
    }
}

/// Locked before it gets its name, so that no other executor sees it free.
fn lock(dir: &Path) -> io::Result<File> {
    let lock = tempfile::NamedTempFile::new_in(dir)?;
    lock.as_file().lock()?;
    Ok(lock.persist(dir.join(LOCK))?)
}

fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX) && entry.file_type()?.is_dir();
        if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // It may be another user's, or another executor may be removing it too.
            let _ = rm(&entry.path());
        }
    }
    Ok(())
}
