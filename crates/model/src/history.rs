//! A group's size over time.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Duration, Time};

/// A group's load, capacity and bytes over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct History {
    /// The time that each point covers. A longer range has longer steps.
    pub step: Duration,
    /// Oldest first, without gaps. The last one is not over yet.
    pub points: Vec<HistoryPoint>,
}

/// One step of a group's history.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(not(feature = "internal"), non_exhaustive)]
pub struct HistoryPoint {
    /// When the step begins.
    pub at: Time,
    /// The most tasks that were running or ready at once.
    pub load: u64,
    /// The most slots that were booting, active or draining at once.
    pub capacity: u64,
    /// The most bytes that were on executors' disks at once.
    pub bytes: u64,
    /// The time paid for, summed over all slots.
    pub slot_seconds: f64,
    /// The part of it in which a slot ran a task.
    pub work_seconds: f64,
    /// Executors that were launched.
    pub launched: u64,
    /// Executors that were removed, for whatever reason.
    pub removed: u64,
}
