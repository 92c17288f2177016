//! A partition's copies, and where to fetch them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AttemptId, Checksum, DatasetId};

/// A partition's bytes on one executor.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct PartitionCopy {
    /// Plain text, so that an entry with a bad id can be rejected alone.
    pub dataset: String,
    pub index: u32,
    /// The partitions that the dataset has when complete.
    #[serde(default)]
    pub total: u32,
    /// The attempt that wrote it; null in a reported dataset.
    pub version: Option<AttemptId>,
    /// Required in `stored` and `inventory`.
    pub bytes: Option<u64>,
    pub sha256: Option<Checksum>,
}

/// A copy and where to fetch it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Source {
    pub dataset: DatasetId,
    pub index: u32,
    pub total: u32,
    #[schema(required)]
    pub version: Option<AttemptId>,
    pub bytes: u64,
    #[schema(required)]
    pub sha256: Option<Checksum>,
    /// The whole address of the bytes.
    pub url: String,
    /// The bearer token for `url`.
    pub key: String,
    /// Where else the same bytes are, should `url` fail.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_holders: Vec<OtherHolder>,
    /// A faster way to the same bytes than `url`, which then leads through the server.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presigned: Option<Presigned>,
    /// Of an input, the stage that made it.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// Of an input that its own job made, the item of that task.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    /// If it has parts, where they are among its bytes.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<crate::PartLayout>,
    /// Of an input with mode `part`, the number of the one part to read.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part: Option<u32>,
    /// With one, speak TLS to `url` whatever its scheme, and accept only the certificate that has this SHA-256.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Checksum>,
}

/// An object in a store that has the bytes of a source, perhaps among others.
#[cfg(feature = "latest")]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Presigned {
    /// Ask for a range of it, and send no bearer token.
    pub url: String,
    /// Where the source's bytes begin.
    pub offset: u64,
}

/// A further place that has the bytes of a source.
#[cfg(feature = "latest")]
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct OtherHolder {
    pub url: String,
    pub key: String,
    /// As that of a source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Checksum>,
}

impl Source {
    /// The same copy at each of its holders, the best first.
    #[cfg(feature = "latest")]
    pub fn at_each_holder(mut self) -> Vec<Self> {
        let others = std::mem::take(&mut self.other_holders).into_iter();
        let direct = self.presigned.is_some().then(|| self.clone());
        self.presigned = None;
        let others = others.map(|OtherHolder { url, key, fingerprint }| Self {
            url,
            key,
            fingerprint,
            ..self.clone()
        });
        direct.into_iter().chain([self.clone()]).chain(others).collect()
    }

    /// The length of what its task has written to standard output.
    #[cfg(feature = "latest")]
    pub fn output_bytes(&self) -> u64 {
        self.parts.map_or(self.bytes, |parts| parts.output_bytes)
    }

    pub fn copy(&self) -> PartitionCopy {
        let Self { index, total, version, bytes, sha256, .. } = *self;
        PartitionCopy { dataset: self.dataset.to_string(), index, total, version, bytes: Some(bytes), sha256 }
    }
}
