//! Deleting what is older than `--history`, or for usage `--usage-history`.

use std::time::{Duration as StdDuration, Instant};

use slackwater_model::Duration;
use slackwater_records::HOUR;
use slackwater_store::Store;

use crate::chores::Chore;

pub const SHORTEST_HISTORY: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub struct Prune {
    pub store: Store,
    pub history: Duration,
    pub usage_history: Duration,
}

impl Chore for Prune {
    const NAME: &str = "pruning";

    async fn step(&mut self) -> anyhow::Result<StdDuration> {
        let (started_at, now) = (Instant::now(), self.store.now().await?);
        Ok(match self.store.prune(now - self.history, now - self.usage_history - HOUR, now).await? {
            // It rests as long as it has worked, so it never takes more than half of one connection.
            true => started_at.elapsed(),
            false => (self.history / 10).min(LONGEST_PAUSE).to_std(),
        })
    }
}
