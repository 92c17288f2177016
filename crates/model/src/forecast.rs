//! What a dry run answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What an action would do, as things stand. Nothing was changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Forecast {
    /// All of the rest in sentences.
    pub summary: Vec<String>,
    /// Running tasks that start again elsewhere. A drain only interrupts those that outlast its deadline.
    pub interrupted_tasks: u64,
    /// Tasks that had ended, or whose job had, and that run again.
    pub rerun_tasks: u64,
    /// Running jobs that are cancelled or fail.
    pub ended_jobs: u64,
    /// The running and queued tasks of those jobs.
    pub cancelled_tasks: u64,
    pub stopped_executors: u64,
    /// What can no longer be read from then on.
    pub lost_now: DataAmount,
    /// What goes at a drain's deadline, or once nothing is in a release's way. It includes partitions that
    /// are yet to be written, without their size.
    pub lost_later: DataAmount,
    /// Last copies that peers take over.
    pub moved: DataAmount,
    /// Holds and reads that a release waits for.
    pub blocking_holds: u64,
    /// Running jobs that a release waits for.
    pub blocking_jobs: u64,
    /// Holds and reads on data that is lost in spite of them.
    pub broken_holds: u64,
    /// Executors that it stops, or may stop at a deadline, with work of their own. What that loses is not counted.
    #[serde(default)]
    pub executors_with_own_work: u64,
}

/// Some partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct DataAmount {
    pub partitions: u64,
    pub bytes: u64,
    /// How many datasets they belong to.
    pub datasets: u64,
}
