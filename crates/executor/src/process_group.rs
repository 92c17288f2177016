//! Ties a process group's life to this process, even through `kill -9`.

use std::{io, process::Stdio};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::process::{Child, Command};

/// The leader of a new process group: a shell that waits on a pipe from us, and signals its whole
/// group when the pipe closes. The kernel closes it however we end. And as long as the leader has
/// not been waited for, the group's id cannot be given to anyone else.
pub struct ProcessGroupGuard {
    leader: Child,
    group: Pid,
}

impl ProcessGroupGuard {
    pub fn new(last_signal: Signal) -> io::Result<Self> {
        let script = format!("trap '' TERM; read -r _; kill -{} 0", last_signal as i32);
        let leader = Command::new("/bin/sh")
            .args(["-c", &script])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let pid = leader.id().ok_or_else(|| io::Error::other("the shell has no process id"))?;
        Ok(Self { leader, group: Pid::from_raw(pid.cast_signed()) })
    }

    /// The process group for a command to join.
    pub fn group(&self) -> i32 {
        self.group.as_raw()
    }

    pub fn signal(&self, signal: Signal) {
        // An error only says that the group is empty.
        let _ = killpg(self.group, signal);
    }

    /// Sends the last signal now, as dropping would, and waits until it has been sent.
    pub async fn end(mut self) {
        // Waiting closes the pipe first. An error only says that the leader is gone.
        let _ = self.leader.wait().await;
    }
}
