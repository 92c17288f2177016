//! Object stores as groups name them, and datasets that are uploaded to one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use utoipa::ToSchema;

use crate::{DatasetId, Document, Faults, Lifetime, check_name, limits};

/// Names one of the server's object stores. It is held in place, so that a policy can be `Copy`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct StoreName([u8; limits::NAME_BYTES]);

impl StoreName {
    /// The store in every server's data directory.
    pub const LOCAL: Self = Self::padded("local");

    const fn padded(name: &str) -> Self {
        let mut bytes = [0; limits::NAME_BYTES];
        bytes.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
        Self(bytes)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("a name is ASCII").trim_end_matches('\0')
    }
}

impl FromStr for StoreName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        check_name(text, limits::NAME_BYTES).map(|()| Self::padded(text))
    }
}

impl fmt::Display for StoreName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

impl fmt::Debug for StoreName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

text_column!(StoreName);
text_schema!(StoreName, format = "store-name", example = "local", "Names one of the server's object stores.");

wire_enum! {
    /// When a group's data goes to its store.
    StoreWhen {
        /// When its last holder would otherwise stay for it, or has no peer to hand it to.
        Idle = "idle",
        /// Every result too, before its job succeeds.
        Always = "always",
    }
}

/// A dataset whose partitions are to be uploaded.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "group": "default", "id": "photos", "total": 2, "ttl": "1d" })))]
pub struct DatasetSpec {
    /// It must have a store.
    pub group: String,
    /// Made up if left out. An id is used only once.
    pub id: Option<DatasetId>,
    /// The partitions it has when complete.
    #[schema(minimum = 1, maximum = 10_000_000)]
    pub total: u32,
    /// How long it stays once it is complete. By default that is the group's `reported_ttl`.
    pub ttl: Option<Lifetime>,
}

impl DatasetSpec {
    pub fn new(group: impl Into<String>, total: u32) -> Self {
        Self { group: group.into(), id: None, total, ttl: None }
    }
}

impl Document for DatasetSpec {
    fn check(&self, faults: &mut Faults) {
        faults.check("group", check_name(&self.group, limits::NAME_BYTES));
        faults.positive("ttl", self.ttl.and_then(Lifetime::duration));
        if self.id.as_ref().is_some_and(DatasetId::is_reserved) {
            let prefix = DatasetId::RESERVED_PREFIX;
            faults.add("id", format!("must not start with {prefix}, which is kept for the output of stages"));
        }
    }
}
