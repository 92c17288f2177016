//! The rows of objects in stores, and of the partitions in them.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Content, HostId};
use slackwater_model::*;

/// Names one writing of an object. It ends the key, so that no key is written with two contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
pub struct ObjectId(pub Uuid);

/// It exists from before the object's first byte until after its deletion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectRecord {
    pub id: ObjectId,
    pub dataset: DatasetId,
    /// Of its first partition, and in the end of the last to leave it, whose release waits for its deletion.
    pub index: u32,
    pub store: StoreName,
    pub state: ObjectState,
    /// The executor that has its bytes; `None` if they are sent to the server, by a user or an executor.
    pub source: Option<ExecutorId>,
    pub bytes: u64,
    /// The server that writes or deletes it, or that wrote it.
    pub host: HostId,
    /// When another server takes that work over, unless it is stored.
    pub lease_ends_at: Option<Time>,
}

impl ObjectRecord {
    pub fn key(&self) -> ObjectKey {
        ObjectKey { store: self.store, dataset: self.dataset.clone(), id: self.id }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum ObjectState {
    Writing,
    Stored,
    Deleting,
}

/// All that is needed to find an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    pub store: StoreName,
    pub dataset: DatasetId,
    pub id: ObjectId,
}

/// A partition's place in an object.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub object: ObjectId,
    pub offset: u64,
    pub content: Content,
    /// Only then does it count as a copy.
    pub is_confirmed: bool,
}

/// A copy in a store.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredLocation {
    pub object: ObjectKey,
    pub written_by: HostId,
    pub index: u32,
    pub total: u32,
    pub offset: u64,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StoreOperation {
    Write,
    Read,
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoreFailure {
    pub operation: StoreOperation,
    pub error: String,
    pub since: Time,
    pub in_a_row: u32,
    pub retry_at: Time,
}
