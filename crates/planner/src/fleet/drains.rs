//! Beginning and calling off drains. The keeper's rounds finish them.

use slackwater_model::{Duration, ExecutorId, ExecutorState, OwnWork, Problem};
use slackwater_records::{
    CopyKey, DatasetRecord, DrainCause, DrainOutcome, GoneReason, MetricEvent, NewEvent,
};

use super::Fleet;
use crate::{
    facts::{EXECUTOR, Fact, Facts},
    group::Group,
    scaling::Drain,
};

/// After a failure other peers get their turn first, and the holder has time to report a loss.
const PAUSE_AFTER_FAILED_HAND_OFF: Duration = Duration::from_secs(2);

impl Fleet {
    pub fn drain_by_hand(
        &mut self,
        group: &Group,
        id: ExecutorId,
        timeout: Option<Duration>,
        actor: &str,
    ) -> Facts {
        let Some(record) = self.get(id) else { return Facts::none() };
        let deadline = self.now + timeout.unwrap_or(group.policy_of(record).drain_timeout);
        let facts = match (record.state, record.drain_cause) {
            (ExecutorState::Booting, _) => {
                self.remove(id, GoneReason::Drained, "it was drained before it registered", actor)
            }
            (ExecutorState::Stopping | ExecutorState::Gone, _) => Facts::none(),
            (_, Some(DrainCause::Operator)) if timeout.is_none() => Facts::none(),
            (_, Some(DrainCause::Leaving)) if record.deadline.is_some_and(|own| own <= deadline) => {
                Facts::none()
            }
            (_, cause) => {
                let cause =
                    cause.filter(|cause| *cause == DrainCause::Leaving).unwrap_or(DrainCause::Operator);
                self.begin_drain(id, Drain { cause, deadline: Some(deadline) }, "it was asked for", actor)
            }
        };
        facts.and(Fact::Due(self.now))
    }

    pub fn note_leaving(&mut self, id: ExecutorId, time_left: Duration) -> Facts {
        let own = self.now + time_left.min(Duration::MAX);
        let deadline = match (self[id].drain_cause, self[id].deadline) {
            // Every sync repeats the time left, so only a clearly shorter one is news.
            (Some(DrainCause::Leaving), Some(known)) if known <= own + Duration::from_secs(1) => {
                return Facts::none();
            }
            (Some(DrainCause::Operator), Some(operators)) => operators.min(own),
            _ => own,
        };
        let why =
            format!("it is leaving within {}", Duration::from_secs(time_left.as_millis().div_ceil(1000)));
        self.begin_drain(id, Drain { cause: DrainCause::Leaving, deadline: Some(deadline) }, &why, EXECUTOR)
            .and(Fact::Due(self.now))
    }

    pub fn begin_drain(&mut self, id: ExecutorId, drain: Drain, why: &str, actor: &str) -> Facts {
        let (record, mut facts) = (self.edit(id), Facts::none());
        if record.drain_cause.replace(drain.cause).is_none() {
            facts.push(MetricEvent::DrainStarted(drain.cause));
        }
        (record.state, record.deadline) = (ExecutorState::Draining, drain.deadline);
        let message = format!("Draining {}: {why}.", record.name);
        facts.and(NewEvent::new("drain_started", actor, message).of_executor(id))
    }

    pub fn call_off_by_hand(
        &mut self,
        group: &mut Group,
        id: ExecutorId,
        actor: &str,
    ) -> Result<Facts, Problem> {
        let Some(record) = self.get(id).filter(|record| record.gone_reason.is_none()) else {
            let detail = format!("Executor {id} is stopping or gone; that cannot be called off.");
            return Err(Problem::conflict("executor_stopping", detail));
        };
        if record.own_work.as_ref().is_some_and(OwnWork::must_go) {
            let detail = format!("Executor {id} has said that its drain can no longer be called off.");
            return Err(Problem::conflict("drain_final", detail));
        }
        let facts = match record.drain_cause {
            Some(cause) if cause.can_be_called_off() => self.call_off(group, id, "it was asked for", actor),
            Some(DrainCause::Leaving) => {
                let detail = format!("Executor {id} is leaving by itself; that cannot be called off.");
                return Err(Problem::conflict("executor_leaving", detail));
            }
            Some(_) => {
                let detail = format!(
                    "The group's spec requires executor {id} to go. Disable dynamic allocation to keep it."
                );
                return Err(Problem::conflict("drain_required", detail));
            }
            None => Facts::none(),
        };
        Ok(facts.and(Fact::Due(self.now)))
    }

    pub fn call_off(&mut self, group: &mut Group, id: ExecutorId, why: &str, actor: &str) -> Facts {
        let record = self.edit(id);
        (record.state, record.drain_cause, record.deadline) = (ExecutorState::Active, None, None);
        // Otherwise the next round would drain it again.
        record.last_busy_at = Some(group.now);
        // A replacement may have been launched meanwhile.
        group.pool_memory(group.pool_of(record)).must_fit_maximum = true;
        let message = format!("Called off the drain of {}: {why}.", record.name);
        Facts::of(MetricEvent::DrainEnded(DrainOutcome::CalledOff))
            .and(NewEvent::new("drain_called_off", actor, message).of_executor(id))
    }

    /// Its partitions could not be read for the store.
    pub fn pause_storing_from(&mut self, id: ExecutorId, error: &str) -> Facts {
        let (now, source) = (self.now, self.edit(id));
        source.copy_paused_until = Some(now + PAUSE_AFTER_FAILED_HAND_OFF);
        let message = format!("Could not store the data of {}: {error}", source.name);
        Facts::of(NewEvent::new("storing_failed", crate::KEEPER, message).of_executor(id))
    }

    /// The target of `key` could not fetch it.
    pub fn pause_hand_offs_to(&mut self, key: &CopyKey, dataset: &DatasetRecord) -> Facts {
        let (now, target) = (self.now, self.edit(key.executor));
        if target.copy_paused_until > Some(now) {
            return Facts::none();
        }
        target.copy_paused_until = Some(now + PAUSE_AFTER_FAILED_HAND_OFF);
        let message = format!(
            "{} could not copy partition {} of {}; its log says why.",
            target.name, key.index, key.dataset
        );
        Facts::of(
            NewEvent::new("hand_off_failed", EXECUTOR, message).of_dataset(dataset).of_executor(key.executor),
        )
    }
}
