//! How executors go. However one does, it goes through [`Fleet::remove`].

use slackwater_model::{AttemptOutcome, ExecutorId, ExecutorState, TokenId, limits, text};
use slackwater_records::{
    DrainOutcome, ExecutorRecord, GoneReason, Health, HostId, LauncherKind, MetricEvent, NewEvent,
};

use super::Fleet;
use crate::facts::{Fact, Facts, KEEPER};

const STOP_ERROR: &str = " Stopping it failed and is retried: ";

impl Fleet {
    /// Takes an executor out of service for good, and ends its drain.
    pub fn remove(&mut self, id: ExecutorId, reason: GoneReason, why: &str, actor: &str) -> Facts {
        let mut facts = Facts::none();
        if self.get(id).is_none_or(|record| record.gone_reason.is_some()) {
            return facts;
        }
        let (now, record) = (self.now, self.edit(id));
        let was_pending = record.is_pending();
        let note = record.launcher_note.take().filter(|note| !was_pending && !why.contains(note));
        let why = format!(
            "{}{}",
            why.trim_end_matches('.'),
            note.map(|note| format!("; it {note}")).unwrap_or_default()
        );
        let why = text::clean_head(&why, limits::ERROR_BYTES);
        if record.drain_cause.take().is_some() {
            facts.push(MetricEvent::DrainEnded(drain_outcome(reason)));
        }
        (record.state, record.gone_reason) = (ExecutorState::Stopping, Some(reason));
        record.deadline = Some(now + limits::OUTAGE);
        (record.health, record.inventory_wanted) = (Health::default(), false);
        record.own_work = None;
        record.explanation = format!("Removed because {why}.");

        let (kind, outcome) = match reason {
            GoneReason::HeartbeatExpired | GoneReason::Exited => ("executor_lost", AttemptOutcome::Lost),
            _ => ("executor_stopping", AttemptOutcome::Interrupted),
        };
        let name = &record.name;
        facts.push(MetricEvent::Removed(reason));
        facts.push(NewEvent::new(kind, actor, format!("Removing {name}: {why}.")).of_executor(id));
        facts.push(Fact::ExecutorRemoved { id, outcome, why: format!("executor {name} was removed: {why}") });
        // Nobody could tell it to stop.
        if record.is_external() && reason == GoneReason::HeartbeatExpired {
            facts += self.stopped(id);
        }
        facts
    }

    /// Whoever had the token may be running them, so they get no time to drain.
    pub fn token_revoked(&mut self, token: TokenId, actor: &str) -> Facts {
        let ids = self.ids_where(|record| record.registered_with == Some(token)).into_iter();
        ids.map(|id| self.remove(id, GoneReason::Stopped, "the token that registered it was revoked", actor))
            .collect()
    }

    /// Those that work carry on through other servers, and the host sweeps up after the rest if it returns.
    pub fn host_is_away(&mut self, host: HostId) -> Facts {
        let is_stranded = |record: &ExecutorRecord| {
            record.launched_by == Some(host)
                && record.launcher != LauncherKind::Kubernetes
                && !record.state.is_serving()
        };
        let why = "the server that was to launch it is away";
        let ids = self.ids_where(is_stranded).into_iter();
        ids.map(|id| self.remove(id, GoneReason::LaunchFailed, why, KEEPER).then(self.stopped(id))).collect()
    }

    pub fn stopped(&mut self, id: ExecutorId) -> Facts {
        if !self.is_in(id, ExecutorState::Stopping) {
            return Facts::none();
        }
        let (now, record) = (self.now, self.edit(id));
        (record.state, record.deadline, record.gone_at) = (ExecutorState::Gone, None, Some(now));
        record.explanation = without_stop_error(&record.explanation).to_owned();
        Facts::of(NewEvent::new("executor_gone", KEEPER, format!("{} is gone.", record.name)).of_executor(id))
    }

    pub fn stop_failed(&mut self, id: ExecutorId, error: &str) -> Facts {
        if !self.is_in(id, ExecutorState::Stopping) {
            return Facts::none();
        }
        let (error, record) = (text::clean_head(error, limits::ERROR_BYTES), self.edit(id));
        record.explanation = format!("{}{STOP_ERROR}{error}", without_stop_error(&record.explanation));
        let message = format!("Could not stop {}, and will try again: {error}", record.name);
        Facts::of(NewEvent::new("stop_failed", KEEPER, message).of_executor(id))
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

fn without_stop_error(explanation: &str) -> &str {
    explanation.split_once(STOP_ERROR).map_or(explanation, |(reason, _)| reason)
}
