//! Launching executors, and what a launcher sees become of them. Each of its texts completes "the executor …".

use std::collections::BTreeSet;

use slackwater_model::{
    Duration, ExecutorId, ExecutorState, PoolSettings, Problem, Resources, limits,
    text::{self, count},
};
use slackwater_records::{
    ExecutorRecord, GoneReason, Health, LaunchFailure, LauncherKind, MetricEvent, NewEvent, Usage,
};

use super::Fleet;
use crate::{
    facts::{Fact, Facts, KEEPER},
    group::Group,
};

const FIRST_LAUNCH_DELAY: Duration = Duration::from_secs(1);
const LONGEST_LAUNCH_DELAY: Duration = Duration::from_mins(2);
/// An executor that exits this soon without having had a task counts as a failed launch, so that
/// one that crashes just after registering is not launched in a tight loop.
const EARLY_EXIT_WITHIN: Duration = Duration::from_secs(10);

impl Fleet {
    pub fn check_launch_by_hand(&self, group: &Group, pool: usize, number: u32) -> Result<(), Problem> {
        let (name, policy) = (group.name(), group.pools[pool].dynamic_allocation);
        if !group.pools[pool].launcher.can_launch() {
            let detail = format!(
                "Group {name} has the launcher `external`. Start one with `slackwater executor start`."
            );
            return Err(Problem::conflict("launcher_external", detail));
        }
        if group.settings.paused {
            return Err(Problem::conflict(
                "group_paused",
                format!("Group {name} is paused, so it launches nothing."),
            ));
        }
        let slots = self.counted(group, pool).map(|executor| u64::from(executor.slots)).sum::<u64>()
            + u64::from(number) * u64::from(policy.executor_parallelism);
        let maximum = group.policy(pool).max_parallelism.unwrap_or(limits::PARALLELISM);
        if slots > maximum.into() {
            let what =
                if pool == 0 { format!("group {name}") } else { format!("pool {}", group.pools[pool].name) };
            let detail =
                format!("That would give {what} {slots} slots, above its max_parallelism of {maximum}.");
            return Err(Problem::conflict("over_maximum", detail));
        }
        let booting =
            self.counted(group, pool).filter(|it| it.state == ExecutorState::Booting).count() as u32;
        if let Some(most) = group.pools[pool].launcher.max_pending().filter(|most| booting + number > *most) {
            let detail = format!(
                "That would make {} allocations wait, above the launcher's max_pending of {most}.",
                booting + number
            );
            return Err(Problem::conflict("over_maximum", detail));
        }
        Ok(())
    }

    /// Records the intent; the launcher acts on it after the commit.
    pub fn launch(
        &mut self,
        group: &mut Group,
        pool: usize,
        number: u32,
        why: &str,
        actor: &str,
    ) -> (Vec<ExecutorId>, Facts) {
        let PoolSettings { name, launcher, dynamic_allocation: policy, .. } = group.pools[pool].clone();
        let name = (pool > 0).then_some(name);
        let of_pool = name.as_ref().map(|name| format!(" in pool {name}")).unwrap_or_default();
        let message = format!("Launching {}{of_pool}: {why}.", count(number, "executor"));
        let mut facts = Facts::of(NewEvent::new("scaled_up", actor, message));
        let launch_one = |_| {
            let id = self.add(group, policy.executor_parallelism);
            let record = self.edit(id);
            (record.launcher, record.launcher_version) =
                (LauncherKind::of(&launcher), group.launcher_version(pool));
            record.pool.clone_from(&name);
            record.launched_by = Some(group.server.host);
            record.namespace = launcher.namespace();
            record.script = (record.launcher == LauncherKind::Script).then(|| Box::new(launcher.clone()));
            record.deadline = Some(group.now + policy.boot_timeout);
            facts.push(MetricEvent::Launched);
            id
        };
        ((0..number).map(launch_one).collect(), facts)
    }

    pub(super) fn add(&mut self, group: &mut Group, slots: u32) -> ExecutorId {
        let id = ExecutorId(group.new_id());
        let record = ExecutorRecord {
            id,
            name: format!("{}-{:06x}", group.name(), id.0.as_u128() & 0xff_ffff),
            host: None,
            state: ExecutorState::Booting,
            slots,
            resources: Resources::new(),
            pool: None,
            launcher: LauncherKind::External,
            launched_by: None,
            registered_with: None,
            namespace: None,
            script: None,
            launcher_note: None,
            launcher_version: group.record.launcher_version,
            data_url: None,
            fingerprint: None,
            capabilities: BTreeSet::new(),
            copy_paused_until: None,
            disk_free_bytes: None,
            seq: 0,
            heartbeat_timeout: group.server.heartbeat_timeout,
            heartbeat_at: None,
            inventory_wanted: false,
            created_at: self.now,
            last_busy_at: None,
            has_worked: false,
            health: Health::default(),
            deadline: None,
            life: None,
            drain_cause: None,
            gone_reason: None,
            gone_at: None,
            explanation: "Launched, and has not registered yet.".to_owned(),
            own_work: None,
            usage: Usage::default(),
        };
        self.executors.insert(id, Box::new(record));
        self.changed.insert(id, None);
        id
    }

    pub fn launch_failed(&mut self, group: &mut Group, id: ExecutorId, error: &str) -> Facts {
        if !self.is_in(id, ExecutorState::Booting) {
            return Facts::none();
        }
        let why = format!("it could not be launched: {error}");
        self.note_launch_failure(group, id, error).then(self.remove(
            id,
            GoneReason::LaunchFailed,
            &why,
            KEEPER,
        ))
    }

