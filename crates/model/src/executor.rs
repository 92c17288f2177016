//! Executors as the API shows them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DatasetId, Document, Duration, ExecutorId, Faults, Time, limits};

/// A process with slots for tasks. It is never restarted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Executor {
    pub id: ExecutorId,
    pub name: String,
    /// The machine that it says it is on.
    #[schema(required)]
    pub host: Option<String>,
    pub group: String,
    pub state: ExecutorState,
    pub origin: Origin,
    /// How many tasks it runs at a time.
    pub slots: u32,
    /// Its open attempts.
    pub running: u32,
    /// The copies on its disk.
    pub partitions: u64,
    /// The size of those copies.
    pub bytes: u64,
    pub created_at: Time,
    #[schema(required)]
    pub heartbeat_at: Option<Time>,
    /// Since when it has had no attempt; null while it has one.
    #[schema(required)]
    pub idle_since: Option<Time>,
    /// When its drain is forced.
    #[schema(required)]
    pub drain_deadline: Option<Time>,
    /// Why it is still there, or why it went, in words.
    pub explanation: String,
    /// Set from `stopping` on: `idle`, `drained`, `drain_timeout`, `replaced`, `over_maximum`, `stopped`,
    /// `heartbeat_expired`, `exited`, `boot_timeout`, `launch_failed` or `group_deleted`. New ones may appear.
    #[schema(required)]
    pub gone_reason: Option<String>,
    /// Why it is set aside: it keeps failing tasks that others complete, or its data cannot be fetched.
    #[cfg(feature = "latest")]
    pub problem: Option<String>,
    /// While it drains: `idle`, `operator`, `replaced`, `over_maximum` or `leaving`. Only the first two can be
    /// called off. New ones may appear.
    #[cfg(feature = "latest")]
    pub drain_cause: Option<String>,
    /// What it has last said of work that is no attempt, such as an engine's.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_work: Option<crate::OwnWork>,
    /// The one of its group's `pools` that launched it.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// What it has besides slots.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<crate::Resources>,
    /// What its open attempts take together, if any of them has `resources`.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<crate::Resources>,
    /// When its time limit runs out, if it has one. It is drained before that.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<Time>,
    /// Nobody can reach it, so it sends each task's output to the store.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pushes_output: bool,
    /// It has registered a certificate, so its partitions and logs are fetched over TLS.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub is_encrypted: bool,
}

#[cfg(feature = "latest")]
impl Executor {
    /// With attempts, and with work of its own.
    pub fn busy_slots(&self) -> u32 {
        self.used.as_ref().map_or(self.running, crate::Resources::slots)
            + self.own_work.as_ref().map_or(0, |work| work.busy_slots)
    }
}

wire_enum! {
    /// An executor only moves forward through these, except that a drain can be called off.
    ExecutorState {
        Booting = "booting",
        Active = "active",
        Draining = "draining",
        Stopping = "stopping",
        Gone = "gone",
    }
}

impl ExecutorState {
    /// Whether it has registered and may have attempts and data.
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Active | Self::Draining)
    }
}

wire_enum! {
    /// Who started an executor. The scale keeper only ever drains those it launched.
    Origin {
        Launched = "launched",
        External = "external",
    }
}

/// The terms of a drain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "timeout": "5min" })))]
pub struct DrainRequest {
    /// When to force it; the group's `drain_timeout` if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Document for DrainRequest {
    fn check(&self, faults: &mut Faults) {
        faults.positive("timeout", self.timeout);
    }
}

/// Executors to drain together, so that none is handed another's data. Give `host` or `executors`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "host": "node-7", "timeout": "30min" })))]
pub struct JointDrainRequest {
    /// Every executor that registered with this host, in any group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executors: Option<Vec<ExecutorId>>,
    /// When to force the drains; each group's `drain_timeout` if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Document for JointDrainRequest {
    fn check(&self, faults: &mut Faults) {
        faults.positive("timeout", self.timeout);
        match (&self.host, &self.executors) {
            _ if faults.has("host") || faults.has("executors") => {}
            (Some(_), Some(_)) => faults.add("executors", "cannot be given together with `host`"),
            (None, None) => faults.add("host", "is required unless there are `executors`"),
            (None, Some(ids)) if !(1..=limits::PAGE as usize).contains(&ids.len()) => {
                faults.add("executors", format!("must list 1 to {} executors", limits::PAGE));
            }
            _ => {}
        }
    }
}

/// What draining some executors together comes to, as things stand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct JointDrain {
    /// If true, nothing was changed.
    pub dry_run: bool,
    /// All of `executors` in one sentence.
    pub summary: String,
    pub executors: Vec<DrainForecast>,
}

/// What one executor's drain comes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct DrainForecast {
    pub id: ExecutorId,
    pub name: String,
    pub group: String,
    /// Its running tasks, which are interrupted unless they finish before the deadline.
    pub interrupted_tasks: u32,
    /// Last copies that a peer will take.
    pub moved_partitions: u64,
    pub moved_bytes: u64,
    /// Last copies that no peer can take, counting those that its running tasks are yet to write. They are lost
    /// at the deadline, unless released before.
    pub lost_partitions: u64,
    pub lost_bytes: u64,
    /// The datasets that those belong to.
    pub lost_datasets: Vec<DatasetId>,
    /// It has work of its own, such as an engine's. What the deadline would lose of that is not counted.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub has_own_work: bool,
}
