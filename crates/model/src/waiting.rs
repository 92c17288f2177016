//! Why tasks have not started.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;

/// Why a task, or the next task of a stage or a job, has not started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Waiting {
    pub reason: WaitReason,
    /// The same in words.
    pub detail: String,
    /// When a delay is over.
    #[schema(required)]
    pub until: Option<Time>,
}

wire_enum! {
    /// What a queued task waits for.
    WaitReason {
        Slot = "slot",
        /// Its last attempt failed, and the next must not come too soon.
        RetryDelay = "retry_delay",
        /// Its job runs as many tasks as it may.
        MaxRunning = "max_running",
        /// Its group is paused.
        Paused = "paused",
        /// An earlier stage has not made what it reads, or a partition could not be fetched.
        Input = "input",
        /// It has output, and every executor is short of disk.
        Disk = "disk",
        /// Its job is being cancelled, and starts nothing more.
        Cancelling = "cancelling",
        /// Its stage is open, and has no task left to start.
        Items = "items",
        /// Its stage has run, and the job succeeds once the store has its result.
        Store = "store",
        /// No executor has its stage's `resources` free.
        Resources = "resources",
        /// Its stage is as far ahead as it may be of one that reads `each` of its partitions.
        Readers = "readers",
        /// The jobs of its owner take as many slots as the group allows one owner.
        OwnerCap = "owner_cap",
    }
}

/// How many of a group's queued tasks wait for one reason.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct WaitingTasks {
    pub reason: WaitReason,
    pub tasks: u64,
}
