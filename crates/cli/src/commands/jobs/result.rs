//! `slackwater job result`.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::PathBuf,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures_util::TryStreamExt;
use serde_json::json;
use slackwater_client::Client;
use slackwater_model::{DatasetId, Job, JobId, JobState, Partition, Stage, Task, TaskState, limits, words};

use super::{
    ending::{partial, require_success},
    folder::Folder,
};
use crate::{
    commands::{datasets, tasks::tasks_from},
    failure::{Exit, is_closed_pipe, note},
    job_ref::JobRef,
    session::{Session, print, print_bytes},
};

/// A page's partitions up to this size are fetched in one request.
const SMALL_BYTES: u64 = 16 << 10;

#[derive(clap::Args)]
pub struct Options {
    job: JobRef,
    /// Wait for the job's end first
    #[arg(long)]
    wait: bool,
    /// Release the job's data once it is written
    #[arg(long)]
    release: bool,
    /// The output of this stage [default: the last]
    #[arg(long, conflicts_with = "release")]
    stage: Option<String>,
    /// Write what there is, even of a job that has failed or still runs
    #[arg(long, conflicts_with = "release")]
    partial: bool,
    /// Write each task's files to DIR/INDEX/, and its standard output, if it has any, to DIR/INDEX.out
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Put all tasks' files into DIR itself. Two of one name are an error
    #[arg(long, requires = "to")]
    flat: bool,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let client = &session.client;
        let id = if self.release { self.job.only(client).await? } else { self.job.newest(client).await? };
        let job = if self.wait { client.wait(id).await? } else { client.job(id).await? };
        if self.wait && !self.partial {
            require_success(&job)?;
        }
        let position =
            job.stages.iter().rposition(|stage| self.stage.as_ref().is_none_or(|name| *name == stage.name));
        let missing = || {
            let name = self
                .stage
                .as_deref()
                .or(job.stages.last().map(|stage| stage.name.as_str()))
                .unwrap_or_default();
            Exit::NotFound.with(format!("Job {id} has no stage {name} with output."))
        };
        let position = position.ok_or_else(missing)?;
        let (stage, as_lines) = (&job.stages[position], session.is_json && !self.release);
        let has_succeeded = job.state == JobState::Succeeded;
        if self.to.is_none() {
            self.note_files(client, stage).await?;
        }
        if self.partial
            || as_lines
            || self.to.is_some()
            || (self.stage.is_some() && stage.is_partial && has_succeeded)
        {
            if !(has_succeeded || self.partial) {
                // The server words the refusal best.
                drop(client.api().read_job_result(id).stage(self.stage.as_deref()).stream().await?);
            }
            let dataset = stage.dataset.as_ref().ok_or_else(missing)?;
            let reader =
                Items { client, job: &job, position, dataset, as_lines, takes_any_part: self.partial };
            let written = match &self.to {
                Some(path) => Folder { client, dataset, path, is_flat: self.flat }.write().await?,
                None => reader.write().await?,
            };
            let expected = if has_succeeded { stage.tasks.succeeded } else { stage.tasks.total };
            if written < expected || stage.is_open {
                let (written, total) = (words::number(written), words::count(stage.tasks.total, "task"));
                return Err(Exit::Partial
                    .with(format!("The result is partial: it has the output of {written} of {total}.")));
            }
            if self.release {
                client.release_job_data(id).await?;
            }
        } else if self.stage.is_some() {
            datasets::read(client, stage.dataset.as_ref().ok_or_else(missing)?, None).await?;
        } else {
            write_result(session, id, self.release).await?;
        }
        if stage.is_partial { Err(partial(&job)) } else { Ok(()) }
    }

    /// Standard output has no place for files, so they must not be released unread.
    async fn note_files(&self, client: &Client, stage: &Stage) -> anyhow::Result<()> {
        let Some(id) = &stage.dataset else { return Ok(()) };
        let has_files = client.dataset(id).await.is_ok_and(|it| it.part_bytes > 0 && it.parts.is_none());
        let hint = format!("stage {} has written files, which `--to DIR` downloads", stage.name);
        match has_files {
            true if self.release => {
                return Err(Exit::Invalid.with(format!("Nothing was released, since {hint}.")));
            }
            true => note(hint),
            false => {}
        }
        Ok(())
    }
}

/// Reads a stage's output task by task, and neither holds nor releases it.
struct Items<'a> {
    client: &'a Client,
    job: &'a Job,
    position: usize,
    dataset: &'a DatasetId,
    as_lines: bool,
    takes_any_part: bool,
}

