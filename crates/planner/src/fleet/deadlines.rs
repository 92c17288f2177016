//! Giving up on executors that do not register, sync or stop in time, unless the time was not theirs to use.

use slackwater_model::{Duration, ExecutorState, Time, limits};
use slackwater_records::{ExecutorRecord, GoneReason};

use super::{Fleet, data_checks::round_for_check};
use crate::{
    facts::{Facts, KEEPER},
    group::{Group, Shift},
};

impl Fleet {
    pub fn note_unread_syncs(&mut self) {
        self.has_unread_syncs = true;
    }

    /// If the executors have all fallen silent while no server had any request, the way to the servers is
    /// likelier to be broken than every one of them, and the time does not count.
    pub fn excuse_silence(&mut self, group: &Group, silence: Duration) {
        let doubt = Duration::from_millis(2 * group.server.heartbeat_interval().as_millis());
        if !(doubt..limits::OUTAGE).contains(&silence) || self.now < group.record.next_round_at {
            return;
        }
        let since = Some(self.now - doubt);
        // Where the launcher has seen trouble, the silence has a likelier cause.
        let serving = self.ids_where(|record| record.state.is_serving() && record.launcher_note.is_none());
        // A lone external one is no evidence. Of a launched one the launcher would tell if it had died.
        let is_telling = serving.len() > 1 || serving.iter().any(|id| !self[*id].is_external());
        if is_telling && serving.iter().all(|id| self[*id].heartbeat_at <= since) {
            serving.into_iter().for_each(|id| self.edit(id).heartbeat_at = since);
        }
    }

    pub fn expire(&mut self, group: &mut Group) -> Facts {
        let overdue = self.ids_where(|record| deadline(record).is_some_and(|at| at <= self.now));
        let expire = |id| match self[id].state {
            ExecutorState::Booting => {
                let why = format!("did not register within {}", group.policy_of(&self[id]).boot_timeout);
                let cause =
                    self[id].launcher_note.as_ref().map(|note| format!("; it {note}")).unwrap_or_default();
                self.note_launch_failure(group, id, &format!("the executor {why}{cause}")).then(self.remove(
                    id,
                    GoneReason::BootTimeout,
                    &format!("it {why}"),
                    KEEPER,
                ))
            }
            ExecutorState::Active | ExecutorState::Draining if self.has_unread_syncs => Facts::none(),
            ExecutorState::Active | ExecutorState::Draining => {
                let why = format!("it did not sync for {}", self[id].heartbeat_timeout);
                self.remove(id, GoneReason::HeartbeatExpired, &why, KEEPER)
            }
            _ => self.stopped(id),
        };
        overdue.into_iter().map(expire).collect()
    }

    /// Every time at which something falls due by itself.
    pub fn deadlines(&self) -> impl Iterator<Item = Time> {
        let of_one = |record: &ExecutorRecord| {
            let trial = record.health.failures.as_ref().map(|failures| failures.next_trial_at);
            let check = record.health.data.as_ref().and_then(round_for_check);
            [deadline(record), record.copy_paused_until, trial, check]
        };
        self.iter().flat_map(of_one).flatten()
    }

    pub fn move_deadlines(&mut self, shift: Shift) {
        for id in self.ids_where(|_| true) {
            let record = self.edit(id);
            for time in [&mut record.heartbeat_at, &mut record.deadline, &mut record.last_busy_at] {
                *time = time.map(shift);
            }
            if let Some(fault) = record.health.data.as_mut().and_then(|data| data.fault.as_mut()) {
                fault.since = shift(fault.since);
            }
        }
    }

    /// Those that are booting go by their pool's new `boot_timeout`.
    pub fn change_boot_timeouts(&mut self, before: &Group, after: &Group) {
        let timeouts =
            |record: &ExecutorRecord| [before, after].map(|group| group.policy_of(record).boot_timeout);
        for id in
            self.ids_where(|it| it.state == ExecutorState::Booting && timeouts(it)[0] != timeouts(it)[1])
        {
            let record = self.edit(id);
            let [old, new] = timeouts(record);
            record.deadline = record.deadline.map(|deadline| deadline + new - old);
        }
    }

    pub fn move_back_offs(&mut self, shift: Shift) {
        for id in self.ids_where(|_| true) {
            let record = self.edit(id);
            record.copy_paused_until = record.copy_paused_until.map(shift);
            // An outage does not lengthen a life either.
            record.life.iter_mut().for_each(|life| life.ends_at = shift(life.ends_at));
            record.health.data.iter_mut().for_each(|data| data.check_at = data.check_at.map(shift));
            if let Some(failures) = &mut record.health.failures {
                (failures.since, failures.next_trial_at) =
                    (shift(failures.since), shift(failures.next_trial_at));
            }
        }
    }
}

/// When an executor is given up on. A drain's deadline is the plan's business.
fn deadline(record: &ExecutorRecord) -> Option<Time> {
    let silent_at = record.heartbeat_at.map(|at| at + record.heartbeat_timeout);
    match record.state {
        ExecutorState::Active | ExecutorState::Draining => silent_at,
        ExecutorState::Stopping if record.is_external() => silent_at,
        // If the host that launched it never returns, the executor gives up by itself in this time.
        ExecutorState::Booting | ExecutorState::Stopping => record.deadline,
        _ => None,
    }
}
