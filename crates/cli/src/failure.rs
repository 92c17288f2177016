//! How a command fails: its exit code, and a message that says what to do next.

use std::{
    fmt,
    fs::File,
    io::{self, Write},
};

use slackwater_client::Error;
use slackwater_model::{Problem, words};

use crate::table::printable;

pub const EXIT_CODES: &str = "\
Exit codes:
  0 done   1 the work failed   2 bad usage or input   3 not found, or gone   4 not allowed
  5 not in the present state   6 the server is unavailable   7 the result is partial   130 interrupted";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Failed = 1,
    /// As clap has it for bad usage.
    Invalid = 2,
    NotFound = 3,
    Denied = 4,
    Conflict = 5,
    Unavailable = 6,
    Partial = 7,
    Interrupted = 130,
}

#[derive(Debug)]
struct Failure(Exit, String);

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Exit {
    pub fn with(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }
}

/// Says something beside the output.
pub fn note(message: impl fmt::Display) {
    // There is nowhere to report a failure to report.
    let _ = write_note(io::stderr(), message);
}

/// For what the user must get after Ctrl-C, which also ends whatever reads our standard error, as in `2>&1 | tee`.
pub fn note_even_after_interrupt(message: &str) {
    if write_note(io::stderr(), message).is_err()
        && let Ok(terminal) = File::options().write(true).open("/dev/tty")
    {
        let _ = write_note(terminal, message);
    }
}

fn write_note(mut target: impl Write, message: impl fmt::Display) -> io::Result<()> {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    writeln!(target, "slackwater: {}", lines.join("\n"))
}

/// Whether whoever read the output has seen enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub fn explain(error: &anyhow::Error) -> (Exit, String) {
    let Some(cause) = error.downcast_ref::<Error>() else {
        return (
            error.downcast_ref::<Failure>().map_or(Exit::Failed, |failure| failure.0),
            format!("{error:#}"),
        );
    };
    match cause {
        Error::Refused(problem) => (exit_for(problem), in_shell_terms(problem)),
        Error::Transport(_) => (
            Exit::Unavailable,
            format!("{cause}. Start a server with `slackwater serve`, or set SLACKWATER_URL."),
        ),
        Error::InvalidUrl(_) => (Exit::Invalid, format!("{cause}; write it like http://127.0.0.1:7420")),
        _ => (Exit::Failed, format!("{error:#}")),
    }
}

fn exit_for(problem: &Problem) -> Exit {
    match problem.status {
        401 | 403 => Exit::Denied,
        404 | 410 => Exit::NotFound,
        409 | 412 | 429 => Exit::Conflict,
        400..=499 => Exit::Invalid,
        502..=504 => Exit::Unavailable,
        _ => Exit::Failed,
    }
}

fn in_shell_terms(problem: &Problem) -> String {
    let detail = words::without_log_path(&problem.detail)
        .replace("?force=true", "--force")
        .replace("groups: must list", "--group must name");
    let missing = detail.strip_prefix("There is no ").and_then(|rest| rest.split(' ').next());
    match (problem.code.as_str(), missing) {
        ("unauthorized", _) if detail.contains("slackwater login") => detail,
        ("unauthorized", _) => {
            format!(
                "{detail} Set SLACKWATER_TOKEN to one that this server knows, or give its --data-dir. If you had logged in, run `slackwater login` again, or `slackwater logout`."
            )
        }
        ("unexpected_answer", _) => format!("{detail} Is SLACKWATER_URL the address of a Slackwater server?"),
        ("job_running", _) => "The job is still running. `slackwater job wait` waits for it.".to_owned(),
        ("job_not_succeeded", _) => format!("{detail}\n--partial writes what there is."),
        ("not_found", Some(kind @ ("group" | "executor" | "job" | "dataset" | "token" | "webhook"))) => {
            format!("{detail} `slackwater {kind} list` shows those there are.")
        }
        _ => detail,
    }
}
