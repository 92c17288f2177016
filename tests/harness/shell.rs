//! Scripts that call the command line.

use std::{os::unix::process::ExitStatusExt, process::Command};

use super::{ADMIN_TOKEN, Process, TestApp, Value, slackwater};

pub struct Outcome {
    /// Negative for a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub async fn of(mut process: Process) -> Self {
        let status = process.exit().await;
        Self {
            code: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: process.stdout(),
            stderr: process.stderr(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, saying: &str) {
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
    pub fn script(&self, script: &str) -> Command {
        let program = slackwater(&[]);
        let programs = std::path::Path::new(program.get_program()).parent().unwrap();
        let mut command = Command::new("bash");
        command
            .args(["-o", "pipefail", "-c", script])
            .current_dir(self.path(""))
            .stdin(std::process::Stdio::null());
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command.env("SLACKWATER_URL", &self.url).env("SLACKWATER_TOKEN", ADMIN_TOKEN);
        command.env("XDG_CACHE_HOME", self.path("cache")).env("XDG_CONFIG_HOME", self.path("config"));
        command.env_remove("TRACEPARENT");
        command
    }

    pub async fn sh(&self, script: &str) -> Outcome {
        Outcome::of(Process::spawn(&mut self.script(script))).await
    }

    pub async fn cli(&self, arguments: &str) -> Outcome {
        self.sh(&format!("slackwater {arguments}")).await
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }
}
