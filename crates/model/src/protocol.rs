//! The executor protocol: registration and the sync. Unknown fields are ignored both ways.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{AttemptId, Checksum, DatasetId, ExecutorId, Faults, JobId, Problem, check_name, limits, text};

/// An executor introduces itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(examples(json!({ "group": "default", "slots": 4 })))]
pub struct Registration {
    /// The group to join.
    pub group: String,
    /// How many tasks it runs at a time.
    #[schema(minimum = 1, maximum = 10_000)]
    pub slots: u32,
    /// For people; made up if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its machine, by which executors can be drained together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Where it serves its copies. Without it they cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_url: Option<String>,
    /// With `copy` it receives hand-offs, and with `ahead` tasks before their turn. With `batch` it serves many small
    /// partitions in one answer, and with `logs` the logs of running tasks. With `upload` it sends partitions to
    /// presigned URLs. Only with `files`, `exit_codes` and `workers` does it get tasks that have `files`,
    /// `ok_exit_codes` and `worker`. Likewise with `resources` for those that have `resources`, and with `parts` for
    /// those that write or read parts. Only with `engines` can it join a group that has an `engine`. With `push`
    /// it sends its output to the store if nobody can reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Vec<String>>,
    /// Its `memory`, and the count of anything else that it has besides slots.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<crate::Resources>,
    /// How long it can stay from now on, if that is limited.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_ms: Option<u64>,
}

impl Registration {
    /// The capability of an executor that acts on `copy` orders.
    pub const COPY: &str = "copy";

    pub fn check(&self) -> Result<(), Problem> {
        let mut faults = Faults::default();
        faults.check("group", check_name(&self.group, limits::NAME_BYTES));
        if !(1..=limits::SLOTS).contains(&self.slots) {
            faults.add("slots", format!("must be a whole number from 1 to {}", limits::SLOTS));
        }
        #[cfg(feature = "latest")]
        if self.resources.as_ref().is_some_and(|all| all.iter().count() > limits::RESOURCES) {
            faults.add("resources", format!("must name at most {} resources", limits::RESOURCES));
        }
        #[cfg(feature = "latest")]
        if self.time_limit_ms > Some(crate::Duration::MAX.as_millis()) {
            faults.add("time_limit_ms", format!("must be at most {}", crate::Duration::MAX.as_millis()));
        }
        faults.label("name", self.name.as_deref());
        faults.label("host", self.host.as_deref());
        self.data_url.iter().for_each(|url| faults.base_url("data_url", url));
        faults.into_result()
    }
}

/// The answer to a registration.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Registered {
    pub id: ExecutorId,
    /// Syncs for this executor only.
    pub token: String,
    /// Callers present it as a bearer token to fetch this executor's copies.
    pub data_key: String,
    /// The longest that a sync parks. Six of these without a sync and the executor is lost.
    pub heartbeat_interval_ms: u64,
    /// It is to run one worker of this, and gets no attempts.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<crate::EngineSpec>,
    /// Nobody can reach it, so it is to send each task's output with `PUT /attempts/{id}/output`, and keep none.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pushes_output: bool,
}

/// An attempt's output that has arrived in the store. It counts once the attempt's result names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct PushedOutput {
    pub object: uuid::Uuid,
    /// Of the bytes that arrived.
    pub sha256: Checksum,
}

/// One numbered snapshot of an executor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(examples(json!({
    "seq": 17, "wait_ms": 5000, "running": [],
    "finished": [{ "attempt": "019b5673-2f40-7000-8000-000000000001", "outcome": "succeeded", "output": { "bytes": 12 } }]
})))]
pub struct SyncRequest {
    /// Starts at 1 and grows. A sync older than the newest applied changes nothing.
    #[schema(minimum = 1)]
    pub seq: u64,
    /// How long to park if there is neither news nor an order.
    #[serde(default)]
    pub wait_ms: u64,
    /// Every attempt that it has begun and not finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<AttemptId>,
    /// Repeat these, `stored`, `removed` and `copy_failed` until a sync that carried them is answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finished: Vec<FinishedAttempt>,
    /// When present, everything held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Vec<PartitionCopy>>,
    /// Copies that it has gained, other than its tasks' output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored: Vec<PartitionCopy>,
    /// Copies that it has deleted or lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<PartitionCopy>,
    /// Hand-offs that it could not fetch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copy_failed: Vec<PartitionCopy>,
    /// What it may still write, beyond any reserve of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_free_bytes: Option<u64>,
    /// Asks to be drained, and says how long it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaving_in_ms: Option<u64>,
    /// Every attempt that was sent `ahead`, and that it has not begun.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued: Vec<AttemptId>,
    /// Recalled attempts that it has not begun, and never will. Repeat them like `finished`.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub returned: Vec<AttemptId>,
    /// What it does besides attempts. Every sync repeats it.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_work: Option<crate::OwnWork>,
}

