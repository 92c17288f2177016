//! Beginning and calling off drains. The keeper's rounds finish them.

use slackwater_model::{
    Duration, ExecutorId, ExecutorState, Problem,
    records::{DrainCause, DrainOutcome, GoneReason, NewEvent, Tally},
};

use super::Ledger;
use crate::scaling::Drain;

impl Ledger {
    /// An operator's drain. Asking again without a timeout keeps the deadline; with one it sets a new one.
    pub fn drain(&mut self, id: ExecutorId, timeout: Option<Duration>, actor: &str) {
        let Some(record) = self.executors.get(&id).map(|executor| &executor.record) else { return };
        let deadline = self.now + timeout.unwrap_or(self.settings.dynamic_allocation.drain_timeout);
        match (record.state, record.drain_cause) {
            (ExecutorState::Booting, _) => {
                self.retire(id, GoneReason::Drained, "it was drained before it registered", actor)
            }
            (ExecutorState::Stopping | ExecutorState::Gone, _) => {}
            (_, Some(DrainCause::Operator)) if timeout.is_none() => {}
            (_, Some(DrainCause::Leaving)) if record.deadline <= Some(deadline) => {}
            (_, cause) => {
                let cause =
                    cause.filter(|cause| *cause == DrainCause::Leaving).unwrap_or(DrainCause::Operator);
                self.begin_drain(id, Drain { cause, deadline: Some(deadline) }, "it was asked for", actor);
            }
        }
        self.round_now();
    }

    pub(super) fn begin_drain(&mut self, id: ExecutorId, drain: Drain, why: &str, actor: &str) {
        let record = &mut self.executors.edit(&id).record;
        self.changes.tallies.extend(record.drain_cause.is_none().then_some(Tally::DrainStarted(drain.cause)));
        (record.state, record.drain_cause, record.deadline) =
            (ExecutorState::Draining, Some(drain.cause), drain.deadline);
        let message = format!("Draining {}: {why}.", record.name);
        self.record(NewEvent::new("drain_started", actor, message).of_executor(id));
    }

    pub fn call_off_drain(&mut self, id: ExecutorId, actor: &str) -> Result<(), Problem> {
        let too_late = || {
            Problem::conflict(
                "executor_stopping",
                format!("Executor {id} is stopping or gone; that cannot be called off."),
            )
        };
        let record = &self.executors.get(&id).ok_or_else(too_late)?.record;
        match record.drain_cause {
            _ if record.gone_reason.is_some() => return Err(too_late()),
            Some(DrainCause::Leaving) => {
                let detail = format!("Executor {id} is leaving by itself; that cannot be called off.");
                return Err(Problem::conflict("executor_leaving", detail));
            }
            Some(DrainCause::Replaced | DrainCause::OverMaximum) => {
                let detail = format!(
                    "The group's spec requires executor {id} to go. Disable dynamic allocation to keep it."
                );
                return Err(Problem::conflict("drain_required", detail));
            }
            Some(DrainCause::Idle | DrainCause::Operator) => self.end_drain(id, "it was asked for", actor),
            None => {}
        }
        self.round_now();
        Ok(())
    }

    pub(super) fn end_drain(&mut self, id: ExecutorId, why: &str, actor: &str) {
        let record = &mut self.executors.edit(&id).record;
        (record.state, record.drain_cause, record.deadline) = (ExecutorState::Active, None, None);
        // Otherwise the next round would drain it again.
        record.last_busy_at = Some(self.now);
        self.changes.tallies.push(Tally::DrainEnded(DrainOutcome::CalledOff));
        // A replacement may have been launched meanwhile.
        self.group.memory.must_fit_maximum = true;
        let message = format!("Called off the drain of {}: {why}.", record.name);
        self.record(NewEvent::new("drain_called_off", actor, message).of_executor(id));
    }
}
