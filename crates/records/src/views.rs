//! What the dashboard reads from the store, beyond what the API shows.

use crate::{CopyState, PartitionRelease};
use slackwater_model::{AttemptId, Dataset, ExecutorId, Group, GroupStatus, History, JobId, Time};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum TroubleKind {
    KeeperLate,
    LaunchesFail,
    StoreFails,
    Demand,
    Unserved,
    SetAside,
    DrainOverdue,
    DrainForced,
    Corrupted,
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
    /// In order of host, with those that have none of these partitions last.
    pub holders: Vec<Holder>,
    pub released: Vec<(u32, PartitionRelease)>,
    /// Those that are in a store, in order.
    pub stored: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub executor: ExecutorId,
    pub name: String,
    pub host: Option<String>,
    /// What it holds of the whole dataset.
    pub partitions: u64,
    pub bytes: u64,
    /// Of the partitions that were asked for: index and state, in order of index.
    pub copies: Vec<(u32, CopyState)>,
}
