//! Pools: the kinds of executor that a group can launch.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{AllocationPolicy, AllocationSpec, GroupSettings, GroupSpec, LauncherSpec, Schedule, Slots};
use crate::Resources;

/// A further kind of executor in a group.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PoolSpec {
    pub launcher: LauncherSpec,
    /// It takes nothing from the group's own.
    pub dynamic_allocation: Option<AllocationSpec>,
    /// What each of its executors has besides slots.
    pub resources: Option<Resources>,
    /// Pools are tried from the lowest rank, and within one from the smallest executors. 0 if left out.
    pub rank: Option<i32>,
    /// What one of its executors costs for an hour, in a currency of your choice.
    pub price_per_hour: Option<f64>,
}

impl PoolSpec {
    pub fn new(launcher: LauncherSpec) -> Self {
        Self { launcher, dynamic_allocation: None, resources: None, rank: None, price_per_hour: None }
    }

    fn policy(&self) -> AllocationPolicy {
        self.dynamic_allocation.clone().unwrap_or_default().effective()
    }

    /// The least is tried first.
    pub(super) fn place(&self) -> (i32, u64, u64, u32) {
        let resources = self.resources.clone().unwrap_or_default();
        let counted = resources.counted().map(|(_, count)| count).sum();
        (self.rank.unwrap_or(0), counted, resources.memory(), self.policy().executor_parallelism)
    }
}

/// A pool with every default filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PoolSettings {
    pub name: String,
    pub launcher: LauncherSpec,
    pub dynamic_allocation: AllocationPolicy,
    pub resources: Resources,
    /// Those of its `dynamic_allocation`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
}

impl PoolSettings {
    /// The name of the pool that a group's own launcher makes.
    pub const OWN: &str = "default";
}

impl GroupSpec {
    pub(super) fn pools_in_order(&self) -> Vec<PoolSettings> {
        let mut pools = Vec::from_iter(self.pools.iter().flatten());
        pools.sort_by_cached_key(|(_, pool)| pool.place());
        let settings = |(name, pool): (&String, &PoolSpec)| PoolSettings {
            name: name.clone(),
            launcher: pool.launcher.effective(),
            dynamic_allocation: pool.policy(),
            resources: pool.resources.clone().unwrap_or_default(),
            schedules: pool.dynamic_allocation.as_ref().map(AllocationSpec::schedules).unwrap_or_default(),
            price_per_hour: pool.price_per_hour,
        };
        pools.into_iter().map(settings).collect()
    }
}

impl GroupSettings {
    /// The group's own, and then its `pools`.
    pub fn all_pools(&self) -> Vec<PoolSettings> {
        let own = PoolSettings {
            name: PoolSettings::OWN.to_owned(),
            launcher: self.launcher.clone(),
            dynamic_allocation: self.dynamic_allocation,
            resources: self.resources.clone().unwrap_or_default(),
            schedules: self.schedules.clone(),
            price_per_hour: self.price_per_hour,
        };
        [own].into_iter().chain(self.pools.iter().cloned()).collect()
    }
}

/// What one pool is doing now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct PoolStatus {
    /// `default` for the group's own, which also counts the executors that were started by hand.
    pub name: String,
    pub slots: Slots,
    /// The ready tasks that are to run in it.
    pub backlog: u64,
    /// Why it has this size, in words.
    pub explanation: String,
    /// Why its latest launch failed; null once one succeeds or its launcher is changed.
    #[schema(required)]
    pub launch_error: Option<String>,
}
