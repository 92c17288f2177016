//! A warm worker: one process that is given task after task, as docs/workers.md says.

use std::{
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use encoding_rs::{Decoder, UTF_8};
use serde_json::json;
use slackwater_model::{Assignment, DatasetId};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe::{Receiver, Sender},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    Caller, Context,
    failure::Failure,
    gauge::{Meter, Usage},
    inputs::{self, Inputs},
    logs::LogWriter,
    minder::messages::Report,
    minders::{Minder, Minders, exit_in},
    partition_writer::PartitionWriter,
    process::{BUFFER_BYTES, LARGEST_PIPE_BYTES},
    stock::{self, Claim},
    task,
    tree::remove_tree,
};

const LINE_BYTES: u64 = 64 << 10;
/// Of a line that breaks the protocol, for its error.
const QUOTED_CHARACTERS: usize = 60;
/// For a worker whose tasks have ended, or that has closed its end, to exit by itself.
const EXIT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub assignment: &'a Assignment,
    pub inputs: &'a Inputs,
    pub outputs: Option<&'a Path>,
}

pub(crate) struct Worker {
    minder: Minder,
    /// It keeps this between two tasks, since what it has loaded stays in that memory or on that device.
    claim: Claim,
    meter: Meter,
    /// Of its current task.
    usage: Usage,
    channel: Channel,
    printed: Printed,
    dir: PathBuf,
    /// It has answered all that it was given, and can take another task.
    pub is_ready: bool,
}

struct Channel {
    tasks: Sender,
    answers: BufReader<Receiver>,
    /// Of the current task's line, how much is in the pipe or has been read.
    sent_bytes: usize,
}

/// How a task has ended, if the worker has said so.
enum Answer {
    Done,
    Failed(String),
    Closed,
}

impl Worker {
    pub async fn start(context: &Context, assignment: &Assignment, dir: PathBuf) -> Result<Self, Failure> {
        let claim = stock::claim(context, assignment).await?;
        let order = task::prepare(context, assignment, &dir, &claim).await?;
        let mut minder = context.minders.take(assignment.env.get(Caller::VARIABLE).map(String::as_str))?;
        let start = async {
            let ((their_tasks, tasks), (answers, their_answers)) = (io::pipe()?, io::pipe()?);
            let (printed, their_log) = io::pipe()?;
            minder.order(&order, [their_tasks.into(), their_answers.into(), their_log.into()]).await?;
            let answers = BufReader::with_capacity(BUFFER_BYTES, Receiver::from_owned_fd(answers.into())?);
            let channel = Channel { tasks: Sender::from_owned_fd(tasks.into())?, answers, sent_bytes: 0 };
            io::Result::Ok((channel, Printed::new(Receiver::from_owned_fd(printed.into())?)))
        };
        let (channel, printed) =
            start.await.map_err(|error| Failure::here("cannot start a process", &error))?;
        Ok(Self {
            minder,
            claim,
            meter: Meter::default(),
            usage: Usage::default(),
            channel,
            printed,
            dir,
            is_ready: false,
        })
    }

    pub async fn run(
        &mut self,
        context: &Context,
        task: Task<'_>,
        log: &LogWriter,
        output: Option<&mut PartitionWriter<'_>>,
    ) -> Result<(), Failure> {
        (self.is_ready, self.usage) = (false, Usage::default());
        let (census, minder, began_at) = (&context.minders.census, self.minder.pid, Instant::now());
        // Answers go first, since it may exit right after its last one.
        let answer = tokio::select! {
            biased;
            answer = self.channel.serve(context, task, output) => answer?,
            failure = self.usage.watch(census, minder, task.assignment.resources.as_ref()) => return Err(failure),
            () = self.printed.copy_to(log) => Answer::Closed,
            // A child of its own may keep the channel open.
            report = exit_of(&mut self.minder) => return Err(failure_of(report)),
        };
        self.usage.raise_to(self.meter.read(census, minder, began_at.elapsed()).await);
        self.is_ready = !matches!(answer, Answer::Closed);
        match answer {
            Answer::Done => Ok(()),
            Answer::Failed(error) => Err(Failure::Command(error)),
            Answer::Closed => Err(timeout(EXIT_WAIT, self.minder.report())
                .await
                .map_or_else(|_| broken("it closed its end, and went on"), failure_of)),
        }
    }

