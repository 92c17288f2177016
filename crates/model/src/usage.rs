//! What a job's tasks have used.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The memory and processor time of a job's attempts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct JobUsage {
    /// Those of which an attempt has been measured, in order.
    pub stages: Vec<StageUsage>,
}

/// Of the attempts of one stage that have ended, or of the first 5,000 of those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct StageUsage {
    pub stage: String,
    /// How many these figures are of.
    pub attempts: u32,
    pub peak_memory_bytes: Spread,
    pub cpu_ms: Spread,
}

/// How some amounts are spread.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Spread {
    pub min: u64,
    pub median: u64,
    pub p95: u64,
    pub max: u64,
}
