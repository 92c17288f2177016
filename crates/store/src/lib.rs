//! Every SQL statement, checked at compile time.
//!
//! A group's live state is written only through [`LockedGroup`], which loads it and saves what the
//! planner changed. Everything else here reads, or concerns no group.

mod connect;
mod error;
mod hints;
mod items;
mod patience;
mod prune;
mod read;
mod replicas;
mod tokens;
mod write;

pub use connect::{ConnectError, MIN_POSTGRES_VERSION, is_accepting};
pub use error::{Error, Result};
pub use hints::{Hint, Hints};
use patience::InTime;
pub use read::{
    AttemptDetails, DatasetFilter, EventFilter, ExecutorFilter, GroupHead, InGroup, Listing, PartitionStatus,
    PoolUse, ServingPod, StoredGroup, TaskCursor, TaskFilter,
};
pub use replicas::Peer;
pub use sqlx::postgres::PgConnectOptions as ConnectOptions;
pub use tokens::SecretHash;
pub use write::LockedGroup;

/// Connections to a migrated database. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Store {
    pool: sqlx::PgPool,
    /// For what a heartbeat needs, so that no number of reads and submits can starve it.
    writers: sqlx::PgPool,
}