    /// Of the task that has just ended, however it did.
    pub fn take_usage(&mut self) -> Usage {
        self.meter.since_last_task(self.usage)
    }

    /// Whether all of its last task is still in the pipe.
    pub fn has_not_begun(&self) -> bool {
        let Channel { tasks, sent_bytes, .. } = &self.channel;
        rustix::io::ioctl_fionread(tasks).is_ok_and(|unread| unread >= *sent_bytes as u64)
    }

    pub fn catch_up(&mut self, log: &LogWriter) {
        self.printed.drain_to(log);
    }

    /// Asks it to exit, and then ends whatever is left of it.
    pub async fn retire(self) {
        let Self { mut minder, channel, mut printed, dir, claim, .. } = self;
        drop(channel);
        let nowhere = LogWriter::default();
        tokio::select! {
            _ = timeout(EXIT_WAIT, minder.report()) => {}
            () = printed.copy_to(&nowhere) => {}
        }
        clear_away(minder, dir).await;
        drop(claim);
    }

    /// Ends it as a task's process is ended. Its last words go to `log`.
    pub async fn kill(mut self, minders: &Minders, log: &LogWriter) {
        tokio::select! {
            () = minders.census.end(self.minder.pid, |_| true) => {}
            () = self.printed.copy_to(log) => {}
        }
        self.catch_up(log);
        clear_away(self.minder, self.dir).await;
    }
}

async fn clear_away(minder: Minder, dir: PathBuf) {
    minder.dismiss().await;
    // What cannot be removed now goes with the work directory.
    let _ = spawn_blocking(move || dir.exists().then(|| remove_tree(&dir))).await;
}

/// The report of its exit can overtake what it has written before.
async fn exit_of(minder: &mut Minder) -> Option<Report> {
    minder.wait_for_report().await;
    tokio::time::sleep(EXIT_WAIT).await;
    minder.report().await
}

fn failure_of(report: Option<Report>) -> Failure {
    let how = match exit_in(report) {
        Ok(failure) => failure.unwrap_or_else(|| "exited with code 0".to_owned()),
        Err(failure) => return failure,
    };
    Failure::Command(format!("its worker ended without an answer: {how}"))
}

fn broken(how: &str) -> Failure {
    Failure::Command(format!("its worker broke the protocol: {how}"))
}

