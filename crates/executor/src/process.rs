//! A task's process: its three streams, and its end.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use nix::sys::signal::Signal;
use slackwater_model::limits;
use tokio::{
    fs::File,
    io::{AsyncReadExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Tether, shelf::Draft};

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// A descendant that left the process group may keep standard error open for ever.
const LOG_WAIT: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Process {
    child: Child,
    tether: Tether,
    log: Arc<Mutex<Vec<u8>>>,
    log_reader: AbortOnDropHandle<()>,
}

impl Process {
    pub fn spawn(mut command: Command, has_input: bool, keeps_output: bool) -> Result<Self, String> {
        let tether =
            Tether::new(Signal::SIGKILL).map_err(|error| format!("cannot start a process group: {error}"))?;
        let pipe_if = |is_used| if is_used { Stdio::piped() } else { Stdio::null() };
        command.stdin(pipe_if(has_input)).stdout(pipe_if(keeps_output)).stderr(Stdio::piped());
        let spawned = command.process_group(tether.group()).spawn();
        let mut child = spawned
            .map_err(|error| format!("cannot run {}: {error}", command.as_std().get_program().display()))?;
        let log = Arc::default();
        let log_reader =
            AbortOnDropHandle::new(tokio::spawn(keep_tail(child.stderr.take(), Arc::clone(&log))));
        Ok(Self { child, tether, log, log_reader })
    }

    /// Succeeds once the command has exited with 0 and its output has been written to the end.
    pub async fn run(&mut self, inputs: &[PathBuf], output: Option<&mut Draft<'_>>) -> Result<(), String> {
        let (stdin, stdout) = (self.child.stdin.take(), self.child.stdout.take());
        let exit = async {
            let status =
                self.child.wait().await.map_err(|error| format!("cannot wait for the command: {error}"))?;
            match (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
                (Some(0), _) => Ok(()),
                (Some(code), _) => Err(format!("exited with code {code}")),
                (None, Some(signal)) => Err(format!("killed by {signal}")),
                (None, None) => Err(format!("ended with {status}")),
            }
        };
        let stored = async {
            store(stdout, output).await.map_err(|error| format!("cannot write the output: {error}"))
        };
        tokio::select! {
            biased;
            // A command that got only part of its input must not pass for a success.
            Err(error) = feed(stdin, inputs) => Err(format!("cannot read an input: {error}")),
            result = async { tokio::try_join!(exit, stored) } => result.map(drop),
        }
    }

    /// Ends whatever is left of the process and its descendants. Returns the tail of standard error.
    pub async fn end(mut self) -> String {
        if !matches!(self.child.try_wait(), Ok(Some(_))) {
            self.tether.signal(Signal::SIGTERM);
            // On a timeout the SIGKILL below does it.
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        self.tether.signal(Signal::SIGKILL);
        // In case it has left its group. An error only says that it is dead already.
        let _ = self.child.kill().await;
        self.tether.cut().await;
        let _ = timeout(LOG_WAIT, &mut self.log_reader).await;
        String::from_utf8_lossy(&self.log.lock().unwrap_or_else(PoisonError::into_inner)).into_owned()
    }
}

async fn feed(stdin: Option<ChildStdin>, inputs: &[PathBuf]) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    for path in inputs {
        let file = match File::open(path).await {
            Ok(file) => file,
            // The command has moved or deleted the file, so it is reading the files instead.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(error),
        };
        match tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, file), &mut stdin).await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            result => result?,
        };
    }
    Ok(())
}

async fn store(stdout: Option<ChildStdout>, output: Option<&mut Draft<'_>>) -> io::Result<()> {
    let (Some(mut stdout), Some(output)) = (stdout, output) else { return Ok(()) };
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match stdout.read(&mut buffer).await? {
            0 => return Ok(()),
            length => output.write(&buffer[..length]).await?,
        }
    }
}

async fn keep_tail(stderr: Option<ChildStderr>, log: Arc<Mutex<Vec<u8>>>) {
    let Some(mut stderr) = stderr else { return };
    let mut buffer = vec![0; limits::LOG_BYTES];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        let mut log = log.lock().unwrap_or_else(PoisonError::into_inner);
        log.extend_from_slice(&buffer[..length]);
        let excess = log.len().saturating_sub(limits::LOG_BYTES);
        log.drain(..excess);
    }
}