impl SyncRequest {
    /// Whether it is answered at once instead of being parked.
    pub fn has_news(&self) -> bool {
        let changes = self.finished.len() + self.stored.len() + self.removed.len() + self.copy_failed.len();
        #[cfg(feature = "latest")]
        let changes = changes + self.returned.len();
        changes > 0 || self.inventory.is_some()
    }

    /// How many entries its lists have together.
    pub fn entries(&self) -> usize {
        self.lists().map(|(_, length, _)| length).sum()
    }

    /// The name, length and limit of each list.
    fn lists(&self) -> impl Iterator<Item = (&'static str, usize, usize)> {
        use limits::{ATTEMPTS_PER_SYNC, COPIES_PER_SYNC};
        [
            ("running", self.running.len(), ATTEMPTS_PER_SYNC),
            ("finished", self.finished.len(), ATTEMPTS_PER_SYNC),
            ("inventory", self.inventory.as_ref().map_or(0, Vec::len), COPIES_PER_SYNC),
            ("stored", self.stored.len(), COPIES_PER_SYNC),
            ("removed", self.removed.len(), COPIES_PER_SYNC),
            ("copy_failed", self.copy_failed.len(), COPIES_PER_SYNC),
            #[cfg(feature = "latest")]
            ("queued", self.queued.len(), ATTEMPTS_PER_SYNC),
            #[cfg(feature = "latest")]
            ("returned", self.returned.len(), ATTEMPTS_PER_SYNC),
        ]
        .into_iter()
    }

    /// Makes it safe to store, so that one executor cannot fail the batch that it joins.
    pub fn sanitize(&mut self) -> Result<(), Problem> {
        let mut faults = Faults::default();
        if self.seq == 0 || i64::try_from(self.seq).is_err() {
            faults.add("seq", format!("must be a whole number from 1 to {}", i64::MAX));
        }
        for (field, length, limit) in self.lists() {
            if length > limit {
                faults.add(field, format!("must list at most {limit} entries"));
            }
        }
        faults.into_result()?;
        for finished in &mut self.finished {
            finished.error = finished.error.take().map(|error| text::clean_head(&error, limits::ERROR_BYTES));
            finished.log = finished.log.take().map(|log| crate::Log::read(&log).kept());
        }
        #[cfg(feature = "latest")]
        for reason in
            self.own_work.iter_mut().flat_map(|it| [&mut it.kept_because, &mut it.not_yet]).flatten()
        {
            *reason = text::clean_head(reason.trim_end_matches('.'), limits::ERROR_BYTES);
        }
        Ok(())
    }
}

/// The result of an attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct FinishedAttempt {
    pub attempt: AttemptId,
    pub outcome: ReportedOutcome,
    /// Required with `succeeded` if the task was given an `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// Why it did not succeed, in one line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Its standard error. The start and the end of a long one are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// With `input_lost`, what could not be fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_input: Option<PartitionCopy>,
    /// With `failed`: the cause may lie with this executor, so another is to try before the failure counts.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub try_elsewhere: bool,
    /// How long it took. Tasks are only sent ahead once some are known to be short.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran_ms: Option<u64>,
    /// With `failed`, what it had written to standard output.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_output: Option<FailedOutput>,
    /// The most memory that its processes had at a time.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_memory_bytes: Option<u64>,
    /// The processor time of its processes.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_ms: Option<u64>,
    /// From an executor that pushes its output, the `object` that it was told of.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<uuid::Uuid>,
}

/// The start of a failed attempt's standard output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct FailedOutput {
    /// The first 64 KiB are kept.
    pub base64: String,
    /// The length of the whole.
    pub bytes: u64,
}

impl FailedOutput {
    pub fn new(start: &[u8], bytes: u64) -> Self {
        Self { base64: BASE64_STANDARD.encode(&start[..start.len().min(limits::FAILED_OUTPUT_BYTES)]), bytes }
    }

    /// What is kept, and the length of the whole. `None` if it is malformed.
    pub fn kept(&self) -> Option<(Vec<u8>, u64)> {
        let mut start = BASE64_STANDARD.decode(&self.base64).ok()?;
        let bytes = self.bytes.clamp(start.len() as u64, limits::PARTITION_BYTES);
        start.truncate(limits::FAILED_OUTPUT_BYTES);
        Some((start, bytes))
    }
}

