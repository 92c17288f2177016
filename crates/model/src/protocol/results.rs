//! How an attempt ended, and what it wrote.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AttemptId, Checksum, PartitionCopy, limits};

/// The result of an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct FinishedAttempt {
    pub attempt: AttemptId,
    pub outcome: ReportedOutcome,
    /// Required with `succeeded` if the task was given an `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// Why it did not succeed, in one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its standard error. The start and the end of a long one are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// With `input_lost`, what could not be fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_input: Option<PartitionCopy>,
    /// With `failed`: the cause may lie with this executor, so another is to try before the failure counts.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub try_elsewhere: bool,
    /// How long it took. Tasks are only sent ahead once some are known to be short.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran_ms: Option<u64>,
    /// With `failed`, what it had written to standard output.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_output: Option<FailedOutput>,
    /// The most memory that its processes had at a time.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// The processor time of its processes.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<u64>,
    /// From an executor that pushes its output, the `object` that it was told of.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<uuid::Uuid>,
}

/// The start of a failed attempt's standard output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct FailedOutput {
    /// The first 64 KiB are kept.
    pub base64: String,
    /// The length of the whole.
    pub bytes: u64,
}

impl FailedOutput {
    pub fn new(start: &[u8], bytes: u64) -> Self {
        Self { base64: BASE64_STANDARD.encode(&start[..start.len().min(limits::FAILED_OUTPUT_BYTES)]), bytes }
    }

    /// What is kept, and the length of the whole. `None` if it is malformed.
    pub fn kept(&self) -> Option<(Vec<u8>, u64)> {
        let mut start = BASE64_STANDARD.decode(&self.base64).ok()?;
        let bytes = self.bytes.clamp(start.len() as u64, limits::PARTITION_BYTES);
        start.truncate(limits::FAILED_OUTPUT_BYTES);
        Some((start, bytes))
    }
}

impl FinishedAttempt {
    pub fn new(attempt: AttemptId, outcome: ReportedOutcome) -> Self {
        Self {
            attempt,
            outcome,
            output: None,
            error: None,
            log: None,
            lost_input: None,
            #[cfg(feature = "latest")]
            try_elsewhere: false,
            #[cfg(feature = "latest")]
            ran_ms: None,
            #[cfg(feature = "latest")]
            failed_output: None,
            #[cfg(feature = "latest")]
            peak_memory_bytes: None,
            #[cfg(feature = "latest")]
            cpu_ms: None,
            #[cfg(feature = "latest")]
            object: None,
        }
    }
}

wire_enum! {
    /// How an executor says that an attempt ended.
    ReportedOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
        Interrupted = "interrupted",
        InputLost = "input_lost",
    }
}

/// The partition that an attempt wrote.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Output {
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Checksum>,
    /// If it has parts, where they are among those bytes.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<crate::PartLayout>,
}

/// An attempt's output that has arrived in the store. It counts once the attempt's result names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct PushedOutput {
    pub object: uuid::Uuid,
    /// Of the bytes that arrived.
    pub sha256: Checksum,
}
