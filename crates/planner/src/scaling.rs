//! The scale keeper's decision for one round of one pool, which in a group without `pools` is the whole group.

mod drains;
mod endings;
mod explain;
mod grow;
mod peers;
mod pending;
mod shrink;
mod way_out;

use std::collections::{BTreeMap, BTreeSet};

pub use endings::Ending;
use grow::Growth;
use slackwater_model::{AllocationPolicy, ExecutorId, ExecutorState, Origin, OwnWork, StoreName, Time};
use slackwater_records::{DrainCause, GoneReason, PoolMemory};

/// What a round knows about a group.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Those that are booting, active or draining.
    pub executors: Vec<ExecutorView>,
    /// Ready tasks that more slots could really run.
    pub backlog: u64,
    /// Slots that are wanted from outside, beyond those that executors use for their own work.
    pub unmet_demand: u64,
    /// Nobody knows what is wanted from outside.
    pub is_demand_stale: bool,
    pub is_paused: bool,
    /// What `backlog` would be if the group were not paused.
    pub paused_backlog: u64,
    /// Whether an idle executor may hand off its data in order to leave.
    pub moves_idle_data: bool,
    /// A running job has a stage that has not opened yet.
    pub has_stages_to_come: bool,
    pub store: Option<StoreView>,
    /// If tasks or executors differ, so that a count of slots does not say what is missing.
    pub packing: Option<Packing>,
    pub other_pools: OtherPools,
    /// How many executors may be booting at a time, if its launcher limits that.
    pub max_pending: Option<u32>,
}

/// What comes of packing the backlog into executors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packing {
    pub missing_executors: u64,
    /// Tasks that do not fit now, and would not fit a further executor either.
    pub beyond_help: u64,
    /// Executors that wait in their launcher's queue, and that no task is left for.
    pub unused_pending: u64,
}

/// What the group's other pools have to do with where data goes.
#[derive(Clone, Debug, Default)]
pub struct OtherPools {
    /// The active executors of those that are tried before this one.
    pub cheaper: Vec<ExecutorView>,
    /// One of those pools launches an executor for data that has nowhere to go.
    pub cheaper_one_launches: bool,
    /// The data of their draining executors that has nowhere to go, if this pool is to take it.
    pub unplaced_bytes: Option<u64>,
}

/// What a round knows about the group's object store.
#[derive(Clone, Copy, Debug)]
pub struct StoreView {
    pub name: StoreName,
    /// In bytes a second.
    pub speed: u64,
    /// The last write to it failed.
    pub fails: bool,
}

/// What a round knows about an executor.
#[derive(Clone, Debug)]
pub struct ExecutorView {
    pub id: ExecutorId,
    pub state: ExecutorState,
    pub origin: Origin,
    pub slots: u32,
    /// Its slots that are taken, by tasks or by its own work.
    pub running: u32,
    /// Those of them beyond the first of each task.
    pub further_slots: u32,
    pub own_work: Option<OwnWork>,
    pub last_busy_at: Time,
    pub drain: Option<Drain>,
    /// The launcher or the slots per executor have changed since it was launched.
    pub is_outdated: bool,
    pub is_short_of_disk: bool,
    /// Since when it has had a problem for which it gets no tasks.
    pub set_aside_since: Option<Time>,
    /// Those that no store has.
    pub live_partitions: u64,
    pub live_bytes: u64,
    /// When those will all have expired, if that is known.
    pub data_expires_at: Option<Time>,
    /// While it drains, its live partitions that no active executor has.
    pub last_copies: u64,
    /// The size of those last copies that could be moved but have nowhere to go yet, if there are any.
    pub unplaced_bytes: Option<u64>,
    /// Whether its copies can be fetched, and so moved.
    pub serves_data: bool,
    /// How much it can be handed, if it takes hand-offs.
    pub room_bytes: Option<u64>,
    /// If it waits in its launcher's queue: since when, and what for, which completes "it …".
    pub pending: Option<(Time, String)>,
    /// If it has a time limit.
    pub ending: Option<Ending>,
}

impl ExecutorView {
    /// An active, launched executor with no task and no data.
    pub fn idle(id: ExecutorId, slots: u32, last_busy_at: Time) -> Self {
        Self {
            id,
            state: ExecutorState::Active,
            origin: Origin::Launched,
            slots,
            running: 0,
            further_slots: 0,
            own_work: None,
            last_busy_at,
            drain: None,
            is_outdated: false,
            is_short_of_disk: false,
            set_aside_since: None,
            live_partitions: 0,
            live_bytes: 0,
            data_expires_at: None,
            last_copies: 0,
            unplaced_bytes: None,
            serves_data: true,
            room_bytes: Some(u64::MAX),
            pending: None,
            ending: None,
        }
    }

    fn tasks(&self) -> u32 {
        self.running - self.further_slots
    }

    fn is_usable(&self) -> bool {
        !self.is_short_of_disk
            && self.set_aside_since.is_none()
            && self.ending.is_none_or(Ending::leaves_slots_usable)
    }

    fn awaits_successor(&self) -> bool {
        self.ending.is_some_and(|ending| ending.awaits_successor)
    }

    fn kept_because(&self) -> Option<&str> {
        self.own_work.as_ref()?.kept_because.as_deref()
    }

    fn can_stay(&self) -> bool {
        !self.own_work.as_ref().is_some_and(OwnWork::must_go)
    }

    fn counts_as_capacity(&self) -> bool {
        matches!(self.state, ExecutorState::Active | ExecutorState::Booting)
    }

