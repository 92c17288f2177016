//! Executors as processes on this machine.
//!
//! They outlive the server. All that is known about one is in its [`Home`], so that the next server
//! on the same data directory can watch and stop it just the same.

mod home;

use std::{
    collections::HashMap,
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use home::Home;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use slackwater_model::{ExecutorId, LauncherSpec, limits};
use tokio::{
    process::{Child, Command},
    sync::mpsc::UnboundedSender,
    time::{Instant, sleep},
};

use crate::{Error, Launch, Launcher, News, Report, program};

/// Time for an executor to end its tasks, which it gives two seconds.
const STOP_GRACE: Duration = Duration::from_secs(5);
const STOP_POLL: Duration = Duration::from_millis(10);
const ADOPTED_POLL: Duration = Duration::from_millis(500);

/// Beside the root, which holds nothing but homes.
const URL_FILE: &str = "server-urls";
const ID_LOCKS: &str = "id-locks";

#[derive(Clone)]
pub struct LocalLauncher(Arc<Shared>);

struct Shared {
    root: PathBuf,
    installation: String,
    bundled_command: Vec<OsString>,
    exits: UnboundedSender<Report>,
    watched: Mutex<HashMap<ExecutorId, Watch>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Watch {
    Child,
    Adopted,
}

impl LocalLauncher {
    /// Keeps each executor's files under `root`. `bundled_command` is for groups that name no other.
    pub fn new(
        root: PathBuf,
        installation: String,
        bundled_command: Vec<OsString>,
        exits: UnboundedSender<Report>,
    ) -> Self {
        Self(Arc::new(Shared { root, installation, bundled_command, exits, watched: Mutex::default() }))
    }

    /// Tells the executors launched here, by an earlier server too, every URL at which they may sync.
    pub fn announce(&self, urls: &[String]) -> io::Result<()> {
        // Renamed into place, so that nobody reads half a URL.
        let (file, draft) =
            (self.0.root.with_file_name(URL_FILE), self.0.root.with_file_name(".server-urls"));
        std::fs::write(&draft, urls.join("\n")).and_then(|()| std::fs::rename(draft, file))
    }

    fn home(&self, executor: ExecutorId) -> Home {
        Home(self.0.root.join(executor.to_string()))
    }

    fn watched(&self) -> MutexGuard<'_, HashMap<ExecutorId, Watch>> {
        self.0.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_running(&self, executor: ExecutorId) -> io::Result<bool> {
        let is_child = self.watched().get(&executor) == Some(&Watch::Child);
        Ok(is_child || self.home(executor).is_occupied()?)
    }

    fn start(&self, launch: &Launch) -> Result<(), Error> {
        let (executor, home) = (launch.executor, self.home(launch.executor));
        if home.was_used().map_err(|error| home.error("read", &error))? {
            self.adopt(executor);
            return Ok(());
        }
        // Marked before its home exists, so that a sweep does not take it for dead meanwhile.
        self.watched().insert(executor, Watch::Child);
        let child = self.spawn(launch, &home).inspect_err(|_| {
            self.watched().remove(&executor);
        })?;
        let group = child.id().map(|pid| Pid::from_raw(pid.cast_signed()));
        let noted = group.map_or(Ok(()), |group| home.note_process_group(group));
        tokio::spawn(self.clone().watch_child(executor, child, group));
        noted.map_err(|error| home.error("write to", &error))
    }

    fn spawn(&self, launch: &Launch, home: &Home) -> Result<Child, Error> {
        let LauncherSpec::Local { command, env } = &launch.spec else {
            return Err(Error(format!(
                "the local launcher cannot start a `{}` executor",
                launch.spec.kind()
            )));
        };
        let own_command =
            command.as_ref().map(|command| command.iter().map(OsString::from).collect::<Vec<_>>());
        let (file, arguments) = (own_command.as_ref().unwrap_or(&self.0.bundled_command).split_first())
            .ok_or_else(|| Error("the executor's command is empty".to_owned()))?;
        let log = home.create(&self.0.installation).map_err(|error| home.error("create", &error))?;

        let child = Command::new(file)
            .args(arguments)
            .env_clear()
            .envs(program::inherited(&["TMPDIR"]))
            .env("SLACKWATER_WORK_DIR", home.work_dir())
            .env("SLACKWATER_GIVE_UP_AFTER", limits::OUTAGE.to_string())
            .envs(launch.resource_variables().map(|(name, value)| (format!("SLACKWATER_{name}"), value)))
            // They are on one machine, so the first device of one is that of the next.
            .env("SLACKWATER_ID_LOCKS", self.0.root.with_file_name(ID_LOCKS))
            .env("SLACKWATER_ID_SHARERS", launch.most_executors.to_string())
            .envs(env.iter().flatten())
            .env("SLACKWATER_URL", &launch.url)
            .env("SLACKWATER_URL_FILE", self.0.root.with_file_name(URL_FILE))
            .env("SLACKWATER_TOKEN", &launch.token)
            .env("SLACKWATER_GROUP", &launch.group)
            .env("SLACKWATER_SLOTS", launch.slots.to_string())
            .stdin(Stdio::null())
            .stdout(log.try_clone().map_err(|error| home.error("create", &error))?)
            .stderr(log)
            // A group of its own keeps the terminal's Ctrl-C away, and lets a stop reach its children.
            .process_group(0)
            .spawn();
        child.map_err(|error| Error(format!("cannot run {}: {error}", file.display())))
    }

    async fn watch_child(self, executor: ExecutorId, mut child: Child, group: Option<Pid>) {
        let how = match child.wait().await {
            Ok(status) => describe(status, self.home(executor).last_words()),
            Err(error) => format!("could not be waited for: {error}"),
        };
        if let Some(group) = group {
            // Whatever it started dies with it. An error only says that nothing is left.
            let _ = killpg(group, Signal::SIGKILL);
        }
        self.report_exit(executor, how);
    }

    /// Watches a process that an earlier server started, and so cannot be waited for.
    fn adopt(&self, executor: ExecutorId) {
        let mut watched = self.watched();
        if watched.contains_key(&executor) {
            return;
        }
        watched.insert(executor, Watch::Adopted);
        let launcher = self.clone();
        tokio::spawn(async move {
            while launcher.is_running(executor).unwrap_or(true) {
                sleep(ADOPTED_POLL).await;
            }
            launcher.report_exit(executor, "exited".to_owned());
        });
    }

    fn report_exit(&self, executor: ExecutorId, how: String) {
        self.watched().remove(&executor);
        // With nobody listening the server is shutting down, and the next one finds out by itself.
        let _ = self.0.exits.send(Report { executor, news: News::Ended(how) });
    }

    async fn end_process(&self, executor: ExecutorId) -> io::Result<()> {
        let groups = self.home(executor).groups_to_stop()?;
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            for group in groups.iter().filter(|_| self.is_running(executor).unwrap_or(false)) {
                let _ = killpg(*group, signal);
            }
            let deadline = Instant::now() + STOP_GRACE;
            while Instant::now() < deadline {
                if !self.is_running(executor)? {
                    return Ok(());
                }
                sleep(STOP_POLL).await;
            }
        }
        Err(io::Error::other("it still runs after SIGKILL"))
    }
}

#[async_trait]
impl Launcher for LocalLauncher {
    async fn launch(&self, launch: Launch) -> Result<(), Error> {
        // A program on a hung file system blocks whichever thread starts it.
        let launcher = self.clone();
        let started = tokio::task::spawn_blocking(move || launcher.start(&launch)).await;
        started.map_err(|error| Error(format!("the launch was cut off: {error}")))?
    }

    async fn stop(&self, executor: ExecutorId) -> Result<(), Error> {
        let home = self.home(executor);
        self.end_process(executor).await.map_err(|error| home.error("end the process of", &error))?;
        home.remove().await.map_err(|error| home.error("remove", &error))
    }

    async fn list(&self) -> Result<Vec<ExecutorId>, Error> {
        let entries = match std::fs::read_dir(&self.0.root) {
            Ok(entries) => entries,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(Error(format!("cannot list {}: {error}", self.0.root.display()))),
        };
        let executors = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let executors = executors.filter(|id| !self.home(*id).is_in_use_by_other_than(&self.0.installation));
        Ok(executors.inspect(|executor| self.adopt(*executor)).collect())
    }
}

/// One that was killed had no chance to say why, so its last words would mislead.
pub(crate) fn describe(status: ExitStatus, last_words: Option<String>) -> String {
    match (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok())) {
        (Some(code), _) => format!(
            "exited with code {code}{}",
            last_words.map(|words| format!(": {words}")).unwrap_or_default()
        ),
        (None, Some(signal)) => format!("was killed by {signal}"),
        (None, None) => format!("ended with {status}"),
    }
}
