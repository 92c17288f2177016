//! The command line, as a shell sees it.

#[cfg(target_os = "linux")]
mod as_xargs;
mod commands;
mod files;
mod forecasts;
mod job_files;
mod mending;
mod operating;
mod run;
mod run_flags;
mod shapes;
mod simulate;
mod stores;
mod streams;
mod sweep;

use std::{os::unix::process::ExitStatusExt, process::Command};

use crate::harness::*;

struct Outcome {
    /// Negative for a signal.
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    async fn of(mut process: Process) -> Self {
        let status = process.exit().await;
        Self {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: process.stdout(),
            stderr: process.stderr(),
        }
    }

    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout.trim_end().to_owned()
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    fn fails(&self, code: i32, saying: &str) {
        assert!(
            self.code == code && self.stderr.contains(saying),
            "exit code {}: {}",
            self.code,
            self.stderr
        );
    }
}

impl TestApp {
    /// A script in the test's directory, in which `slackwater` talks to this server.
    fn script(&self, script: &str) -> Command {
        let program = slackwater(&[]);
        let programs = std::path::Path::new(program.get_program()).parent().unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-c", script])
            .current_dir(self.path(""))
            .stdin(std::process::Stdio::null());
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command.env("SLACKWATER_URL", &self.url).env("SLACKWATER_TOKEN", ADMIN_TOKEN);
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    async fn sh(&self, script: &str) -> Outcome {
        Outcome::of(Process::spawn(&mut self.script(script))).await
    }

    async fn cli(&self, arguments: &str) -> Outcome {
        self.sh(&format!("slackwater {arguments}")).await
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }
}
