//! The minimum and maximum that a pool's schedules give it.

use slackwater_model::{AllocationPolicy, ScheduledLimits, Time, text::count};
use slackwater_records::NewEvent;

use super::Group;
use crate::facts::{Facts, KEEPER};

impl Group {
    /// With the limits of the last round.
    pub fn policy(&self, pool: usize) -> AllocationPolicy {
        let mut policy = self.pools[pool].dynamic_allocation;
        if let Some(limits) = self.scheduled(pool) {
            (policy.min_parallelism, policy.max_parallelism) =
                (limits.min_parallelism, Some(limits.max_parallelism));
        }
        policy
    }

    fn scheduled(&self, pool: usize) -> Option<ScheduledLimits> {
        self.record.memory.pool(&self.pools[pool].name)?.scheduled
    }

    pub fn next_scheduled_change(&self) -> Option<Time> {
        (0..self.pools.len()).filter_map(|pool| Some(self.scheduled(pool)?.until)).min()
    }

    pub fn follow_schedules(&mut self, pool: usize) -> Facts {
        let (before, limits) = (self.policy(pool), self.pools[pool].limits_at(self.now));
        self.pool_memory(pool).scheduled = limits;
        let after = self.policy(pool);
        self.pool_memory(pool).must_fit_maximum |= after.max_parallelism < before.max_parallelism;
        let whose =
            if pool == 0 { "The group".to_owned() } else { format!("Pool {}", self.pools[pool].name) };
        let changed = limits.filter(|_| before != after);
        let event = |limits| {
            NewEvent::new("schedule_applied", KEEPER, format!("{whose} now keeps {}.", range(limits)))
        };
        changed.map(|limits| Facts::of(event(limits))).unwrap_or_default()
    }

    /// A sentence to follow a pool's explanation, or nothing.
    pub fn explain_schedules(&self, pool: usize) -> String {
        let words = |it: ScheduledLimits| {
            format!(" By its schedules it keeps {}; that may next change at {}.", range(it), it.until)
        };
        match self.scheduled(pool) {
            Some(limits) => words(limits),
            None if self.pools[pool].schedules.is_empty() => String::new(),
            None => " Its schedules have no effect while it is not enabled.".to_owned(),
        }
    }
}

fn range(ScheduledLimits { min_parallelism: min, max_parallelism: max, .. }: ScheduledLimits) -> String {
    if min == max { count(max, "slot") } else { format!("{min} to {}", count(max, "slot")) }
}
