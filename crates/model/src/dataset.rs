//! Datasets and partitions as the API shows them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Checksum, DatasetId, Document, Duration, ExecutorId, Faults, HoldId, JobId, Lifetime, Time};

/// Partitions that belong together, on executors' disks or in an object store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Dataset {
    pub id: DatasetId,
    pub group: String,
    /// The job whose stage makes it; null if it is uploaded, or executors report it by themselves.
    #[schema(required)]
    pub job: Option<JobId>,
    #[schema(required)]
    pub job_name: Option<String>,
    /// The name of that stage.
    #[schema(required)]
    pub stage: Option<String>,
    pub state: DatasetState,
    /// The partitions it has when complete.
    pub total: u32,
    /// The distinct partitions that an executor or a store holds.
    pub registered: u32,
    /// The partitions that were released one by one.
    pub released: u32,
    /// Whether every partition is either registered or released.
    pub is_complete: bool,
    /// The size of the registered partitions, counting each once.
    pub bytes: u64,
    pub created_at: Time,
    /// When it is released unless someone does so first.
    #[schema(required)]
    pub expires_at: Option<Time>,
    /// Its release is due, and waits for a hold or a running job.
    pub release_pending: bool,
    /// `requested`, `consumed`, `expired`, `corrupted` or `incomplete`. New ones may appear.
    #[schema(required)]
    pub release_reason: Option<String>,
    /// Why it was released, in words.
    #[schema(required)]
    pub release_detail: Option<String>,
    /// When it goes; null once its release has begun.
    #[cfg(feature = "latest")]
    pub retention: Option<Retention>,
    /// Whether a later stage of its job reads it, so that it is no result.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_intermediate: bool,
    /// A dataset that is `filling` gains nothing more once its job has ended.
    #[cfg(feature = "latest")]
    pub job_state: Option<crate::JobState>,
    /// Those of the registered partitions that are in an object store, and so outlive every executor.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub stored_partitions: u32,
    /// When its job ended, some of its tasks had failed or were skipped, or the same was true of their input.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_partial: bool,
    /// So many of its `bytes` are files and the indexes of parts, and not standard output.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub part_bytes: u64,
    /// How many numbered parts each partition has, if its stage has `parts`.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<u32>,
}

/// When data goes, unless someone releases or keeps it first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Retention {
    pub rule: RetentionRule,
    /// With `expiry` and `completion`.
    #[schema(required)]
    pub expires_at: Option<Time>,
    /// With `job_end`.
    #[schema(required)]
    pub ttl: Option<Duration>,
}

wire_enum! {
    /// What ends the life of some data. A hold, a read or a running job that uses it defers any of these.
    RetentionRule {
        /// It goes at `expires_at`.
        Expiry = "expiry",
        /// It goes `ttl` after its job has ended.
        JobEnd = "job_end",
        /// It goes once the later stages of its job have read it.
        Consumption = "consumption",
        /// It is incomplete, and goes at `expires_at` unless it gains a partition.
        Completion = "completion",
        /// Its release was asked for, and waits. That can be called off.
        Requested = "requested",
        /// Its time is up, and its release waits.
        Due = "due",
        /// It stays until it is released.
        Release = "release",
    }
}

wire_enum! {
    /// A dataset is `releasing` until its copies are known to be deleted, on every executor and in the store.
    DatasetState {
        Filling = "filling",
        Complete = "complete",
        Releasing = "releasing",
        Released = "released",
    }
}

impl DatasetState {
    /// Whether its copies are worth keeping.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Filling | Self::Complete)
    }
}

/// One partition of a dataset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Partition {
    pub index: u32,
    pub bytes: u64,
    #[schema(required)]
    pub sha256: Option<Checksum>,
    /// Those that hold a copy.
    pub executors: Vec<ExecutorId>,
    /// Its own release was asked for, and waits for a hold or a running job.
    pub release_pending: bool,
    /// Whether an object store has it.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub stored: bool,
    /// How many parts it has. If it has any, `bytes` is the length of its standard output, and `sha256` is null.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub parts: u32,
}

/// A change to a dataset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "ttl": "1d" })))]
pub struct DatasetPatch {
    /// How long it stays: from now, or if it is still being made, from when that ends.
    pub ttl: Lifetime,
}

impl DatasetPatch {
    pub fn new(ttl: Lifetime) -> Self {
        Self { ttl }
    }
}

impl Document for DatasetPatch {
    fn check(&self, faults: &mut Faults) {
        faults.positive("ttl", self.ttl.duration());
    }
}

/// An expiring claim that defers a dataset's release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Hold {
    pub id: HoldId,
    /// The name of the token that took it.
    pub owner: String,
    pub expires_at: Time,
    /// Whether the server took it for a read in flight.
    pub is_read: bool,
}

/// A hold to take or renew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "ttl": "10min" })))]
pub struct HoldRequest {
    /// How long it lasts from now.
    pub ttl: Duration,
}

impl HoldRequest {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl }
    }
}

impl Document for HoldRequest {
    fn check(&self, faults: &mut Faults) {
        faults.positive("ttl", Some(self.ttl));
    }
}
