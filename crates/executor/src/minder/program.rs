//! Starting a command as `execvp` would, and saying why it could not start or how it ended.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use nix::{
    errno::Errno,
    sys::signal::Signal,
    unistd::{AccessFlags, Pid, access},
};

use super::messages::{Order, Report, Streams};
use crate::Caller;

/// What `execvp` searches if there is no `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// As much of a file as the kernel reads to find its interpreter.
const HEAD_BYTES: u64 = 256;
/// How `env` and the shells say that they found no such program.
const NOT_FOUND: i32 = 127;
const CRLF: &str = "its #! line ends in a carriage return; save it with Unix line endings, as dos2unix does";

pub(super) struct Started {
    pub pid: Pid,
    pub child: Child,
    file: PathBuf,
    ok_exit_codes: Vec<u32>,
}

impl Started {
    pub fn failure(&self, status: ExitStatus) -> Option<String> {
        Some(match (status.code(), status.signal().unwrap_or_default()) {
            (Some(code), _) if code == 0 || self.ok_exit_codes.contains(&code.cast_unsigned()) => {
                return None;
            }
            (Some(NOT_FOUND), _) if interpreter_line(&self.file).is_some_and(|line| line.ends_with('\r')) => {
                format!("exited with code {NOT_FOUND}: {CRLF}")
            }
            (Some(code), _) => format!("exited with code {code}"),
            (None, number) => match Signal::try_from(number) {
                Ok(signal) => format!("killed by {signal}"),
                Err(_) => format!("killed by signal {number}"),
            },
        })
    }
}

pub(super) fn start(order: &Order, streams: Streams) -> Result<Started, Report> {
    let (program, cwd) = (&order.program, Path::new(&order.cwd));
    if !cwd.is_dir() {
        return Err(Report::not_started(format!(
            "its cwd {} is not a directory on this executor",
            cwd.display()
        )));
    }
    let refusal = |error: io::Error, cause: Option<String>| Report::NotStarted {
        could_start_elsewhere: error.kind() != io::ErrorKind::ArgumentListTooLong,
        error: format!("cannot run {program}: {}", cause.unwrap_or_else(|| error.to_string())),
    };
    let path = find(order).map_err(|error| refusal(error, None))?;
    let file = cwd.join(&path);
    let is_unknown_format = |error: &io::Error| error.raw_os_error() == Some(Errno::ENOEXEC as i32);
    let spawned = match spawn(Command::new(&path).arg0(program), order, &streams) {
        Err(error) if is_unknown_format(&error) && is_text(&file) => {
            spawn(Command::new("/bin/sh").arg(&path), order, &streams)
        }
        spawned => spawned,
    };
    match spawned {
        Ok(child) => {
            let pid = Pid::from_raw(child.id().cast_signed());
            Ok(Started { pid, child, file, ok_exit_codes: order.ok_exit_codes.clone() })
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound && file.is_file() => {
            Err(refusal(error, Some(what_it_lacks(&file))))
        }
        Err(error) => Err(refusal(error, None)),
    }
}

/// Left to the standard library, a search of another `PATH` than ours would take a slow fork.
fn find(order: &Order) -> io::Result<PathBuf> {
    if order.program.contains('/') {
        return Ok(PathBuf::from(&order.program));
    }
    let path = order.env.get("PATH").cloned().or_else(|| std::env::var_os("PATH"));
    let mut failure = Errno::ENOENT;
    for dir in std::env::split_paths(&path.unwrap_or_else(|| DEFAULT_PATH.into())) {
        let candidate = if dir.as_os_str().is_empty() { Path::new(".") } else { &dir }.join(&order.program);
        let file = Path::new(&order.cwd).join(&candidate);
        match file.is_file().then(|| access(&file, AccessFlags::X_OK)) {
            Some(Ok(())) => return Ok(candidate),
            Some(Err(error)) => failure = error,
            None => {}
        }
    }
    Err(failure.into())
}

fn spawn(command: &mut Command, order: &Order, [input, output, error]: &Streams) -> io::Result<Child> {
    command.args(&order.arguments).current_dir(&order.cwd).envs(&order.env).env_remove(Caller::VARIABLE);
    command.stdin(input.try_clone()?).stdout(output.try_clone()?).stderr(error.try_clone()?);
    // In a group of its own, its `kill 0` does not reach the minder.
    command.process_group(0).spawn()
}

/// The kernel says "no such file" of the program, when it is the program's interpreter that is missing.
fn what_it_lacks(file: &Path) -> String {
    match interpreter_line(file) {
        Some(line) if line.ends_with('\r') => CRLF.to_owned(),
        Some(line) => {
            let interpreter = line.split_whitespace().next().unwrap_or_default();
            format!("its #! line names {interpreter}, which is not on this executor")
        }
        None => "it was built for a loader that is not on this executor".to_owned(),
    }
}

fn interpreter_line(file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(first_line(file)?.strip_prefix(b"#!")?).into_owned())
}

/// A program for another processor is no script.
fn is_text(file: &Path) -> bool {
    first_line(file).is_some_and(|line| !line.contains(&0))
}

fn first_line(file: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(file).ok()?.take(HEAD_BYTES).read_to_end(&mut head).ok()?;
    head.split(|byte| *byte == b'\n').next().map(Vec::from)
}
