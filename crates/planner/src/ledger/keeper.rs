//! A round: deadlines that have passed, then the scaling plan.

use slackwater_model::{
    AttemptOutcome, Duration, ExecutorState, JobState, Origin, Time,
    records::{ExecutorRecord, GoneReason, OpenAttempt},
};

use super::{KEEPER, Ledger, ROUND_SPACING, state::Executor};
use crate::scaling::{self, Action, Drain, ExecutorView, Snapshot};

/// An executor times its tasks out itself, and sends their log. The keeper steps in this much later.
const TIMEOUT_GRACE: Duration = Duration::from_secs(5);
/// A round that is later than this shows that the group could not be served.
const OUTAGE_FROM: Duration = Duration::from_secs(1);

impl Ledger {
    /// Moves every deadline on by the time in which nobody could serve the group.
    pub(super) fn forgive_outage(&mut self) {
        if self.now <= self.group.next_round_at + OUTAGE_FROM.min(self.server.heartbeat_interval()) {
            return;
        }
        let gap = self.now.since(self.group.served_at);
        let shift = |time: &mut Option<Time>| *time = time.map(|time| time + gap);
        for id in self.executors.keys_where(|_| true) {
            let Executor { record, attempts, .. } = self.executors.edit(&id);
            for time in [&mut record.heartbeat_at, &mut record.deadline, &mut record.last_busy_at] {
                shift(time);
            }
            for attempt in attempts.values_mut() {
                attempt.charged_from = attempt.charged_from + gap;
                self.changes.recharged.push(*attempt);
            }
        }
        for id in self.datasets.keys_where(|dataset| dataset.record.expires_at.is_some()) {
            shift(&mut self.datasets.edit(&id).record.expires_at);
        }
    }

    pub(super) fn expire(&mut self) {
        let now = self.now;
        for id in self.executors.keys_where(|executor| deadline(&executor.record).is_some_and(|at| at <= now))
        {
            let record = &self.executors[&id].record;
            match record.state {
                ExecutorState::Booting => {
                    let why =
                        format!("did not register within {}", self.settings.dynamic_allocation.boot_timeout);
                    self.note_launch_failure(id, &format!("the executor {why}"));
                    self.retire(id, GoneReason::BootTimeout, &format!("it {why}"), KEEPER);
                }
                ExecutorState::Active | ExecutorState::Draining => {
                    let why = format!("it did not sync for {}", record.heartbeat_timeout);
                    self.retire(id, GoneReason::HeartbeatExpired, &why, KEEPER);
                }
                ExecutorState::Stopping | ExecutorState::Gone => self.stopped(id),
            }
        }
        for (attempt, timeout) in
            self.timed_attempts().filter(|(a, t)| timed_out_at(a, *t) <= now).collect::<Vec<_>>()
        {
            let error = Some(format!("timed out after {timeout}"));
            self.end_attempt(attempt.executor, attempt.id, AttemptOutcome::TimedOut, error, None);
        }
    }

    fn timed_attempts(&self) -> impl Iterator<Item = (OpenAttempt, Duration)> {
        let attempts = self.executors.values().flat_map(|executor| executor.attempts.values());
        attempts.filter_map(|attempt| Some((*attempt, self.stage(attempt.task).definition.timeout?)))
    }

    pub(super) fn run_round(&mut self) {
        self.release_due_datasets();
        let mut policy = self.settings.dynamic_allocation;
        policy.enabled &= self.group.deleted_at.is_none();
        let snapshot = self.snapshot();
        self.group.backlog = snapshot.backlog;
        let plan = scaling::plan(snapshot, self.group.memory.clone(), &policy, self.now);
        (self.group.memory, self.group.explanation) = (plan.memory, plan.explanation);
        for (id, explanation) in plan.executor_explanations {
            if self.executors[&id].record.explanation != explanation {
                self.executors.edit(&id).record.explanation = explanation;
            }
        }

        let follow_up = (!plan.actions.is_empty()).then_some(self.now + ROUND_SPACING);
        for action in plan.actions {
            match action {
                Action::Launch { count, why } => drop(self.launch(count, &why, KEEPER)),
                Action::Drain { executor, drain, why } => self.begin_drain(executor, drain, &why, KEEPER),
                Action::CallOff { executor, why } => self.end_drain(executor, &why, KEEPER),
                Action::Stop { executor, reason, why } => self.retire(executor, reason, &why, KEEPER),
            }
        }
        self.settle_jobs();

        let latest = self.now + self.server.heartbeat_interval();
        let next =
            self.deadlines().chain(plan.look_again_at).chain(follow_up).filter(|at| *at > self.now).min();
        self.group.next_round_at = next.map_or(latest, |next| next.min(latest));
        self.group.last_round_at = Some(self.now);
    }

