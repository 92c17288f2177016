//! What a server finds when it checks its installation.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;

/// The checks of one server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Checks {
    pub items: Vec<Check>,
    /// Its own clock, when it had finished.
    pub at: Time,
}

/// One thing that was tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Check {
    /// Such as `database`, or `store local`.
    pub subject: String,
    pub verdict: Verdict,
    /// What was found, and what to do about it.
    pub detail: String,
}

wire_enum! {
    /// With a `warning`, work can be done but something is at risk.
    Verdict {
        Ok = "ok",
        Warning = "warning",
        Failed = "failed",
    }
}
