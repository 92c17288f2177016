//! Identifiers, each a type of its own.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::limits;

macro_rules! uuid_id {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self).map_err(|_| "must be a whole id, such as 019b5673-2f40-7000-8000-8e3c41d2a7f0".to_owned())
            }
        }
    };
}

uuid_id!(
    /// Names an executor. A higher id is a newer executor.
    ExecutorId
);
uuid_id!(
    /// Names a job.
    JobId
);
uuid_id!(
    /// Names one run of one task, and fences everything that the run reports.
    AttemptId
);
uuid_id!(
    /// Names a token without revealing it.
    TokenId
);

uuid_id!(
    /// Names a hold.
    HoldId
);
uuid_id!(
    /// Names a webhook.
    WebhookId
);
uuid_id!(
    /// Names one event on its way to one webhook. It is the same in every try.
    DeliveryId
);

/// Names a dataset. Always safe as one path segment, in a URL or on disk.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct DatasetId(Arc<str>);

impl DatasetId {
    /// Starts the id of every dataset that a stage makes.
    pub const RESERVED_PREFIX: &str = "sw-";

    pub fn of_stage(job: JobId, position: u32) -> Self {
        Self(format!("{}{job}-{position}", Self::RESERVED_PREFIX).into())
    }

    pub fn is_reserved(&self) -> bool {
        self.0.starts_with(Self::RESERVED_PREFIX)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for DatasetId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        check_name(text, limits::DATASET_ID_BYTES)?;
        Ok(Self(text.into()))
    }
}

impl fmt::Display for DatasetId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.0)
    }
}

text_column!(DatasetId);
text_schema!(DatasetId, format = "dataset-id", example = "shuffle-42", "Names a dataset.");

/// The rule for names that end up in URLs and file names: groups, stages and datasets.
pub fn check_name(name: &str, max_bytes: usize) -> Result<(), String> {
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if starts_well && is_plain && name.len() <= max_bytes {
        return Ok(());
    }
    Err(format!(
        "must be 1 to {max_bytes} ASCII letters, digits, `.`, `_` or `-`, starting with a letter or digit"
    ))
}

/// The SHA-256 of a partition, or of an executor's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Checksum(pub [u8; 32]);

impl FromStr for Checksum {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| "must be 64 hexadecimal digits")?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&hex::encode(self.0))
    }
}

text_column!(Checksum);
text_schema!(
    Checksum,
    format = "sha256",
    example = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    "A SHA-256 in hexadecimal."
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dataset_ids_cannot_leave_their_directory() {
        for id in ["", ".", "..", "/etc", "a/b", "a\\b", "a\0", "-rf", "a b", &"x".repeat(129)] {
            assert!(id.parse::<DatasetId>().is_err(), "{id:?}");
        }
        let made = DatasetId::of_stage(JobId(Uuid::max()), 63);
        assert_eq!(made.as_str().parse(), Ok(made));
    }
}
