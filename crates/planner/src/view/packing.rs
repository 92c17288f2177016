//! Demand by shape: ready tasks are packed into what is free, and the rest into new executors of the first pool that fits.

use std::cmp::Reverse;

use slackwater_model::{ExecutorState, Resources, limits};

use super::{
    View,
    supply::{Kind, Machines, Supply},
};
use crate::scaling::{Ending, Packing};

/// So many shapes are packed in a round, the largest first. The others have their turn when those have started.
const SHAPES_PER_ROUND: usize = 100;

/// What a pool is wanted for.
#[derive(Clone, Copy, Default)]
pub struct PoolDemand {
    pub backlog: u64,
    pub has_stages_to_come: bool,
    pub packing: Packing,
}

impl View<'_> {
    /// By pool. `None` if counting slots says the same.
    pub fn demand_by_pool(self) -> Option<Vec<PoolDemand>> {
        if self.is_uniform() {
            return None;
        }
        let (kinds, mut machines, mut shapes) =
            (self.kinds(), self.machines(), Vec::from_iter(self.backlog_by_shape()));
        let mut demands = vec![PoolDemand::default(); kinds.0.len()];
        for (need, _) in shapes.iter().filter(|(_, wanted)| wanted.stages_to_come > 0) {
            demands[kinds.home_of(need).unwrap_or(0)].has_stages_to_come = true;
        }
        shapes.retain(|(_, wanted)| wanted.tasks > 0);
        shapes.sort_by_cached_key(|(need, _)| Reverse((need.counted().count(), need.memory(), need.slots())));
        shapes.truncate(SHAPES_PER_ROUND);
        // What a new executor is taken to have, where its pool does not say.
        let largest =
            shapes.iter().map(|(need, _)| need).max_by_key(|need| need.memory()).cloned().unwrap_or_default();

        let (mut free, has_sound_holder) = (Vec::new(), self.fleet.has_sound_holder());
        for executor in self.fleet.iter() {
            let pool = self.group.pool_of(executor);
            let is_usable = || {
                !self.is_short_of_disk(executor)
                    && self.set_aside_since(executor, has_sound_holder).is_none()
                    && self.ending(executor).is_none_or(Ending::leaves_slots_usable)
            };
            let supply = match executor.state {
                ExecutorState::Active if is_usable() => self.free_supply(executor),
                // One that is stuck must not keep the next pool from being used.
                ExecutorState::Booting if !kinds.0[pool].launches_fail => kinds.0[pool].supply_for(&largest),
                _ => continue,
            };
            free.push((pool, supply, executor.is_pending()));
        }
        // Those that wait in a queue get what the others have no room for, and stop counting as unused with their first task.
        free.sort_by_key(|(.., is_unused)| *is_unused);

        let mut new = vec![Vec::new(); demands.len()];
        for (need, wanted) in &shapes {
            let mut left = wanted.tasks;
            free.retain(|(_, supply, _)| supply.slots > 0);
            let allowed = Vec::from_iter((0..demands.len()).map(|pool| kinds.may_use(pool, need)));
            for (pool, supply, is_unused) in free.iter_mut().filter(|(pool, ..)| allowed[*pool]) {
                let taken = supply.fill(need, left, &mut machines);
                *is_unused &= taken == 0;
                demands[*pool].backlog += taken;
                left -= taken;
            }
            let mut fitting = kinds.0.iter().enumerate().filter(|(_, kind)| kind.can_hold(need));
            let home = kinds.home_of(need);
            // Those before its home whose launches fail go on trying.
            let is_asked = |(pool, kind): &(usize, &Kind)| {
                kind.is_enabled
                    && home.is_none_or(|home| *pool == home || (*pool < home && kind.launches_fail))
            };
            for (pool, kind) in fitting.clone().filter(is_asked) {
                let mut unused = machines.clone();
                let machines = if Some(pool) == home { &mut machines } else { &mut unused };
                demands[pool].packing.beyond_help +=
                    add_executors(&mut new[pool], (kind, &largest), need, left, machines);
                demands[pool].backlog += left;
            }
            if !fitting.clone().any(|(_, kind)| kind.is_enabled) {
                let demand = &mut demands[fitting.next().map_or(0, |(pool, _)| pool)];
                (demand.backlog, demand.packing.beyond_help) =
                    (demand.backlog + left, demand.packing.beyond_help + left);
            }
        }
        for (demand, new) in demands.iter_mut().zip(new) {
            demand.packing.missing_executors = new.len() as u64;
        }
        for (pool, _, is_unused) in free {
            demands[pool].packing.unused_pending += u64::from(is_unused);
        }
        Some(demands)
    }
}

/// Adds to `new` until it has room for `tasks`. Returns how many a further executor would be of no use to.
fn add_executors(
    new: &mut Vec<Supply>,
    (kind, largest): (&Kind, &Resources),
    need: &Resources,
    mut tasks: u64,
    machines: &mut Machines,
) -> u64 {
    new.iter_mut().for_each(|supply| tasks -= supply.fill(need, tasks, machines));
    while tasks > 0 && new.len() < limits::LAUNCHES_AT_ONCE as usize {
        let mut supply = kind.supply_for(largest);
        let taken @ 1.. = supply.fill(need, tasks, machines) else { return tasks };
        tasks -= taken;
        new.push(supply);
    }
    0
}