impl FinishedAttempt {
    pub fn new(attempt: AttemptId, outcome: ReportedOutcome) -> Self {
        Self {
            attempt,
            outcome,
            output: None,
            error: None,
            log: None,
            lost_input: None,
            #[cfg(feature = "latest")]
            try_elsewhere: false,
            #[cfg(feature = "latest")]
            ran_ms: None,
            #[cfg(feature = "latest")]
            failed_output: None,
            #[cfg(feature = "latest")]
            peak_memory_bytes: None,
            #[cfg(feature = "latest")]
            cpu_ms: None,
            #[cfg(feature = "latest")]
            object: None,
        }
    }
}

wire_enum! {
    /// How an executor says that an attempt ended.
    ReportedOutcome {
        Succeeded = "succeeded",
        Failed = "failed",
        Interrupted = "interrupted",
        InputLost = "input_lost",
    }
}

/// The partition that an attempt wrote.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Output {
    pub bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Checksum>,
    /// If it has parts, where they are among those bytes.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<crate::PartLayout>,
}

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
}

impl Source {
    /// The same copy at each of its holders, the best first.
    #[cfg(feature = "latest")]
    pub fn at_each_holder(mut self) -> Vec<Self> {
        let others = std::mem::take(&mut self.other_holders).into_iter();
        let direct = self.presigned.is_some().then(|| self.clone());
        self.presigned = None;
        let others = others.map(|OtherHolder { url, key }| Self { url, key, ..self.clone() });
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

/// What an executor is to do. Derived from state each time, so a lost answer heals by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct SyncAnswer {
    pub state: SyncState,
    /// Attempts to begin. One is sent again until a sync lists it.
    pub start: Vec<Assignment>,
    /// Attempts to end, whose result no longer counts.
    pub cancel: Vec<AttemptId>,
    /// Report each as `removed`, even if it was not there.
    pub delete: Vec<PartitionCopy>,
    /// Fetch and verify each, then report it as `stored` or `copy_failed`.
    pub copy: Vec<Source>,
    /// Entries of this sync's reports that were not accepted.
    pub rejected: Vec<RejectedCopy>,
    /// Whether the next sync should have an `inventory`.
    pub send_inventory: bool,
    /// Attempts to keep in this order. When an attempt succeeds, begin the next of the same job and stage in its place.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ahead: Vec<Assignment>,
    /// Report each as `returned` unless it has begun, even if it never arrived.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recall: Vec<AttemptId>,
    /// For one that sends `own_work`: its drain was asked for, and is forced at a deadline. The keeper's own drains
    /// can wait.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_drain_urgent: bool,
}

wire_enum! {
    /// What an executor is told about itself. `stopping` means exit now.
    SyncState {
        Active = "active",
        Draining = "draining",
        Stopping = "stopping",
    }
}

/// An attempt to run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub job: JobId,
    pub stage: String,
    /// The task's place in its stage, from 0.
    pub index: u32,
    /// Null unless the stage has `items`, or reads `each` partition of one that has.
    #[schema(required)]
    pub item: Option<String>,
    /// With its placeholders replaced.
    #[schema(required)]
    pub command: Option<Vec<String>>,
    /// To add to the executor's own environment.
    pub env: BTreeMap<String, String>,
    /// Where to run; null for a scratch directory.
    #[schema(required)]
    pub cwd: Option<String>,
    /// The stage's `payload`, as it was submitted.
    #[schema(required)]
    pub payload: Option<Value>,
    /// After this long, end it and report `failed`.
    #[schema(required)]
    pub timeout_ms: Option<u64>,
    /// If true, `GET /attempts/{id}/inputs` lists them.
    pub has_inputs: bool,
    /// The partition to write, whose version is `attempt`; null if none is kept.
    #[schema(required)]
    pub output: Option<OutputTarget>,
    /// Exit codes that are a success, besides 0.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ok_exit_codes: Vec<u32>,
    /// A tar archive to unpack for it. `GET /datasets/{id}/source` says where that is.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<DatasetId>,
    /// Its command speaks the worker protocol, and is kept for the next task.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worker: bool,
    /// What it may use, if its stage says. The server never gives an executor more than it has.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<crate::Resources>,
    /// The numbered parts that its output is to have.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
}

/// A stage's `parts`, `partition_by` and `separator`.
#[cfg(feature = "latest")]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Split {
    pub parts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
}

/// The partition that an attempt is to write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct OutputTarget {
    pub dataset: DatasetId,
    pub index: u32,
    /// The partitions that the dataset has when complete.
    pub total: u32,
}

/// An entry of a report that was not accepted. The rest of the sync holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct RejectedCopy {
    pub dataset: String,
    pub index: u32,
    pub reason: String,
}
