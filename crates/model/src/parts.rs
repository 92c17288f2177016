//! The parts of a partition: files that its task wrote, or its share of each part of a shuffle.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::limits;

/// How a partition that has parts is laid out. It begins with its task's standard output, and ends with an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct PartLayout {
    /// The length of the standard output.
    pub output_bytes: u64,
    /// The first four bytes of the SHA-256 of that, as a big-endian number.
    #[schema(format = Int64)]
    pub output_digest: u32,
    /// How many parts there are.
    pub count: u32,
    /// The length of their names at the end of the index; 0 if they are numbered.
    pub names_bytes: u32,
}

impl PartLayout {
    /// Of one part's entry in the index.
    pub const ENTRY_BYTES: u64 = 24;

    pub fn new(output_bytes: u64, output_digest: u32, count: u32, names_bytes: u32) -> Self {
        Self { output_bytes, output_digest, count, names_bytes }
    }

    pub fn index_bytes(self) -> u64 {
        u64::from(self.count) * Self::ENTRY_BYTES + u64::from(self.names_bytes)
    }

    /// How many there are, if they are numbered.
    pub fn numbered(self) -> Option<u32> {
        (self.names_bytes == 0).then_some(self.count)
    }

    /// Whether a partition of this size can have it.
    pub fn fits(self, bytes: u64) -> bool {
        (1..=limits::PARTS_PER_PARTITION).contains(&self.count)
            && self.names_bytes as usize <= (self.count as usize + 4) * (limits::PART_NAME_BYTES + 1)
            && self.output_bytes.saturating_add(self.index_bytes()) <= bytes
    }
}

/// One part of a partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Part {
    /// Its place among the parts, from 0.
    pub number: u32,
    /// Its path below the task's `$SLACKWATER_OUTPUTS`, or else its number.
    pub name: String,
    pub bytes: u64,
    pub is_executable: bool,
}

/// All parts of one partition, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct PartList {
    pub items: Vec<Part>,
}

/// A name that passes can be joined to a folder without leaving it.
#[doc(hidden)]
pub fn check_part_name(name: &str) -> Result<(), String> {
    if name.len() > limits::PART_NAME_BYTES {
        Err(format!("is longer than {} bytes", limits::PART_NAME_BYTES))
    } else if name.split('/').any(|step| matches!(step, "" | "." | "..") || step.contains('\0')) {
        Err("is not a path below its folder".to_owned())
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_never_leaves_its_folder() {
        for name in ["", "/etc/passwd", "../a", "a/../../b", "a//b", "a/", ".", "a\0", &"x".repeat(1025)] {
            assert!(super::check_part_name(name).is_err(), "{name:?}");
        }
        for name in ["a", "a/b.png", "..a", ".hidden", "a b\n\\é"] {
            assert_eq!(super::check_part_name(name), Ok(()));
        }
    }
}
