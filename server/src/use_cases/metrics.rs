//! The figures that are read when `/metrics` is asked for.

use std::{collections::HashMap, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use slackwater_model::{DatasetState, Group, GroupStatus, Slots, Time, WaitReason, limits};
use slackwater_store::{Listing, PoolUse};

use crate::{
    app::App,
    auth::{Permission, User, forbidden},
    error::{Error, Result},
    metrics::{Labels, of_group, of_group_and, seconds},
};

struct Gauges(Registry);

impl Gauges {
    fn add(&mut self, name: &str, help: &str, readings: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in readings {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn add_groups(&mut self, groups: &[Group], statuses: &[(String, GroupStatus)], now: Time) {
        let by_state = |labels: Labels, slots: Slots| {
            let all = [("booting", slots.booting), ("active", slots.active), ("draining", slots.draining)];
            all.map(|(state, slots)| {
                ([labels.clone(), vec![("state", state.to_owned())]].concat(), slots as f64)
            })
        };
        let slots = statuses.iter().flat_map(|(name, status)| by_state(of_group(name), status.slots));
        self.add("slots", "Slots, by the state of their executor", slots);
        let pools = || {
            statuses.iter().flat_map(|(name, it)| {
                it.pools.iter().map(|pool| (of_group_and(name, "pool", &pool.name), pool))
            })
        };
        self.add(
            "pool_slots",
            "The same for each pool",
            pools().flat_map(|(labels, pool)| by_state(labels, pool.slots)),
        );
        let backlogs = pools().map(|(labels, pool)| (labels, pool.backlog as f64));
        self.add("pool_backlog_tasks", "Ready tasks that are to run in a pool", backlogs);
        let scheduled: HashMap<_, _> =
            statuses.iter().filter_map(|(name, it)| Some((name, it.scheduled?))).collect();
        let limits = groups.iter().filter_map(|group| {
            let (policy, now) = (group.effective.dynamic_allocation, scheduled.get(&group.name));
            let usual = [policy.min_parallelism, policy.max_parallelism?];
            Some((of_group(&group.name), now.map_or(usual, |it| [it.min_parallelism, it.max_parallelism])))
        });
        self.add(
            "min_slots",
            "The min_parallelism that holds now",
            limits.clone().map(|(labels, [min, _])| (labels, min.into())),
        );
        self.add(
            "max_slots",
            "The max_parallelism that holds now",
            limits.map(|(labels, [_, max])| (labels, max.into())),
        );

        let waiting = statuses.iter().flat_map(|(name, status)| {
            WaitReason::ALL.iter().map(|reason| {
                let tasks = status.waiting.iter().find(|it| it.reason == *reason).map_or(0, |it| it.tasks);
                (of_group_and(name, "reason", *reason), tasks as f64)
            })
        });
        self.add("waiting_tasks", "Queued tasks, by what they wait for", waiting);
        let age = |time: Option<Time>| time.map_or(0.0, |time| seconds(now.since(time)));
        let mut each = |name, help, read: &dyn Fn(&GroupStatus) -> f64| {
            self.add(name, help, statuses.iter().map(|(group, status)| (of_group(group), read(status))));
        };
        each("busy_slots", "Slots that run a task", &|status| status.slots.busy as f64);
        each("problem_slots", "Slots of executors that have a problem", &|status| {
            status.problem_slots as f64
        });
        each("pending_slots", "Booting slots that wait in a launcher's queue", &|status| {
            status.pending_slots as f64
        });
        each("backlog_tasks", "Tasks that could start if there were slots", &|status| status.backlog as f64);
        each("backlog_age_seconds", "How long the oldest of them has been ready", &|status| {
            age(status.waiting_since)
        });
        each("held_bytes", "The size of all copies on executors' disks", &|status| status.bytes as f64);
        each("stored_bytes", "The size of all objects in stores", &|status| status.stored_bytes as f64);
        each("store_failing", "1 while the group's store fails", &|status| {
            status.store_error.is_some().into()
        });
        each("demand_slots", "Slots that an engine wants, or that were reported", &|status| {
            status.demand.as_ref().map_or(0.0, |demand| demand.slots.into())
        });
        each("demand_problems", "A stale demand, and unsafe settings of an engine", &|status| {
            status.demand.as_ref().map_or(0.0, |demand| demand.problems.len() as f64)
        });
        each("round_age_seconds", "Time since the keeper's last round", &|status| age(status.last_round_at));
        each("launches_failing", "1 from a failed launch until one succeeds", &|status| {
            status.launch_error.is_some().into()
        });
    }

    fn add_pools(&mut self, pools: [PoolUse; 2]) {
        let of_pool = |pool: &PoolUse| vec![("pool", pool.name.to_owned())];
        let connections = pools.iter().flat_map(|pool| {
            let by_state = [("idle", pool.idle), ("busy", pool.open.saturating_sub(pool.idle))];
            by_state.map(|(state, count)| {
                ([of_pool(pool), vec![("state", state.to_owned())]].concat(), count.into())
            })
        });
        self.add("database_connections", "Connections to Postgres", connections);
        let most = pools.iter().map(|pool| (of_pool(pool), pool.most.into()));
        self.add("database_max_connections", "The size of each pool", most);
    }
}

impl App {
    pub async fn metrics(&self, user: &User) -> Result<String> {
        user.require(Permission::See)?;
        if user.groups.is_some() {
            return Err(forbidden(
                "Metrics are of every group, so they take a token that is not limited to some.",
            )
            .into());
        }
        let groups = self.store.groups(&Listing::first(limits::PARALLELISM)).await?.items;
        let names: Vec<_> = groups.iter().map(|group| group.name.clone()).collect();
        let (statuses, counts) =
            (self.store.group_statuses(&names).await?, self.store.dataset_counts().await?);
        let mut gauges = Gauges(Registry::with_prefix("slackwater"));
        gauges.add_groups(&groups, &statuses, self.store.now().await?);

        let counts: HashMap<_, _> =
            counts.iter().map(|(group, state, count)| ((group, *state), *count as f64)).collect();
        let datasets = names.iter().flat_map(|name| {
            let states = [DatasetState::Filling, DatasetState::Complete, DatasetState::Releasing];
            states.map(|state| {
                (of_group_and(name, "state", state), counts.get(&(name, state)).copied().unwrap_or(0.0))
            })
        });
        gauges.add("datasets", "Datasets that are not released, by state", datasets);
        let plain = self.store.unencrypted_executors().await?.into_iter();
        let plain = plain.map(|(group, count)| (of_group(&group), count as f64));
        gauges.add("unencrypted_executors", "Executors whose partitions travel without TLS", plain);
        let webhooks = self.store.webhooks(None, &Listing::first(limits::PAGE)).await?.items;
        let deliveries = webhooks.iter().flat_map(|webhook| {
            let labels = |state: &str| vec![("webhook", webhook.name.clone()), ("state", state.to_owned())];
            [(labels("pending"), webhook.pending as f64), (labels("failed"), webhook.failed as f64)]
        });
        gauges.add("webhook_deliveries", "Events that a webhook has not delivered", deliveries);
        gauges.add_pools(self.store.pool_use());
        let failing =
            self.background.failing().into_iter().map(|name| (vec![("loop", name.to_owned())], 1.0));
        gauges.add("loop_failing", "1 for each background loop while it fails", failing);

        names.iter().for_each(|name| self.dispatch.metrics().start_at_zero(name));
        self.dispatch.metrics().encode(&gauges.0).map_err(Error::bug)
    }
}
