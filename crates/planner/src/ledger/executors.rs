//! How executors come and go. However one goes, it goes through [`Ledger::retire`].

use slackwater_model::{
    AttemptOutcome, Duration, ExecutorId, ExecutorState, Problem, Registration, limits,
    records::{DrainOutcome, ExecutorRecord, GoneReason, HostId, LaunchFailure, NewEvent, Tally, Usage},
    text::{self, count},
};

use super::{EXECUTOR, KEEPER, Ledger, heartbeat_interval, state::Executor};

const FIRST_LAUNCH_DELAY: Duration = Duration::from_secs(1);
const LONGEST_LAUNCH_DELAY: Duration = Duration::from_mins(2);
/// An executor that exits this soon without having had a task counts as a failed launch, so that
/// one that crashes just after registering is not launched in a tight loop.
const STILLBORN_WITHIN: Duration = Duration::from_secs(10);

impl Ledger {
    pub fn launch_by_hand(&mut self, number: u32, actor: &str) -> Result<Vec<ExecutorId>, Problem> {
        self.require_group()?;
        let (name, policy) = (&self.group.name, self.settings.dynamic_allocation);
        if !self.settings.launcher.can_launch() {
            let detail = format!(
                "Group {name} has the launcher `external`. Start one with `slackwater executor start`."
            );
            return Err(Problem::conflict("launcher_external", detail));
        }
        if self.settings.paused {
            return Err(Problem::conflict(
                "group_paused",
                format!("Group {name} is paused, so it launches nothing."),
            ));
        }
        let counted =
            self.executors().filter(|e| matches!(e.state, ExecutorState::Booting | ExecutorState::Active));
        let slots = counted.map(|executor| u64::from(executor.slots)).sum::<u64>()
            + u64::from(number) * u64::from(policy.executor_parallelism);
        let maximum = policy.max_parallelism.unwrap_or(limits::PARALLELISM);
        if slots > maximum.into() {
            let detail = format!(
                "That would give group {name} {slots} slots, above its max_parallelism of {maximum}."
            );
            return Err(Problem::conflict("over_maximum", detail));
        }
        self.round_now();
        Ok(self.launch(number, "it was asked for", actor))
    }

    /// Records the intent; the launcher acts on it after the commit.
    pub(super) fn launch(&mut self, number: u32, why: &str, actor: &str) -> Vec<ExecutorId> {
        self.sample().launched += u64::from(number);
        let policy = self.settings.dynamic_allocation;
        self.record(NewEvent::new(
            "scaled_up",
            actor,
            format!("Launching {}: {why}.", count(number, "executor")),
        ));
        let launch_one = |_| {
            let id = self.add_executor(policy.executor_parallelism);
            let record = &mut self.executors.edit(&id).record;
            record.launched_by = Some(self.server.host);
            record.namespace = self.settings.launcher.namespace();
            self.changes.tallies.push(Tally::Launched);
            record.deadline = Some(self.now + policy.boot_timeout);
            id
        };
        (0..number).map(launch_one).collect()
    }

    fn add_executor(&mut self, slots: u32) -> ExecutorId {
        let id = ExecutorId(self.new_id());
        let record = ExecutorRecord {
            id,
            name: format!("{}-{:06x}", self.group.name, id.0.as_u128() & 0xff_ffff),
            host: None,
            state: ExecutorState::Booting,
            slots,
            launched_by: None,
            namespace: None,
            launcher_note: None,
            launcher_version: self.group.launcher_version,
            data_url: None,
            can_copy: false,
            copy_paused_until: None,
            disk_free_bytes: None,
            seq: 0,
            heartbeat_timeout: self.server.heartbeat_timeout,
            heartbeat_at: None,
            inventory_wanted: false,
            created_at: self.now,
            last_busy_at: None,
            has_worked: false,
            deadline: None,
            drain_cause: None,
            gone_reason: None,
            gone_at: None,
            explanation: "Launched, and has not registered yet.".to_owned(),
            usage: Usage::default(),
        };
        self.executors.insert(id, Executor::new(record));
        id
    }

    /// Adds an external executor, or activates a `launched` one. Returns its id and heartbeat interval.
    pub fn register(
        &mut self,
        registration: &Registration,
        launched: Option<ExecutorId>,
    ) -> Result<(ExecutorId, Duration), Problem> {
        let id = match launched {
            Some(id) => self.check_launched(id, registration).map(|()| id)?,
            None => self.check_external().map(|()| self.add_executor(registration.slots))?,
        };
        let record = &mut self.executors.edit(&id).record;
        record.name =
            registration.name.clone().filter(|name| !name.is_empty()).unwrap_or(record.name.clone());
        record.host.clone_from(&registration.host);
        record.slots = registration.slots;
        record.data_url = registration.data_url.as_ref().map(|url| url.trim_end_matches('/').to_owned());
        record.can_copy = registration.capabilities.iter().flatten().any(|name| name == Registration::COPY);
        record.heartbeat_timeout = self.server.heartbeat_timeout;
        (record.heartbeat_at, record.last_busy_at) = (Some(self.now), Some(self.now));

        if record.state == ExecutorState::Booting {
            (record.state, record.deadline, record.launcher_note) = (ExecutorState::Active, None, None);
            record.explanation = "It has just registered.".to_owned();
            let message = format!("{} registered with {}.", record.name, count(record.slots, "slot"));
            if launched.is_some() && record.launcher_version == self.group.launcher_version {
                let memory = &mut self.group.memory;
                memory.ended_launch_failure =
                    memory.launch_failure.take().or(memory.ended_launch_failure.take());
            }
            self.record(NewEvent::new("executor_registered", EXECUTOR, message).of_executor(id));
        }
        Ok((id, heartbeat_interval(self.server.heartbeat_timeout)))
    }

