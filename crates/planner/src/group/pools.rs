//! The group's pools, and which executors are theirs.

use slackwater_model::{AllocationPolicy, LauncherSpec, PoolSettings};
use slackwater_records::{ExecutorRecord, PoolMemory};

use super::Group;

impl Group {
    pub fn find_pool(&self, name: &str) -> Option<usize> {
        self.pools.iter().position(|pool| pool.name == name)
    }

    /// The group's own also has the external executors, and those whose pool was removed.
    pub fn pool_of(&self, executor: &ExecutorRecord) -> usize {
        executor.pool.as_ref().and_then(|name| self.find_pool(name)).unwrap_or(0)
    }

    pub fn policy_of(&self, executor: &ExecutorRecord) -> &AllocationPolicy {
        &self.pools[self.pool_of(executor)].dynamic_allocation
    }

    pub fn pool_memory(&mut self, pool: usize) -> &mut PoolMemory {
        self.record.memory.pool_mut(&self.pools[pool].name)
    }

    pub fn launches_fail(&self, pool: usize) -> bool {
        self.record.memory.pool(&self.pools[pool].name).is_some_and(|memory| memory.launch_failure.is_some())
    }

    pub fn seen_memory(&self, pool: usize) -> Option<u64> {
        self.record.memory.pool(&self.pools[pool].name)?.seen_memory
    }

    /// Whether the keeper can count on getting executors of it.
    pub fn is_working(&self, pool: usize) -> bool {
        self.pools[pool].dynamic_allocation.enabled && !self.launches_fail(pool)
    }

    pub fn launcher_version(&self, pool: usize) -> i64 {
        match pool {
            0 => self.record.launcher_version,
            _ => self.record.memory.pool(&self.pools[pool].name).map_or(0, |memory| memory.launcher_version),
        }
    }

    /// Whether its pool would launch something else today.
    pub fn is_outdated(&self, executor: &ExecutorRecord) -> bool {
        let pool = self.pool_of(executor);
        (pool == 0 && executor.pool.is_some()) || executor.launcher_version != self.launcher_version(pool)
    }

    /// Follows a change of the settings.
    pub(super) fn change_pools(&mut self, has_other_engine: bool) {
        let old = std::mem::replace(&mut self.pools, self.settings.all_pools());
        self.record.memory.pools.retain(|name, _| self.pools.iter().any(|pool| pool.name == *name));
        for position in 0..self.pools.len() {
            let (new, record) = (&self.pools[position], &mut self.record);
            let old = old.iter().find(|old| old.name == new.name);
            let is_outdating = has_other_engine || old.is_none_or(|old| !launch_the_same(old, new));
            let (before, after) = (old.unwrap_or(new).dynamic_allocation, new.dynamic_allocation);
            let memory = record.memory.pool_mut(&new.name);
            match position {
                0 => record.launcher_version += i64::from(is_outdating),
                _ if is_outdating => memory.launcher_version = record.version,
                _ => {}
            }
            memory.seen_memory.take_if(|_| is_outdating);
            // Any of these may be the cure for launches that fail.
            if is_outdating
                || old.is_some_and(|old| old.launcher != new.launcher)
                || after.boot_timeout > before.boot_timeout
            {
                (memory.launch_failure, memory.ended_launch_failure) = (None, None);
            }
            if before != after {
                // A launch that was timed under the old policy would hold back the new one.
                memory.next_launch_at = None;
                memory.must_fit_maximum |= !before.enabled || after.max_parallelism < before.max_parallelism;
            }
        }
    }
}

fn launch_the_same(one: &PoolSettings, other: &PoolSettings) -> bool {
    let slots = |pool: &PoolSettings| pool.dynamic_allocation.executor_parallelism;
    // Replacing executors for a setting that they do not depend on would cost their places in a queue.
    let launcher = |pool: &PoolSettings| {
        let mut launcher = pool.launcher.clone();
        match &mut launcher {
            LauncherSpec::Slurm { max_pending, .. } => *max_pending = None,
            LauncherSpec::Script { stop, timeout, .. } => (*stop, *timeout) = (Vec::new(), None),
            _ => {}
        }
        launcher
    };
    (launcher(one), &one.resources, slots(one)) == (launcher(other), &other.resources, slots(other))
}
