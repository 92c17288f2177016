//! Datasets and partitions as the API shows them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Checksum, DatasetId, ExecutorId, JobId, Time};

/// Partitions on executors' disks that belong together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Dataset {
    pub id: DatasetId,
    pub group: String,
    /// The job whose stage makes it.
    #[schema(required)]
    pub job: Option<JobId>,
    #[schema(required)]
    pub stage: Option<String>,
    pub state: DatasetState,
    /// The partitions it has when complete.
    pub total: u32,
    /// The distinct partitions that some executor holds.
    pub registered: u32,
    pub is_complete: bool,
    /// The size of those partitions, counting each once.
    pub bytes: u64,
    pub created_at: Time,
    /// When it is released unless someone does so first.
    #[schema(required)]
    pub expires_at: Option<Time>,
    /// Its release was asked for, and waits for whatever still uses it.
    pub release_pending: bool,
    /// `requested`, `consumed`, `expired`, `corrupted` or `incomplete`. New ones may appear.
    #[schema(required)]
    pub release_reason: Option<String>,
}

text_enum! {
    /// A dataset is `releasing` until every executor has confirmed that its copies are deleted.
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
pub struct Partition {
    pub index: u32,
    pub bytes: u64,
    #[schema(required)]
    pub sha256: Option<Checksum>,
    /// Those that hold a copy.
    pub executors: Vec<ExecutorId>,
}
