//! A task's process: its three streams, its helpers, and its end.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, Read},
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    time::Duration,
};

use slackwater_model::FailedOutput;
use tokio::{
    fs::File,
    io::BufReader,
    net::unix::pipe::{Receiver, Sender},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    failure::Failure,
    family::Member,
    logs::LogWriter,
    minder::messages::{Order, Streams},
    minders::{Minder, Minders, exit_in},
    partition_writer::PartitionWriter,
};

/// Time for what a command has left running, such as the `gzip` of `tee >(gzip)`, to do its part.
const HELPER_WAIT: Duration = Duration::from_secs(10);
/// After a failure, only their last words are of use.
const HELPER_WAIT_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A daemon may keep standard error open for ever.
const LOG_WAIT: Duration = Duration::from_millis(500);
pub(crate) const BUFFER_BYTES: usize = 64 << 10;
/// No pipe holds more, so what comes beyond that was written later.
pub(crate) const LARGEST_PIPE_BYTES: u64 = 1 << 20;
/// Of the programs that a line of the log names.
const NAMES: usize = 5;

pub(crate) struct Process {
    pub minder: Minder,
    /// The command's ends of its streams, until it is started.
    streams: Option<Streams>,
    stdin: Option<Sender>,
    stdout: Option<Receiver>,
    log: LogWriter,
    log_reader: AbortOnDropHandle<()>,
    has_exited: bool,
}

impl Process {
    pub fn new(minder: Minder, log: LogWriter, has_input: bool, keeps_output: bool) -> io::Result<Self> {
        let (input, stdin) = match has_input {
            true => io::pipe().map(|(theirs, ours)| (theirs.into(), Some(OwnedFd::from(ours))))?,
            false => (fs::File::open("/dev/null")?.into(), None),
        };
        let (output, stdout) = match keeps_output {
            true => io::pipe().map(|(ours, theirs)| (theirs.into(), Some(OwnedFd::from(ours))))?,
            false => (fs::File::options().write(true).open("/dev/null")?.into(), None),
        };
        let (stderr, error) = io::pipe()?;
        let keep_log = log.clone().copy_from(Receiver::from_owned_fd(stderr.into())?);
        Ok(Self {
            minder,
            streams: Some([input, output, error.into()]),
            stdin: stdin.map(Sender::from_owned_fd).transpose()?,
            stdout: stdout.map(Receiver::from_owned_fd).transpose()?,
            log,
            log_reader: AbortOnDropHandle::new(tokio::spawn(keep_log)),
            has_exited: false,
        })
    }

    /// Succeeds once the command has exited with a good code and its output has been written to the end.
    pub async fn run(
        &mut self,
        order: &Order,
        inputs: &[PathBuf],
        output: Option<&mut PartitionWriter<'_>>,
    ) -> Result<(), Failure> {
        if let Some(streams) = self.streams.take() {
            let sent = self.minder.order(order, streams).await;
            sent.map_err(|error| Failure::here("cannot start a process", &error))?;
        }
        let exit = async {
            let failure = exit_in(self.minder.report().await)?;
            self.has_exited = true;
            failure.map_or(Ok(()), |failure| Err(Failure::Command(failure)))
        };
        let stored = async {
            let Some((stdout, output)) = self.stdout.as_mut().zip(output) else { return Ok(()) };
            output.copy_from(stdout).await.map_err(|error| Failure::here("cannot write the output", &error))
        };
        tokio::select! {
            biased;
            // A command that got only part of its input must not pass for a success.
            Err(error) = feed(self.stdin.take(), inputs) => Err(Failure::here("cannot read an input", &error)),
            result = async { tokio::try_join!(exit, stored) } => result.map(drop),
        }
    }

    /// After a failure: what `writer` has, and what is still in the pipe. A command that goes on is not waited for.
    pub fn output_so_far(&mut self, writer: &PartitionWriter<'_>) -> Option<FailedOutput> {
        let ((start, length), mut rest) = (writer.so_far(), Vec::new());
        let pipe = fs::File::from(self.stdout.as_ref()?.as_fd().try_clone_to_owned().ok()?);
        // It ends in `WouldBlock` if anyone still has the pipe open.
        let _ = pipe.take(LARGEST_PIPE_BYTES).read_to_end(&mut rest);
        Some(FailedOutput::new(&[start, &rest].concat(), length + rest.len() as u64))
            .filter(|it| it.bytes > 0)
    }

    /// Gives what the command has left running some time to end, but none beyond the task's `deadline`.
    pub async fn wait_for_helpers(&mut self, has_succeeded: bool, deadline: Option<Instant>) {
        if self.has_exited && self.minder.is_busy {
            let until = Instant::now() + if has_succeeded { HELPER_WAIT } else { HELPER_WAIT_AFTER_FAILURE };
            // Those that are left are seen to at the end.
            let _ = timeout_at(deadline.map_or(until, |deadline| deadline.min(until)), self.minder.report())
                .await;
        }
    }

    /// Ends whatever is left of the command and its descendants. Returns what is kept of its log.
    ///
    /// The daemons of a success stay, since other tasks may be using them, as they do ssh's shared connection.
    pub async fn end(self, minders: &Minders, has_succeeded: bool) -> String {
        let Self { minder, log, mut log_reader, has_exited, streams, .. } = self;
        drop(streams);
        let (session, mut notes, mut kept) = (minder.pid, String::new(), None);
        if minder.is_busy {
            let left = if has_exited { minders.census.family_of(session).await } else { Vec::new() };
            let has_daemons = has_succeeded && left.iter().any(|member| member.session != session);
            let room = has_daemons.then(|| minders.room_for_daemons()).flatten();
            let is_ended = |member: &Member| room.is_none() || member.session == session;
            minders.census.end(session, is_ended).await;
            let (ended, spared): (Vec<_>, Vec<_>) = left.into_iter().partition(is_ended);
            notes += &note("ended what the command had left running and not waited for", &ended);
            notes += &note("the command's daemons run on until this executor ends", &spared);
            match room {
                Some(room) => kept = Some((minder, room)),
                None => minder.dismiss().await,
            }
        } else {
            minders.put_back(minder);
        }
        let _ = timeout(LOG_WAIT, &mut log_reader).await;
        if let Some((minder, room)) = kept {
            // With nobody reading, a daemon's next warning would kill it.
            minders.keep(minder, (room, log_reader));
        }
        log.finish(&notes)
    }
}

fn note(what: &str, members: &[Member]) -> String {
    let names: BTreeSet<_> = members.iter().map(|member| member.name.as_str()).collect();
    match Vec::from_iter(names.into_iter().take(NAMES)).join(", ") {
        _ if members.is_empty() => String::new(),
        names => format!("slackwater: {what}: {names}\n"),
    }
}

async fn feed(stdin: Option<Sender>, inputs: &[PathBuf]) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    for path in inputs {
        let file = match File::open(path).await {
            Ok(file) => file,
            // The command has moved or deleted the file, so it is reading the files instead.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(error),
        };
        match tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, file), &mut stdin).await {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            result => result?,
        };
    }
    Ok(())
}