    pub fn exited(&mut self, group: &mut Group, id: ExecutorId, how: &str) -> Facts {
        let Some(record) = self.get(id) else { return Facts::none() };
        // An engine's worker takes its time to start, and so to fail.
        let is_young = group.settings.engine.is_some() || self.now < record.created_at + EARLY_EXIT_WITHIN;
        let is_early = !record.has_worked && is_young;
        let facts = match record.state {
            ExecutorState::Booting => return self.launch_failed(group, id, &format!("the executor {how}")),
            ExecutorState::Active if is_early => {
                self.note_launch_failure(group, id, &format!("the executor registered, then {how}"))
            }
            _ => Facts::none(),
        };
        facts.then(self.remove(id, GoneReason::Exited, &format!("it {how}"), KEEPER))
    }

    /// It is left until its boot timeout all the same: a pod that waits is what makes a cluster add a
    /// node, and an image may yet be pushed.
    pub fn note_stuck(&mut self, group: &mut Group, id: ExecutorId, why: &str) -> Facts {
        if !self.is_in(id, ExecutorState::Booting) {
            return Facts::none();
        }
        let (error, mut facts) = (format!("the executor {why}"), Facts::none());
        if self[id].launcher_note.is_none() {
            facts = self.note_launch_failure(group, id, &error);
        } else if let Some(failure) = &mut group.pool_memory(group.pool_of(&self[id])).launch_failure {
            // The same launch counts once, however often its cause is worded anew.
            failure.error = text::clean_head(&error, limits::ERROR_BYTES);
        }
        self.set_launcher_note(id, why);
        facts.and(Fact::Due(self.now))
    }

    /// A queue may take hours, which is no fault. Its boot is timed from when it starts.
    pub fn note_pending(&mut self, id: ExecutorId, why: &str) -> Facts {
        if !self.is_in(id, ExecutorState::Booting) {
            return Facts::none();
        }
        self.edit(id).deadline = None;
        self.set_launcher_note(id, why);
        Facts::of(Fact::ExecutorChanged)
    }

    pub fn time_boot(&mut self, group: &Group, id: ExecutorId) -> Facts {
        if !self.get(id).is_some_and(ExecutorRecord::is_pending) {
            return Facts::none();
        }
        let record = self.edit(id);
        (record.deadline, record.launcher_note) =
            (Some(group.now + group.policy_of(record).boot_timeout), None);
        Facts::of(Fact::ExecutorChanged)
    }

    pub fn set_out_of_touch(&mut self, id: ExecutorId, is_out_of_touch: bool) -> Facts {
        const NOTE: &str = "is on a node that has stopped answering";
        let has_no_other_note =
            |record: &ExecutorRecord| record.launcher_note.as_deref().is_none_or(|note| note == NOTE);
        let is_news = |record: &ExecutorRecord| record.launcher_note.is_some() != is_out_of_touch;
        if !self.get(id).is_some_and(|it| it.state.is_serving() && has_no_other_note(it) && is_news(it)) {
            return Facts::none();
        }
        self.edit(id).launcher_note = is_out_of_touch.then(|| NOTE.to_owned());
        Facts::of(Fact::Due(self.now))
    }

    pub fn note_eviction(
        &mut self,
        group: &mut Group,
        id: ExecutorId,
        why: &str,
        time_left: Duration,
    ) -> Facts {
        match self.get(id).map(|record| record.state) {
            Some(ExecutorState::Booting) => self.exited(group, id, why),
            Some(ExecutorState::Active | ExecutorState::Draining) => {
                self.set_launcher_note(id, why);
                self.note_leaving(id, time_left).and(Fact::Due(self.now))
            }
            _ => Facts::none(),
        }
    }

    fn set_launcher_note(&mut self, id: ExecutorId, note: &str) {
        self.edit(id).launcher_note = Some(text::clean_head(note, limits::ERROR_BYTES));
    }

    pub(super) fn note_launch_failure(&self, group: &mut Group, id: ExecutorId, error: &str) -> Facts {
        let (record, mut facts) = (&self[id], Facts::none());
        if record.gone_reason.is_some() || group.is_outdated(record) {
            return facts;
        }
        // One that was stuck has been counted.
        if record.launcher_note.is_none() || record.is_pending() {
            facts.push(MetricEvent::LaunchFailed);
        }
        let (error, memory) =
            (text::clean_head(error, limits::ERROR_BYTES), group.pool_memory(group.pool_of(record)));
        let (in_a_row, retry_at) = match memory.launch_failure.take() {
            // Executors that were launched together fail together, and count once.
            Some(failure) if failure.retry_at > self.now => (failure.in_a_row, failure.retry_at),
            earlier => {
                let is_recent =
                    |failure: &LaunchFailure| record.created_at < failure.retry_at + EARLY_EXIT_WITHIN;
                let earlier = earlier.or(memory.ended_launch_failure.take().filter(is_recent));
                let in_a_row = earlier.map_or(1, |failure| failure.in_a_row.saturating_add(1));
                let delay = FIRST_LAUNCH_DELAY.back_off(in_a_row, LONGEST_LAUNCH_DELAY);
                let of_pool = record.pool.as_ref().map(|name| format!(" in pool {name}")).unwrap_or_default();
                let message = format!("A launch{of_pool} failed, so the next waits {delay}: {error}");
                facts.push(NewEvent::new("launch_failed", KEEPER, message).of_executor(id));
                (in_a_row, self.now + delay)
            }
        };
        memory.launch_failure = Some(LaunchFailure { error, in_a_row, retry_at });
        facts
    }
}
