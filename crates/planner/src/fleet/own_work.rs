//! What executors do besides attempts.

use slackwater_model::{ExecutorId, ExecutorState, OwnWork};
use slackwater_records::DrainCause;

use super::Fleet;
use crate::{
    facts::{EXECUTOR, Fact, Facts},
    scaling::Drain,
};

impl Fleet {
    pub fn note_own_work(&mut self, id: ExecutorId, work: Option<&OwnWork>) -> Facts {
        let mut work = work.cloned();
        work.iter_mut().for_each(|work| work.busy_slots = work.busy_slots.min(self[id].slots));
        if work == self[id].own_work {
            return Facts::none();
        }
        let (now, record) = (self.now, self.edit(id));
        if record.own_busy_slots() > 0 {
            record.last_busy_at = Some(now);
        }
        record.has_worked |=
            work.as_ref().is_some_and(|work| work.busy_slots > 0 || work.kept_because.is_none());
        record.own_work = work;
        let facts = Facts::of(Fact::ExecutorChanged);
        if record.state != ExecutorState::Active || !record.own_work.as_ref().is_some_and(OwnWork::must_go) {
            return facts;
        }
        let drain = Drain { cause: DrainCause::Leaving, deadline: None };
        facts.then(self.begin_drain(id, drain, "it has gone too far to stay", EXECUTOR))
    }
}
