//! The orders with which a sync is answered.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{AttemptId, DatasetId, JobId, PartitionCopy, Source};

/// What an executor is to do. Derived from state each time, so a lost answer heals by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct SyncAnswer {
    pub state: SyncState,
    /// Attempts to begin. One is sent again until a sync lists it.
    pub start: Vec<Assignment>,
    /// Attempts to end, whose result no longer counts.
    pub cancel: Vec<AttemptId>,
    /// Report each as `removed`, even if it was not there.
    pub delete: Vec<PartitionCopy>,
    /// Fetch and verify each, then report it as `stored` or `copy_failed`.
    pub copy: Vec<Source>,
    /// Entries of this sync's reports that were not accepted.
    pub rejected: Vec<RejectedCopy>,
    /// Whether the next sync should have an `inventory`.
    pub send_inventory: bool,
    /// Attempts to keep in this order. When an attempt succeeds, begin the next of the same job and stage in its place.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ahead: Vec<Assignment>,
    /// Report each as `returned` unless it has begun, even if it never arrived.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recall: Vec<AttemptId>,
    /// For one that sends `own_work`: its drain was asked for, and is forced at a deadline. The keeper's own drains
    /// can wait.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_drain_urgent: bool,
}

wire_enum! {
    /// What an executor is told about itself. `stopping` means exit now.
    SyncState {
        Active = "active",
        Draining = "draining",
        Stopping = "stopping",
    }
}

/// An attempt to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub job: JobId,
    pub stage: String,
    /// The task's place in its stage, from 0.
    pub index: u32,
    /// Null unless the stage has `items`, or reads `each` partition of one that has.
    #[schema(required)]
    pub item: Option<String>,
    /// With its placeholders replaced.
    #[schema(required)]
    pub command: Option<Vec<String>>,
    /// To add to the executor's own environment.
    pub env: BTreeMap<String, String>,
    /// Where to run; null for a scratch directory.
    #[schema(required)]
    pub cwd: Option<String>,
    /// The stage's `payload`, as it was submitted.
    #[schema(required)]
    pub payload: Option<Value>,
    /// After this long, end it and report `failed`.
    #[schema(required)]
    pub timeout_ms: Option<u64>,
    /// If true, `GET /attempts/{id}/inputs` lists them.
    pub has_inputs: bool,
    /// The partition to write, whose version is `attempt`; null if none is kept.
    #[schema(required)]
    pub output: Option<OutputTarget>,
    /// Exit codes that are a success, besides 0.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ok_exit_codes: Vec<u32>,
    /// A tar archive to unpack for it. `GET /datasets/{id}/source` says where that is.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<DatasetId>,
    /// Its command speaks the worker protocol, and is kept for the next task.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worker: bool,
    /// What it may use, if its stage says. The server never gives an executor more than it has.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<crate::Resources>,
    /// The numbered parts that its output is to have.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// The trace context to pass to its warm worker. Any other task has it in `env`, as `TRACEPARENT`.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
}

/// A stage's `parts`, `partition_by` and `separator`.
#[cfg(feature = "latest")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Split {
    pub parts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
}

/// The partition that an attempt is to write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct OutputTarget {
    pub dataset: DatasetId,
    pub index: u32,
    /// The partitions that the dataset has when complete.
    pub total: u32,
}

/// An entry of a report that was not accepted. The rest of the sync holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct RejectedCopy {
    pub dataset: String,
    pub index: u32,
    pub reason: String,
}
