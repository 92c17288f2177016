//! Tasks that have finished, with their results, for a client that follows a job task by task.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AttemptId, TaskState};

/// Those of the tasks that were asked for which have failed for good, or have an output that can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FinishedTasks {
    /// In order.
    pub items: Vec<FinishedTask>,
    /// If so, no more will come without a retry.
    pub has_job_ended: bool,
}

impl FinishedTasks {
    pub fn new(items: Vec<FinishedTask>, has_job_ended: bool) -> Self {
        Self { items, has_job_ended }
    }
}

/// A task that has succeeded, or has failed for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FinishedTask {
    pub index: u32,
    pub state: TaskState,
    /// The output of one that has succeeded, if that is small and was at hand. Otherwise read its partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_base64: Option<String>,
    /// The last attempt of one that has failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<AttemptId>,
    /// Why that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl FinishedTask {
    pub fn new(index: u32, state: TaskState) -> Self {
        Self { index, state, output_base64: None, attempt: None, error: None }
    }
}
