//! Defaults and presets.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    AllocationSpec, DataSpec, GroupSpec, LauncherSpec, OnIdle, OwnerCaps, PoolSettings, Preset, ScaleDown,
    ScaleUp, Schedule,
};
use crate::{Duration, EngineSpec, Lifetime, Resources, StoreName, StoreWhen};

/// A group's spec with every default filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GroupSettings {
    pub launcher: LauncherSpec,
    pub dynamic_allocation: AllocationPolicy,
    pub data: DataPolicy,
    pub paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<EngineSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// In the order in which they are tried, after the group's own launcher.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolSettings>,
    /// Those of its `dynamic_allocation`.
    // Not in the policy, which was released as `Copy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owners: Option<OwnerCaps>,
}

/// How a group is scaled; `AllocationSpec` describes each field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct AllocationPolicy {
    pub enabled: bool,
    pub preset: Preset,
    pub min_parallelism: u32,
    #[schema(required)]
    pub max_parallelism: Option<u32>,
    pub executor_parallelism: u32,
    pub scheduler_backlog_timeout: Duration,
    pub sustained_backlog_timeout: Duration,
    pub scale_up: ScaleUp,
    pub executor_idle_timeout: Duration,
    pub spare_executors: u32,
    pub surplus_idle_timeout: Lifetime,
    pub scale_down: ScaleDown,
    pub scale_down_cooldown: Duration,
    pub drain_timeout: Duration,
    pub boot_timeout: Duration,
}

/// Where and how long a group keeps data; `DataSpec` describes each field.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct DataPolicy {
    pub result_ttl: Lifetime,
    pub reported_ttl: Lifetime,
    pub completion_timeout: Duration,
    pub on_idle: OnIdle,
    pub store: Option<StoreName>,
    #[serde(default = "when_idle")]
    pub store_when: StoreWhen,
    /// Only an older server leaves it out.
    pub failed_result_ttl: Option<Lifetime>,
}

fn when_idle() -> StoreWhen {
    StoreWhen::Idle
}

const RESPONSIVE: AllocationPolicy = AllocationPolicy {
    enabled: false,
    preset: Preset::Responsive,
    min_parallelism: 0,
    max_parallelism: None,
    executor_parallelism: 1,
    scheduler_backlog_timeout: Duration::from_millis(100),
    sustained_backlog_timeout: Duration::from_secs(1),
    scale_up: ScaleUp::AtOnce,
    executor_idle_timeout: Duration::from_mins(1),
    spare_executors: 1,
    surplus_idle_timeout: Lifetime::For(Duration::from_secs(2)),
    scale_down: ScaleDown::AtOnce,
    scale_down_cooldown: Duration::from_secs(1),
    drain_timeout: Duration::from_mins(15),
    boot_timeout: Duration::from_mins(3),
};

const STEADY: AllocationPolicy = AllocationPolicy {
    preset: Preset::Steady,
    scheduler_backlog_timeout: Duration::from_mins(1),
    sustained_backlog_timeout: Duration::from_secs(30),
    scale_up: ScaleUp::Doubling,
    executor_idle_timeout: Duration::from_mins(5),
    surplus_idle_timeout: Lifetime::Never,
    scale_down: ScaleDown::OnePerRound,
    scale_down_cooldown: Duration::from_mins(1),
    ..RESPONSIVE
};

impl GroupSpec {
    pub fn effective(&self) -> GroupSettings {
        GroupSettings {
            launcher: self.launcher.effective(),
            dynamic_allocation: self.dynamic_allocation.clone().unwrap_or_default().effective(),
            data: self.data.clone().unwrap_or_default().effective(),
            paused: self.paused.unwrap_or(false),
            engine: self.engine.clone(),
            resources: self.resources.clone(),
            pools: self.pools_in_order(),
            schedules: self.dynamic_allocation.as_ref().map(AllocationSpec::schedules).unwrap_or_default(),
            price_per_hour: self.price_per_hour,
            owners: self.owners.clone(),
        }
    }
}

impl AllocationSpec {
    pub(super) fn schedules(&self) -> Vec<Schedule> {
        self.schedules.clone().unwrap_or_default()
    }

