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
    /// The name of a token or a person, `keeper` or `executor`.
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

impl Event {
    /// Every `kind` of this version.
    pub const KINDS: &[&str] = &[
        "dataset_created",
        "dataset_released",
        "dataset_reported",
        "dataset_stored",
        "demand_problem",
        "drain_called_off",
        "drain_started",
        "executor_gone",
        "executor_lost",
        "executor_registered",
        "executor_restored",
        "executor_set_aside",
        "executor_stopping",
        "executor_unreachable",
        "group_changed",
        "group_created",
        "group_deleted",
        "hand_off_failed",
        "hand_off_started",
        "job_cancelled",
        "job_cancelling",
        "job_changed",
        "job_failed",
        "job_retried",
        "job_submitted",
        "job_succeeded",
        "launch_failed",
        "partitions_remade",
        "release_called_off",
        "release_deferred",
        "scaled_up",
        "schedule_applied",
        "signed_on",
        "stage_closed",
        "stage_opened",
        "stage_restarted",
        "stop_failed",
        "store_failed",
        "store_recovered",
        "storing_failed",
        "tasks_skipped",
        "token_created",
        "token_revoked",
        "ttl_changed",
        "webhook_created",
        "webhook_deleted",
    ];
}
