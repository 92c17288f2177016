//! Every SQL statement, checked at compile time.
//!
//! A group's live state is written only through [`LockedGroup`], which loads it and saves what the
//! planner changed. Everything else here reads, or concerns no group.

mod connect;
mod error;
mod hints;
mod items;
mod read;
mod tokens;
mod write;

pub use connect::{ConnectError, MIN_POSTGRES_VERSION, is_accepting};
pub use error::{Error, Result};
pub use hints::Hints;
pub use read::{
    AttemptDetails, DatasetFilter, EventFilter, ExecutorFilter, GroupHead, InGroup, Listing, PartitionStatus,
    StoredGroup, TaskCursor, TaskFilter,
};
pub use sqlx::postgres::PgConnectOptions as ConnectOptions;
pub use tokens::SecretHash;
pub use write::LockedGroup;

/// A pool of connections to a migrated database. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Store {
    pool: sqlx::PgPool,
}
