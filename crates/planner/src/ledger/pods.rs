//! What a cluster can do to an executor short of ending it. Each text completes "the executor …".

use slackwater_model::{Duration, ExecutorId, ExecutorState, limits, text};

use super::Ledger;

impl Ledger {
    /// It cannot start as things stand. It is left until its boot timeout all the same: a pod that
    /// waits is what makes a cluster add a node, and an image may yet be pushed.
    pub fn is_stuck(&mut self, id: ExecutorId, why: &str) {
        if self.executors.get(&id).is_some_and(|executor| executor.record.state == ExecutorState::Booting) {
            match self.executors[&id].record.launcher_note {
                None => self.note_launch_failure(id, &format!("the executor {why}")),
                // The same launch counts once, however often its cause is worded anew.
                Some(_) => self.reword_launch_failure(&format!("the executor {why}")),
            }
            self.note(id, why);
            self.round_now();
        }
    }

    /// Its own syncs still decide whether it lives, but its silence is no longer excused.
    pub fn set_out_of_touch(&mut self, id: ExecutorId, is_out_of_touch: bool) {
        const NOTE: &str = "is on a node that has stopped answering";
        let Some(record) = self.executors.get(&id).map(|executor| &executor.record) else { return };
        if record.state.is_serving() && record.launcher_note.as_deref().is_none_or(|note| note == NOTE) {
            self.executors.edit(&id).record.launcher_note = is_out_of_touch.then(|| NOTE.to_owned());
            self.round_now();
        }
    }

    /// It is killed after `time_left`, so it drains whether or not it asks to.
    pub fn is_being_removed(&mut self, id: ExecutorId, why: &str, time_left: Duration) {
        match self.executors.get(&id).map(|executor| executor.record.state) {
            Some(ExecutorState::Booting) => self.exited(id, why),
            Some(ExecutorState::Active | ExecutorState::Draining) => {
                self.note(id, why);
                self.note_leaving(id, time_left);
                self.round_now();
            }
            _ => {}
        }
    }

    fn note(&mut self, id: ExecutorId, why: &str) {
        self.executors.edit(&id).record.launcher_note = Some(text::clean_head(why, limits::ERROR_BYTES));
    }

    fn reword_launch_failure(&mut self, error: &str) {
        if let Some(failure) = &mut self.group.memory.launch_failure {
            failure.error = text::clean_head(error, limits::ERROR_BYTES);
        }
    }
}
