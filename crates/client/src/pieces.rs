//! Splitting an answer that has several partitions.

use bytes::Bytes;
use sha2::{Digest, Sha256};
use slackwater_model::Checksum;

/// The next partition, unless it is not the one that was expected.
pub(crate) fn take_checked(all: &mut Bytes, bytes: u64, sha256: Option<Checksum>) -> Option<Bytes> {
    let own = all.split_to(usize::try_from(bytes).ok().filter(|bytes| *bytes <= all.len())?);
    sha256.is_none_or(|sum| sum.0[..] == Sha256::digest(&own)[..]).then_some(own)
}
