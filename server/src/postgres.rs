//! The private Postgres, for a server that is given no database.
//!
//! It listens on a Unix socket only, keeps fsync on, never runs as root, is restarted if it dies,
//! and shuts down when this process ends, however that happens.

mod account;
mod binaries;
mod download;
mod short_dir;

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use account::Account;
use anyhow::{Context, anyhow, bail, ensure};
pub use download::archive_name;
use nix::sys::signal::Signal;
use short_dir::ShortDir;
use slackwater_executor::ProcessGroupGuard;
use tokio::{
    process::Child,
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::data_dir::sync;

const PORT: &str = "5432";
const USER: &str = "slackwater";
/// Recovery after a crash replays the log, which can take a while on a slow disk.
const START_TIMEOUT: Duration = Duration::from_secs(120);
const PREDECESSOR_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);
/// A socket's whole path must fit 104 bytes on macOS, and Postgres adds 14 to its directory's.
const LONGEST_SOCKET_DIR: usize = 88;
const LONGEST_LOG_BYTES: u64 = 10 << 20;
/// Begins the name of a cluster that is still being made.
const DRAFT_PREFIX: &str = "new-";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "postgres")]
#[command(next_help_heading = "Private Postgres")]
pub struct Options {
    /// Where to look for `postgres` and `initdb`, in place of PATH and the usual places
    #[arg(long, env = "SLACKWATER_POSTGRES_PATH", value_name = "DIRS")]
    pub postgres_path: Option<OsString>,

    /// Where to download Postgres from if none is installed
    #[arg(long, env = "SLACKWATER_POSTGRES_MIRROR", value_name = "URL", default_value = download::RELEASES_URL)]
    pub postgres_mirror: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { postgres_path: None, postgres_mirror: download::RELEASES_URL.to_owned() }
    }
}

pub struct PrivatePostgres {
    url: String,
    binaries: PathBuf,
    supervisor: JoinHandle<()>,
    stop: DropGuard,
}

impl PrivatePostgres {
    /// Starts the cluster in `data_dir`, creating it if need be. `settings` are `name=value`.
    pub async fn start(data_dir: &Path, options: &Options, settings: &[&str]) -> anyhow::Result<Self> {
        let dir = data_dir.join("postgres");
        let account = Account::owning(&dir)?;
        let major =
            fs::read_to_string(dir.join("data/PG_VERSION")).ok().and_then(|text| text.trim().parse().ok());
        let binaries = binaries::find_or_download(options, &account, major).await?;
        ShortDir::remove(data_dir);
        let short_dir = (dir.as_os_str().len() > LONGEST_SOCKET_DIR).then(|| ShortDir::create(data_dir));
        let short_dir =
            short_dir.transpose().context("cannot make a folder in /tmp for Postgres's socket")?;
        short_dir.iter().try_for_each(|short_dir| account.give(short_dir.path()))?;

        let settings = settings.iter().map(ToString::to_string).collect();
        let cluster =
            Cluster { log: data_dir.join("postgres.log"), dir, short_dir, account, binaries, settings };
        if major.is_none() {
            cluster.create().await?;
            sync(data_dir)?;
        }
        let running = cluster.start().await?;
        let (url, binaries, stop) = (cluster.url(), cluster.binaries.clone(), CancellationToken::new());
        Ok(Self {
            url,
            binaries,
            supervisor: tokio::spawn(cluster.supervise(running, stop.clone())),
            stop: stop.drop_guard(),
        })
    }

    pub(crate) fn exists_in(data_dir: &Path) -> bool {
        // Whoever may not look is told so by the next step.
        data_dir.join("postgres/data").try_exists().unwrap_or(true)
    }

    /// Of the one that another process runs there.
    pub(crate) fn url_in(data_dir: &Path) -> String {
        url(&ShortDir::find(data_dir).unwrap_or_else(|| data_dir.join("postgres")), PORT)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The folder of the programs that it runs.
    pub fn binaries(&self) -> &Path {
        &self.binaries
    }

    pub async fn stop(self) {
        drop(self.stop);
        // If it panicked, dropping its guard has asked Postgres to stop all the same.
        let _ = self.supervisor.await;
    }
}

struct Cluster {
    dir: PathBuf,
    /// Holds the socket when `dir` is too long for one.
    short_dir: Option<ShortDir>,
    log: PathBuf,
    account: Account,
    binaries: PathBuf,
    settings: Vec<String>,
}

impl Cluster {
    fn url(&self) -> String {
        let port = self.settings.iter().find_map(|setting| setting.strip_prefix("port=")).unwrap_or(PORT);
        url(self.short_dir.as_ref().map_or(&self.dir, ShortDir::path), port)
    }

