//! Writing each item's result as soon as its turn has come.

mod fetching;
mod freeing;
mod unwritten;

use std::{cell::Cell, collections::HashMap, ops::Range, time::Duration};

use fetching::{Fetched, Fetcher, SMALL_BYTES, Source};
use freeing::Freeing;
use futures_util::{StreamExt, TryStreamExt, stream};
use slackwater_client::Error;
use slackwater_model::{DatasetId, Job, JobId, Partition, Task, TaskCounts, TaskState, WaitReason, limits};
use unwritten::Unwritten;

use super::{
    Options,
    failures::{FailedItem, failure},
    progress::Progress,
    sink::Sink,
    spool::{self, Spool},
};
use crate::{
    commands::{datasets, tasks},
    session::Session,
};

/// How long a result may wait to be noticed, at first and later on. The job's end is noticed at once.
const FIRST_POLL: Duration = Duration::from_millis(10);
const POLL: Duration = Duration::from_millis(100);
/// Small results are fetched together up to this, and otherwise so many at a time.
const TOGETHER_BYTES: u64 = 4 << 20;
const AT_ONCE: usize = 32;

pub(super) struct Output<'a> {
    fetcher: Fetcher,
    job: JobId,
    sink: Sink,
    spool: Spool,
    freeing: Freeing,
    unwritten: Unwritten,
    written_count: &'a Cell<u32>,
    /// Some of the current result may be in the output, after which it cannot be written anew.
    is_begun: bool,
    has_given_way: bool,
    pub failed: Vec<FailedItem>,
}

