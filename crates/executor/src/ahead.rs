//! Attempts that were sent before their turn. Each waits for one of its stage to succeed, and takes that one's slot.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use slackwater_model::{Assignment, AttemptId, JobId};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub(crate) struct Attempt {
    pub assignment: Assignment,
    pub cancel: CancellationToken,
    pub was_sent_ahead: bool,
}

#[derive(Default)]
pub(crate) struct Ahead {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Attempt>,
    /// With no more than this left, it is time to ask for more.
    low_mark: usize,
    /// Something has happened since the last sync that should not wait for company.
    is_urgent: bool,
}

impl Ahead {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        self.state().queue.len()
    }

    pub fn ids(&self) -> Vec<AttemptId> {
        self.state().queue.iter().map(|attempt| attempt.assignment.attempt).collect()
    }

    /// To be called for every answer, even one that adds nothing.
    pub fn refill(&self, attempts: Vec<Attempt>) {
        let mut state = self.state();
        state.queue.extend(attempts);
        state.low_mark = state.queue.len() / 2;
    }

    pub fn remove(&self, id: AttemptId) -> Option<Attempt> {
        self.take(|assignment| assignment.attempt == id)
    }

    pub fn next_of(&self, job: JobId, stage: &str) -> Option<Attempt> {
        self.take(|assignment| assignment.job == job && assignment.stage == stage)
    }

    fn take(&self, is_it: impl Fn(&Assignment) -> bool) -> Option<Attempt> {
        let queue = &mut self.state().queue;
        queue.remove(queue.iter().position(|attempt| is_it(&attempt.assignment))?)
    }

    /// To be called once the news of an attempt's end is on its way.
    pub fn note_end(&self, has_freed_its_slot: bool) {
        let mut state = self.state();
        if has_freed_its_slot || state.queue.len() <= state.low_mark {
            state.is_urgent = true;
            self.changed.notify_one();
        }
    }

    /// To be called just before the news for a sync is collected.
    pub fn note_sync(&self) {
        self.state().is_urgent = false;
    }

    pub async fn until_urgent(&self) {
        while !self.state().is_urgent {
            self.changed.notified().await;
        }
    }
}
