//! The rows of jobs, stages, tasks and attempts.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Capability, FailedOn, Trace, Wait};
use slackwater_model::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub name: Option<String>,
    pub state: JobState,
    pub error: Option<String>,
    pub priority: i32,
    pub max_running: Option<u32>,
    pub on_failure: OnFailure,
    pub result_ttl: Option<Lifetime>,
    pub idempotency_key: Option<String>,
    /// Of the spec, to tell a retry from another job under the same key.
    pub fingerprint: Option<Checksum>,
    pub created_at: Time,
    pub retried_at: Option<Time>,
    pub finished_at: Option<Time>,
    /// Since when only a lack of disk has kept it from running.
    pub short_of_disk_since: Option<Time>,
    /// When it is cancelled at the latest. Until then it starts nothing, and its running tasks may finish.
    pub cancel_at: Option<Time>,
    pub submitted: Submitted,
}

impl JobRecord {
    /// The first release noted none.
    pub fn owner(&self) -> &str {
        self.submitted.by.as_deref().unwrap_or_default()
    }
}

/// Who submitted a job and for what, and with which of the settings that can be changed later.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Submitted {
    pub by: Option<String>,
    pub priority: i32,
    pub max_running: Option<u32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageRecord {
    pub job: JobId,
    pub position: u32,
    pub definition: Arc<StageDefinition>,
    pub progress: StageProgress,
}

/// A stage's spec with its defaults filled in and its inputs resolved. Its items are kept apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageDefinition {
    pub name: String,
    pub has_items: bool,
    pub command: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<String>,
    pub payload: Option<Payload>,
    /// At most this much is sent with one of its tasks.
    #[serde(default)]
    pub task_bytes: usize,
    pub timeout: Option<Duration>,
    pub max_attempts: u32,
    pub inputs: Vec<StageInput>,
    pub dataset: Option<DatasetId>,
    #[serde(default)]
    pub item_form: ItemForm,
    /// Only if it was submitted open.
    #[serde(default)]
    pub open_timeout: Option<Duration>,
    /// The position of the open stage that has a task for each of its own, which may be itself.
    #[serde(default)]
    pub grows_with: Option<u32>,
    /// The position of the earlier stage whose items its tasks have.
    #[serde(default)]
    pub items_from: Option<u32>,
    #[serde(default)]
    pub tolerate: Option<Tolerance>,
    #[serde(default)]
    pub ok_exit_codes: Vec<u32>,
    #[serde(default)]
    pub files: Option<DatasetId>,
    #[serde(default)]
    pub has_workers: bool,
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// Its command shows that it writes files. A script may write them without that.
    #[serde(default)]
    pub mentions_outputs: bool,
    /// Counts the changes to its job's stages up to this one.
    #[serde(default)]
    pub number: u32,
    /// Those that it has replaced, oldest first. They have none of their own.
    #[serde(default)]
    pub earlier: Vec<Arc<StageDefinition>>,
}

impl StageDefinition {
    /// The stage that has its tasks' items, if it is at `position` itself.
    pub fn items_at(&self, position: u32) -> Option<u32> {
        self.has_items.then_some(position).or(self.items_from)
    }

    /// The earlier one that held after `number` changes to its job, unless that is this one.
    pub fn replaced_as_of(&self, number: u32) -> Option<&Arc<Self>> {
        self.earlier.iter().rfind(|earlier| earlier.number <= number && number < self.number)
    }

    pub fn as_of(&self, number: u32) -> &Self {
        self.replaced_as_of(number).map_or(self, |earlier| earlier)
    }

    /// The datasets that it reads, and that its job does not make.
    pub fn outside_inputs(&self) -> impl Iterator<Item = &DatasetId> {
        self.inputs
            .iter()
            .filter(|input| input.stage.is_none())
            .map(|input| &input.dataset)
            .chain(&self.files)
    }

    pub fn all_inputs(&self) -> impl Iterator<Item = &DatasetId> {
        self.inputs.iter().map(|input| &input.dataset).chain(&self.files)
    }

    /// What an executor must be able to do, or it would run a task wrongly.
    pub fn needs(&self) -> impl Iterator<Item = Capability> {
        let codes = (!self.ok_exit_codes.is_empty()).then_some(Capability::ExitCodes);
        let workers = self.has_workers.then_some(Capability::Workers);
        let resources = (!self.resources.is_empty()).then_some(Capability::Resources);
        let parts = (self.split.is_some() || self.mentions_outputs).then_some(Capability::Parts);
        [codes, self.files.as_ref().map(|_| Capability::Files), workers, resources, parts]
            .into_iter()
            .flatten()
    }

