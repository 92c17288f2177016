//! Groups: the spec as written, the same with every default filled in, and the status.

mod launcher;
mod owners;
mod pods;
mod pools;
mod rules;
mod schedule;
mod settings;
mod slurm;

use std::collections::BTreeMap;

pub use launcher::LauncherSpec;
pub use owners::OwnerCaps;
pub use pools::*;
pub use schedule::*;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
pub use settings::*;
use utoipa::ToSchema;

use crate::{Duration, EngineSpec, Lifetime, Resources, StoreName, StoreWhen, Time};

/// Executors that share one queue and their data, with what launches and scales them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Group {
    pub name: String,
    /// As it was written.
    pub spec: GroupSpec,
    /// With every default filled in.
    pub effective: GroupSettings,
}

impl Group {
    pub fn new(name: String, spec: GroupSpec) -> Self {
        Self { name, effective: spec.effective(), spec }
    }
}

/// A group as written. What is left out takes its default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "launcher": { "kind": "local" },
    "dynamic_allocation": { "enabled": true, "max_parallelism": 16, "executor_parallelism": 4 }
})))]
pub struct GroupSpec {
    pub launcher: LauncherSpec,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamic_allocation: Option<AllocationSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<DataSpec>,
    /// A paused group assigns nothing and launches nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// With one, its executors are that engine's workers, and it takes no jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<EngineSpec>,
    /// What each executor of its own launcher has besides slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Further kinds of executor, by name. They are for what its own launcher cannot run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pools: Option<BTreeMap<String, PoolSpec>>,
    /// What one executor of its own launcher costs for an hour, in a currency of your choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owners: Option<OwnerCaps>,
}

impl GroupSpec {
    pub fn new(launcher: LauncherSpec) -> Self {
        Self {
            launcher,
            dynamic_allocation: None,
            data: None,
            paused: None,
            engine: None,
            resources: None,
            pools: None,
            price_per_hour: None,
            owners: None,
        }
    }
}

/// How a group is scaled. What is left out comes from the preset.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct AllocationSpec {
    /// A group that is not enabled is never scaled.
    pub enabled: Option<bool>,
    pub preset: Option<Preset>,
    /// Slots to keep even when idle.
    #[schema(maximum = 1_000_000)]
    pub min_parallelism: Option<u32>,
    /// Slots not to exceed, unless one of `schedules` says otherwise. Required when enabled.
    #[schema(maximum = 1_000_000)]
    pub max_parallelism: Option<u32>,
    /// Slots of each launched executor.
    #[schema(minimum = 1, maximum = 10_000)]
    pub executor_parallelism: Option<u32>,
    /// How long demand must last before the first launch.
    pub scheduler_backlog_timeout: Option<Duration>,
    /// The time between later launches.
    pub sustained_backlog_timeout: Option<Duration>,
    pub scale_up: Option<ScaleUp>,
    /// How long a spare executor may stay idle. At least 30s.
    pub executor_idle_timeout: Option<Duration>,
    /// How many idle executors, the oldest, count as spares.
    #[schema(maximum = 1_000_000)]
    pub spare_executors: Option<u32>,
    /// How long the other idle executors may stay.
    pub surplus_idle_timeout: Option<Lifetime>,
    pub scale_down: Option<ScaleDown>,
    /// The time between two scale-downs.
    pub scale_down_cooldown: Option<Duration>,
    /// How long a drain may take before it is forced.
    pub drain_timeout: Option<Duration>,
    /// How long a launched executor may take to register.
    pub boot_timeout: Option<Duration>,
    /// Times of the week with another minimum or maximum.
    pub schedules: Option<Vec<Schedule>>,
}