impl<'a> Output<'a> {
    pub fn new(
        session: &Session,
        options: &Options,
        job: &Job,
        spool: Spool,
        progress: Progress,
        written_count: &'a Cell<u32>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            sink: Sink::new(options, session.is_json, progress.clone())?,
            fetcher: Fetcher {
                client: session.client.clone(),
                progress,
                keeps_failed_output: options.keep_failed_output,
            },
            job: job.id,
            spool,
            freeing: Freeing::new(options.keep),
            unwritten: Unwritten::new(!options.unordered && options.output.is_none()),
            written_count,
            is_begun: false,
            has_given_way: false,
            failed: Vec::new(),
        })
    }

    /// Returns the job once it has ended, and all that can be written is.
    pub async fn write_all(&mut self) -> anyhow::Result<Job> {
        let (fetcher, id) = (self.fetcher.clone(), self.job);
        let (mut poll, mut is_stuck, mut is_behind) = (FIRST_POLL, false, true);
        loop {
            // Gathering a few results at a time leaves the machine to the tasks.
            let wait =
                (!is_behind).then_some(slackwater_model::Duration::from_millis(poll.as_millis() as u64));
            let job = fetcher.patiently(async || fetcher.client.api().get_job(id).wait(wait).await).await?;
            let (counts, before, mut start) = (counts(&job), self.unwritten.written_count(), 0);
            is_behind = false;
            while let Some(window) = self.unwritten.window(start, counts, is_stuck) {
                let is_whole = self.write_window(window.clone(), &job).await?;
                is_behind = is_whole && (is_stuck || window.len() == limits::PAGE as usize);
                if self.unwritten.is_ordered {
                    break;
                }
                (start, is_behind) = (window.end, false);
            }
            let written = self.unwritten.written_count();
            self.written_count.set(written);
            is_stuck = written == before && written < counts.succeeded + counts.failed;
            if job.finished_at.is_some()
                && (written == counts.total || (written == before && counts.cancelled > 0))
            {
                return Ok(job);
            }
            self.free(&job).await;
            fetcher.progress.show().await;
            poll = POLL.min(poll * 3 / 2);
        }
    }

    async fn free(&mut self, job: &Job) {
        if !self.spool.flush() {
            self.freeing.keep_what_is_due();
        }
        if job.waiting.as_ref().is_some_and(|waiting| waiting.reason == WaitReason::Disk) {
            let has_made_room = self.freeing.give_up_what_is_kept() | self.spool.give_way();
            if has_made_room && !std::mem::replace(&mut self.has_given_way, true) {
                let news = "the executors are short of disk, so what is written is freed; --resume would run it again";
                self.fetcher.progress.note(news);
            }
        }
        if let Some(dataset) = &job.stages[0].dataset {
            self.freeing.free(&self.fetcher.client, dataset).await;
        }
    }

    /// Returns whether every task in it could be written.
    async fn write_window(&mut self, window: Range<u32>, job: &Job) -> anyhow::Result<bool> {
        let (fetcher, length) = (self.fetcher.clone(), window.len());
        let list = async || tasks::tasks_from(&fetcher.client, job.id, 0, window.start, length as u32).await;
        let mut tasks = fetcher.patiently(list).await?;
        let has_finished =
            |task: &Task| task.is_skipped || matches!(task.state, TaskState::Succeeded | TaskState::Failed);
        if self.unwritten.is_ordered {
            tasks.truncate(tasks.iter().take_while(|task| has_finished(task)).count());
        } else {
            self.unwritten.pass_over(window.start + tasks.len() as u32);
            tasks.retain(|task| has_finished(task) && self.unwritten.contains(task.index));
        }
        let is_whole = tasks.len() == length;
        let tasks = self.with_sources(tasks, job).await?;
        let written = self.write_tasks(tasks, job).await;
        self.sink.flush().await?;
        match written {
            Err(error) if job.finished_at.is_none() && !self.is_begun && is_being_remade(&error) => Ok(false),
            Err(error) if error.downcast_ref().and_then(Error::code) == Some("partition_released") => {
                // It is of another run, so the next resume must not go by it.
                spool::remove(self.job);
                Err(error)
            }
            written => written.map(|()| is_whole),
        }
    }

    async fn with_sources(&self, tasks: Vec<Task>, job: &Job) -> anyhow::Result<Vec<(Task, Source)>> {
        let (dataset, mut partitions) = (job.stages[0].dataset.as_ref(), HashMap::new());
        if let (Some(dataset), Some(first), Some(last)) = (dataset, tasks.first(), tasks.last()) {
            let (client, count) = (&self.fetcher.client, last.index - first.index + 1);
            let list = async || datasets::partitions_from(client, dataset, first.index, count).await;
            partitions.extend(self.fetcher.patiently(list).await?.into_iter().map(|it| (it.index, it)));
        }
        let with_source = |task: Task| {
            let dataset = dataset.filter(|_| task.state == TaskState::Succeeded).cloned();
            let source = match (dataset, self.spool.find(task.index), partitions.remove(&task.index)) {
                (None, ..) => Source::Nowhere,
                (Some(dataset), _, Some(partition)) if !partition.release_pending => {
                    Source::Executor(dataset, partition)
                }
                (_, Some(range), _) => Source::Spool(range),
                (Some(dataset), _, Some(partition)) => Source::Executor(dataset, partition),
                (Some(dataset), ..) => Source::Missing {
                    dataset,
                    has_file: self.sink.file_of(&task).is_some_and(|file| file.exists()),
                },
            };
            (task, source)
        };
        Ok(tasks.into_iter().map(with_source).collect())
    }

    async fn write_tasks(&mut self, mut tasks: Vec<(Task, Source)>, job: &Job) -> anyhow::Result<()> {
        let fetcher = self.fetcher.clone();
        while !tasks.is_empty() {
            let mut bytes = 0;
            let fits = |(_, source): &&(Task, Source)| {
                bytes += source.small().map_or(0, |(_, partition)| partition.bytes);
                bytes <= TOGETHER_BYTES
            };
            let count = tasks.iter().take_while(fits).count();
            let mut together = fetcher.together(&tasks[..count]).await;
            let fetches = tasks.drain(..count).map(|(task, source)| {
                let bytes = together.remove(&task.index);
                fetcher.rest_of(task, source, bytes)
            });
            let mut fetches = stream::iter(fetches).buffered(AT_ONCE);
            while let Some(fetched) = fetches.try_next().await? {
                self.write(fetched, job).await?;
            }
        }
        Ok(())
    }

    async fn write(
        &mut self,
        Fetched { task, source, log, bytes }: Fetched,
        job: &Job,
    ) -> anyhow::Result<()> {
        match source {
            Source::Executor(dataset, partition) => {
                let (index, length) = (task.index, partition.bytes);
                let is_safe = self.sink.file_of(&task).is_some() || self.spool.find(index).is_some();
                let spools =
                    !is_safe && self.freeing.wants_to_free(length, job) && self.spool.has_room_for(length);
                let mut result =
                    Writing { task: &task, log: Some(log), spooled_bytes: spools.then_some(length) };
                match length > SMALL_BYTES {
                    true => self.stream(&mut result, &dataset, partition).await?,
                    false => self.push(&mut result, &bytes.unwrap_or_default()).await?,
                }
                self.sink.end(&task).await?;
                self.freeing.note_written(index, length, is_safe || spools);
            }
            Source::Spool(range) => {
                self.is_begun = true;
                self.sink.begin(&task, log, true).await?;
                for start in range.clone().step_by(SMALL_BYTES as usize) {
                    self.sink.push(&self.spool.read(start..range.end.min(start + SMALL_BYTES))?).await?;
                }
                self.sink.end(&task).await?;
            }
            Source::Nowhere | Source::Missing { .. } => {
                self.is_begun = true;
                self.sink.begin(&task, log, false).await?;
                self.sink.push(&bytes.unwrap_or_default()).await?;
                self.sink.end(&task).await?;
            }
        }
        self.is_begun = false;
        self.unwritten.remove(task.index);
        self.failed.extend(failure(&task));
        Ok(())
    }

    async fn push(&mut self, result: &mut Writing<'_>, bytes: &[u8]) -> anyhow::Result<()> {
        if let Some(log) = result.log.take() {
            self.is_begun = true;
            self.sink.begin(result.task, log, true).await?;
            result.spooled_bytes.into_iter().for_each(|length| self.spool.begin(result.task.index, length));
        }
        result.spooled_bytes.into_iter().for_each(|_| self.spool.push(bytes));
        self.sink.push(bytes).await
    }

    /// After a long outage it reads from the start again, so that the checksum covers all of it.
    async fn stream(
        &mut self,
        result: &mut Writing<'_>,
        dataset: &DatasetId,
        partition: Partition,
    ) -> anyhow::Result<()> {
        let (client, mut pauses, mut written) = (self.fetcher.client.clone(), None, 0_u64);
        let (mut chunks, mut read) = (client.read_partition(dataset, partition.clone()), 0);
        loop {
            match chunks.try_next().await {
                Ok(None) => return Ok(()),
                Ok(Some(bytes)) => {
                    read += bytes.len() as u64;
                    self.push(result, &bytes[bytes.len() - read.saturating_sub(written) as usize..]).await?;
                    written = written.max(read);
                }
                Err(error) if error.is_transient() => {
                    self.fetcher.progress.note_outage(&format!("waiting for the server: {error}"));
                    let pause = pauses.get_or_insert_with(slackwater_client::through_outage).next();
                    tokio::time::sleep(pause.ok_or(error)?).await;
                    (chunks, read) = (client.read_partition(dataset, partition.clone()), 0);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

/// A skipped item has its turn like one that has failed.
fn counts(job: &Job) -> TaskCounts {
    let (tasks, skipped) = (job.stages[0].tasks, job.stages[0].skipped);
    TaskCounts { failed: tasks.failed + skipped, cancelled: tasks.cancelled - skipped, ..tasks }
}

/// A result on its way out.
struct Writing<'a> {
    task: &'a Task,
    /// Until its first bytes have come.
    log: Option<String>,
    /// Its length, if it goes to the spool too.
    spooled_bytes: Option<u64>,
}

/// While its job runs, a result that went with its executor is made again, and need not come out the same.
fn is_being_remade(error: &anyhow::Error) -> bool {
    match error.downcast_ref::<Error>() {
        Some(Error::Damaged { .. }) => true,
        Some(error) => {
            error.is_transient() || matches!(error.code(), Some("partition_not_ready" | "result_changed"))
        }
        None => error.downcast_ref::<std::io::Error>().is_none(),
    }
}
