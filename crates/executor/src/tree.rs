//! Removing a folder, whatever a task has left in it.

use std::{fs, io, path::Path, process::Command};

/// `fs::remove_dir_all` takes an open file and some stack for each level, and a task can make enough levels to
/// use up either. So only these few are removed here, and any more by `rm`.
const OWN_LEVELS: u32 = 4;

/// Also removes directories that a task made read-only.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    if remove_levels(path, fs::symlink_metadata(path)?.is_dir(), OWN_LEVELS).is_ok() || rm(path).is_ok() {
        return Ok(());
    }
    Command::new("chmod").args(["-R", "u+rwx"]).arg(path).output()?;
    rm(path)
}

fn remove_levels(path: &Path, is_dir: bool, levels: u32) -> io::Result<()> {
    if !is_dir {
        return fs::remove_file(path);
    }
    let below = levels.checked_sub(1).ok_or(io::ErrorKind::DirectoryNotEmpty)?;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        remove_levels(&entry.path(), entry.file_type()?.is_dir(), below)?;
    }
    fs::remove_dir(path)
}

/// Safe on what another user can change meanwhile, too.
pub(crate) fn rm(path: &Path) -> io::Result<()> {
    let output = Command::new("rm").args(["-rf", "--"]).arg(path).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| io::Error::other(said.lines().next().unwrap_or("rm failed")))
}
