//! A group's own row.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Demand, HostId, Meter, PoolMeter, Queue, StoreFailure};
use slackwater_model::*;

/// Names a group's row. Unlike its name, it is not used again after a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
pub struct GroupId(pub i64);

impl fmt::Display for GroupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRecord {
    pub id: GroupId,
    pub name: String,
    pub spec: GroupSpec,
    /// Grows with every change of the spec.
    pub version: i64,
    /// Grows with every change of the launcher or of the slots per executor; an executor launched under a lower one is outdated.
    pub launcher_version: i64,
    pub deleted_at: Option<Time>,
    /// When a transaction last changed the group; with `next_round_at` it reveals an outage.
    pub served_at: Time,
    /// The server that last wrote it, which keeps that place while it goes on writing, and when it last did.
    pub writer: Option<(HostId, Time)>,
    pub next_round_at: Time,
    pub last_round_at: Option<Time>,
    pub memory: KeeperMemory,
    pub meter: Meter,
    pub backlog: u64,
    pub waiting_since: Option<Time>,
    pub explanation: String,
}

impl GroupRecord {
    pub fn new(id: GroupId, name: &str, spec: GroupSpec, now: Time) -> Self {
        Self {
            id,
            name: name.to_owned(),
            spec,
            version: 1,
            launcher_version: 1,
            deleted_at: None,
            served_at: now,
            writer: None,
            next_round_at: now,
            last_round_at: None,
            memory: KeeperMemory::default(),
            meter: Meter::default(),
            backlog: 0,
            waiting_since: None,
            explanation: String::new(),
        }
    }
}

/// What the scale keeper carries from round to round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeeperMemory {
    /// That of the group's own launcher.
    #[serde(flatten)]
    pub own: PoolMemory,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: Pools,
    /// The group has nothing at all, and so needs no round until a request comes.
    pub is_resting: bool,
    /// After the clock was set back, ids go on from this time, so that they still sort by age.
    pub newest_id_at: Option<Time>,
    pub store_failure: Option<StoreFailure>,
    /// In bytes a second, as recent uploads went.
    pub store_speed: Option<u64>,
    pub demand: Option<Demand>,
    /// The owners of running jobs that have started a task, the latest to do so last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub served_owners: Vec<String>,
    /// By name, the pools that have executors.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pool_meters: BTreeMap<String, PoolMeter>,
    // The rest is what the last round found, for readers.
    pub queue: Queue,
    /// Every executor is.
    pub is_short_of_disk: bool,
    /// Those that only their cap keeps from starting a task, each with that cap.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capped_owners: BTreeMap<String, u32>,
}

impl KeeperMemory {
    pub fn pool(&self, name: &str) -> Option<&PoolMemory> {
        if name == PoolSettings::OWN { Some(&self.own) } else { self.pools.get(name) }
    }

    pub fn pool_mut(&mut self, name: &str) -> &mut PoolMemory {
        if name == PoolSettings::OWN { &mut self.own } else { self.pools.entry(name.to_owned()).or_default() }
    }

    /// That of the group's own launcher, or else of any pool.
    pub fn launch_error(&self) -> Option<String> {
        let own = self.own.launch_failure.as_ref().map(|failure| failure.error.clone());
        own.or_else(|| launch_error_of_pools(&self.pools))
    }
}

pub type Pools = BTreeMap<String, PoolMemory>;

pub fn launch_error_of_pools(pools: &Pools) -> Option<String> {
    pools
        .iter()
        .find_map(|(name, pool)| Some(format!("in pool {name}: {}", pool.launch_failure.as_ref()?.error)))
}

/// The same for one pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolMemory {
    pub demand_since: Option<Time>,
    pub next_launch_at: Option<Time>,
    /// How often the ramp's step has doubled.
    pub doublings: u32,
    pub last_scale_down_at: Option<Time>,
    /// Since when some executors that wait in their launcher's queue have not been needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needless_since: Option<Time>,
    pub launch_failure: Option<LaunchFailure>,
    /// The failure that the last registration ended. The count goes on if that executor then dies at once.
    pub ended_launch_failure: Option<LaunchFailure>,
    /// The maximum was lowered, and capacity may still be above it.
    pub must_fit_maximum: bool,
    /// Like the group's own. It is the `version` of the group at the pool's last change, so none is used twice.
    pub launcher_version: i64,
    /// What the last executor that it launched had, in bytes.
    pub seen_memory: Option<u64>,
    /// What its schedules made of its policy in the last round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<ScheduledLimits>,
    // The rest is what the last round found, for readers.
    /// It wants more slots, and only waits for the policy's timer.
    pub is_launch_timed: bool,
    pub backlog: u64,
    /// Empty in a group without `pools`, whose own says the same.
    pub explanation: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchFailure {
    pub error: String,
    pub in_a_row: u32,
    pub retry_at: Time,
}