    fn check_external(&self) -> Result<(), Problem> {
        if self.executors.len() >= limits::EXECUTORS {
            let detail =
                format!("Group {} has {} executors, which is the limit.", self.group.name, limits::EXECUTORS);
            return Err(Problem::new(429, "too_many_executors", detail));
        }
        self.require_group()
    }

    fn check_launched(&self, id: ExecutorId, registration: &Registration) -> Result<(), Problem> {
        let record = &self.executors.get(&id).ok_or_else(|| gone(id))?.record;
        if record.gone_reason.is_some() {
            Err(gone(id))
        } else if record.seq > 0 {
            Err(Problem::conflict(
                "already_registered",
                format!("Executor {id} has synced, so it cannot register again."),
            ))
        } else if registration.group != self.group.name {
            Err(Problem::invalid_field(
                "group",
                format!("must be {}, which launched this executor", self.group.name),
            ))
        } else if registration.slots > record.slots {
            Err(Problem::invalid_field(
                "slots",
                format!("must be at most the {} it was launched with", record.slots),
            ))
        } else {
            Ok(())
        }
    }

    /// Stops an executor now, whatever it runs or holds.
    pub fn stop_executor(&mut self, id: ExecutorId, actor: &str) {
        self.retire(id, GoneReason::Stopped, "it was stopped by hand", actor);
        self.round_now();
    }

    /// The launcher could not start it. If it has registered meanwhile, another replica could.
    pub fn launch_failed(&mut self, id: ExecutorId, error: &str) {
        if self.executors.get(&id).is_some_and(|executor| executor.record.state == ExecutorState::Booting) {
            self.note_launch_failure(id, error);
            self.retire(id, GoneReason::LaunchFailed, &format!("it could not be launched: {error}"), KEEPER);
        }
    }

    /// The launcher saw its process end, in the way that `how` describes.
    pub fn exited(&mut self, id: ExecutorId, how: &str) {
        let Some(Executor { record, .. }) = self.executors.get(&id) else { return };
        if record.state == ExecutorState::Booting {
            return self.launch_failed(id, &format!("the executor {how}"));
        }
        if record.state == ExecutorState::Active
            && !record.has_worked
            && self.now < record.created_at + STILLBORN_WITHIN
        {
            self.note_launch_failure(id, &format!("the executor registered, then {how}"));
        }
        self.retire(id, GoneReason::Exited, &format!("it {how}"), KEEPER);
    }

    pub(super) fn note_launch_failure(&mut self, id: ExecutorId, error: &str) {
        let is_current = |e: &Executor| {
            e.record.gone_reason.is_none() && e.record.launcher_version == self.group.launcher_version
        };
        if !self.executors.get(&id).is_some_and(is_current) {
            return;
        }
        let error = text::clean_head(error, limits::ERROR_BYTES);
        // One that was stuck has been counted.
        if self.executors[&id].record.launcher_note.is_none() {
            self.changes.tallies.push(Tally::LaunchFailed);
        }
        let (in_a_row, retry_at) = match self.group.memory.launch_failure.take() {
            // Executors that were launched together fail together, and count once.
            Some(failure) if failure.retry_at > self.now => (failure.in_a_row, failure.retry_at),
            earlier => {
                let is_recent = |failure: &LaunchFailure| {
                    self.executors[&id].record.created_at < failure.retry_at + STILLBORN_WITHIN
                };
                let earlier = earlier.or(self.group.memory.ended_launch_failure.take().filter(is_recent));
                let in_a_row = earlier.map_or(1, |failure| failure.in_a_row.saturating_add(1));
                let delay = FIRST_LAUNCH_DELAY.back_off(in_a_row, LONGEST_LAUNCH_DELAY);
                let message = format!("A launch failed, so the next waits {delay}: {error}");
                self.record(NewEvent::new("launch_failed", KEEPER, message).of_executor(id));
                (in_a_row, self.now + delay)
            }
        };
        self.group.memory.launch_failure = Some(LaunchFailure { error, in_a_row, retry_at });
    }