impl Items<'_> {
    /// Returns how many had output.
    async fn write(&self) -> anyhow::Result<u32> {
        let (client, stage, mut next, mut written) = (self.client, &self.job.stages[self.position], 0, 0);
        if stage.tasks.succeeded > 0 && !client.dataset(self.dataset).await?.state.is_live() {
            return Err(datasets::why_missing(client, self.dataset, 0).await);
        }
        while next < stage.tasks.total {
            let count = limits::PAGE.min(stage.tasks.total - next);
            let tasks = tasks_from(client, self.job.id, self.position, next, count).await?;
            let mut listed = datasets::partitions_from(client, self.dataset, next, count).await?;
            next += tasks.len().max(1) as u32;
            listed.retain(|partition| partition.index < next);
            let (small, large): (Vec<_>, Vec<_>) = listed.into_iter().partition(|it| it.bytes <= SMALL_BYTES);
            let fetched = if small.is_empty() {
                Vec::new()
            } else {
                client.read_partitions(self.dataset, &small).await?
            };
            let mut small: HashMap<_, _> =
                small.iter().map(|partition| partition.index).zip(fetched).collect();
            let mut large: HashMap<_, _> =
                large.into_iter().map(|partition| (partition.index, partition)).collect();
            for task in &tasks {
                let has_output =
                    self.write_one(task, small.remove(&task.index), large.remove(&task.index)).await?;
                written += u32::from(has_output);
            }
        }
        io::stdout().flush()?;
        Ok(written)
    }

    async fn write_one(
        &self,
        task: &Task,
        small: Option<Bytes>,
        large: Option<Partition>,
    ) -> anyhow::Result<bool> {
        let has_succeeded = task.state == TaskState::Succeeded;
        let output = match (small, large.map(|partition| self.client.read_partition(self.dataset, partition)))
        {
            _ if !has_succeeded => None,
            (Some(bytes), _) => Some(bytes),
            (_, Some(chunks)) if self.as_lines => Some(chunks.try_collect::<Vec<_>>().await?.concat().into()),
            (_, Some(chunks)) => return print_bytes(chunks).await.map(|()| true),
            _ if self.takes_any_part => None,
            _ => return Err(datasets::why_missing(self.client, self.dataset, task.index).await),
        };
        match &output {
            output if self.as_lines => print(line(task, output.as_deref()))?,
            Some(bytes) => io::stdout().write_all(bytes)?,
            None => {}
        }
        Ok(output.is_some())
    }
}

fn line(task: &Task, output: Option<&[u8]>) -> String {
    let last = task.attempts.last();
    let mut line = json!({
        "index": task.index,
        "item": task.item,
        "state": task.state,
        "error": last.and_then(|attempt| attempt.error.as_ref()),
        "definition": last.map(|attempt| attempt.definition),
        "output": output.map(String::from_utf8_lossy),
    });
    if let Some(bytes) = output.filter(|bytes| str::from_utf8(bytes).is_err()) {
        line["output_base64"] = json!(BASE64_STANDARD.encode(bytes));
    }
    line.to_string()
}

/// The data stays unless the reader got all that it wanted.
async fn write_result(session: &Session, job: JobId, release: bool) -> anyhow::Result<()> {
    let mut result = session.client.clone().client_side_cleanup(false).result(job).await?;
    let written = print_bytes(&mut result).await;
    if written.is_ok() {
        note_other_results(session, job).await;
    }
    if let Err(error) = result.close().await {
        note(format!("the result stays held for a minute: {error}"));
    }
    if release && written.as_ref().err().is_none_or(is_closed_pipe) {
        session.client.release_job_data(job).await?;
    }
    written
}

/// The result is written by now, so a failure to look is not worth one of the command.
async fn note_other_results(session: &Session, id: JobId) {
    let Ok(job) = session.client.job(id).await else { return };
    let outputs = session.client.api().list_datasets().job(id).all().await.unwrap_or_default();
    // An older server sends no `retention`, and does not tell results from the rest.
    let results =
        outputs.into_iter().filter(|dataset| dataset.retention.is_some() && !dataset.is_intermediate);
    for stage in results
        .filter_map(|it| it.stage)
        .filter(|name| job.stages.last().is_some_and(|last| last.name != *name))
    {
        note(format!("stage {stage} has a result too, which `--stage {stage}` writes"));
    }
}
