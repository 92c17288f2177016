//! What Slackwater knows of Flink, Dask and Spark.
//!
//! A server reads an engine's demand with a [`Watcher`]. An executor starts one of its workers, and asks that
//! [`Worker`] what it does and to make itself safe to end.

mod dask;
mod flink;
mod pages;
mod spark;

use std::{net::IpAddr, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use nix::unistd::Pid;
use slackwater_model::{DatasetId, EngineKind, EngineSpec, ExecutorId};
use slackwater_records::Observation;
use tokio::process::Command;

use crate::pages::Pages;

/// Until the next look at an engine. One that answers slowly is asked less often.
pub fn pause_after(last_look: Duration) -> Duration {
    (last_look * 4).clamp(Duration::from_millis(200), Duration::from_secs(2))
}

pub struct Watcher {
    engine: EngineSpec,
    pages: Option<Pages>,
    applications: spark::Applications,
}

impl Watcher {
    pub fn new(engine: &EngineSpec) -> Self {
        Self { engine: engine.clone(), pages: None, applications: spark::Applications::default() }
    }

    pub async fn observe(&mut self) -> anyhow::Result<Observation> {
        let pages = match &mut self.pages {
            Some(pages) => pages,
            none => none.insert(Pages::new(&self.engine)?),
        };
        match self.engine.kind {
            EngineKind::Flink => flink::observe(pages).await,
            EngineKind::Dask => dask::observe(pages).await,
            EngineKind::Spark => self.applications.observe(pages).await,
            EngineKind::Unknown(_) => bail!("this server does not know that engine"),
        }
    }
}

/// Where and as what a worker runs.
pub struct Seat {
    /// The worker has it as its name in the engine.
    pub executor: ExecutorId,
    pub slots: u32,
    /// To listen on.
    pub ip: IpAddr,
    /// By which others reach that.
    pub host: String,
    /// Its own, and removed with it.
    pub folder: PathBuf,
}

/// A worker as its engine has it.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub busy_slots: u32,
    pub kept_because: Option<String>,
    /// A peer could take what it is kept for.
    pub needs_peer: bool,
    /// Those that it may have a part of.
    pub datasets: Vec<DatasetId>,
}

pub enum Progress {
    /// Ending the process now costs nothing.
    Done,
    NotYet(String),
}

#[async_trait]
pub trait Worker: Send {
    /// `None` while the engine does not know it.
    async fn look(&mut self) -> anyhow::Result<Option<Sight>>;

    /// Takes the next step of a drain. `sight` has just been seen.
    async fn drain(&mut self, process: Pid, sight: &Sight, is_urgent: bool) -> anyhow::Result<Progress>;

    /// The drain was called off.
    async fn resume(&mut self) -> anyhow::Result<()> {
        Ok(())
    }

    fn is_drain_final(&self) -> bool {
        false
    }

    /// It is confirmed once a later [`Sight`] lacks the dataset.
    async fn release(&mut self, _: &DatasetId) -> anyhow::Result<()> {
        Ok(())
    }
}

/// Asks the engine where workers join it. The command's process must be the worker itself, and not its parent.
pub async fn prepare(engine: &EngineSpec, seat: &Seat) -> anyhow::Result<(Command, Box<dyn Worker>)> {
    let pages = Pages::new(engine)?;
    match engine.kind {
        EngineKind::Flink => flink::prepare(pages, engine, seat).await,
        EngineKind::Dask => dask::prepare(&pages, engine, seat).await,
        EngineKind::Spark => spark::prepare(pages, engine, seat).await,
        EngineKind::Unknown(word) => {
            bail!("this executor does not know the engine {}; upgrade it", word.as_str())
        }
    }
}

fn command(engine: &EngineSpec, program: &str) -> Command {
    let mut command =
        Command::new(engine.home.as_ref().map_or(program.to_owned(), |home| format!("{home}/bin/{program}")));
    command.stdin(std::process::Stdio::null());
    command
}

fn require_version(version: &str, oldest_major: u32) -> anyhow::Result<()> {
    let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
    let major = major.with_context(|| format!("its version {version:?} is not understood"))?;
    ensure!(major >= oldest_major, "it has version {version}, and needs {oldest_major}.0 or later");
    Ok(())
}
