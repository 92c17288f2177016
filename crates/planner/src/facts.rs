//! What one owner of a group's state tells the others. It returns them, and the ledger passes them on.

use std::ops::AddAssign;

use slackwater_model::{AttemptOutcome, DatasetId, ExecutorId, JobId, Lifetime, Time};
use slackwater_records::{
    ClosedAttempt, Content, CopyKey, DatasetRecord, LateReport, MetricEvent, NewEvent, ObjectId, OpenAttempt,
    PartitionKey,
};

/// The actor of events that the control plane causes by itself.
pub const KEEPER: &str = "keeper";
/// The actor of events that an executor causes.
pub const EXECUTOR: &str = "executor";

#[derive(Debug)]
pub enum Fact {
    Event(Box<NewEvent>),
    Metric(MetricEvent),
    /// There is something for a round to do at this time.
    Due(Time),

    // From the fleet.
    /// Something about an executor that the keeper goes by, and for which there is no event.
    ExecutorChanged,
    /// It is out of service, which ends its attempts with `outcome`.
    ExecutorRemoved {
        id: ExecutorId,
        outcome: AttemptOutcome,
        why: String,
    },
    /// It has sent an inventory that it was asked for.
    InventoryReceived(ExecutorId),
    /// There is a new verdict on its `data_url`.
    DataChecked(ExecutorId),

    // From the jobs.
    AttemptOpened(ExecutorId),
    AttemptClosed(Box<ClosedAttempt>),
    /// Follows its `AttemptClosed`. What becomes of the task depends on how its executor stands.
    AttemptFailed(Box<Failure>),
    ReportedLate(Box<LateReport>),
    /// It could not fetch an input from a holder that is sound.
    ReaderFailed {
        executor: ExecutorId,
        reason: String,
    },
    InputUnreadable(PartitionKey),
    /// The attempt could not fetch an input that only a store has.
    StoredInputUnreadable(Box<OpenAttempt>),
    /// A job that has ended read this dataset of another.
    InputUnused(DatasetId),
    OutputDefined(Box<DatasetRecord>),
    /// Its total, and whether that may grow further.
    OutputGrew(DatasetId, u32, bool),
    OutputWritten(CopyKey, Content),
    /// It is in this object, and on no executor.
    OutputPushed(ObjectId, Content),
    /// Whether the stages that read it are done with it.
    OutputConsumed(DatasetId, bool),
    /// The same for a single partition.
    PartitionConsumed(PartitionKey),
    /// Tasks will write to it again.
    OutputNeeded(DatasetId),
    PartitionNeeded(PartitionKey),
    /// It was made from an input that has changed since, and is to be written anew.
    OutputOutdated(DatasetId),
    /// Its job runs again.
    OutputRetried {
        dataset: DatasetId,
        keeps_releases: bool,
    },
    /// Its job has ended.
    OutputFinished {
        dataset: DatasetId,
        ttl: Lifetime,
        is_partial: bool,
    },

    // From the catalog.
    /// One that is not empty.
    CopyGained(CopyKey),
    /// It may have files that no longer count.
    CopyDisowned(ExecutorId),
    HandOffFailed(CopyKey),
    /// More of what this job made is in a store.
    OutputStored(JobId),
    /// Its last copy is gone, as `loss` says.
    PartitionLost {
        partition: PartitionKey,
        loss: String,
    },
    /// A dataset, or one of its partitions, goes whoever needs it.
    ReleaseForced(DatasetId, Option<u32>),
    /// Whether a pending release may begin depends on this job.
    ReleaseAwaits(JobId),
}

impl Fact {
    /// Whether the keeper should look, besides when a task or a copy has changed.
    pub fn needs_round(&self, now: Time) -> bool {
        match self {
            Self::Event(_) | Self::ExecutorChanged => true,
            Self::AttemptOpened(_) | Self::AttemptClosed(_) => true,
            Self::Due(at) => *at <= now,
            _ => false,
        }
    }
}

/// An attempt that ended in neither success nor a cancel.
#[derive(Debug)]
pub struct Failure {
    pub attempt: OpenAttempt,
    pub outcome: AttemptOutcome,
    pub reason: String,
    pub has_log: bool,
    /// Its executor said that the task should be tried elsewhere.
    pub try_elsewhere: bool,
}

impl From<NewEvent> for Fact {
    fn from(event: NewEvent) -> Self {
        Self::Event(Box::new(event))
    }
}

impl From<MetricEvent> for Fact {
    fn from(event: MetricEvent) -> Self {
        Self::Metric(event)
    }
}

/// In the order in which they happened.
#[derive(Debug, Default)]
#[must_use = "the other owners must hear of them"]
pub struct Facts(Vec<Fact>);

impl Facts {
    pub fn none() -> Self {
        Self::default()
    }

    pub fn of(fact: impl Into<Fact>) -> Self {
        Self(vec![fact.into()])
    }

    pub fn and(mut self, fact: impl Into<Fact>) -> Self {
        self.push(fact);
        self
    }

    pub fn then(mut self, later: Self) -> Self {
        self += later;
        self
    }

    pub fn push(&mut self, fact: impl Into<Fact>) {
        self.0.push(fact.into());
    }
}

impl AddAssign for Facts {
    fn add_assign(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }
}

impl FromIterator<Self> for Facts {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        Self(all.into_iter().flatten().collect())
    }
}

impl FromIterator<Fact> for Facts {
    fn from_iter<I: IntoIterator<Item = Fact>>(all: I) -> Self {
        Self(all.into_iter().collect())
    }
}

impl IntoIterator for Facts {
    type Item = Fact;
    type IntoIter = std::vec::IntoIter<Fact>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
