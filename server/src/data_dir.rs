//! The data directory: one server at a time, its identity, and the admin token.
//!
//! A name is only on the disk once its folder has been synced, so that follows every change of one.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::Context;
use slackwater_cli::connection::{ADMIN_TOKEN_FILE, default_data_dir, read_line};
use slackwater_records::HostId;
use uuid::Uuid;

const HOST_FILE: &str = "host-id";
pub const STORE_FOLDER: &str = "store";
const STORE_ID_FILE: &str = ".id";

pub struct DataDir {
    path: PathBuf,
    pub host: HostId,
    _lock: File,
}

impl DataDir {
    pub fn locate(path: Option<PathBuf>) -> anyhow::Result<PathBuf> {
        let path = path.or_else(default_data_dir).context("there is no home directory; give a --data-dir")?;
        std::path::absolute(path).context("--data-dir must be a path")
    }

    pub fn open(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = Self::locate(path)?;
        Self::open_unless_in_use(&path)?.with_context(|| {
            format!(
                "the data directory {} is in use by another Slackwater; stop that one, or choose another with --data-dir",
                path.display()
            )
        })
    }

    pub fn open_unless_in_use(path: &Path) -> anyhow::Result<Option<Self>> {
        let unusable = || {
            format!("cannot write to the data directory {}; choose another with --data-dir", path.display())
        };
        create_private(path).with_context(unusable)?;
        let lock =
            File::options().create(true).append(true).open(path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }

        let host = lasting_id(path, HOST_FILE).with_context(unusable)?;
        create_private(&path.join("executors")).with_context(unusable)?;
        Ok(Some(Self { path: path.to_owned(), host: HostId(host), _lock: lock }))
    }

    pub fn slurm_jobs(&self) -> PathBuf {
        self.path.join("slurm")
    }

    pub fn executors(&self) -> PathBuf {
        self.path.join("executors")
    }

    /// The folder of the store `local`, and an id that is the same for servers that share it.
    pub fn local_store(&self) -> anyhow::Result<(PathBuf, Uuid)> {
        let folder = self.path.join(STORE_FOLDER);
        let id = create_private(&folder).and_then(|()| lasting_id(&folder, STORE_ID_FILE));
        id.with_context(|| format!("cannot write to {}", folder.display())).map(|id| (folder, id))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn admin_token_file(&self) -> PathBuf {
        self.path.join(ADMIN_TOKEN_FILE)
    }

    pub fn admin_token(&self) -> Option<String> {
        self.read(ADMIN_TOKEN_FILE)
    }

    pub fn write_admin_token(&self, token: &str) -> anyhow::Result<()> {
        self.write(ADMIN_TOKEN_FILE, token)
    }

    pub fn read(&self, name: &str) -> Option<String> {
        read_line(&self.path.join(name))
    }

    pub fn write(&self, name: &str, line: &str) -> anyhow::Result<()> {
        write_private(&self.path, name, line)
            .with_context(|| format!("cannot write {}", self.path.join(name).display()))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.path.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync(&self.path)),
        }
    }
}

/// Puts a file's content, or the names in a folder, on the disk.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some file systems cannot sync a folder. Postgres goes on there too.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

fn lasting_id(dir: &Path, name: &str) -> io::Result<Uuid> {
    if let Some(id) = read_line(&dir.join(name)).and_then(|line| line.parse().ok()) {
        return Ok(id);
    }
    let id = Uuid::now_v7();
    write_private(dir, name, &id.to_string()).map(|()| id)
}

fn create_private(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(sync)
}

/// Mode 0600 from the start, and all or nothing. The draft's name is fixed, so the next try uses up one that was left.
fn write_private(dir: &Path, name: &str, line: &str) -> io::Result<()> {
    let draft = dir.join(format!(".{name}"));
    // Usually there is none, and if one cannot be removed the next step says so.
    let _ = fs::remove_file(&draft);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    writeln!(file, "{line}")?;
    file.sync_all()?;
    fs::rename(draft, dir.join(name))?;
    sync(dir)
}
