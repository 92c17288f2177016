//! What the executor's parts have for the server, on its way to the sync loop.

use slackwater_model::{FinishedAttempt, PartitionCopy};

pub(crate) enum News {
    Finished(Box<FinishedAttempt>),
    Removed(PartitionCopy),
    Stored(PartitionCopy),
    CopyFailed(PartitionCopy),
    Worker(crate::engine::Report),
    WorkerFailed(anyhow::Error),
}
