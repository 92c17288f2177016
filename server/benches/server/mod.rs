//! `slackwater serve` on a Postgres of its own with fsync on, for a benchmark to drive.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::Context;
use nix::{sys::signal, unistd::Pid};
use slackwater::postgres::{Options, PrivatePostgres};
use slackwater_client::Client;
use slackwater_model::ExecutorState;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_slackwater");
pub const TOKEN: &str = "benchmark";

pub struct Server {
    pub client: Client,
    pub url: String,
    pub process: Child,
    pub data_dir: TempDir,
    settings: Settings,
    pub database_url: String,
    /// A replica has none.
    postgres: Option<PrivatePostgres>,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub flags: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
}

impl Server {
    pub async fn start() -> anyhow::Result<Self> {
        Self::start_with(&[]).await
    }

    pub async fn start_with(flags: &[&str]) -> anyhow::Result<Self> {
        let flags = flags.iter().map(ToString::to_string).collect();
        Self::start_as(Settings { flags, ..Settings::default() }).await
    }

    pub async fn start_as(settings: Settings) -> anyhow::Result<Self> {
        Self::start_program(Path::new(PROGRAM), settings, |url| Ok(url.to_owned())).await
    }

    /// `proxy` turns the database's URL into the one that the server is given.
    pub async fn start_behind(
        program: &Path,
        proxy: fn(&str) -> anyhow::Result<String>,
    ) -> anyhow::Result<Self> {
        Self::start_program(program, Settings::default(), proxy).await
    }

    async fn start_program(
        program: &Path,
        settings: Settings,
        proxy: fn(&str) -> anyhow::Result<String>,
    ) -> anyhow::Result<Self> {
        let data_dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        let postgres = PrivatePostgres::start(data_dir.path(), &Options::default(), &[]).await?;
        Self::spawn(program, data_dir, settings, proxy(postgres.url())?, Some(postgres))
    }

    pub fn replica(&self) -> anyhow::Result<Self> {
        let data_dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        Self::spawn(Path::new(PROGRAM), data_dir, self.settings.clone(), self.database_url.clone(), None)
    }

    fn spawn(
        program: &Path,
        data_dir: TempDir,
        settings: Settings,
        database_url: String,
        postgres: Option<PrivatePostgres>,
    ) -> anyhow::Result<Self> {
        let mut process = Command::new(program)
            .args(["serve", "--listen", "127.0.0.1:0", "--database-url", &database_url, "--data-dir"])
            .arg(data_dir.path())
            .args(&settings.flags)
            .envs(settings.variables.clone())
            .envs([("SLACKWATER_ADMIN_TOKEN", TOKEN), ("SLACKWATER_LOG", "error")])
            .env_remove("LD_LIBRARY_PATH")
            .stdout(Stdio::piped())
            .spawn()?;
        let mut greeting = String::new();
        BufReader::new(process.stdout.as_mut().context("it has no output")?).read_line(&mut greeting)?;
        let url = greeting.split_whitespace().last().context("the server did not start")?.to_owned();
        Ok(Self {
            client: Client::new(&url, TOKEN)?,
            url,
            process,
            data_dir,
            settings,
            database_url,
            postgres,
        })
    }

    pub async fn database(&self) -> sqlx::Result<PgConnection> {
        PgConnection::connect(&self.database_url).await
    }

    /// Does now what Postgres would otherwise do in the background, during whatever is measured next.
    pub async fn settle(&self) -> anyhow::Result<()> {
        let mut session = self.database().await?;
        for statement in ["VACUUM ANALYZE", "CHECKPOINT"] {
            sqlx::raw_sql(statement).execute(&mut session).await?;
        }
        Ok(())
    }

    /// What the server's own threads have used so far.
    pub fn processor_seconds(&self) -> anyhow::Result<f64> {
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let user_and_system =
            stat.rsplit_once(") ").context("it has no state")?.1.split(' ').skip(11).take(2);
        Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    pub fn signal(&self, signal: signal::Signal) -> nix::Result<()> {
        signal::kill(Pid::from_raw(self.process.id().cast_signed()), signal)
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
        self.signal(signal::SIGTERM)?;
        self.process.wait().with_context(|| format!("the server at {} did not stop", self.url))?;
        if let Some(postgres) = self.postgres.take() {
            postgres.stop().await;
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// The most that a process has had resident.
pub fn peak_megabytes(pid: u32) -> anyhow::Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("it has exited")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024 / 1_000_000)
}