    /// The positions of the stages of which each task reads its own partition.
    pub fn feeders(&self) -> impl Iterator<Item = u32> {
        self.inputs.iter().filter(|input| input.mode == InputMode::Each).filter_map(|input| input.stage)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageInput {
    pub dataset: DatasetId,
    /// The position of the stage that makes it, if that is in the same job.
    pub stage: Option<u32>,
    /// At the time of submission. An open stage's grows.
    pub total: u32,
    pub mode: InputMode,
    /// The name of the stage that makes it, in whichever job.
    #[serde(default)]
    pub maker: Option<String>,
    /// The position of the stage that has an item for each of its partitions.
    #[serde(default)]
    pub items_at: Option<u32>,
    /// It is another job's partial result.
    #[serde(default)]
    pub is_partial: bool,
}

/// How far a stage is. Every task below `cursor` has been started, sent ahead or skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StageProgress {
    pub total: u32,
    pub cursor: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub skipped: u32,
    /// It reads all of a stage that failed, so none of its remaining tasks can run.
    pub is_blocked: bool,
    pub last_started_at: Option<Time>,
    pub ready_at: Option<Time>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    pub wait: Option<Wait>,
    /// Its `total` may still grow.
    pub is_open: bool,
    /// From when its `open_timeout` counts.
    pub news_at: Option<Time>,
    /// When it last gained a ready task after having none.
    pub refilled_at: Option<Time>,
    /// A digest of which partitions its tasks have had to do without; 0 for none.
    pub gaps_read: u64,
    pub is_partial: bool,
}

/// What readers call a stage's tasks that neither run nor have ended.
pub fn state_of_waiting_tasks(job: JobState, is_blocked: bool) -> TaskState {
    if is_blocked || job != JobState::Running { TaskState::Cancelled } else { TaskState::Queued }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskKey {
    pub job: JobId,
    pub stage: u32,
    pub index: u32,
}

/// A task that is out of its stage's order: passed over or waiting to run again, sent ahead, failed or skipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum TaskRecord {
    Requeued {
        tries: Tries,
        not_before: Time,
    },
    /// It could not fetch this partition, and waits to learn whether the holder still has it.
    AwaitingHolder {
        tries: Tries,
        holder: ExecutorId,
        dataset: DatasetId,
        index: u32,
    },
    SentAhead(SentAhead),
    Failed {
        error: String,
        /// Its last attempt did.
        #[serde(default)]
        has_timed_out: bool,
    },
    /// Unless a retry asked for it, the task whose output it reads has none.
    Skipped {
        #[serde(default)]
        by_request: bool,
    },
}

impl TaskRecord {
    pub const SKIPPED_BY_REQUEST: Self = Self::Skipped { by_request: true };
}

/// A task that waits on an executor, to take the slot of another of its stage. It has never failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentAhead {
    /// The one that it will be.
    pub attempt: AttemptId,
    pub executor: ExecutorId,
    /// When it was sent, or else when it was recalled.
    pub since: Time,
    pub is_recalled: bool,
    #[serde(default)]
    pub definition: u32,
}

/// What a task has used up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tries {
    pub failures: u32,
    pub interruptions: u32,
    #[serde(default, skip_serializing_if = "FailedOn::is_empty")]
    pub failed_on: FailedOn,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenAttempt {
    pub id: AttemptId,
    pub executor: ExecutorId,
    pub task: TaskKey,
    pub tries: Tries,
    pub started_at: Time,
    /// `started_at`, moved forward by every outage since.
    pub charged_from: Time,
    pub definition: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClosedAttempt {
    pub attempt: OpenAttempt,
    pub outcome: AttemptOutcome,
    #[serde(skip)]
    pub error: Option<String>,
    /// `None` if its executor has sent none.
    #[serde(skip)]
    pub log: Option<String>,
    /// The start of a failed one's standard output, and the length of the whole.
    #[serde(skip)]
    pub output: Option<(Vec<u8>, u64)>,
    #[serde(skip)]
    pub peak_memory_bytes: Option<u64>,
    #[serde(skip)]
    pub cpu_ms: Option<u64>,
}

impl ClosedAttempt {
    /// One of which its executor has said nothing.
    pub fn new(attempt: OpenAttempt, outcome: AttemptOutcome, error: Option<String>) -> Self {
        Self { attempt, outcome, error, log: None, output: None, peak_memory_bytes: None, cpu_ms: None }
    }
}

/// What an executor says of an attempt that the server has closed already, as by a cancel.
#[derive(Clone, Debug, PartialEq)]
pub struct LateReport {
    pub attempt: AttemptId,
    pub executor: ExecutorId,
    /// If it had failed by itself.
    pub error: Option<String>,
    pub log: String,
}
