//! Every SQL statement. All but those that save a transaction or a backup are checked at compile time.
//!
//! A group's live state is written only by a [`Commit`] of what the planner changed. Everything else here reads,
//! or concerns no group.

pub mod backup;
mod connect;
mod deliveries;
mod error;
mod hints;
mod items;
mod patience;
mod posts;
mod prune;
mod read;
mod replicas;
mod tokens;
mod webhooks;
mod write;

pub use connect::{ConnectError, MIN_POSTGRES_VERSION, is_accepting};
pub use deliveries::{DueDelivery, TryOutcome};
pub use error::{Error, Result};
pub use hints::{Hint, Hints};
use patience::InTime;
pub use posts::Post;
pub use read::{
    AttemptDetails, Contact, DatasetFilter, Durability, EventFilter, ExecutorFilter, GroupHead, InGroup,
    JobFilter, JobTerms, Listing, PartitionPage, PartitionStatus, PoolUse, ServingPod, StoredGroup,
    TaskCursor, TaskFilter, TracedJob, UsageFilter, UsageSlices,
};
pub use replicas::Peer;
pub use sqlx::postgres::PgConnectOptions as ConnectOptions;
pub use tokens::SecretHash;
pub use write::{ClockRange, Commit, Entries, GroupTransaction, News, Revision};

/// Connections to a migrated database. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Store {
    pool: connect::Pool,
    /// For what a heartbeat needs, so that no number of reads and submits can starve it.
    writers: connect::Pool,
}