impl Channel {
    async fn serve(
        &mut self,
        context: &Context,
        Task { assignment, inputs: Inputs { files, missing_count, manifest }, outputs }: Task<'_>,
        mut output: Option<&mut PartitionWriter<'_>>,
    ) -> Result<Answer, Failure> {
        let Assignment { attempt, job, stage, index, item, payload, traceparent, .. } = assignment;
        let task = json!({
            "attempt": attempt, "job": job, "stage": stage, "index": index, "item": item, "payload": payload,
            "inputs": Vec::from_iter(files.iter().map(|file| file.to_string_lossy())),
            "manifest": manifest.as_deref().map(Path::to_string_lossy), "missing": missing_count,
            "outputs": outputs.map(Path::to_string_lossy), "traceparent": traceparent,
        });
        self.sent_bytes = 0;
        let (mut is_open, prefix) = (self.send(&task).await, format!("{attempt} "));
        // Each is deleted when the task ends.
        let (mut fetched, mut line) = (Vec::new(), Vec::new());
        while is_open {
            line.clear();
            let read = (&mut self.answers).take(LINE_BYTES).read_until(b'\n', &mut line).await;
            if read.is_ok_and(|bytes| bytes as u64 == LINE_BYTES) && !line.ends_with(b"\n") {
                return Err(broken(&format!("a line is longer than {LINE_BYTES} bytes")));
            }
            let text = String::from_utf8_lossy(&line);
            let Some(text) = text.strip_suffix('\n') else { break };
            let unknown = || {
                let start = String::from_iter(text.chars().take(QUOTED_CHARACTERS));
                broken(&format!("{start:?} is not this attempt's id and then output, fetch, done or fail"))
            };
            let message = text.trim_end().strip_prefix(&prefix).ok_or_else(unknown)?;
            is_open = match message.split_once(' ').unwrap_or((message, "")) {
                ("done", "") => return Ok(Answer::Done),
                ("fail", "") => return Ok(Answer::Failed("its worker gave no reason".to_owned())),
                ("fail", error) => return Ok(Answer::Failed(error.replace('\0', ""))),
                ("output", bytes) => {
                    self.copy(bytes.parse().map_err(|_| unknown())?, output.as_deref_mut()).await?
                }
                ("fetch", id) => {
                    let id: DatasetId = id.parse().map_err(|_| unknown())?;
                    let path = context.scratch.join(format!("{attempt}.{}.fetched", fetched.len()));
                    let reply = match inputs::fetch_dataset(context, &id, &path).await {
                        Ok(file) => {
                            fetched.push(file);
                            json!({ "file": path.to_string_lossy() })
                        }
                        Err(Failure::InputLost { error, .. }) => json!({ "error": error }),
                        Err(failure) => return Err(failure),
                    };
                    self.send(&reply).await
                }
                _ => return Err(unknown()),
            };
        }
        Ok(Answer::Closed)
    }

    /// Returns whether the worker still has its end.
    async fn send(&mut self, message: &serde_json::Value) -> bool {
        let line = format!("{message}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            let Ok(bytes) = self.tasks.write_buf(&mut rest).await else { return false };
            self.sent_bytes += bytes;
        }
        true
    }

    /// Likewise.
    async fn copy(
        &mut self,
        mut bytes: u64,
        mut output: Option<&mut PartitionWriter<'_>>,
    ) -> Result<bool, Failure> {
        while bytes > 0 {
            let Ok(chunk @ [_, ..]) = self.answers.fill_buf().await else { return Ok(false) };
            let length = bytes.min(chunk.len() as u64) as usize;
            if let Some(output) = &mut output {
                let written = output.write(&chunk[..length]).await;
                written.map_err(|error| Failure::here("cannot write the output", &error))?;
            }
            self.answers.consume(length);
            bytes -= length as u64;
        }
        Ok(true)
    }
}

/// Its standard output and error. They are read only for a task, whose log they are.
struct Printed {
    pipe: Receiver,
    decoder: Decoder,
    buffer: Vec<u8>,
}

impl Printed {
    fn new(pipe: Receiver) -> Self {
        Self { pipe, decoder: UTF_8.new_decoder_without_bom_handling(), buffer: vec![0; BUFFER_BYTES / 4] }
    }

    /// It never ends.
    async fn copy_to(&mut self, log: &LogWriter) {
        while let Ok(bytes @ 1..) = self.pipe.read(&mut self.buffer).await {
            log.push_bytes(&mut self.decoder, &self.buffer[..bytes], false);
        }
        std::future::pending().await
    }

    /// It asks the kernel, since tokio may not have heard yet that there is something.
    fn drain_to(&mut self, log: &LogWriter) {
        for _ in 0..LARGEST_PIPE_BYTES as usize / self.buffer.len() {
            let Ok(bytes @ 1..) = rustix::io::read(&self.pipe, &mut self.buffer[..]) else { return };
            log.push_bytes(&mut self.decoder, &self.buffer[..bytes], false);
        }
    }
}
