//! Executors, and the protocol for writing one.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use slackwater_model::{
    AttemptId, DatasetId, Executor, ExecutorId, InputPage, Page, Registered, Registration, Source,
    SyncAnswer, SyncRequest, limits,
};

use crate::{Client, Error, Result};

/// Jitter spreads out the executors that were refused for all coming at once.
const WHILE_BUSY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(2))
    .with_total_delay(Some(Duration::from_secs(60)))
    .without_max_times()
    .with_jitter();

/// A task waits for this answer, and behind a load balancer the next try may reach a server that works.
const INPUTS_TIMEOUT: Duration = Duration::from_secs(5);

impl Client {
    /// A group's executors, newest first, including those that are gone.
    pub async fn executors(&self, group: &str) -> Result<Vec<Executor>> {
        self.api().list_executors().group(group).all().await
    }

    /// Registers an executor, and tries again for a minute while the server answers 503. Sync with the
    /// token in the answer.
    pub async fn register(&self, registration: &Registration) -> Result<Registered> {
        let is_busy = |error: &Error| matches!(error, Error::Refused(problem) if problem.status == 503);
        (|| self.api().register_executor(registration).into_future()).retry(WHILE_BUSY).when(is_busy).await
    }

    /// Sends one sync, and gives up on the answer after `timeout`.
    pub async fn sync(&self, id: ExecutorId, request: &SyncRequest, timeout: Duration) -> Result<SyncAnswer> {
        self.api().sync_executor(id, request).timeout(timeout).await
    }

    /// One page of an attempt's inputs, in order, with where each is now.
    pub async fn inputs(&self, attempt: AttemptId, cursor: Option<&str>) -> Result<Page<Source>> {
        let InputPage { items, next_cursor, .. } = self.input_page(attempt, cursor).await?;
        Ok(Page::new(items, next_cursor))
    }

    /// The same, with the partitions that are missing from it.
    pub async fn input_page(&self, attempt: AttemptId, cursor: Option<&str>) -> Result<InputPage> {
        let list = self.api().list_attempt_inputs(attempt).limit(limits::PAGE).cursor(cursor);
        list.timeout(INPUTS_TIMEOUT).read_as().await
    }

    /// Where the archive of an assignment's `files` is now.
    pub async fn files_source(&self, dataset: &DatasetId) -> Result<Source> {
        self.api().get_files_source(dataset).timeout(INPUTS_TIMEOUT).await
    }
}
