//! What executors have to give, whether they are there or could be launched, and which of them a task may use.

use std::collections::BTreeMap;

use slackwater_model::{ExecutorState, LauncherSpec, Resources, limits};
use slackwater_records::{Capability, ExecutorRecord, HostId, LauncherKind};

use super::View;

/// The memory that is taken on each machine whose executors share it.
pub(super) type Machines = BTreeMap<HostId, u64>;

/// What one executor has, or has left.
#[derive(Clone, Debug)]
pub(super) struct Supply {
    pub slots: u32,
    other: Resources,
    /// Every local executor sees all of its machine's memory. Unless their pool gives each a share, they draw on one.
    pub machine: Option<HostId>,
    heeds_resources: bool,
}

impl Supply {
    pub fn available(&self, name: &str, machines: &Machines) -> u64 {
        let shared = self.machine.filter(|_| name == Resources::MEMORY).and_then(|host| machines.get(&host));
        match name {
            Resources::SLOTS => self.slots.into(),
            _ => self.other.get(name).saturating_sub(shared.copied().unwrap_or(0)),
        }
    }

    /// How many such tasks it has room for.
    pub fn fitting(&self, need: &Resources, machines: &Machines) -> u64 {
        let each = need.iter().map(|(name, amount)| self.available(name, machines) / amount);
        each.fold(if need.is_empty() || self.heeds_resources { self.slots.into() } else { 0 }, u64::min)
    }

    /// Whether it has room for one, were nothing else running on its machine.
    pub fn can_hold(&self, need: &Resources) -> bool {
        self.fitting(need, &Machines::new()) > 0
    }

    pub fn take(&mut self, need: &Resources, tasks: u64, machines: &mut Machines) {
        self.slots = u64::from(self.slots).saturating_sub(tasks * u64::from(need.slots())) as u32;
        for (name, amount) in need.iter() {
            let taken = amount.saturating_mul(tasks);
            match self.machine.filter(|_| name == Resources::MEMORY) {
                Some(host) => *machines.entry(host).or_default() += taken,
                None => self.other.set(name, self.other.get(name).saturating_sub(taken)),
            }
        }
    }

    /// Takes as many of `tasks` as fit, and returns their number.
    pub fn fill(&mut self, need: &Resources, tasks: u64, machines: &mut Machines) -> u64 {
        let taken = self.fitting(need, machines).min(tasks);
        self.take(need, taken, machines);
        taken
    }

    /// It then takes only tasks that have no `resources`.
    pub fn for_plain_tasks(self) -> Self {
        Self { heeds_resources: false, ..self }
    }
}

/// What a new executor of a pool would have.
#[derive(Clone, Debug)]
pub(super) struct Kind {
    supply: Supply,
    /// One has registered. Otherwise this is only what the pool declares.
    pub is_known: bool,
    /// That of one which has left. The next may be on another machine, so nothing is refused for this.
    seen_memory: Option<u64>,
    pub is_enabled: bool,
    pub launches_fail: bool,
}

impl Kind {
    /// Memory that nobody knows yet is taken to be just enough for `need`, until a launch has shown it.
    pub fn supply_for(&self, need: &Resources) -> Supply {
        let mut supply = self.supply.clone();
        if !self.is_known && supply.other.memory() == 0 {
            supply.other.set(Resources::MEMORY, need.memory());
        }
        supply
    }

    pub fn can_hold(&self, need: &Resources) -> bool {
        need.is_empty() || self.supply_for(need).can_hold(need)
    }
}

/// By pool.
pub(super) struct Kinds(pub Vec<Kind>);

impl Kinds {
    /// The first pool that can be counted on to run it.
    pub fn home_of(&self, need: &Resources) -> Option<usize> {
        let may_fit = |kind: &Kind| kind.is_enabled && !kind.launches_fail && kind.can_hold(need);
        let will_fit =
            |kind: &Kind| may_fit(kind) && kind.seen_memory.is_none_or(|seen| seen >= need.memory());
        self.0.iter().position(will_fit).or_else(|| self.0.iter().position(may_fit))
    }

    /// A task must not keep an executor that would otherwise leave, if an earlier pool is its home.
    pub fn may_use(&self, pool: usize, need: &Resources) -> bool {
        pool == 0 || !self.0[pool].is_enabled || self.home_of(need).is_none_or(|home| pool <= home)
    }
}