    pub fn effective(&self) -> AllocationPolicy {
        let preset = if self.preset == Some(Preset::Steady) { STEADY } else { RESPONSIVE };
        AllocationPolicy {
            enabled: self.enabled.unwrap_or(preset.enabled),
            preset: self.preset.unwrap_or(preset.preset),
            min_parallelism: self.min_parallelism.unwrap_or(preset.min_parallelism),
            max_parallelism: self.max_parallelism,
            executor_parallelism: self.executor_parallelism.unwrap_or(preset.executor_parallelism),
            scheduler_backlog_timeout: self
                .scheduler_backlog_timeout
                .unwrap_or(preset.scheduler_backlog_timeout),
            sustained_backlog_timeout: self
                .sustained_backlog_timeout
                .unwrap_or(preset.sustained_backlog_timeout),
            scale_up: self.scale_up.unwrap_or(preset.scale_up),
            executor_idle_timeout: self.executor_idle_timeout.unwrap_or(preset.executor_idle_timeout),
            spare_executors: self.spare_executors.unwrap_or(preset.spare_executors),
            surplus_idle_timeout: self.surplus_idle_timeout.unwrap_or(preset.surplus_idle_timeout),
            scale_down: self.scale_down.unwrap_or(preset.scale_down),
            scale_down_cooldown: self.scale_down_cooldown.unwrap_or(preset.scale_down_cooldown),
            drain_timeout: self.drain_timeout.unwrap_or(preset.drain_timeout),
            boot_timeout: self.boot_timeout.unwrap_or(preset.boot_timeout),
        }
    }
}

impl DataSpec {
    pub fn effective(&self) -> DataPolicy {
        const DAY: Duration = Duration::from_mins(24 * 60);
        let result_ttl = self.result_ttl.unwrap_or(Lifetime::For(Duration::from_mins(5)));
        // Without a store, that would keep an executor for a day.
        let to_mend = match result_ttl {
            Lifetime::For(ttl) if self.store.is_some() => Lifetime::For(ttl.max(DAY)),
            other => other,
        };
        DataPolicy {
            result_ttl,
            failed_result_ttl: self.failed_result_ttl.or(Some(to_mend)),
            reported_ttl: self.reported_ttl.unwrap_or(Lifetime::Never),
            completion_timeout: self.completion_timeout.unwrap_or(Duration::from_mins(5)),
            on_idle: self.on_idle.unwrap_or(OnIdle::HandOff),
            store: self.store,
            store_when: self.store_when.unwrap_or_else(when_idle),
        }
    }
}

#[cfg(feature = "internal")]
impl GroupSettings {
    /// Each setting that differs from `old`, in words. A launcher's may be secret, so those are only named.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let [old, new] = [old, self].map(|settings| {
            let mut all = serde_json::json!(settings);
            all["dynamic_allocation"]["schedules"] = all["schedules"].take();
            all["pools"] = settings.pools.iter().map(|pool| (&pool.name, serde_json::json!(pool))).collect();
            all
        });
        let shown = |value: &serde_json::Value| match value {
            serde_json::Value::Null => "none".to_owned(),
            value => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        };
        let [old_price, new_price] = [&old, &new].map(|settings| shown(&settings["price_per_hour"]));
        let mut changes = Vec::from_iter(
            (old_price != new_price).then(|| format!("price_per_hour from {old_price} to {new_price}")),
        );
        for section in ["launcher", "dynamic_allocation", "data", "engine", "resources", "pools", "owners"] {
            let [old, new] = [&old[section], &new[section]];
            let names =
                [old, new].into_iter().filter_map(|it| it.as_object()).flat_map(|fields| fields.keys());
            let changed = std::collections::BTreeSet::from_iter(names.filter(|name| old[name] != new[name]));
            changes.extend(changed.into_iter().map(|name| match (section, name.as_str()) {
                (
                    "launcher",
                    "command" | "env" | "pod_template" | "options" | "setup" | "start" | "stop" | "list",
                )
                | ("engine", "args")
                | ("dynamic_allocation", "schedules")
                | ("owners", "max_slots_by_name")
                | ("pools", _) => {
                    format!("{section}.{name}")
                }
                _ => format!("{section}.{name} from {} to {}", shown(&old[name]), shown(&new[name])),
            }));
        }
        changes
    }
}
