//! What the store finds for the dashboard, beyond what the API shows.

use super::{CopyState, PartitionRelease};
use crate::{AttemptId, Dataset, ExecutorId, Group, GroupStatus, History, JobId, Time};

/// A group with all that one line of the overview says.
#[derive(Clone, Debug)]
pub struct GroupSummary {
    pub group: Group,
    pub status: GroupStatus,
    pub history: History,
}

/// Something that a person should look at.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub group: String,
    /// The id and the name of the group, executor or dataset, according to `kind`.
    pub id: String,
    pub name: String,
    pub detail: String,
    pub at: Time,
    /// How many of this kind there are, listed or not.
    pub alike: i64,
}

text_enum! {
    TroubleKind {
        KeeperLate = "keeper_late",
        LaunchesFail = "launches_fail",
        Unserved = "unserved",
        DrainOverdue = "drain_overdue",
        DrainForced = "drain_forced",
        Corrupted = "corrupted",
    }
}

/// An open attempt, as its executor's page lists it.
#[derive(Clone, Debug)]
pub struct RunningTask {
    pub attempt: AttemptId,
    pub job: JobId,
    pub job_name: Option<String>,
    pub stage: String,
    pub index: u32,
    pub started_at: Time,
}

/// What one executor has of one dataset.
#[derive(Clone, Debug)]
pub struct Share {
    pub dataset: Dataset,
    pub partitions: u64,
    pub bytes: u64,
}

/// Where some partitions of a dataset are.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    /// In order of host.
    pub holders: Vec<Holder>,
    pub released: Vec<(u32, PartitionRelease)>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub executor: ExecutorId,
    pub name: String,
    pub host: Option<String>,
    /// Index, state and bytes, in order of index.
    pub copies: Vec<(u32, CopyState, u64)>,
}
