//! The executor's [minders](crate::minder): starting them, keeping idle ones for the next task, and letting them go.

use std::{
    collections::VecDeque,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use nix::unistd::Pid;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    net::UnixStream,
    process::{Child, Command},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Caller,
    failure::Failure,
    family::{self, Census},
    gauge::Usage,
    minder::{
        self,
        messages::{self, Order, Report, Streams},
    },
};

pub(crate) struct Minder {
    child: Child,
    pub pid: Pid,
    reports: Lines<BufReader<UnixStream>>,
    /// It has become like this caller for good, and so serves no other.
    caller: Option<String>,
    /// Whether any process of its task may be alive.
    pub is_busy: bool,
    /// That of its command, once that has exited.
    pub usage: Usage,
}

impl Minder {
    fn start(description: Option<&str>) -> Result<Self, Failure> {
        let caller = Caller::read(description).map_err(Failure::Command)?;
        let start = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            let mut command = std::process::Command::new(own_program()?);
            let names = std::env::vars_os().map(|(name, _)| name);
            for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"SLACKWATER_")) {
                command.env_remove(name);
            }
            caller.set_variables(&mut command);
            command.arg0(minder::NAME).envs(description.map(|text| (Caller::VARIABLE, text)));
            command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
            let child = Command::from(command).spawn()?;
            let pid = Pid::from_raw(child.id().ok_or(io::ErrorKind::NotFound)?.cast_signed());
            ours.set_nonblocking(true)?;
            let reports = BufReader::new(UnixStream::from_std(ours)?).lines();
            io::Result::Ok(Self {
                child,
                pid,
                reports,
                caller: description.map(String::from),
                is_busy: false,
                usage: Usage::default(),
            })
        };
        start().map_err(|error| Failure::here("cannot start a process", &error))
    }

    pub async fn order(&mut self, order: &Order, streams: Streams) -> io::Result<()> {
        (self.is_busy, self.usage) = (true, Usage::default());
        messages::send(self.reports.get_mut().get_mut(), order, streams).await
    }

    /// Until [`Self::report`] has one at once. Dropping this halfway loses nothing.
    pub async fn wait_for_report(&mut self) {
        let _ = self.reports.get_mut().fill_buf().await;
    }

    /// `None` if it has died.
    pub async fn report(&mut self) -> Option<Report> {
        let report = serde_json::from_str(&self.reports.next_line().await.ok()??).ok()?;
        self.is_busy = matches!(report, Report::Exited { has_helpers: true, .. });
        if let Report::Exited { usage, .. } = report {
            self.usage = usage;
        }
        Some(report)
    }

    /// It kills what is left of its task as it goes.
    pub async fn dismiss(mut self) {
        drop(self.reports);
        if timeout(2 * family::KILL_WAIT, self.child.wait()).await.is_err() {
            // An error only says that it has ended just now.
            let _ = self.child.start_kill();
        }
    }
}

/// How a command has exited, by its minder's first report, or else why it has not run.
pub(crate) fn exit_in(report: Option<Report>) -> Result<Option<String>, Failure> {
    match report {
        Some(Report::Exited { was_interrupted: true, .. }) => Err(Failure::Interrupted),
        Some(Report::Exited { failure, .. }) => Ok(failure),
        Some(Report::NotStarted { error, could_start_elsewhere: false }) => Err(Failure::Command(error)),
        Some(Report::NotStarted { error, .. }) => Err(Failure::Executor(error)),
        Some(Report::HelpersEnded) | None => Err(Failure::Executor("its parent process died".to_owned())),
    }
}

/// On Linux the very program that runs, even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

pub(crate) struct Minders {
    pub census: Census,
    idle: Mutex<VecDeque<Minder>>,
    room_for_daemons: Arc<Semaphore>,
    leaving: TaskTracker,
    closing: CancellationToken,
}

impl Minders {
    pub fn new(most_with_daemons: usize) -> Self {
        Self {
            census: Census::default(),
            idle: Mutex::default(),
            room_for_daemons: Arc::new(Semaphore::new(most_with_daemons)),
            leaving: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<Minder>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A new one takes the place of an idle one, so that there are never more than tasks have run at a time.
    pub fn take(&self, caller: Option<&str>) -> Result<Minder, Failure> {
        loop {
            let mut idle = self.idle();
            let position = idle.iter().rposition(|minder| minder.caller.as_deref() == caller);
            let Some(mut minder) = position.and_then(|position| idle.remove(position)) else {
                idle.pop_front();
                drop(idle);
                return Minder::start(caller);
            };
            if matches!(minder.child.try_wait(), Ok(None)) {
                return Ok(minder);
            }
        }
    }

    pub fn put_back(&self, minder: Minder) {
        self.idle().push_back(minder);
    }

    pub fn room_for_daemons(&self) -> Option<OwnedSemaphorePermit> {
        self.room_for_daemons.clone().try_acquire_owned().ok()
    }

    /// Keeps a minder, and `held`, until the daemons of its task have ended or the executor does.
    pub fn keep(&self, mut minder: Minder, held: impl Send + 'static) {
        let closing = self.closing.clone();
        self.leaving.spawn(async move {
            closing.run_until_cancelled(minder.report()).await;
            minder.dismiss().await;
            drop(held);
        });
    }

    pub async fn close(&self) {
        self.closing.cancel();
        for minder in std::mem::take(&mut *self.idle()) {
            self.leaving.spawn(minder.dismiss());
        }
        self.leaving.close();
        self.leaving.wait().await;
    }
}
