//! What a group's spec must meet.

use super::{AllocationPolicy, GroupSpec, LaunchRequest, LauncherSpec, PoolSettings, PoolSpec, Schedule};
use crate::{Document, Duration, Faults, Resources, StoreWhen, check_name, command, limits};

const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

impl Document for GroupSpec {
    fn check(&self, faults: &mut Faults) {
        self.engine.iter().for_each(|engine| engine.check(faults));
        self.owners.iter().for_each(|owners| owners.check(faults));
        let settings = self.effective();
        let data = settings.data;
        faults.positive("data.result_ttl", data.result_ttl.duration());
        faults.positive(
            "data.failed_result_ttl",
            self.data.as_ref().and_then(|it| it.failed_result_ttl?.duration()),
        );
        faults.positive("data.reported_ttl", data.reported_ttl.duration());
        faults.positive("data.completion_timeout", Some(data.completion_timeout));
        if data.store_when == StoreWhen::Always && data.store.is_none() {
            faults.add("data.store", "is required when store_when is `always`");
        }
        let pools = settings.all_pools();
        check_pool(&pools[0], faults);
        for pool in &pools[1..] {
            faults.within(&format!("pools.{}", pool.name), |faults| {
                if !pool.launcher.can_launch() {
                    faults.add(
                        "launcher.kind",
                        "cannot be `external`: executors started by hand join the group itself",
                    );
                }
                check_pool(pool, faults);
            });
        }
        self.check_pools_together(faults);
    }
}

impl GroupSpec {
    fn check_pools_together(&self, faults: &mut Faults) {
        let pools = Vec::from_iter(self.pools.iter().flatten());
        if pools.len() > limits::POOLS {
            return faults.add("pools", format!("must name at most {} pools", limits::POOLS));
        }
        if self.engine.is_some() && !pools.is_empty() {
            faults.add("pools", "cannot be given together with `engine`, whose workers are all alike");
        }
        for (position, (name, pool)) in pools.iter().enumerate() {
            let field = format!("pools.{name}");
            faults.check(&field, check_name(name, limits::NAME_BYTES));
            if *name == PoolSettings::OWN {
                faults.add(&field, "is the name of the group's own launcher; choose another");
            }
            // A JSON object keeps no order, and a guess would put "on-demand" before "spot".
            let is_alike =
                |other: &PoolSpec| other.place() == pool.place() && other.resources == pool.resources;
            if let Some((other, _)) = pools[..position].iter().find(|(_, other)| is_alike(other)) {
                let rule = format!(
                    "must differ from that of pool {other}, which is alike, to say which is tried first"
                );
                faults.add(field + ".rank", rule);
            }
        }
    }
}

fn check_pool(
    PoolSettings { launcher, dynamic_allocation: policy, resources, schedules, price_per_hour, .. }: &PoolSettings,
    faults: &mut Faults,
) {
    if let LauncherSpec::Local { command, env } = launcher {
        if let Some(command) = command {
            command::check_program("launcher.command", command, faults);
        }
        command::check_env("launcher.env", env.iter().flatten().map(|(name, _)| name), faults);
    }
    if let LauncherSpec::Kubernetes { namespace, image, pod_template } = launcher {
        super::pods::check(namespace.as_deref(), image, pod_template.as_ref(), faults);
    }
    if let LauncherSpec::Script { start, stop, list, env, timeout } = launcher {
        for (name, command) in [("start", start), ("stop", stop), ("list", list)] {
            command::check_program(&format!("launcher.{name}"), command, faults);
        }
        command::check_env("launcher.env", env.iter().flatten().map(|(name, _)| name), faults);
        faults.positive("launcher.timeout", *timeout);
        if *timeout > Some(limits::SCRIPT_TIME) {
            faults.add("launcher.timeout", format!("must be at most {}", limits::SCRIPT_TIME));
        }
    }
    super::slurm::check(launcher, faults);
    if resources.get(Resources::SLOTS) > 0 {
        faults.add("resources.slots", "cannot be set here; it is dynamic_allocation.executor_parallelism");
    }
    if resources.get(Resources::GPU) > limits::RESOURCE_IDS as u64 {
        faults.add("resources.gpu", format!("must be at most {}", limits::RESOURCE_IDS));
    }
    if price_per_hour.is_some_and(|price| !(0.0..=limits::PRICE_PER_HOUR).contains(&price)) {
        faults.add("price_per_hour", format!("must be a number from 0 to {}", limits::PRICE_PER_HOUR));
    }
    Schedule::check_all(schedules, policy, faults);
    // These two also govern launches and drains by hand, so they must hold when not enabled.
    faults.positive(field("drain_timeout"), Some(policy.drain_timeout));
    faults.positive(field("boot_timeout"), Some(policy.boot_timeout));

    if policy.enabled {
        if !launcher.can_launch() {
            faults.add(field("enabled"), "cannot be true with an `external` launcher, which starts nothing");
        }
        check_sizes(policy, faults);
        check_timers(policy, faults);
    }
}

