//! A server of any version, with its private Postgres.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::release::command;
use crate::harness::*;

pub struct Installation {
    api: Api,
    server: Process,
    dir: TempDir,
}

async fn serve(binary: &Path, dir: &Path, address: &str) -> (Process, Api) {
    // Long enough that nobody expires on a busy machine.
    let mut serve = command(binary, &["serve", "--listen", address, "--heartbeat-timeout", "2min"]);
    serve.arg("--data-dir").arg(dir.join("data")).arg("--postgres-path").arg(postgres_binaries());
    let mut server = Process::spawn(&mut serve);
    let url = server.says("listening on ").await;
    let token = fs::read_to_string(server.says("The admin token is in ").await).unwrap();
    (server, Api::new(&url, token.trim()))
}

impl Installation {
    pub async fn start(binary: &Path) -> Self {
        println!("the server is {}", binary.display());
        let dir = tempfile::tempdir().unwrap();
        let (server, api) = serve(binary, dir.path(), &free_address()).await;
        Self { api, server, dir }
    }

    /// Ends the server with `signal`, and starts `binary` on its data directory and at its address.
    pub async fn replace(&mut self, signal: Signal, binary: &Path) {
        self.server.signal(signal);
        self.server.exit().await;
        let (server, api) = serve(binary, self.dir.path(), &self.url.replace("http://", "")).await;
        assert_eq!(api.token, self.token, "the admin token stays");
        self.server = server;
    }

    /// A path in the test's own temporary directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command line that talks to this server.
    pub fn command(&self, binary: &Path, arguments: &[&str]) -> Command {
        let mut command = command(binary, arguments);
        command.current_dir(&self.dir).env("SLACKWATER_URL", &self.url).env("SLACKWATER_TOKEN", &self.token);
        command
    }

    /// A stage whose tasks run `script` in the test's own directory.
    pub fn stage(&self, name: &str, count: usize, script: &str) -> Value {
        json!({ "name": name, "count": count, "cwd": self.dir.path(), "command": ["sh", "-c", script] })
    }

    /// The lines of a file that tasks append to.
    pub fn lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    pub async fn has_no_partition_left(&self) {
        let is_partition = |file: &PathBuf| file.parent().unwrap().ends_with("partitions");
        until("every partition is deleted", async || !files_under(self.dir.path()).iter().any(is_partition))
            .await;
    }

    /// What [`TestApp`] checks at its end. It needs today's schema.
    pub async fn assert_sound(&self) {
        let url = format!(
            "postgres://slackwater@localhost:5432/postgres?host={}",
            self.path("data/postgres").display()
        );
        assert_eq!(query(&url, RECOUNT).await, [""; 0]);
        assert!(!self.server.stderr().contains("ERROR"), "{}", self.server.stderr());
    }
}

impl Deref for Installation {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        self.server.kill();
        end_executors(&self.path("data/executors"));
    }
}