    /// Made under another name first, so that a crash leaves no half a cluster.
    async fn create(&self) -> anyhow::Result<()> {
        let log = self.take_over_log().await?;
        let logged_before = log.metadata()?.len().try_into()?;
        // On this signal it removes what it has made.
        let guard = ProcessGroupGuard::new(Signal::SIGTERM)?;
        let (mut command, dir) = self.account.command_in(&self.binaries.join("initdb"), &self.dir)?;
        let writer = format!("{DRAFT_PREFIX}data");
        command.arg("--pgdata").arg(dir.join(&writer));
        // Trust is safe here: the socket is in a directory that only its account and root can enter.
        command.args(["--username", USER, "--auth=trust", "--encoding=UTF8", "--locale=C"]);
        let status = command.process_group(guard.group()).stdout(Stdio::null()).stderr(log).status().await?;
        guard.end().await;
        ensure!(
            status.success(),
            "cannot create a database in {}; use --database-url instead: {}",
            self.dir.display(),
            String::from_utf8_lossy(fs::read(&self.log)?.get(logged_before..).unwrap_or_default()).trim()
        );
        fs::rename(self.dir.join(writer), self.dir.join("data"))?;
        Ok(sync(&self.dir)?)
    }

    async fn start(&self) -> anyhow::Result<(Child, ProcessGroupGuard)> {
        let log = self.take_over_log().await?;
        let guard = ProcessGroupGuard::new(Signal::SIGINT)?;
        let (mut command, dir) = self.account.command_in(&self.binaries.join("postgres"), &self.dir)?;
        let socket_dir = self.short_dir.as_ref().map_or(&*dir, ShortDir::path);
        command.arg("-D").arg(dir.join("data")).args([
            "-p",
            PORT,
            "-c",
            "listen_addresses=",
            "-c",
            "fsync=on",
        ]);
        // Quoted, since the setting is a list and a path may have a comma.
        command.arg("-k").arg(format!("\"{}\"", socket_dir.to_string_lossy().replace('"', "\"\"")));
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        let mut child = command.stdout(log.try_clone()?).stderr(log).process_group(guard.group()).spawn()?;

        let (options, deadline) = (self.url().parse()?, Instant::now() + START_TIMEOUT);
        while !slackwater_store::is_accepting(&options).await {
            if child.try_wait()?.is_some() || Instant::now() > deadline {
                let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
                let cause = log.lines().rfind(|line| line.contains("FATAL") || line.contains("PANIC"));
                bail!(
                    "the private Postgres did not start; see {}: {}",
                    self.log.display(),
                    cause.unwrap_or("it gave no reason")
                );
            }
            sleep(POLL).await;
        }
        Ok((child, guard))
    }

    /// Every Postgres process inherits the locked log. So once the lock is ours, none is left of an earlier
    /// run: nobody works on a writer, and the lock files are stale even if their process id has been used again.
    async fn take_over_log(&self) -> anyhow::Result<File> {
        let log = File::options().create(true).append(true).open(&self.log)?;
        let deadline = Instant::now() + PREDECESSOR_TIMEOUT;
        loop {
            match log.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => sleep(POLL).await,
                Err(error) => {
                    let pid_file = self.dir.join("data/postmaster.pid");
                    return Err(anyhow!(error)).context(format!(
                        "an earlier Postgres still runs; stop the process in {}",
                        pid_file.display()
                    ));
                }
            }
        }
        for stale in ["data/postmaster.pid", ".s.PGSQL.5432.lock"] {
            // Usually there is none, and if one cannot be removed Postgres says so.
            let _ = fs::remove_file(self.dir.join(stale));
        }
        remove_drafts(&self.dir, DRAFT_PREFIX);
        if log.metadata()?.len() > LONGEST_LOG_BYTES {
            log.set_len(0)?;
        }
        Ok(log)
    }

    async fn supervise(self, (mut child, mut guard): (Child, ProcessGroupGuard), stop: CancellationToken) {
        while let Some(status) = stop.run_until_cancelled(child.wait()).await {
            tracing::warn!(status = ?status.ok(), "the private Postgres has died; starting it again");
            match stop.run_until_cancelled(self.start()).await {
                Some(Ok(running)) => (child, guard) = running,
                Some(Err(error)) => {
                    tracing::error!("{error:#}");
                    sleep(Duration::from_secs(1)).await;
                }
                None => break,
            }
        }
        guard.end().await;
        // However it ends, it has ended.
        let _ = child.wait().await;
    }
}

fn url(socket_dir: &Path, port: &str) -> String {
    let host: String =
        url::form_urlencoded::byte_serialize(socket_dir.to_string_lossy().as_bytes()).collect();
    format!("postgres://{USER}@localhost:{port}/postgres?sslmode=disable&host={host}")
}

/// Removes the folders that a killed start left in `dir`. One that resists is tried again by the next start.
fn remove_drafts(dir: &Path, prefix: &str) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(prefix) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
