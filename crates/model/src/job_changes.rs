//! Changes to a job that has been submitted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{Document, Faults, Lifetime, ResourceChanges, Resources, StageFiles, Tolerance, limits};

/// What a retry changes for the tasks that are left. What is left out stays as it is.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "stage": "count", "timeout": "1h", "skip": ["/data/b.txt"] })))]
pub struct RetryChanges {
    /// The stage to change. If left out it is the one with failed tasks, or else the first that has tasks left.
    pub stage: Option<String>,
    pub command: Option<Vec<String>>,
    /// Added to its environment.
    pub env: Option<BTreeMap<String, String>>,
    /// Variables to take out of its environment.
    pub unset_env: Option<Vec<String>>,
    pub timeout: Option<Lifetime>,
    #[schema(minimum = 1, maximum = 100)]
    pub max_attempts: Option<u32>,
    pub tolerate: Option<Tolerance>,
    /// In place of its files.
    pub files: Option<StageFiles>,
    /// Items of the stage that are not to run, unless they have succeeded. That makes the result partial.
    pub skip: Option<Vec<String>>,
    /// The same by their index.
    pub skip_indexes: Option<Vec<u32>>,
    /// The same for every task of the job that has failed for good.
    pub skip_failed: Option<bool>,
    /// Runs what earlier retries have skipped.
    pub run_skipped: Option<bool>,
    /// Of the tasks that have failed for good, only those run again whose last attempt timed out.
    pub only_timed_out: Option<bool>,
    /// Opens the only stage of a job for more items.
    pub reopen: Option<bool>,
    /// Of the whole job; 0 for any number.
    pub max_running: Option<u32>,
    /// In place of the amounts that the stage has under these names. One of 0, or null, takes its name out.
    #[schema(value_type = Option<Resources>)]
    pub resources: Option<ResourceChanges>,
}

impl Document for RetryChanges {
    fn check(&self, faults: &mut Faults) {
        let lengths = [
            ("skip", self.skip.as_ref().map(Vec::len)),
            ("skip_indexes", self.skip_indexes.as_ref().map(Vec::len)),
        ];
        for (field, _) in lengths.into_iter().filter(|(_, length)| *length > Some(limits::ITEMS_PER_REQUEST))
        {
            faults.add(field, format!("must list at most {} tasks", limits::ITEMS_PER_REQUEST));
        }
    }
}

/// A change to the turn of a running job.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "priority": 10 })))]
pub struct JobPatch {
    pub priority: Option<i32>,
    /// 0 for any number. Tasks that run already go on.
    pub max_running: Option<u32>,
}

impl Document for JobPatch {
    fn check(&self, _: &mut Faults) {}
}
