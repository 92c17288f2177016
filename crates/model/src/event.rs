//! The record of what happened.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, ExecutorId, JobId, Time};

/// Something that happened, and who did it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Event {
    /// Within a group, a later event has a higher id.
    pub id: i64,
    pub at: Time,
    /// Such as `scaled_up`, `drain_started` or `job_failed`. New ones may appear.
    pub kind: String,
    /// A token's name, `keeper` or `executor`.
    pub actor: String,
    pub message: String,
    #[schema(required)]
    pub group: Option<String>,
    #[schema(required)]
    pub executor: Option<ExecutorId>,
    #[schema(required)]
    pub job: Option<JobId>,
    #[schema(required)]
    pub dataset: Option<DatasetId>,
}
