//! The requests for a group's next transaction, and how long they may wait for more.

use std::time::Duration;

use slackwater_planner::Ledger;
use tokio::time::Instant;

use super::{inbox::ENTRIES_PER_BATCH, request::Request};

/// Heartbeats wait this long for company, so that a thousand executors do not cost a transaction each.
const HEARTBEATS_WAIT: Duration = Duration::from_millis(100);
const SLOW_TRANSACTION: Duration = Duration::from_millis(3);
const MOST_PATIENCE: Duration = Duration::from_millis(10);
/// From here on a transaction's rows cost more than its round trips, and waiting saves little.
const FEW_ENTRIES: usize = 100;
/// A whole batch may come on top of these.
const MOST_GATHERED: usize = 200;

#[derive(Default)]
pub(super) struct Gathering {
    requests: Vec<Request>,
    due_at: Option<Instant>,
    /// So many requests are likely to be here by then.
    expected: Option<(usize, Instant)>,
    /// Of the latest transactions.
    shortest: Option<Duration>,
}

impl Gathering {
    pub fn note_transaction(&mut self, took: Duration) {
        // It may rise, but slowly, so that large transactions among small ones do not count.
        self.shortest = Some(self.shortest.map_or(took, |shortest| took.min(shortest + shortest / 8)));
    }

    /// Executors that are back within this are worth waiting for, or they would settle into two halves that each
    /// sit out the other's commit. With Postgres near, two halves are faster: one is served while the other is saved.
    pub fn patience(&self) -> Duration {
        let slow = self.shortest.filter(|shortest| *shortest >= SLOW_TRANSACTION);
        slow.map_or(Duration::ZERO, |shortest| (shortest * 2 / 3).min(MOST_PATIENCE))
    }

    pub fn expect(&mut self, requests: usize, now: Instant) {
        self.expected = Some((requests, now + self.patience()));
    }

    /// Without the group's current ledger, no request is known to be a mere heartbeat.
    pub fn add(&mut self, mut arrived: Vec<Request>, ledger: Option<&Ledger>, now: Instant) {
        if arrived.is_empty() {
            return;
        }
        let count = self.requests.len() + arrived.len();
        let entries: usize = self.requests.iter().chain(&arrived).map(Request::entries).sum();
        let can_wait = |ledger| arrived.iter().all(|request| request.can_wait(ledger, HEARTBEATS_WAIT));
        let due_at = match self.expected {
            _ if count >= MOST_GATHERED || entries >= ENTRIES_PER_BATCH => now,
            _ if ledger.is_some_and(can_wait) => now + HEARTBEATS_WAIT,
            Some((expected, by)) if count < expected && entries < FEW_ENTRIES => by,
            _ => now,
        };
        self.due_at = Some(self.due_at.map_or(due_at, |earlier| earlier.min(due_at)));
        self.requests.append(&mut arrived);
    }

    pub fn due_at(&self) -> Option<Instant> {
        self.due_at
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn take(&mut self) -> Vec<Request> {
        (self.due_at, self.expected) = (None, None);
        std::mem::take(&mut self.requests)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(gathering: &mut Gathering, count: usize, now: Instant) -> Instant {
        let hints = (0..count).map(|_| Request::Hint { revision: 1, is_from_poll: false });
        gathering.add(hints.collect(), None, now);
        gathering.due_at().unwrap()
    }

    #[test]
    fn a_request_waits_only_for_those_that_are_expected_and_only_until_they_are_late() {
        let (mut gathering, start) = (Gathering::default(), Instant::now());
        const QUICK: Duration = Duration::from_millis(4);
        gathering.note_transaction(Duration::from_millis(6));
        assert_eq!(add(&mut gathering, 1, start), start);
        gathering.take();

        gathering.expect(3, start);
        assert_eq!(add(&mut gathering, 1, start), start + QUICK);
        assert_eq!(add(&mut gathering, 1, start + QUICK / 4), start + QUICK);
        assert_eq!(add(&mut gathering, 1, start + QUICK / 2), start + QUICK / 2);
        assert_eq!(gathering.take().len(), 3);
        assert_eq!(add(&mut gathering, 1, start), start);
        gathering.take();

        gathering.expect(1000, start);
        assert_eq!(add(&mut gathering, MOST_GATHERED, start), start);
    }

    #[test]
    fn nothing_is_waited_for_while_even_some_transactions_are_quick() {
        let mut gathering = Gathering::default();
        [1, 50, 50, 1, 50]
            .map(Duration::from_millis)
            .into_iter()
            .for_each(|took| gathering.note_transaction(took));
        assert_eq!(gathering.patience(), Duration::ZERO);
        (0..40).for_each(|_| gathering.note_transaction(Duration::from_millis(50)));
        assert_eq!(gathering.patience(), MOST_PATIENCE);
    }
}
