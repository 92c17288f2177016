//! Jobs, tasks and attempts as the API shows them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AttemptId, DatasetId, ExecutorId, JobId, OnFailure, Time};

/// A submitted job and its progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Job {
    pub id: JobId,
    pub group: String,
    #[schema(required)]
    pub name: Option<String>,
    pub state: JobState,
    /// Why the job failed.
    #[schema(required)]
    pub error: Option<String>,
    /// Tasks of a job with a higher one start first.
    pub priority: i32,
    /// How many of its tasks may run at a time; null for any number.
    #[schema(required)]
    pub max_running: Option<u32>,
    pub on_failure: OnFailure,
    pub created_at: Time,
    /// When it was last retried.
    #[schema(required)]
    pub retried_at: Option<Time>,
    #[schema(required)]
    pub finished_at: Option<Time>,
    /// In the order in which they were submitted.
    pub stages: Vec<Stage>,
    /// Why its next task has not started; null if none is queued but for stages that are yet to come.
    #[cfg(feature = "latest")]
    pub waiting: Option<crate::Waiting>,
    /// When its result goes, or if it has none, its other data; null if it has no data.
    #[cfg(feature = "latest")]
    pub retention: Option<crate::Retention>,
    /// It has succeeded without some of its tasks, or on the partial result of another job.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_partial: bool,
    /// Once a result that it had made is gone, the `release_reason` of that dataset.
    #[cfg(feature = "latest")]
    pub result_gone: Option<String>,
    /// Its owner: the name of the token or the person that submitted it.
    #[cfg(feature = "latest")]
    pub submitted_by: Option<String>,
    /// The one that it was submitted with.
    #[cfg(feature = "latest")]
    pub idempotency_key: Option<String>,
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub labels: std::collections::BTreeMap<String, String>,
    /// The trace that it is part of, in hexadecimal.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

wire_enum! {
    /// A job is `running` from its submission, even while it waits for a slot.
    JobState {
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

/// The progress of one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Stage {
    pub name: String,
    /// Where its output is; null with `output: false`.
    #[schema(required)]
    pub dataset: Option<DatasetId>,
    pub tasks: TaskCounts,
    /// Since when a task of it has had its inputs. If a retry runs it again, these three times start afresh.
    #[schema(required)]
    pub ready_at: Option<Time>,
    /// When its first task started.
    #[schema(required)]
    pub started_at: Option<Time>,
    #[schema(required)]
    pub finished_at: Option<Time>,
    /// Why its next task has not started.
    #[cfg(feature = "latest")]
    pub waiting: Option<crate::Waiting>,
    /// It may still gain tasks: it is open for items, or reads `each` partition of a stage that is.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_open: bool,
    /// Some of its tasks have failed or were skipped, or the same is true of what it reads.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_partial: bool,
    /// Those of its cancelled tasks that a retry has skipped, or whose own input was not made.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub skipped: u32,
    /// The number of the definition that its tasks start with: 0 as submitted, and higher once a retry has changed it.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub definition: u32,
    /// What each of its tasks needs, if it says.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<crate::Resources>,
}

/// A stage's tasks by state. The states add up to `total`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct TaskCounts {
    pub total: u32,
    pub queued: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub cancelled: u32,
}

/// One task of a stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Task {
    pub stage: String,
    /// Its place in its stage, from 0, and the index of its partition.
    pub index: u32,
    /// Always null for a viewer.
    #[schema(required)]
    pub item: Option<String>,
    pub state: TaskState,
    /// Oldest first.
    pub attempts: Vec<Attempt>,
    /// Why it has not started, while it is queued.
    #[cfg(feature = "latest")]
    pub waiting: Option<crate::Waiting>,
    /// It is cancelled because a retry has skipped it, or because its own input was not made.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_skipped: bool,
}

wire_enum! {
    /// A task is `cancelled` if its job ended without it, if a task whose output it needs failed, or if it was skipped.
    TaskState {
        Queued = "queued",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
    }
}

/// One run of one task on one executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Attempt {
    pub id: AttemptId,
    pub job: JobId,
    pub stage: String,
    pub index: u32,
    pub executor: ExecutorId,
    /// Whether its result would still count.
    pub is_open: bool,
    /// Null while it is open.
    #[schema(required)]
    pub outcome: Option<AttemptOutcome>,
    /// Why it did not succeed.
    #[schema(required)]
    pub error: Option<String>,
    /// Whether it left a log.
    pub has_log: bool,
    pub started_at: Time,
    #[schema(required)]
    pub finished_at: Option<Time>,
    /// The number of the definition that it ran, as `GET /jobs/{id}/spec?definition=` takes it.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub definition: u32,
    /// If it failed, how much it had written to standard output. `GET /attempts/{id}/output` has the start of that.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub failed_output_bytes: u64,
    /// The most memory that its processes had at a time, if its executor has measured that.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// The processor time of its processes, likewise.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<u64>,
}

wire_enum! {
    /// How an attempt ended. Only `failed` and `timed_out` always use one of `max_attempts`.
    AttemptOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
        TimedOut = "timed_out",
        /// Its executor was stopped, or gave it back.
        Interrupted = "interrupted",
        /// Its executor died, or no longer lists it.
        Lost = "lost",
        /// It could not fetch an input.
        InputLost = "input_lost",
        /// Its job ended first.
        Cancelled = "cancelled",
    }
}
