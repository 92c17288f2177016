//! `slackwater serve` with a private Postgres, for a benchmark to drive.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::Context;
use nix::{sys::signal, unistd::Pid};
use slackwater_client::Client;
use slackwater_model::ExecutorState;
use tempfile::TempDir;

pub const TOKEN: &str = "benchmark";

pub struct Server {
    pub client: Client,
    pub url: String,
    pub process: Child,
    pub data_dir: TempDir,
}

impl Server {
    pub fn start() -> anyhow::Result<Self> {
        let data_dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut process = Command::new(env!("CARGO_BIN_EXE_slackwater"))
            .args(["serve", "--listen", "127.0.0.1:0", "--data-dir"])
            .arg(data_dir.path())
            .envs([("SLACKWATER_ADMIN_TOKEN", TOKEN), ("SLACKWATER_LOG", "error")])
            .stdout(Stdio::piped())
            .spawn()?;
        let mut greeting = String::new();
        BufReader::new(process.stdout.as_mut().context("it has no output")?).read_line(&mut greeting)?;
        let url = greeting.split_whitespace().last().context("the server did not start")?.to_owned();
        Ok(Self { client: Client::new(&url, TOKEN)?, url, process, data_dir })
    }

    /// Launched executors would outlive the server, so they are stopped first.
    pub async fn stop(mut self) -> anyhow::Result<()> {
        for group in self.client.groups().await?.into_iter().filter(|group| group.spec.launcher.can_launch())
        {
            self.client.delete_group(&group.name, true).await?;
            while self
                .client
                .executors(&group.name)
                .await?
                .iter()
                .any(|executor| executor.state != ExecutorState::Gone)
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
        signal::kill(Pid::from_raw(self.process.id().cast_signed()), signal::SIGTERM)?;
        self.process.wait().with_context(|| format!("the server at {} did not stop", self.url))?;
        Ok(self.data_dir.close()?)
    }
}