    /// Takes an executor out of service for good: requeues its attempts, drops its copies, ends its drain.
    pub(super) fn retire(&mut self, id: ExecutorId, reason: GoneReason, why: &str, actor: &str) {
        if self.executors.get(&id).is_none_or(|executor| executor.record.gone_reason.is_some()) {
            return;
        }
        let executor = self.executors.edit(&id);
        let note = executor.record.launcher_note.take().filter(|note| !why.contains(note));
        let why = format!(
            "{}{}",
            why.trim_end_matches('.'),
            note.map(|note| format!("; it {note}")).unwrap_or_default()
        );
        let why = text::clean_head(&why, limits::ERROR_BYTES);
        let drain = executor.record.drain_cause.map(|_| Tally::DrainEnded(drain_outcome(reason)));
        self.changes.tallies.extend(drain.into_iter().chain([Tally::Removed(reason)]));
        let attempts: Vec<_> = executor.attempts.keys().copied().collect();
        let incoming = executor.incoming.keys().map(|(dataset, index)| executor.key(dataset, *index));
        let copies: Vec<_> = incoming.chain(executor.copy_keys()).collect();
        let record = &mut executor.record;
        (record.state, record.gone_reason) = (ExecutorState::Stopping, Some(reason));
        (record.drain_cause, record.deadline) = (None, Some(self.now + limits::OUTAGE));
        record.explanation = format!("Removed because {why}.");
        let is_unreachable = record.launched_by.is_none() && reason == GoneReason::HeartbeatExpired;
        let name = record.name.clone();

        let (kind, outcome) = match reason {
            GoneReason::HeartbeatExpired | GoneReason::Exited => ("executor_lost", AttemptOutcome::Lost),
            _ => ("executor_stopping", AttemptOutcome::Interrupted),
        };
        self.record(NewEvent::new(kind, actor, format!("Removing {name}: {why}.")).of_executor(id));
        self.sample().removed += 1;
        for attempt in attempts {
            self.end_attempt(id, attempt, outcome, Some(format!("executor {name} was removed: {why}")), None);
        }
        for copy in copies {
            self.lose_copy(&copy, &format!("executor {name} was removed: {why}"));
        }
        self.wake_tasks_awaiting(id);
        if is_unreachable {
            self.stopped(id);
        }
    }

    /// Nothing is left of a stopping executor.
    pub fn stopped(&mut self, id: ExecutorId) {
        if self.is_stopping(id) {
            let record = &mut self.executors.edit(&id).record;
            (record.state, record.deadline, record.gone_at) = (ExecutorState::Gone, None, Some(self.now));
            record.explanation = without_stop_error(&record.explanation).to_owned();
            let message = format!("{} is gone.", record.name);
            self.record(NewEvent::new("executor_gone", KEEPER, message).of_executor(id));
        }
    }

    /// There is no launcher to confirm an external executor's stop, so having been told counts.
    pub fn told_to_stop(&mut self, id: ExecutorId) {
        if self.executors.get(&id).is_some_and(|executor| executor.record.launched_by.is_none()) {
            self.stopped(id);
        }
    }

    /// The server that launched some local executors is away, so nobody will start or stop those for now. Those
    /// that work carry on through other servers, and it sweeps up after the rest if it returns.
    pub fn host_is_away(&mut self, host: HostId) {
        let is_stranded = |executor: &Executor| {
            executor.record.launched_by == Some(host)
                && executor.record.namespace.is_none()
                && !executor.record.state.is_serving()
        };
        for id in self.executors.keys_where(is_stranded) {
            self.retire(id, GoneReason::LaunchFailed, "the server that was to launch it is away", KEEPER);
            self.stopped(id);
        }
    }

    /// The launcher could not stop it, and will try again.
    pub fn stop_failed(&mut self, id: ExecutorId, error: &str) {
        if self.is_stopping(id) {
            let error = text::clean_head(error, limits::ERROR_BYTES);
            let record = &mut self.executors.edit(&id).record;
            record.explanation = format!("{}{STOP_ERROR}{error}", without_stop_error(&record.explanation));
            let message = format!("Could not stop {}, and will try again: {error}", record.name);
            self.record(NewEvent::new("stop_failed", KEEPER, message).of_executor(id));
        }
    }

    fn is_stopping(&self, id: ExecutorId) -> bool {
        self.executors.get(&id).is_some_and(|executor| executor.record.state == ExecutorState::Stopping)
    }
}

fn drain_outcome(reason: GoneReason) -> DrainOutcome {
    use GoneReason::*;
    match reason {
        Idle | Drained | Replaced | OverMaximum => DrainOutcome::Finished,
        DrainTimeout | Stopped | GroupDeleted => DrainOutcome::Forced,
        HeartbeatExpired | Exited | BootTimeout | LaunchFailed => DrainOutcome::Lost,
    }
}

const STOP_ERROR: &str = " Stopping it failed and is retried: ";

fn without_stop_error(explanation: &str) -> &str {
    explanation.split_once(STOP_ERROR).map_or(explanation, |(reason, _)| reason)
}

pub(super) fn gone(id: ExecutorId) -> Problem {
    Problem::new(
        410,
        "executor_gone",
        format!("Executor {id} is gone. End its tasks, delete its files and exit."),
    )
}
