//! Reads for the API and the dashboard. They take no lock, and page by key, never by offset.

mod accounting;
mod datasets;
mod durability;
mod events;
mod executors;
mod failures;
mod gauges;
mod groups;
mod jobs;
mod launchers;
mod objects;
mod placement;
mod pods;
pub(crate) mod snapshot;
mod tasks;
mod traces;
mod troubles;
mod usage;

pub use accounting::{UsageFilter, UsageSlices};
pub use datasets::{DatasetFilter, PartitionPage, PartitionStatus};
pub use durability::Durability;
pub use events::EventFilter;
pub use executors::{Contact, ExecutorFilter};
pub use gauges::PoolUse;
pub use groups::{GroupHead, StoredGroup};
pub use jobs::{JobFilter, JobTerms};
pub use pods::ServingPod;
use slackwater_records::GroupId;
pub use tasks::{AttemptDetails, TaskCursor, TaskFilter};
pub use traces::TracedJob;

/// Which page of a list, of which groups.
#[derive(Clone, Debug)]
pub struct Listing<Key> {
    /// `None` means every group.
    pub groups: Option<Vec<String>>,
    /// The key of the last item of the page before.
    pub after: Option<Key>,
    pub limit: u32,
}

impl<Key> Listing<Key> {
    pub fn first(limit: u32) -> Self {
        Self { groups: None, after: None, limit }
    }

    pub fn of_group(name: &str, limit: u32) -> Self {
        Self { groups: Some(vec![name.to_owned()]), after: None, limit }
    }

    pub(crate) fn fetch_limit(&self) -> i64 {
        i64::from(self.limit) + 1
    }
}

/// Something that belongs to a group, with the id that leads to the group's writer.
#[derive(Clone, Debug)]
pub struct InGroup<T> {
    pub group_id: GroupId,
    pub item: T,
}
