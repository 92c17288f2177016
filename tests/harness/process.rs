//! Real processes.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
};

use nix::{sys::signal::Signal, unistd::Pid};
use tempfile::TempDir;

use super::eventually;

pub const BINARY: &str = env!("CARGO_BIN_EXE_slackwater");

/// The command, free of the settings of whoever runs the tests.
pub fn slackwater(arguments: &[&str]) -> Command {
    // Another build shows whether a test would have caught that one's fault.
    let mut command = Command::new(std::env::var_os("SLACKWATER_TEST_BINARY").unwrap_or(BINARY.into()));
    for (name, _) in std::env::vars().filter(|(name, _)| {
        ["SLACKWATER_", "AWS_", "OTEL_", "TRACEPARENT"].iter().any(|it| name.starts_with(it))
    }) {
        command.env_remove(name);
    }
    // Nor may it find their cluster, or their logins.
    command
        .env("XDG_CONFIG_HOME", "/dev/null")
        .env("KUBECONFIG", "/dev/null")
        .env_remove("KUBERNETES_SERVICE_HOST");
    command.args(arguments).stdin(Stdio::null());
    command
}

/// Killed when dropped. If the test is failing, its log is shown.
pub struct Process {
    child: Child,
    output: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        Self { child: command.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap(), output }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(self.output.path().join("stdout")).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(self.output.path().join("stderr")).unwrap()
    }

    /// Waits for a whole line of standard output that has `start` in it, and returns what follows.
    pub async fn says(&mut self, start: &str) -> String {
        eventually(&format!("it says {start:?}"), async || {
            let ended = self.child.try_wait().unwrap();
            let said = self
                .stdout()
                .split_once(start)
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(said.is_some() || ended.is_none(), "it ended with {ended:?}");
            said
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal);
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap()).await
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// The one line with which it refuses to start.
    pub async fn refusal(command: &mut Command) -> String {
        let mut process = Self::spawn(command);
        assert_eq!(process.exit().await.code(), Some(1));
        let said = process.stderr();
        assert_eq!((said.lines().count(), process.stdout().as_str()), (1, ""), "{said}");
        said
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.stderr();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- log of process {}\n{}",
                self.pid(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

/// Returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let Output { status, stdout, stderr } = child.wait_with_output().unwrap();
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{command:?}\n{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// Runs the current test again inside `script`, which makes a network of its own, and expects it to pass there.
pub fn pass_again_inside(script: &mut Command) {
    let name = std::thread::current().name().unwrap().to_owned();
    script.arg(std::env::current_exe().unwrap()).args(["--ignored", "--nocapture", "--exact", &name]);
    let said = succeed(script, "");
    assert!(said.contains("1 passed"));
    print!("{said}");
}

pub fn kill(pid: u32, signal: Signal) {
    nix::sys::signal::kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// A zombie is dead: in a container, nobody may ever wait for an orphan.
pub fn is_alive(pid: u32) -> bool {
    match fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => !stat.contains(") Z "),
        Err(_) => nix::sys::signal::kill(Pid::from_raw(pid.cast_signed()), None).is_ok(),
    }
}

/// The processes whose environment or working directory is under `dir`. Only Linux can tell.
pub fn processes_mentioning(dir: &Path) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mentions = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        String::from_utf8_lossy(&environment).contains(dir.to_str().unwrap())
            || fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(dir))
    };
    pids.filter(mentions).collect()
}

/// Files may come and go meanwhile.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
