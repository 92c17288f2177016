//! How much of a group one owner may use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{Faults, limits};

/// How many slots the jobs of one owner may take at a time. A job's owner is its `submitted_by`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct OwnerCaps {
    /// For each owner; any number if left out.
    #[schema(minimum = 1, maximum = 1_000_000)]
    pub max_slots: Option<u32>,
    /// In place of that, for these owners.
    pub max_slots_by_name: Option<BTreeMap<String, u32>>,
}

impl OwnerCaps {
    /// `None` if that owner has no cap.
    pub fn of(&self, owner: &str) -> Option<u32> {
        self.max_slots_by_name.as_ref().and_then(|caps| caps.get(owner).copied()).or(self.max_slots)
    }

    pub(super) fn check(&self, faults: &mut Faults) {
        let Some(caps) = &self.max_slots_by_name else { return };
        if caps.len() > limits::CAPPED_OWNERS {
            let rule = format!("must name at most {} owners", limits::CAPPED_OWNERS);
            return faults.add("owners.max_slots_by_name", rule);
        }
        for (name, slots) in caps {
            faults.label("owners.max_slots_by_name", Some(name));
            if !(1..=limits::PARALLELISM).contains(slots) {
                let rule = format!("must be a whole number from 1 to {}", limits::PARALLELISM);
                faults.add(format!("owners.max_slots_by_name.{name}"), rule);
            }
        }
    }
}
