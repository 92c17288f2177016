//! Where results and logs are written, and in what form.

use std::{io::Write, path::PathBuf};

use anyhow::Context;
use serde_json::json;
use slackwater_model::Task;
use tempfile::NamedTempFile;

use super::{
    Options,
    failures::failure,
    progress::{Progress, Stream},
    result_files::{ResultFiles, draft_of},
};
use crate::table::printable;

/// Small results are gathered up to this, since each write goes through another thread.
const BUFFER_BYTES: usize = 64 << 10;

/// For each task: [`Sink::begin`], any number of [`Sink::push`], and [`Sink::end`].
pub(super) struct Sink {
    progress: Progress,
    files: Option<ResultFiles>,
    is_json: bool,
    is_tagged: bool,
    is_batched: bool,
    /// For standard output.
    buffer: Vec<u8>,
    current: Current,
}

enum Current {
    Plain,
    Tagged(Tagger),
    /// Its log and its output.
    Json(String, Vec<u8>),
    File(NamedTempFile, PathBuf),
}

struct Tagger {
    tag: String,
    is_mid_line: bool,
}

impl Tagger {
    fn push(&mut self, bytes: &[u8], target: &mut Vec<u8>) {
        for line in bytes.split_inclusive(|byte| *byte == b'\n') {
            if !self.is_mid_line {
                target.extend(self.tag.bytes().chain(*b"\t"));
            }
            target.extend_from_slice(line);
            self.is_mid_line = !line.ends_with(b"\n");
        }
    }

    /// Or the next tag would not begin a line.
    fn end_line(&mut self, target: &mut Vec<u8>) {
        target.extend(std::mem::take(&mut self.is_mid_line).then_some(b'\n'));
    }
}

impl Sink {
    pub fn new(options: &Options, is_json: bool, progress: Progress) -> anyhow::Result<Self> {
        let (files, is_tagged, is_batched) =
            (ResultFiles::of(options)?, options.tag, options.max_args.is_some());
        Ok(Self {
            progress,
            files,
            is_json,
            is_tagged,
            is_batched,
            buffer: Vec::new(),
            current: Current::Plain,
        })
    }

    pub fn file_of(&self, task: &Task) -> Option<PathBuf> {
        self.files.as_ref().map(|files| files.path_of(task.item.as_deref(), task.index))
    }

    pub async fn begin(&mut self, task: &Task, log: String, has_result: bool) -> anyhow::Result<()> {
        if self.is_json {
            self.current = Current::Json(log, Vec::new());
            return Ok(());
        }
        let mut log = log.into_bytes();
        self.current = match self.file_of(task).filter(|_| has_result) {
            Some(path) => Current::File(draft_of(&path)?, path),
            None if self.is_tagged => {
                let mut tagger = Tagger { tag: self.tag_of(task), is_mid_line: false };
                tagger.push(&std::mem::take(&mut log), &mut log);
                tagger.end_line(&mut log);
                Current::Tagged(tagger)
            }
            None => Current::Plain,
        };
        if !log.is_empty() {
            self.flush().await?;
            // A command's own failure to write there is no failure of the run.
            drop(self.progress.write(Stream::Error, log.into()).await);
        }
        Ok(())
    }

    fn tag_of(&self, task: &Task) -> String {
        let item = task.item.clone().unwrap_or_else(|| task.index.to_string());
        let values = serde_json::from_str::<Vec<String>>(&item).ok().filter(|_| self.is_batched);
        printable(&values.map_or(item, |values| values.join(" ")))
    }

    pub async fn push(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        match &mut self.current {
            Current::Plain => self.buffer.extend_from_slice(bytes),
            Current::Tagged(tagger) => tagger.push(bytes, &mut self.buffer),
            Current::Json(_, output) => output.extend_from_slice(bytes),
            Current::File(draft, path) => {
                draft.write_all(bytes).with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        if self.buffer.len() >= BUFFER_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn end(&mut self, task: &Task) -> anyhow::Result<()> {
        match std::mem::replace(&mut self.current, Current::Plain) {
            Current::Plain => {}
            Current::Tagged(mut tagger) => tagger.end_line(&mut self.buffer),
            Current::Json(log, output) => {
                let (error, output) =
                    (failure(task).map(|failed| failed.error), String::from_utf8_lossy(&output));
                let line = json!({
                    "index": task.index, "item": task.item, "state": task.state, "error": error, "output": output, "log": log,
                });
                self.push(format!("{line}\n").as_bytes()).await?;
            }
            Current::File(draft, path) => {
                draft.persist(&path).with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> anyhow::Result<()> {
        Ok(self.progress.write(Stream::Output, std::mem::take(&mut self.buffer).into()).await?)
    }
}
