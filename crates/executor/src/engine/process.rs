//! The process of an engine's worker. No signal that is meant for the executor reaches it, and it never outlives that.

use std::{io, time::Duration};

use anyhow::Context;
use nix::{sys::signal::Signal, unistd::Pid};
use slackwater_model::limits;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::{Child, Command},
    task::JoinHandle,
    time::timeout,
};

use crate::ProcessGroupGuard;

const LAST_WORDS_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Process {
    child: Child,
    id: Pid,
    guard: ProcessGroupGuard,
    last_words: JoinHandle<String>,
}

impl Process {
    pub fn start(mut command: Command) -> anyhow::Result<Self> {
        let (guard, (output, input)) = (ProcessGroupGuard::new(Signal::SIGKILL)?, io::pipe()?);
        command
            .env_remove("SLACKWATER_TOKEN")
            .stdout(input.try_clone()?)
            .stderr(input)
            .process_group(guard.group());
        let program = command.as_std().get_program().display().to_string();
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {program}; is the group's engine.home right?"))?;
        let id = Pid::from_raw(child.id().context("the worker has no process id")?.cast_signed());
        let last_words = tokio::spawn(pass_on(pipe::Receiver::from_owned_fd(output.into())?));
        Ok(Self { child, id, guard, last_words })
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    /// Returns whether it succeeded.
    pub async fn until_exit(&mut self) -> bool {
        self.child.wait().await.is_ok_and(|status| status.success())
    }

    /// Completes "the worker …".
    pub async fn ending(mut self) -> String {
        self.guard.signal(Signal::SIGKILL);
        let status =
            self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let last_words = timeout(LAST_WORDS_WITHIN, &mut self.last_words).await.ok().and_then(Result::ok);
        format!("has ended ({status}). Its last line was: {}", last_words.unwrap_or_default().trim())
    }

    pub async fn kill(mut self) {
        self.guard.signal(Signal::SIGKILL);
        self.until_exit().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.guard.signal(Signal::SIGKILL);
    }
}

/// Copies its output to our log. Returns the last line that is not indented, as those of a stack trace are.
async fn pass_on(output: pipe::Receiver) -> String {
    let (mut output, mut log) = (BufReader::new(output), tokio::io::stderr());
    let (mut line, mut last) = (Vec::new(), Vec::new());
    while let Ok(1..) = (&mut output).take(limits::LOG_BYTES as u64).read_until(b'\n', &mut line).await {
        // A log that cannot be written must not hold up the worker.
        let _ = log.write_all(&line).await;
        if !line[0].is_ascii_whitespace() {
            std::mem::swap(&mut line, &mut last);
        }
        line.clear();
    }
    let _ = log.flush().await;
    String::from_utf8_lossy(&last).into_owned()
}
