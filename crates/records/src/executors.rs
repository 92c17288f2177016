//! An executor's row.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Health;
use slackwater_model::*;

/// Names a server's data directory, and so the only server that can reach the processes launched there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
pub struct HostId(pub Uuid);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutorRecord {
    pub id: ExecutorId,
    pub name: String,
    pub host: Option<String>,
    pub state: ExecutorState,
    pub slots: u32,
    /// What it has besides slots, once it has registered.
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    /// Null for the group's own launcher, and for an external executor.
    pub pool: Option<String>,
    pub launcher: LauncherKind,
    /// Null for an external executor.
    pub launched_by: Option<HostId>,
    /// The token that registered an external one, unless that was the admin token from the environment.
    pub registered_with: Option<TokenId>,
    /// Of its pod, if it is one. The empty name is the server's own.
    pub namespace: Option<String>,
    /// The launcher that started it, if that is a script. Only it knows where the executor is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<Box<LauncherSpec>>,
    /// Why it does not start, or is being removed, as its launcher sees it. Completes "it …".
    pub launcher_note: Option<String>,
    pub launcher_version: i64,
    pub data_url: Option<String>,
    /// Of its certificate, if it speaks TLS there.
    pub fingerprint: Option<Checksum>,
    pub capabilities: BTreeSet<Capability>,
    /// After a hand-off to it has failed, it gets no other before this.
    pub copy_paused_until: Option<Time>,
    pub disk_free_bytes: Option<u64>,
    pub seq: u64,
    /// Fixed when it registers, since it is told its interval only then.
    pub heartbeat_timeout: Duration,
    pub heartbeat_at: Option<Time>,
    pub inventory_wanted: bool,
    pub created_at: Time,
    /// When its last attempt ended, or it registered.
    pub last_busy_at: Option<Time>,
    pub has_worked: bool,
    pub health: Health,
    /// When its boot, drain or stop is given up on, according to its state. A wait in a launcher's queue has none.
    pub deadline: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub life: Option<Life>,
    pub drain_cause: Option<DrainCause>,
    pub gone_reason: Option<GoneReason>,
    pub gone_at: Option<Time>,
    pub explanation: String,
    pub own_work: Option<OwnWork>,
    pub usage: Usage,
}

impl ExecutorRecord {
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// With those fields of `other` that any sync may change.
    pub fn with_activity_of(self, other: &Self) -> Self {
        let Self { disk_free_bytes, seq, heartbeat_at, last_busy_at, .. } = *other;
        Self { disk_free_bytes, seq, heartbeat_at, last_busy_at, usage: other.usage.clone(), ..self }
    }

    pub fn own_busy_slots(&self) -> u32 {
        self.own_work.as_ref().map_or(0, |work| work.busy_slots)
    }

    pub fn is_external(&self) -> bool {
        self.launcher == LauncherKind::External
    }

    /// Whether it waits in its launcher's queue.
    pub fn is_pending(&self) -> bool {
        self.state == ExecutorState::Booting && self.deadline.is_none()
    }

    pub fn pushes_output(&self) -> bool {
        self.can(Capability::Push) && self.data_url.is_none()
    }
}

/// Of an executor with a time limit, from its registration on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Life {
    pub ends_at: Time,
    pub length: Duration,
    /// How long it took to come after its launch, and so what to expect of its successor.
    pub waited: Duration,
}

/// What started an executor, and so must stop it. Its group may have another launcher by now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum LauncherKind {
    External,
    Local,
    Kubernetes,
    Slurm,
    Script,
}

impl LauncherKind {
    pub fn of(spec: &LauncherSpec) -> Self {
        match spec {
            LauncherSpec::Local { .. } => Self::Local,
            LauncherSpec::Kubernetes { .. } => Self::Kubernetes,
            LauncherSpec::Slurm { .. } => Self::Slurm,
            LauncherSpec::Script { .. } => Self::Script,
            _ => Self::External,
        }
    }
}

/// What an executor has said that it can do, among the things that this server knows.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Capability {
    /// It takes hand-offs.
    Copy,
    /// It keeps tasks that are sent before their turn.
    Ahead,
    /// It serves many small partitions in one answer.
    Batch,
    /// It serves the logs of running tasks.
    Logs,
    /// It sends partitions to presigned URLs.
    Upload,
    /// It unpacks a stage's `files`.
    Files,
    /// It heeds `ok_exit_codes`.
    ExitCodes,
    /// It speaks the worker protocol.
    Workers,
    /// It runs a worker of its group's engine.
    Engines,
    /// It heeds a stage's `resources`.
    Resources,
    /// It writes and reads the parts of partitions.
    Parts,
    /// It sends its output to the store if nobody can reach it.
    Push,
}

/// For readers only: counted afresh from attempts and copies whenever an executor is saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub running: u32,
    /// What those take together, if any has `resources`.
    pub used: Option<Resources>,
    pub partitions: u64,
    pub bytes: u64,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum DrainCause {
    Idle,
    Replaced,
    OverMaximum,
    Operator,
    Leaving,
}

impl DrainCause {
    pub fn can_be_called_off(self) -> bool {
        matches!(self, Self::Idle | Self::Operator)
    }

    pub fn is_the_keepers(self) -> bool {
        matches!(self, Self::Idle | Self::Replaced | Self::OverMaximum)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(type_name = "text", rename_all = "snake_case"))]
pub enum GoneReason {
    Idle,
    Drained,
    DrainTimeout,
    Replaced,
    OverMaximum,
    Stopped,
    HeartbeatExpired,
    Exited,
    BootTimeout,
    LaunchFailed,
    GroupDeleted,
}
