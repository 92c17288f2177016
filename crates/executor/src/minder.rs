//! The minder: a small process between the executor and one task at a time.
//!
//! It leads a session without a terminal, and on Linux it adopts its task's orphans, so its descendants are exactly
//! the task's. It kills them when its socket closes, which the kernel sees to however the executor ends. It serves
//! one task after another, so that starting a task starts only the command.

mod channel;
pub(crate) mod messages;
mod program;

use std::{
    fs,
    io::{self, Write},
    os::{
        fd::{AsFd, RawFd},
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::ExitStatus,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicI32, Ordering},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use channel::Channel;
use messages::Report;
use nix::{
    sys::signal::{SigSet, Signal, killpg},
    unistd::{Pid, close, getpid, setsid},
};
use program::Started;
use rustix::{
    io::{Errno, retry_on_intr},
    process::{WaitId, WaitIdOptions, WaitOptions, wait, waitid},
};
use wait4::{ResUse, Wait4};

use crate::{
    Caller,
    family::{self, Table},
    gauge::Usage,
};

/// The program becomes a minder when it is started under this name. It lacks "slackwater", so that whoever kills
/// every process of that name leaves the minders to clean up.
pub const NAME: &str = "task-minder";

const GROUP_POLL: Duration = Duration::from_millis(20);
/// Whoever signals every process does so one after the other, and may come to the command first.
const SIGNAL_WAIT: Duration = Duration::from_millis(100);

/// Slurm and systemd send SIGTERM to all of an executor's processes. However the command then ends, it was interrupted.
static HAS_HAD_SIGTERM: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The command's process and group, until it has been waited for and the id may be another's.
static COMMAND: AtomicI32 = AtomicI32::new(0);

/// Serves the executor at the other end of standard input. It must be all that the process does.
pub fn run() -> io::Result<()> {
    detach()?;
    let mut channel = Channel::reserve()?;
    let socket = Arc::new(UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?));
    let (started, to_reap) = mpsc::channel();
    let reports = socket.clone();
    let reaper =
        thread::Builder::new().spawn(move || to_reap.iter().for_each(|task| reap(task, &reports)))?;
    let caller = Caller::read(std::env::var(Caller::VARIABLE).ok().as_deref()).map_err(io::Error::other)?;
    let imitated = caller.imitate();

    while let Ok((order, streams)) = messages::receive(&socket) {
        HAS_HAD_SIGTERM.store(false, Ordering::SeqCst);
        let outcome = match &imitated {
            Ok(()) if order.is_worker => channel
                .lend(streams, |streams| program::start(&order, streams))
                .unwrap_or_else(|error| Err(Report::not_started(format!("cannot start a process: {error}")))),
            Ok(()) => program::start(&order, streams),
            Err(error) => Err(Report::not_started(format!("cannot take on its caller's limits: {error}"))),
        };
        match outcome {
            Ok(task) => {
                COMMAND.store(task.pid.as_raw(), Ordering::Relaxed);
                started.send(task).map_err(io::Error::other)?;
            }
            Err(refusal) => tell(&socket, &refusal),
        }
    }
    drop(started);
    kill_family(|| reaper.is_finished());
    Ok(())
}

/// Sheds what the executor got from whoever started it, so that no task inherits that.
fn detach() -> io::Result<()> {
    setsid()?;
    #[cfg(target_os = "linux")]
    {
        nix::sys::prctl::set_child_subreaper(true)?;
        nix::sys::prctl::set_name(&std::ffi::CString::new(NAME)?)?;
    }
    let open: Vec<RawFd> =
        fs::read_dir("/dev/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // That of the listing itself is closed already.
        let _ = close(descriptor);
    }
    // A signal that is ignored stays so in a child, while one that is caught gets its default back.
    use Signal::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP};
    let fatal = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP];
    for signal in Signal::iterator().filter(|signal| !fatal.contains(signal)) {
        signal_hook::flag::register(signal as i32, Arc::default())?;
    }
    signal_hook::flag::register(Signal::SIGTERM as i32, HAS_HAD_SIGTERM.clone())?;
    Ok(SigSet::empty().thread_set_mask()?)
}

fn tell(mut socket: &UnixStream, report: &Report) {
    // If the executor is gone, the next attempt to receive says so.
    let _ = socket.write_all(format!("{}\n", serde_json::json!(report)).as_bytes());
}

/// Reaps orphans until the command has ended. Only waiting for it by its id tells what it has used.
fn wait_for_command(task: &mut Started) -> Option<(ExitStatus, Usage)> {
    let (look, own) =
        (WaitIdOptions::EXITED | WaitIdOptions::NOWAIT, rustix::process::Pid::from_child(&task.child));
    loop {
        retry_on_intr(|| waitid(WaitId::All, look)).ok()?;
        if waitid(WaitId::Pid(own), look | WaitIdOptions::NOHANG).ok()?.is_some() {
            let ResUse { status, rusage } = task.child.wait4().ok()?;
            let cpu_ms = Some((rusage.utime + rusage.stime).as_millis() as u64);
            return Some((status, Usage { peak_memory_bytes: Some(rusage.maxrss), cpu_ms }));
        }
        // It may have ended just now.
        if let Some((_, status)) = wait(WaitOptions::NOHANG).ok()?.filter(|(pid, _)| *pid == own) {
            return Some((ExitStatus::from_raw(status.as_raw()), Usage::default()));
        }
    }
}

fn reap(mut task: Started, socket: &UnixStream) {
    let next = |options| retry_on_intr(|| wait(options));
    let (status, usage) = wait_for_command(&mut task).unzip();
    COMMAND.store(0, Ordering::Relaxed);
    let failure =
        status.map_or(Some("cannot wait for the command".to_owned()), |status| task.failure(status));

    let has_children = |options| loop {
        match next(options) {
            Ok(Some(_)) => {}
            outcome => break !matches!(outcome, Err(Errno::CHILD)),
        }
    };
    // Where orphans go to init, only those that stay in the command's group can be waited for.
    let has_group = || cfg!(not(target_os = "linux")) && killpg(task.pid, None).is_ok();
    let has_helpers = has_children(WaitOptions::NOHANG) || has_group();
    // A shell passes on the signal of its child as 128 more than its number.
    let term = Signal::SIGTERM as i32;
    if status.is_some_and(|status| status.signal() == Some(term) || status.code() == Some(128 + term)) {
        thread::sleep(SIGNAL_WAIT);
    }
    let was_interrupted = HAS_HAD_SIGTERM.load(Ordering::SeqCst);
    tell(socket, &Report::Exited { failure, has_helpers, usage: usage.unwrap_or_default(), was_interrupted });
    if has_helpers {
        while has_children(WaitOptions::empty()) || has_group() {
            thread::sleep(GROUP_POLL);
        }
        tell(socket, &Report::HelpersEnded);
    }
}

fn kill_family(is_over: impl Fn() -> bool) {
    // Usually that is all of them, which spares a thousand minders reading the table at once.
    if let group @ 1.. = COMMAND.load(Ordering::Relaxed)
        && cfg!(target_os = "linux")
    {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
    let mut first_killed_at = None;
    for pause in family::pauses() {
        thread::sleep(pause);
        if is_over() {
            return;
        }
        let is_last = first_killed_at.is_some_and(|at: Instant| at.elapsed() > family::KILL_WAIT);
        Table::read().family_of(getpid()).iter().for_each(|member| member.signal(Signal::SIGKILL));
        first_killed_at.get_or_insert_with(Instant::now);
        if is_last {
            return;
        }
    }
}
