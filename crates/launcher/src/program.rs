//! Running the programs that a launcher works through.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    process::{ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use slackwater_model::{Duration, limits, text};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

/// An allow-list, since the server's environment may hold any number of credentials. A `*` ends a prefix.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
/// More is read than is shown, so that a token is whole when it is taken out.
const TAIL_BYTES: u64 = 4 << 10;
const SHOWN_LINES: usize = 4;
const SHOWN_BYTES: usize = 600;

/// The server's variables that every launcher passes on, and those of `more`.
pub(crate) fn inherited(more: &[&str]) -> impl Iterator<Item = (OsString, OsString)> {
    let fits = |name: &str, pattern: &str| {
        pattern.strip_suffix('*').map_or(name == pattern, |start| name.starts_with(start))
    };
    let is_passed = move |name: &str| INHERITED.iter().chain(more).any(|pattern| fits(name, pattern));
    std::env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(is_passed))
}

#[derive(Debug)]
pub(crate) enum Failure {
    NotRun(io::Error),
    /// With the end of its standard error, like the next.
    Exited(ExitStatus, String),
    TimedOut(Duration, String),
}

impl Failure {
    /// `clean` is given what the program has said.
    pub fn describe(&self, program: &str, clean: impl Fn(&str) -> String) -> String {
        match self {
            Self::NotRun(error) => format!("cannot run {program}: {error}"),
            Self::Exited(status, said) => {
                format!("{program} {}", crate::local::describe(*status, last_lines(&clean(said))))
            }
            Self::TimedOut(limit, said) => {
                let said = last_lines(&clean(said)).map(|lines| format!(": {lines}")).unwrap_or_default();
                format!("{program} did not finish within {limit}{said}")
            }
        }
    }
}

/// Ends a program that is given up on, with all that it has started.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        // An error only says that nothing is left.
        let _ = self.0.map(|group| killpg(group, Signal::SIGKILL));
    }
}

/// Returns its standard output, if it succeeds.
pub(crate) async fn run(mut command: Command, input: &[u8], limit: Duration) -> Result<String, Failure> {
    // Files and not pipes, which something that it leaves running would keep open.
    let start = move || {
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdin(Stdio::piped()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = command.process_group(0).spawn()?;
        let guard = KillOnDrop(child.id().map(|pid| Pid::from_raw(pid.cast_signed())));
        Ok((child, guard, stdout, stderr))
    };
    // A program on a hung file system blocks whichever thread starts it.
    let started = timeout(limit.to_std(), tokio::task::spawn_blocking(start)).await;
    let started = started.map_err(|_| Failure::TimedOut(limit, String::new()))?;
    let (mut child, mut guard, mut stdout, stderr) =
        started.unwrap_or_else(|error| Err(io::Error::other(error))).map_err(Failure::NotRun)?;
    let finish = async {
        if let Some(mut stdin) = child.stdin.take() {
            // It need not read this.
            let _ = stdin.write_all(input).await;
        }
        child.wait().await
    };
    let Ok(status) = timeout(limit.to_std(), finish).await else {
        return Err(Failure::TimedOut(limit, tail(stderr)));
    };
    guard.0 = None;
    match status.map_err(Failure::NotRun)? {
        status if status.success() => read_all(&mut stdout).map_err(Failure::NotRun),
        status => Err(Failure::Exited(status, tail(stderr))),
    }
}

fn read_all(file: &mut File) -> io::Result<String> {
    if file.metadata()?.len() > limits::LISTING_BYTES {
        return Err(io::Error::other(format!("it printed more than {} bytes", limits::LISTING_BYTES)));
    }
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Empty if it cannot be read.
pub(crate) fn tail(mut file: File) -> String {
    let (start, mut bytes) =
        (file.metadata().map_or(0, |it| it.len().saturating_sub(TAIL_BYTES)), Vec::new());
    let _ = file.seek(SeekFrom::Start(start)).and_then(|_| file.take(TAIL_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// On one line. A script's cause is often a line or two before its end.
pub(crate) fn last_lines(said: &str) -> Option<String> {
    let lines = Vec::from_iter(said.lines().map(str::trim).filter(|line| !line.is_empty()));
    let last = lines[lines.len().saturating_sub(SHOWN_LINES)..].join(" / ");
    (!last.is_empty()).then(|| text::clean_tail(&last, SHOWN_BYTES))
}