impl Document for LaunchRequest {
    fn check(&self, _: &mut Faults) {}
}

fn field(name: &str) -> String {
    format!("dynamic_allocation.{name}")
}

fn check_sizes(policy: &AllocationPolicy, faults: &mut Faults) {
    let Some(max) = policy.max_parallelism else {
        return faults.add(field("max_parallelism"), "is required when dynamic allocation is enabled");
    };
    if max == 0 {
        return faults.add(field("max_parallelism"), "must be at least 1");
    }
    let (min, each) = (policy.min_parallelism, policy.executor_parallelism);
    let at_most_max = format!("must be at most max_parallelism ({max})");
    if min > max {
        faults.add(field("min_parallelism"), &at_most_max);
    }
    if each > max {
        faults.add(field("executor_parallelism"), at_most_max);
    } else if let Some(floor) = min.checked_next_multiple_of(each).filter(|floor| *floor > max) {
        faults.add(
            field("min_parallelism"),
            format!("takes {floor} slots in executors of {each}, which is above max_parallelism ({max})"),
        );
    }
}

fn check_timers(policy: &AllocationPolicy, faults: &mut Faults) {
    faults.positive(field("scheduler_backlog_timeout"), Some(policy.scheduler_backlog_timeout));
    faults.positive(field("sustained_backlog_timeout"), Some(policy.sustained_backlog_timeout));
    faults.positive(field("surplus_idle_timeout"), policy.surplus_idle_timeout.duration());
    faults.positive(field("scale_down_cooldown"), Some(policy.scale_down_cooldown));
    let idle = policy.executor_idle_timeout;
    if idle < MIN_IDLE_TIMEOUT {
        faults.add(field("executor_idle_timeout"), format!("must be at least {MIN_IDLE_TIMEOUT}"));
    }
    if policy.sustained_backlog_timeout > idle / 2 && !faults.has(&field("executor_idle_timeout")) {
        faults.add(
            field("sustained_backlog_timeout"),
            format!(
                "is {} but must be at most half of executor_idle_timeout ({idle})",
                policy.sustained_backlog_timeout
            ),
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::document::faults_of;

    fn enabled_with(mut allocation: Value) -> Vec<String> {
        let fields = allocation.as_object_mut().unwrap();
        fields.insert("enabled".into(), json!(true));
        fields.entry("max_parallelism").or_insert(json!(8));
        faults_of::<GroupSpec>(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }))
    }

    #[test]
    fn each_rule_names_its_field() {
        for (allocation, fault) in [
            (json!({ "max_parallelism": null }), "max_parallelism: is required"),
            (json!({ "max_parallelism": 0 }), "max_parallelism: must be at least 1"),
            (json!({ "max_parallelism": "8" }), "max_parallelism: must be a whole number"),
            (json!({ "min_parallelism": 9 }), "min_parallelism: must be at most max_parallelism (8)"),
            (json!({ "min_parallelism": -1 }), "min_parallelism: must be a whole number from 0"),
            (json!({ "executor_parallelism": 0 }), "executor_parallelism: must be a whole number from 1"),
            (json!({ "executor_parallelism": 9 }), "executor_parallelism: must be at most"),
            (json!({ "min_parallelism": 7, "executor_parallelism": 3 }), "min_parallelism: takes 9 slots"),
            (json!({ "scheduler_backlog_timeout": "0s" }), "scheduler_backlog_timeout: must be positive"),
            (json!({ "sustained_backlog_timeout": "0s" }), "sustained_backlog_timeout: must be positive"),
            (json!({ "surplus_idle_timeout": "0s" }), "surplus_idle_timeout: must be positive"),
            (json!({ "scale_down_cooldown": "-1s" }), "scale_down_cooldown: must be positive"),
            (json!({ "drain_timeout": "0s" }), "drain_timeout: must be positive"),
            (json!({ "boot_timeout": 30 }), "boot_timeout: needs a unit"),
            (json!({ "executor_idle_timeout": "29s" }), "executor_idle_timeout: must be at least 30s"),
            (json!({ "sustained_backlog_timeout": "31s" }), "sustained_backlog_timeout: is 31s but"),
            (json!({ "preset": "fast" }), "preset: must be one of responsive, steady"),
            (
                json!({ "min_paralelism": 1 }),
                "min_paralelism: is not a known field; the nearest is `min_parallelism`",
            ),
        ] {
            let faults = enabled_with(allocation);
            assert!(
                matches!(&faults[..], [only] if only.starts_with(&field(fault))),
                "{fault} in {faults:?}"
            );
        }
    }

    #[test]
    fn the_edges_of_each_rule_are_allowed() {
        let edges = json!({
            "min_parallelism": 8, "executor_parallelism": 8.0, "surplus_idle_timeout": "NEVER",
            "executor_idle_timeout": "30s", "sustained_backlog_timeout": "15s",
        });
        assert_eq!(enabled_with(edges), [""; 0]);
        assert_eq!(enabled_with(json!({ "preset": "steady" })), [""; 0]);
    }

    #[test]
    fn faults_of_shape_and_of_meaning_are_listed_together() {
        let spec = json!({
            "launcher": { "kind": "external", "env": {} }, "pased": true,
            "dynamic_allocation": { "enabled": true, "drain_timeout": "soon" },
        });
        let faults = faults_of::<GroupSpec>(spec);
        let fields: Vec<_> = faults.iter().map(|fault| fault.split(':').next().unwrap()).collect();
        let expected =
            [&field("drain_timeout"), "launcher.env", "pased", &field("enabled"), &field("max_parallelism")];
        assert_eq!(fields, expected);
    }

    #[test]
    fn a_pool_has_the_rules_of_a_group_and_a_place_of_its_own() {
        let local = json!({ "kind": "local" });
        let faults = |pools| faults_of::<GroupSpec>(json!({ "launcher": local, "pools": pools }));
        for (pools, fault) in [
            (json!({ "a": {} }), "pools.a.launcher: is required"),
            (json!({ "a": { "launcher": { "kind": "external" } } }), "pools.a.launcher.kind: cannot be"),
            (json!({ "a/b": { "launcher": local } }), "pools.a/b: must be 1 to 63"),
            (json!({ "default": { "launcher": local } }), "pools.default: is the name of the group's own"),
            (
                json!({ "a": { "launcher": local, "resources": { "slots": 2 } } }),
                "pools.a.resources.slots: cannot",
            ),
            (
                json!({ "a": { "launcher": local, "dynamic_allocation": { "enabled": true } } }),
                "pools.a.dynamic_allocation.max_parallelism: is required",
            ),
            (
                json!({ "spot": { "launcher": local }, "paid": { "launcher": local } }),
                "pools.spot.rank: must differ",
            ),
        ] {
            let faults = faults(pools);
            assert!(matches!(&faults[..], [only] if only.starts_with(fault)), "{fault} in {faults:?}");
        }
        let pools = json!({
            "gpu": { "launcher": local, "resources": { "gpu": 1 } },
            "large": { "launcher": local, "resources": { "memory": "64GiB" } },
            "paid": { "launcher": local, "rank": 1 },
            "spot": { "launcher": local },
        });
        let spec = GroupSpec::read(json!({ "launcher": local, "pools": pools })).unwrap();
        let order = Vec::from_iter(spec.effective().all_pools().into_iter().map(|pool| pool.name));
        assert_eq!(order, ["default", "spot", "large", "gpu", "paid"]);
    }

    #[test]
    fn a_launcher_needs_a_known_kind() {
        let faults = |launcher| faults_of::<GroupSpec>(json!({ "launcher": launcher }));
        assert_eq!(
            faults(json!({ "kind": "ssh", "host": "a" })),
            ["launcher.kind: must be one of local, kubernetes, external, slurm, script"]
        );
        assert_eq!(faults(json!({})), ["launcher.kind: is required"]);
        assert_eq!(faults(json!("local")), ["launcher: must be an object"]);
        assert_eq!(faults_of::<GroupSpec>(json!({})), ["launcher: is required"]);
        assert_eq!(faults_of::<GroupSpec>(json!([])), ["body: must be an object"]);
    }

    #[test]
    fn scaling_rules_do_not_bind_a_group_that_is_not_enabled() {
        let spec =
            json!({ "launcher": { "kind": "external" }, "dynamic_allocation": { "min_parallelism": 4 } });
        assert_eq!(faults_of::<GroupSpec>(spec), [""; 0]);
    }
}