    fn is_draining_for(&self, cause: DrainCause) -> bool {
        self.state == ExecutorState::Draining && self.drain.is_some_and(|drain| drain.cause == cause)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drain {
    pub cause: DrainCause,
    pub deadline: Option<Time>,
}

/// What to do. Each carries its reason in words, for the event.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Launch { count: u32, why: String },
    Drain { executor: ExecutorId, drain: Drain, why: String },
    CallOff { executor: ExecutorId, why: String },
    Stop { executor: ExecutorId, reason: GoneReason, why: String },
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub memory: PoolMemory,
    /// When a timer runs out, so that the same snapshot could give another plan.
    pub look_again_at: Option<Time>,
    /// Who should take the data of draining executors, the likeliest to stay first.
    pub receivers: Vec<ExecutorId>,
    /// The idle executors that leave once their data is in the store.
    pub to_store: BTreeSet<ExecutorId>,
    /// Why the group has its size.
    pub explanation: String,
    /// Why each executor is still there. These hold no countdown, so they rarely need storing again.
    pub executor_explanations: BTreeMap<ExecutorId, String>,
}

/// Decides one round.
pub fn plan(snapshot: Snapshot, memory: PoolMemory, policy: &AllocationPolicy, now: Time) -> Plan {
    let mut round =
        Round { snapshot, policy, now, spares: BTreeSet::new(), plan: Plan { memory, ..Plan::default() } };

    // First, since the snapshot has the last copies only of those that were draining already.
    round.advance_drains();
    round.begin_last_drains();
    let growth = if policy.enabled {
        round.begin_required_drains();
        let idle = round.observe_idleness();
        let growth = round.scale_up().or_else(|| round.launch_peer());
        round.cancel_needless_launches(growth.is_some());
        match growth {
            None => round.scale_down(&idle),
            Some(Growth::AtMaximum) => round.replace_one_that_is_set_aside(),
            Some(_) => {}
        }
        growth
    } else {
        round.forget_demand();
        None
    };

    round.plan.memory.is_launch_timed = matches!(growth, Some(Growth::WaitsForTimer(_)));
    round.choose_receivers();
    round.explain(growth);
    round.plan
}

/// A plan in the making. Each action is applied to the snapshot, so later steps see its effect.
struct Round<'a> {
    snapshot: Snapshot,
    policy: &'a AllocationPolicy,
    now: Time,
    /// Idle executors that are not due to leave for their full idle timeout.
    spares: BTreeSet<ExecutorId>,
    plan: Plan,
}

impl Round<'_> {
    fn sum(&self, amount: impl Fn(&ExecutorView) -> u32) -> u64 {
        let counted = self.snapshot.executors.iter().filter(|executor| executor.counts_as_capacity());
        counted.map(|executor| u64::from(amount(executor))).sum()
    }

    fn capacity(&self) -> u64 {
        self.sum(|executor| executor.slots)
    }

    /// Capacity less the executors whose successors are due. The minimum and the maximum go by this.
    fn lasting_capacity(&self) -> u64 {
        self.sum(|executor| if executor.awaits_successor() { 0 } else { executor.slots })
    }

    /// Capacity less the free slots of executors that are short of disk, set aside or near their end.
    fn usable_capacity(&self) -> u64 {
        self.sum(|executor| if executor.is_usable() { executor.slots } else { executor.running })
    }

    fn load(&self) -> u64 {
        self.sum(|executor| executor.running) + self.snapshot.backlog + self.snapshot.unmet_demand
    }

    /// The same in tasks, for people.
    fn tasks(&self) -> u64 {
        self.load() - self.sum(|executor| executor.further_slots)
    }

    fn missing_slots(&self) -> u64 {
        let by_count = |load: u64| load.saturating_sub(self.usable_capacity());
        match self.snapshot.packing.filter(|_| !self.snapshot.is_paused) {
            Some(packing) => (packing.missing_executors * u64::from(self.policy.executor_parallelism))
                .max(by_count(self.load() - self.snapshot.backlog)),
            None => by_count(self.load()),
        }
    }

    fn maximum(&self) -> u64 {
        self.policy.max_parallelism.map_or(0, u64::from)
    }

    /// Whether `time` has come. If not, the plan says to look again then.
    fn has_come(&mut self, time: Time) -> bool {
        if time > self.now {
            self.plan.look_again_at = Some(self.plan.look_again_at.map_or(time, |other| other.min(time)));
        }
        time <= self.now
    }

    fn drain(&mut self, position: usize, drain: Drain, why: String) {
        let executor = &mut self.snapshot.executors[position];
        (executor.state, executor.drain) = (ExecutorState::Draining, Some(drain));
        self.plan.actions.push(Action::Drain { executor: executor.id, drain, why });
    }

    fn call_off(&mut self, position: usize, why: &str) {
        let executor = &mut self.snapshot.executors[position];
        (executor.state, executor.drain, executor.last_busy_at) = (ExecutorState::Active, None, self.now);
        self.plan.actions.push(Action::CallOff { executor: executor.id, why: why.to_owned() });
    }

    fn stop(&mut self, position: usize, reason: GoneReason, why: impl Into<String>) {
        let executor = &mut self.snapshot.executors[position];
        (executor.state, executor.drain) = (ExecutorState::Stopping, None);
        self.plan.actions.push(Action::Stop { executor: executor.id, reason, why: why.into() });
    }

    fn positions(&self, is_wanted: impl Fn(&ExecutorView) -> bool) -> Vec<usize> {
        let executors = self.snapshot.executors.iter().enumerate();
        executors.filter(|(_, executor)| is_wanted(executor)).map(|(position, _)| position).collect()
    }

    fn say(&mut self, position: usize, explanation: impl Into<String>) {
        self.plan.executor_explanations.insert(self.snapshot.executors[position].id, explanation.into());
    }
}
