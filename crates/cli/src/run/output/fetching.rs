//! Fetching the logs and the small results of finished tasks, ahead of their turn.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use futures_util::TryStreamExt;
use slackwater_client::{Client, Error};
use slackwater_model::{DatasetId, Partition, Task};

use crate::{
    commands::{datasets, tasks},
    run::progress::Progress,
    session::through_outage,
};

/// Larger results are streamed when their turn comes.
pub(super) const SMALL_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Fetcher {
    pub client: Client,
    pub progress: Progress,
    pub keeps_failed_output: bool,
}

/// Where a task's result is to be had.
pub(super) enum Source {
    /// It has none.
    Nowhere,
    Spool(Range<u64>),
    Executor(DatasetId, Partition),
    Missing {
        dataset: DatasetId,
        has_file: bool,
    },
}

impl Source {
    pub fn small(&self) -> Option<(&DatasetId, &Partition)> {
        let Self::Executor(dataset, partition) = self else { return None };
        (1..=SMALL_BYTES).contains(&partition.bytes).then_some((dataset, partition))
    }
}

/// An item whose turn can come.
pub(super) struct Fetched {
    pub task: Task,
    pub source: Source,
    pub log: String,
    /// If it is small.
    pub bytes: Option<Bytes>,
}

impl Fetcher {
    /// In one request. What that does not give is asked for alone, which an older server can do too, and says why not.
    pub async fn together(&self, tasks: &[(Task, Source)]) -> HashMap<u32, Bytes> {
        let small = Vec::from_iter(tasks.iter().filter_map(|(_, source)| source.small()));
        let [(dataset, _), _, ..] = small[..] else { return HashMap::new() };
        let partitions = Vec::from_iter(small.iter().map(|(_, partition)| (*partition).clone()));
        let read = self.client.read_partitions(dataset, &partitions).await.unwrap_or_default();
        partitions.iter().map(|partition| partition.index).zip(read).collect()
    }

    pub async fn rest_of(
        &self,
        task: Task,
        source: Source,
        mut bytes: Option<Bytes>,
    ) -> anyhow::Result<Fetched> {
        let last = task.attempts.last().filter(|_| !task.is_skipped);
        let mut log = match last.filter(|attempt| attempt.has_log) {
            Some(attempt) => {
                self.patiently(async || self.client.api().get_attempt_log(attempt.id).text().await).await?
            }
            None => String::new(),
        };
        if let Some(attempt) = last.filter(|_| self.keeps_failed_output) {
            let (kept, remark) =
                self.patiently(async || tasks::failed_output(&self.client, attempt).await).await?;
            log.extend(remark.map(|remark| format!("slackwater: {remark}\n")));
            bytes = bytes.or(Some(kept.into()).filter(|_| attempt.failed_output_bytes > 0));
        }
        if let Source::Missing { dataset, has_file } = &source {
            let why = datasets::why_missing(&self.client, dataset, task.index).await;
            // An earlier run has freed it once it was in its file.
            if !(*has_file && why.downcast_ref().and_then(Error::code) == Some("partition_released")) {
                return Err(why);
            }
        }
        if let (Some((dataset, partition)), None) = (source.small(), &bytes) {
            let read =
                async || self.client.read_partition(dataset, partition.clone()).try_collect::<Vec<_>>().await;
            bytes = Some(self.patiently(read).await?.concat().into());
        }
        Ok(Fetched { task, source, log, bytes })
    }

    pub async fn patiently<T>(
        &self,
        call: impl AsyncFn() -> slackwater_client::Result<T>,
    ) -> anyhow::Result<T> {
        through_outage(async || Ok(call().await?), |message| self.progress.note_outage(&message)).await
    }
}
