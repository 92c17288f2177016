//! A local executor's directory: its log, its process id and its work files.
//!
//! The log is locked before it is handed to the process, and the lock lasts exactly as long as the
//! process does. So whether it runs is known without trusting a process id, which may be reused.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
};

use nix::{errno::Errno, sys::signal::killpg, unistd::Pid};
use tokio::process::Command;

use crate::{Error, program};

pub(super) struct Home(pub PathBuf);

impl Home {
    pub fn work_dir(&self) -> PathBuf {
        self.0.join("work")
    }

    fn log(&self) -> PathBuf {
        self.0.join("executor.log")
    }

    fn pid_file(&self) -> PathBuf {
        self.0.join("pid")
    }

    fn installation_file(&self) -> PathBuf {
        self.0.join("installation")
    }

    /// Whether its executor runs, and waits for a server with another database.
    pub fn is_in_use_by_other_than(&self, installation: &str) -> bool {
        fs::read_to_string(self.installation_file()).is_ok_and(|own| own != installation)
            && self.is_occupied().unwrap_or(true)
    }

    /// Returns the locked log, for the process to inherit.
    pub fn create(&self, installation: &str) -> io::Result<File> {
        fs::create_dir_all(self.work_dir())?;
        fs::write(self.installation_file(), installation)?;
        let log = File::options().create(true).append(true).open(self.log())?;
        log.lock()?;
        Ok(log)
    }

    pub fn was_used(&self) -> io::Result<bool> {
        Ok(self.pid_file().exists() || self.is_occupied()?)
    }

    pub fn note_process_group(&self, group: Pid) -> io::Result<()> {
        fs::write(self.pid_file(), group.to_string())
    }

    /// A server that was killed right after the start has noted none. Then Linux can still say who writes to the log.
    pub fn groups_to_stop(&self) -> io::Result<Vec<Pid>> {
        if let Some(group) = self.process_group()? {
            return Ok(vec![group]);
        }
        let Some(log) = missing_as_none(fs::canonicalize(self.log()))? else { return Ok(Vec::new()) };
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        let writers =
            processes.filter(|it| fs::read_link(it.path().join("fd/1")).is_ok_and(|file| file == log));
        Ok(writers.filter_map(|it| read_group(it.file_name().to_str()?)).collect())
    }

    fn process_group(&self) -> io::Result<Option<Pid>> {
        let text = missing_as_none(fs::read_to_string(self.pid_file()))?;
        Ok(text.and_then(|text| read_group(&text)))
    }

    pub fn is_occupied(&self) -> io::Result<bool> {
        let Some(log) = missing_as_none(File::open(self.log()))? else { return Ok(false) };
        match log.try_lock_shared() {
            Ok(()) => Ok(false),
            // A descendant that left the group may hold the log for ever; it is not the executor.
            Err(TryLockError::WouldBlock) => {
                Ok(self.process_group()?.is_none_or(|group| killpg(group, None) != Err(Errno::ESRCH)))
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn last_words(&self) -> Option<String> {
        crate::last_words(&program::tail(File::open(self.log()).ok()?)).map(str::to_owned)
    }

    pub async fn remove(&self) -> io::Result<()> {
        // What a task has left may be nested deeply enough to overflow the stack of `remove_dir_all`.
        if missing_as_none(tokio::fs::remove_dir(self.work_dir()).await).is_err() {
            // It may also be read-only.
            Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.0).output().await?;
            Command::new("rm").args(["-rf", "--"]).arg(self.work_dir()).output().await?;
            missing_as_none(tokio::fs::remove_dir(self.work_dir()).await)?;
        }
        missing_as_none(tokio::fs::remove_dir_all(&self.0).await).map(drop)
    }

    pub fn error(&self, action: &str, error: &io::Error) -> Error {
        Error(format!("cannot {action} {}: {error}", self.0.display()))
    }
}

fn read_group(text: &str) -> Option<Pid> {
    // To `killpg`, 0 and 1 mean our own group and everything.
    text.trim().parse().ok().filter(|pid| *pid > 1).map(Pid::from_raw)
}

fn missing_as_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