/// Where and how long a group keeps data.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct DataSpec {
    /// How long a job's data stays after the job has ended, unless it is released first.
    pub result_ttl: Option<Lifetime>,
    /// How long a reported dataset stays once it is complete.
    pub reported_ttl: Option<Lifetime>,
    /// How long an incomplete reported dataset may go without gaining a partition.
    pub completion_timeout: Option<Duration>,
    pub on_idle: Option<OnIdle>,
    /// The object store that takes data so that executors can leave. Without one, data is on executors alone.
    pub store: Option<StoreName>,
    pub store_when: Option<StoreWhen>,
    /// In place of `result_ttl` for a job that has failed, in whole or in part, so that there is time to mend it.
    pub failed_result_ttl: Option<Lifetime>,
}

wire_enum! {
    /// A set of defaults for dynamic allocation.
    Preset {
        /// Grows within a second and lets surplus executors go within seconds.
        Responsive = "responsive",
        /// Grows by doubling and shrinks one executor a minute, as Apache Amoro does.
        Steady = "steady",
    }
}

wire_enum! {
    /// Whether a launch covers the whole demand, or 1, 2, 4, … executors of it.
    ScaleUp {
        AtOnce = "at_once",
        Doubling = "doubling",
    }
}

wire_enum! {
    /// Whether a round drains every executor that is due, or one.
    ScaleDown {
        AtOnce = "at_once",
        OnePerRound = "one_per_round",
    }
}

wire_enum! {
    /// Whether an idle executor that holds live data moves it to a peer and leaves, or stays.
    OnIdle {
        HandOff = "hand_off",
        Hold = "hold",
    }
}

/// What a group is doing now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(examples(json!({
    "slots": { "active": 0, "booting": 0, "draining": 0, "busy": 0 }, "backlog": 0, "waiting_since": null, "bytes": 0,
    "explanation": "It has just been created.", "last_round_at": null, "launch_error": null
})))]
pub struct GroupStatus {
    pub slots: Slots,
    /// Tasks that could start now if there were slots for them. A paused group has none; `queued` counts them all.
    /// Each slot of its `demand` that is not yet in use counts as one.
    pub backlog: u64,
    /// Since when the oldest of those tasks has been ready.
    #[schema(required)]
    pub waiting_since: Option<Time>,
    /// The size of all copies on its executors' disks.
    pub bytes: u64,
    /// Why the group has this size, in words.
    pub explanation: String,
    /// When the scale keeper last looked at the group.
    #[schema(required)]
    pub last_round_at: Option<Time>,
    /// Why the latest launch failed; null once one succeeds or the launcher is changed.
    #[schema(required)]
    pub launch_error: Option<String>,
    /// The slots of executors that have a `problem`.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub problem_slots: u64,
    /// Every task of a running job that has yet to start, whether or not a slot would help it.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub queued: u64,
    /// Why those wait.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub waiting: Vec<crate::WaitingTasks>,
    /// The size of its objects in stores.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub stored_bytes: u64,
    /// Why its store could not be used; null once it works again.
    #[cfg(feature = "latest")]
    pub store_error: Option<String>,
    /// The slots that its engine wants, or that were reported to it.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub demand: Option<crate::DemandStatus>,
    /// If it has `pools`: its own, and then those, in the order in which they are tried.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolStatus>,
    /// Those of its booting slots that wait in a launcher's queue, such as Slurm's.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub pending_slots: u64,
    /// The minimum and maximum that hold now, if it has `schedules`.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<ScheduledLimits>,
}

/// A group's slots by the state of their executor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Slots {
    pub active: u64,
    pub booting: u64,
    pub draining: u64,
    /// Those, active or draining, that are taken by an attempt or an executor's own work.
    pub busy: u64,
}

/// A launch by hand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(examples(json!({ "count": 2 })))]
pub struct LaunchRequest {
    /// How many executors to launch.
    #[schema(minimum = 1, maximum = 1000)]
    pub count: u32,
    /// One of the group's `pools`; its own launcher if left out.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
}

impl LaunchRequest {
    pub fn new(count: u32) -> Self {
        Self {
            count,
            #[cfg(feature = "latest")]
            pool: None,
        }
    }
}
