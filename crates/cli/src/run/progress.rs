//! The progress bar, and writing to a terminal that has one.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, IsTerminal, Write},
    os::{fd::AsFd, unix::fs::FileTypeExt},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};
use slackwater_client::Client;
use slackwater_model::{ExecutorState, Job, limits, words};

use crate::{failure::note, table::printable};

const REFRESH: Duration = Duration::from_millis(250);
/// A run in which nothing has run for this long says why.
const SILENCE: Duration = Duration::from_secs(5);
/// Time for the reader of a pipe to print what it was given.
const PIPE_LAG: Duration = Duration::from_millis(15);
const TEMPLATE: &str = "{bar:20} {human_pos}/{human_len}  {pace}  {msg}";

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Output,
    Error,
}

#[derive(Clone)]
pub(super) struct Progress {
    bar: ProgressBar,
    /// More items may come, so the time left is not known.
    is_open: Arc<AtomicBool>,
    is_output_seen: bool,
    is_mid_line: Arc<AtomicBool>,
    last_outage_note: Arc<Mutex<Option<Instant>>>,
}

impl Progress {
    pub fn new(job: &Job) -> Self {
        let tasks = job.stages[0].tasks;
        let (started, done_before) = (Instant::now(), u64::from(tasks.succeeded + tasks.failed));
        let is_open = Arc::new(AtomicBool::new(job.stages[0].is_open));
        let has_no_end = is_open.clone();
        let pace = move |state: &ProgressState, text: &mut dyn std::fmt::Write| {
            let rate = state.pos().saturating_sub(done_before) as f64 / started.elapsed().as_secs_f64();
            let remaining = state.len().filter(|_| !has_no_end.load(Ordering::Relaxed));
            // It writes into a string.
            let _ = text.write_str(&pace(rate, remaining.map(|all| all.saturating_sub(state.pos()))));
        };
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(tasks.total.into())
            .with_style(style.with_key("pace", pace))
            .with_position(done_before);
        Self {
            bar,
            is_open,
            is_output_seen: is_output_seen(),
            is_mid_line: Arc::default(),
            last_outage_note: Arc::default(),
        }
    }

    pub async fn follow(&self, client: &Client, mut job: Job) -> Infallible {
        let (has_bar, mut busy_at, mut said) = (io::stderr().is_terminal(), Instant::now(), String::new());
        loop {
            let tasks = job.stages[0].tasks;
            if has_bar {
                let failed = if tasks.failed > 0 {
                    format!("  {} failed", words::number(tasks.failed))
                } else {
                    String::new()
                };
                self.is_open.store(job.stages[0].is_open, Ordering::Relaxed);
                self.bar.set_length(tasks.total.into());
                self.bar.set_position((tasks.succeeded + tasks.failed + job.stages[0].skipped).into());
                self.bar.set_message(executors(client, &job.group).await.unwrap_or_default() + &failed);
            }
            tokio::time::sleep(if has_bar { REFRESH } else { SILENCE / 5 }).await;
            // Whoever writes the output reports an outage.
            let Ok(newer) = client.job(job.id).await else { continue };
            job = newer;
            if job.stages[0].tasks != tasks
                || tasks.running > 0
                || (tasks.queued == 0 && job.stages[0].is_open)
                || job.finished_at.is_some()
            {
                busy_at = Instant::now();
            } else if busy_at.elapsed() > SILENCE
                && let Ok(status) = client.group_status(&job.group).await
            {
                // Once for each cause. The explanation alone changes with every countdown in it.
                let cause = format!("{:?} {}", status.launch_error, status.store_error.is_some());
                if std::mem::replace(&mut said, cause) == said {
                    continue;
                }
                if let Some(error) = status.store_error {
                    self.note(&format!("the store of group {} fails: {}", job.group, printable(&error)));
                }
                if tasks.queued > 0 {
                    let why = printable(&status.launch_error.unwrap_or(status.explanation));
                    self.note(&format!("waiting for a slot in group {}: {why}", job.group));
                }
            }
        }
    }

    pub fn note(&self, message: &str) {
        self.bar.suspend(|| note(message));
    }

    /// Many calls meet the same outage.
    pub fn note_outage(&self, message: &str) {
        let mut last = self.last_outage_note.lock().unwrap_or_else(PoisonError::into_inner);
        if last.replace(Instant::now()).is_none_or(|last| last.elapsed() > SILENCE) {
            self.note(message);
        }
    }

    /// On another thread, so that a reader that stalls does not keep Ctrl-C from working.
    pub async fn write(&self, stream: Stream, bytes: Bytes) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        if matches!(stream, Stream::Error) || self.is_output_seen {
            self.hide();
            self.is_mid_line.store(!bytes.ends_with(b"\n"), Ordering::Relaxed);
        }
        let write = move || match stream {
            Stream::Output => io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush()),
            Stream::Error => io::stderr().write_all(&bytes),
        };
        tokio::task::spawn_blocking(write).await?
    }

    fn hide(&self) {
        if !self.bar.is_hidden() {
            let style = self.bar.style();
            self.bar.set_style(ProgressStyle::with_template("").unwrap_or_else(|_| style.clone()));
            self.bar.force_draw();
            self.bar.set_draw_target(ProgressDrawTarget::hidden());
            self.bar.set_style(style);
        }
    }

    /// Brings the bar back after writing, unless it would be drawn over a line that has not ended.
    pub async fn show(&self) {
        if io::stderr().is_terminal() && self.bar.is_hidden() && !self.is_mid_line.load(Ordering::Relaxed) {
            tokio::time::sleep(PIPE_LAG).await;
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.force_draw();
        }
    }

    pub fn finish(&self) {
        self.bar.finish_and_clear();
    }
}

/// Whether standard output may end up on the terminal, as it does through `tee` or `grep`.
fn is_output_seen() -> bool {
    let file = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    io::stdout().is_terminal()
        || file.and_then(|file| file.metadata()).is_ok_and(|file| file.file_type().is_fifo())
}

fn pace(rate: f64, remaining: Option<u64>) -> String {
    if rate == 0.0 {
        return "starting".to_owned();
    }
    let left = remaining.map_or("more may come".to_owned(), |remaining| {
        let seconds = (remaining as f64 / rate).ceil().max(1.0) as u64;
        words::span(slackwater_model::Duration::from_secs(seconds)) + " left"
    });
    match rate {
        10.0.. => format!("{rate:.0}/s  {left}"),
        1.0.. => format!("{rate:.1}/s  {left}"),
        _ => format!("{:.1}/min  {left}", rate * 60.0),
    }
}

async fn executors(client: &Client, group: &str) -> slackwater_client::Result<String> {
    let active = client.api().list_executors().group(group).state(ExecutorState::Active);
    let page = active.limit(limits::DEFAULT_PAGE).await?;
    Ok(format!(
        "{}{}",
        if page.next_cursor.is_some() { "over " } else { "" },
        words::count(page.items.len(), "executor")
    ))
}
