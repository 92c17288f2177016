//! The rows of datasets, holds and copies.

use serde::{Deserialize, Serialize};

use slackwater_model::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DatasetRecord {
    pub id: DatasetId,
    pub job: Option<JobId>,
    pub stage: Option<String>,
    /// A later stage of its job reads it.
    pub is_intermediate: bool,
    /// Its `total` may still grow.
    pub is_open: bool,
    /// As of its job's last end.
    pub is_partial: bool,
    pub state: DatasetState,
    pub total: u32,
    pub registered: u32,
    pub released: u32,
    pub stored: u32,
    pub bytes: u64,
    /// So many of those are not standard output.
    #[serde(default)]
    pub part_bytes: u64,
    /// The numbered parts of each partition.
    pub parts: Option<u32>,
    pub created_at: Time,
    /// On a reported dataset that is still filling, the end of its `completion_timeout`.
    pub expires_at: Option<Time>,
    /// Takes the place of the job's or the group's, once the dataset starts to age.
    pub ttl: Option<Lifetime>,
    /// On a live dataset, a release that is pending.
    pub release_reason: Option<ReleaseReason>,
    pub release_detail: Option<String>,
    pub released_at: Option<Time>,
}

impl DatasetRecord {
    pub fn new(id: DatasetId, total: u32, created_at: Time) -> Self {
        Self {
            id,
            job: None,
            stage: None,
            is_intermediate: false,
            is_open: false,
            is_partial: false,
            state: DatasetState::Filling,
            total,
            registered: 0,
            released: 0,
            stored: 0,
            bytes: 0,
            part_bytes: 0,
            parts: None,
            created_at,
            expires_at: None,
            ttl: None,
            release_reason: None,
            release_detail: None,
            released_at: None,
        }
    }
}

/// What decides when a dataset goes.
#[derive(Clone, Copy, Debug)]
pub struct Lifespan {
    pub state: DatasetState,
    pub is_intermediate: bool,
    pub expires_at: Option<Time>,
    pub own_ttl: Option<Lifetime>,
    pub release_reason: Option<ReleaseReason>,
    /// Of its job, with how long that keeps data.
    pub job: Option<(JobState, Lifetime)>,
}

impl Lifespan {
    pub fn retention(self) -> Option<Retention> {
        let (mut expires_at, mut ttl) = (None, None);
        let rule = match (self.release_reason, self.job) {
            _ if !self.state.is_live() => return None,
            (Some(ReleaseReason::Requested), _) => RetentionRule::Requested,
            (Some(_), _) => RetentionRule::Due,
            (None, Some((JobState::Running, _))) if self.is_intermediate && self.own_ttl.is_none() => {
                RetentionRule::Consumption
            }
            (None, Some((JobState::Running, of_job))) => {
                ttl = self.own_ttl.unwrap_or(of_job).duration();
                ttl.map_or(RetentionRule::Release, |_| RetentionRule::JobEnd)
            }
            (None, job) => {
                expires_at = self.expires_at;
                match expires_at {
                    None => RetentionRule::Release,
                    Some(_) if job.is_none() && self.state == DatasetState::Filling => {
                        RetentionRule::Completion
                    }
                    Some(_) => RetentionRule::Expiry,
                }
            }
        };
        Some(Retention { rule, expires_at, ttl })
    }
}

pub type PartitionKey = (DatasetId, u32);

/// The release of a single partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum PartitionRelease {
    Pending,
    Done,
}

/// That of `count` partitions in a row. Only those that are done share a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleasedRun {
    pub state: PartitionRelease,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldRecord {
    pub dataset: DatasetId,
    pub hold: Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum ReleaseReason {
    Requested,
    Consumed,
    Expired,
    Corrupted,
    Incomplete,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CopyKey {
    pub dataset: DatasetId,
    pub index: u32,
    pub executor: ExecutorId,
}

impl CopyKey {
    pub fn new(dataset: &DatasetId, index: u32, executor: ExecutorId) -> Self {
        Self { dataset: dataset.clone(), index, executor }
    }

    pub fn partition(&self) -> PartitionKey {
        (self.dataset.clone(), self.index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyRecord {
    pub state: CopyState,
    pub content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum CopyState {
    Held,
    /// The executor is to fetch it from a draining peer.
    Incoming,
    /// Its partition was released, and the executor has yet to confirm that it is deleted.
    #[serde(rename = "doomed")]
    #[cfg_attr(feature = "sqlx", sqlx(rename = "doomed"))]
    Deleting,
}

/// What every copy of a partition contains.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub version: Option<AttemptId>,
    pub bytes: u64,
    pub sha256: Option<Checksum>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<PartLayout>,
}

impl Content {
    pub fn part_bytes(&self) -> u64 {
        self.parts.map_or(0, |parts| self.bytes - parts.output_bytes)
    }

    /// The partition that has it, as `key` opens it at `url`.
    pub fn at(self, (dataset, index): PartitionKey, total: u32, url: String, key: String) -> Source {
        let Self { version, bytes, sha256, parts } = self;
        Source {
            dataset,
            index,
            total,
            version,
            bytes,
            sha256,
            url,
            key,
            other_holders: Vec::new(),
            presigned: None,
            stage: None,
            item: None,
            parts,
            part: None,
            fingerprint: None,
        }
    }
}

/// A copy on an executor that can serve it.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub key: CopyKey,
    pub total: u32,
    pub content: Content,
    pub data_url: String,
    pub fingerprint: Option<Checksum>,
}
