//! A folder in /tmp for the socket, when the data directory's path is too long for one.
//!
//! A link in the data directory names it from before it is made, so that what a killed server left is found.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, symlink},
    path::{Path, PathBuf},
};

const PREFIX: &str = "/tmp/slackwater-";
const LINK: &str = "postgres-socket";

/// Removed when dropped.
pub(super) struct ShortDir {
    path: PathBuf,
    data_dir: PathBuf,
}

impl ShortDir {
    pub fn create(data_dir: &Path) -> io::Result<Self> {
        let path = PathBuf::from(format!("{PREFIX}{:016x}", rand::random::<u64>()));
        symlink(&path, data_dir.join(LINK))?;
        DirBuilder::new().mode(0o700).create(&path)?;
        Ok(Self { path, data_dir: data_dir.to_owned() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn find(data_dir: &Path) -> Option<PathBuf> {
        fs::read_link(data_dir.join(LINK)).ok().filter(|path| path.to_string_lossy().starts_with(PREFIX))
    }

    pub fn remove(data_dir: &Path) {
        if let Some(path) = Self::find(data_dir) {
            // A restart of the machine may have removed it, and a link that stays fails the next `create`.
            let _ = fs::remove_dir_all(path);
            let _ = fs::remove_file(data_dir.join(LINK));
        }
    }
}

impl Drop for ShortDir {
    fn drop(&mut self) {
        Self::remove(&self.data_dir);
    }
}