impl View<'_> {
    /// Whether every task takes one slot, and every slot is as good as any other.
    pub(super) fn is_uniform(self) -> bool {
        self.group.pools.len() == 1 && !self.jobs.has_shapes()
    }

    fn shared_machine(self, executor: &ExecutorRecord) -> Option<HostId> {
        let has_share = self.group.pools[self.group.pool_of(executor)].resources.memory() > 0;
        executor.launched_by.filter(|_| executor.launcher == LauncherKind::Local && !has_share)
    }

    pub(super) fn whole_supply(self, executor: &ExecutorRecord) -> Supply {
        Supply {
            slots: executor.slots,
            other: executor.resources.clone(),
            machine: self.shared_machine(executor),
            heeds_resources: executor.can(Capability::Resources),
        }
    }

    pub fn could_hold(self, executor: &ExecutorRecord, need: &Resources) -> bool {
        self.whole_supply(executor).can_hold(need)
    }

    /// What its attempts leave of the whole, but for a machine's memory.
    pub(super) fn free_supply(self, executor: &ExecutorRecord) -> Supply {
        if !self.jobs.has_shapes() {
            let slots = executor.slots.saturating_sub(self.jobs.slots_taken_on(executor.id));
            return Supply { slots, other: Resources::new(), machine: None, heeds_resources: false };
        }
        let mut supply = self.whole_supply(executor);
        self.jobs.needs_on(executor.id).for_each(|need| supply.take(need, 1, &mut Machines::new()));
        supply
    }

    pub(super) fn machines(self) -> Machines {
        let mut machines = Machines::new();
        for executor in self.fleet.iter().take_while(|_| self.jobs.has_shapes()) {
            if let Some(host) = self.shared_machine(executor) {
                *machines.entry(host).or_default() +=
                    self.jobs.needs_on(executor.id).map(Resources::memory).sum::<u64>();
            }
        }
        machines
    }

    pub(super) fn kinds(self) -> Kinds {
        let group = self.group;
        let mut largest: Vec<Option<&ExecutorRecord>> = vec![None; group.pools.len()];
        let launched = self.fleet.iter().filter(|it| it.state.is_serving() && !it.is_external());
        for executor in launched.filter(|executor| !group.is_outdated(executor)) {
            let known = &mut largest[group.pool_of(executor)];
            if known.is_none_or(|known| known.resources.memory() < executor.resources.memory()) {
                *known = Some(executor);
            }
        }
        let kinds = group.pools.iter().zip(largest).enumerate().map(|(position, (pool, largest))| {
            let is_shared =
                matches!(pool.launcher, LauncherSpec::Local { .. }) && pool.resources.memory() == 0;
            let declared = || Supply {
                slots: if pool.launcher.can_launch() {
                    pool.dynamic_allocation.executor_parallelism
                } else {
                    limits::SLOTS
                },
                other: pool.resources.clone(),
                machine: is_shared.then_some(group.server.host),
                heeds_resources: true,
            };
            Kind {
                supply: largest.map_or_else(declared, |executor| self.whole_supply(executor)),
                is_known: largest.is_some(),
                seen_memory: group.seen_memory(position).filter(|_| largest.is_none()),
                is_enabled: pool.dynamic_allocation.enabled,
                launches_fail: group.launches_fail(position),
            }
        });
        Kinds(kinds.collect())
    }

    /// What is short, if no executor that the group has or can get could run such a task. It completes "the stage …".
    pub fn why_never_fitting(self, need: &Resources) -> Option<String> {
        let own = &self.group.pools[0];
        let executors = || self.fleet.iter().filter(|it| it.state == ExecutorState::Active);
        // Of executors that others start, only those that have come, or the group's `resources`, say what to expect.
        let is_undeclared = !own.launcher.can_launch() && own.resources.is_empty();
        if need.is_empty() || (is_undeclared && !executors().any(ExecutorRecord::is_external)) {
            return None;
        }
        let new = self.kinds().0.into_iter().skip(is_undeclared.into()).map(|kind| kind.supply_for(need));
        let all = new.chain(executors().map(|executor| self.whole_supply(executor)));
        let (mut most, name) = (Resources::new(), self.group.name());
        for supply in all.filter(|supply| supply.heeds_resources) {
            if supply.can_hold(need) {
                return None;
            }
            for name in need.iter().map(|(name, _)| name).chain([Resources::SLOTS]) {
                most.set(name, most.get(name).max(supply.available(name, &Machines::new())));
            }
        }
        let short = need.iter().filter(|(name, amount)| most.get(name) < *amount);
        let short = Vec::from_iter(short.map(|(name, amount)| {
            let best = match most.get(name) {
                0 => "has any".to_owned(),
                most => format!("has more than {}", Resources::describe(name, most)),
            };
            let knob = if name == Resources::SLOTS { " (executor_parallelism)" } else { "" };
            format!(
                "needs {}, and no executor of group {} {best}{knob}",
                Resources::describe(name, amount),
                self.group.name()
            )
        }));
        Some(match short.is_empty() {
            _ if most.is_empty() => format!(
                "needs the capability `resources`, which no executor of group {name} has; upgrade them"
            ),
            true => format!("needs {need}, and no executor of group {name} has all of that"),
            false => short.join("; it "),
        })
    }
}
