//! The executor's own folder inside the work directory. It touches nothing outside such folders.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;

const PREFIX: &str = "slackwater-executor-";
const LOCK: &str = "lock";

pub(crate) struct WorkDir {
    path: PathBuf,
    /// Held for life, so that a folder whose lock is free is known to be a dead executor's.
    _lock: File,
}

impl WorkDir {
    pub fn create(parent: &Path) -> anyhow::Result<Self> {
        let create = || {
            fs::create_dir_all(parent)?;
            remove_abandoned(parent)?;
            let mut builder = tempfile::Builder::new();
            builder.prefix(PREFIX).permissions(fs::Permissions::from_mode(0o700));
            let path = builder.tempdir_in(std::path::absolute(parent)?)?.keep();
            // Locked before it gets its name, so that no other executor sees it free.
            let lock = tempfile::NamedTempFile::new_in(&path)?;
            lock.as_file().lock()?;
            io::Result::Ok(Self { _lock: lock.persist(path.join(LOCK))?, path })
        };
        create().with_context(|| format!("cannot use {}; choose another with --work-dir", parent.display()))
    }

    pub fn subdirectory(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir(&path).map(|()| path)
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.path) {
            tracing::warn!(path = %self.path.display(), %error, "cannot remove the work directory");
        }
    }
}

fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_ours = entry.file_name().to_string_lossy().starts_with(PREFIX) && entry.file_type()?.is_dir();
        if is_ours && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // It may be another user's, or another executor may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

/// Also removes directories that a task made read-only.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            std::process::Command::new("chmod").args(["-R", "u+rwx"]).arg(path).output()?;
            fs::remove_dir_all(path)
        }
        result => result,
    }
}