    /// Every time at which something falls due by itself.
    fn deadlines(&self) -> impl Iterator<Item = Time> {
        let executors = self.executors().filter_map(deadline);
        let attempts = self.timed_attempts().map(|(attempt, timeout)| timed_out_at(&attempt, timeout));
        let stages = self.jobs.values().flat_map(|job| &job.stages);
        let retries =
            stages.filter_map(|stage| stage.queue.range((self.now, u32::MAX)..).next().map(|(at, _)| *at));
        let datasets = self.datasets.values().filter_map(|dataset| dataset.record.expires_at);
        executors.chain(attempts).chain(retries).chain(datasets)
    }

    fn snapshot(&self) -> Snapshot {
        let jobs = || self.jobs.values().filter(|job| job.record.state == JobState::Running);
        let runnable = jobs().map(|job| u64::from(job.runnable(self.now)));
        let in_service = self.executors.values().filter(|executor| executor.record.gone_reason.is_none());
        Snapshot {
            executors: in_service.map(|executor| self.view(executor)).collect(),
            backlog: if self.settings.paused { 0 } else { runnable.sum() },
            is_paused: self.settings.paused,
            has_stages_to_come: !self.settings.paused
                && jobs()
                    .any(|job| job.stages.iter().any(|stage| !stage.is_settled() && !job.is_open(stage))),
        }
    }

    fn view(&self, executor: &Executor) -> ExecutorView {
        let record = &executor.record;
        let live = || executor.holdings.iter().filter(|(dataset, _)| self.datasets[*dataset].is_live());
        let is_active = |holder| self.executors[holder].record.state == ExecutorState::Active;
        let last_copies =
            live().filter(|_| record.state == ExecutorState::Draining).flat_map(|(dataset, holding)| {
                let partitions = &self.datasets[dataset].partitions;
                holding.indexes.iter().filter(move |index| !partitions[index].holders.iter().any(is_active))
            });
        ExecutorView {
            id: record.id,
            state: record.state,
            origin: if record.launched_by.is_some() { Origin::Launched } else { Origin::External },
            slots: record.slots,
            running: executor.attempts.len() as u32,
            last_busy_at: record.last_busy_at.unwrap_or(self.now),
            drain: record.drain_cause.map(|cause| Drain { cause, deadline: record.deadline }),
            is_outdated: record.launcher_version != self.group.launcher_version,
            is_short_of_disk: executor.is_short_of_disk(),
            live_partitions: live().map(|(_, holding)| holding.indexes.len() as u64).sum(),
            live_bytes: live().map(|(_, holding)| holding.bytes).sum(),
            last_copies: last_copies.count() as u64,
        }
    }
}

/// When an executor is given up on. A drain's deadline is the plan's business.
fn deadline(record: &ExecutorRecord) -> Option<Time> {
    let silent_at = record.heartbeat_at.map(|at| at + record.heartbeat_timeout);
    match record.state {
        ExecutorState::Active | ExecutorState::Draining => silent_at,
        ExecutorState::Stopping if record.launched_by.is_none() => silent_at,
        // If the host that launched it never returns, the executor gives up by itself in this time.
        ExecutorState::Booting | ExecutorState::Stopping => record.deadline,
        ExecutorState::Gone => None,
    }
}

fn timed_out_at(attempt: &OpenAttempt, timeout: Duration) -> Time {
    attempt.charged_from + timeout + TIMEOUT_GRACE
}
