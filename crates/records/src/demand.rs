//! Slots that are wanted from outside a group.

use serde::{Deserialize, Serialize};
use slackwater_model::{DemandStatus, Time};

/// What a reporter has said, or a server has seen of an engine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub slots: u32,
    pub engine_version: Option<String>,
    /// Each names the key and the value to use.
    pub unsafe_settings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub observation: Observation,
    pub expires_at: Time,
    /// Why the engine could not be observed since.
    pub error: Option<String>,
    // The rest is what the last round found.
    pub is_stale: bool,
    pub problems: Vec<String>,
    pub has_problems_since: Option<Time>,
}

impl Demand {
    pub fn expired(at: Time) -> Self {
        let observation = Observation::default();
        Self {
            observation,
            expires_at: at,
            error: None,
            is_stale: false,
            problems: Vec::new(),
            has_problems_since: None,
        }
    }

    pub fn status(self) -> DemandStatus {
        let mut status = DemandStatus::new(self.observation.slots, self.expires_at);
        (status.is_stale, status.problems) = (self.is_stale, self.problems);
        status.engine_version = self.observation.engine_version;
        status
    }
}
