//! The database's clock between two readings, for transactions that do not ask for it first.

use std::time::Duration;

use slackwater_model::Time;
use slackwater_store::ClockRange;
use tokio::time::Instant;

/// Ours is taken to run slow by one part in so many, so that it is never ahead of the database's.
const SLOWER_BY_ONE_IN: u32 = 5000;
const TRUSTED_FOR: Duration = Duration::from_secs(60);
/// Covers the way there and back, and a wait for the group's row.
const MOST_BEHIND: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(super) struct Clock {
    reading: Time,
    read_at: Instant,
}

impl Clock {
    /// For a reading that has just arrived.
    pub fn new(reading: Time) -> Self {
        Self { reading, read_at: Instant::now() }
    }

    pub fn is_fresh(&self) -> bool {
        self.read_at.elapsed() < TRUSTED_FOR
    }

    /// In whole microseconds, as Postgres keeps them.
    pub fn now(&self) -> Time {
        let elapsed = self.read_at.elapsed();
        Time(
            self.reading.0 + Duration::from_micros((elapsed - elapsed / SLOWER_BY_ONE_IN).as_micros() as u64),
        )
    }

    /// What the database's must show by now, unless it was set since `began`.
    pub fn range_since(&self, began: Time) -> ClockRange {
        began..=Time(self.now().0 + MOST_BEHIND)
    }

    /// The extra millisecond makes up for rounding, so that `time` has really come by then.
    pub fn instant_of(&self, time: Time) -> Instant {
        let wait = time.since(self.reading).to_std();
        self.read_at + wait + wait / (SLOWER_BY_ONE_IN - 1) + Duration::from_millis(1)
    }
}
