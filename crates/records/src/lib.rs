//! A group's stored state, row by row: what the store loads, the planner changes and the store saves.
//! It is for the server alone, and may change with any version.

mod datasets;
mod demand;
mod events;
mod executors;
mod groups;
mod health;
mod jobs;
mod meter;
mod metrics;
mod objects;
mod sites;
mod traces;
mod usage;
mod views;
mod waits;

pub use datasets::*;
pub use demand::*;
pub use events::*;
pub use executors::*;
pub use groups::*;
pub use health::*;
pub use jobs::*;
pub use meter::*;
pub use metrics::*;
pub use objects::*;
use serde::{Deserialize, Serialize};
pub use sites::*;
pub use traces::*;
pub use usage::*;
pub use views::*;
pub use waits::*;

use slackwater_model::*;

/// Everything about a group that can still change.
#[derive(Clone, Debug, PartialEq)]
pub struct Records {
    pub group: GroupRecord,
    pub executors: Vec<ExecutorRecord>,
    pub attempts: Vec<OpenAttempt>,
    pub jobs: JobRecords,
    pub copies: Vec<(CopyKey, CopyRecord)>,
    pub released_partitions: Vec<(PartitionKey, ReleasedRun)>,
    pub holds: Vec<HoldRecord>,
    pub objects: Vec<ObjectRecord>,
    pub pieces: Vec<(PartitionKey, Piece)>,
}

impl Records {
    /// Those of a group that has nothing yet.
    pub fn new(group: GroupRecord) -> Self {
        Self {
            group,
            executors: Vec::new(),
            attempts: Vec::new(),
            jobs: JobRecords::default(),
            copies: Vec::new(),
            released_partitions: Vec::new(),
            holds: Vec::new(),
            objects: Vec::new(),
            pieces: Vec::new(),
        }
    }
}

/// Jobs with all that belongs to them. Stages are in order of position.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobRecords {
    pub jobs: Vec<JobRecord>,
    pub stages: Vec<StageRecord>,
    pub tasks: Vec<(TaskKey, TaskRecord)>,
    /// Their datasets, released or not. Among a group's [`Records`], every other unreleased one too.
    pub datasets: Vec<DatasetRecord>,
}

/// What one transaction changed, besides the group's own row. `None` deletes a row.
///
/// It is serialized for other replicas, without what is only history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub spec_changed: bool,
    /// It did more than note heartbeats and holds, so the keeper and other replicas should look.
    #[serde(skip)]
    pub needs_round: bool,
    pub executors: Vec<ExecutorRecord>,
    /// None of `executors` is new, or has changed in more than [`ExecutorRecord::with_activity_of`] takes.
    #[serde(skip)]
    pub is_only_activity: bool,
    pub opened: Vec<OpenAttempt>,
    pub closed: Vec<ClosedAttempt>,
    #[serde(skip)]
    pub late_reports: Vec<LateReport>,
    /// Open attempts whose `charged_from` moved, and so their timeout.
    pub postponed: Vec<OpenAttempt>,
    pub jobs: Vec<JobRecord>,
    pub new_stages: Vec<StageRecord>,
    /// Those whose definition has changed. They are not among `stages`.
    pub redefined_stages: Vec<StageRecord>,
    pub stages: Vec<(JobId, u32, StageProgress)>,
    pub tasks: Vec<(TaskKey, Option<TaskRecord>)>,
    pub datasets: Vec<DatasetRecord>,
    pub copies: Vec<(CopyKey, Option<CopyRecord>)>,
    pub released_partitions: Vec<(PartitionKey, Option<ReleasedRun>)>,
    pub holds: Vec<(HoldId, Option<HoldRecord>)>,
    pub objects: Vec<(ObjectId, Option<ObjectRecord>)>,
    pub pieces: Vec<(PartitionKey, Option<Piece>)>,
    #[serde(skip)]
    pub events: Vec<NewEvent>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
    #[serde(skip)]
    pub usage: UsageSums,
    #[serde(skip)]
    pub metrics: Vec<MetricEvent>,
}

impl Changes {
    pub fn rows(&self) -> usize {
        let attempts = self.opened.len() + self.closed.len() + self.late_reports.len() + self.postponed.len();
        let jobs = self.jobs.len()
            + self.new_stages.len()
            + self.redefined_stages.len()
            + self.stages.len()
            + self.tasks.len();
        let data =
            self.datasets.len() + self.copies.len() + self.released_partitions.len() + self.holds.len();
        self.executors.len() + attempts + jobs + data + self.objects.len() + self.pieces.len()
    }
}
