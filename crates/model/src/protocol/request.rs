//! What an executor reports in a sync.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AttemptId, Faults, FinishedAttempt, PartitionCopy, Problem, limits, text};

/// One numbered snapshot of an executor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(examples(json!({
    "seq": 17, "wait_ms": 5000, "running": [],
    "finished": [{ "attempt": "019b5673-2f40-7000-8000-000000000001", "outcome": "succeeded", "output": { "bytes": 12 } }]
})))]
pub struct SyncRequest {
    /// Starts at 1 and grows. A sync older than the newest applied changes nothing.
    #[schema(minimum = 1)]
    pub seq: u64,
    /// How long to park if there is neither news nor an order.
    #[serde(default)]
    pub wait_ms: u64,
    /// Every attempt that it has begun and not finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<AttemptId>,
    /// Repeat these, `stored`, `removed` and `copy_failed` until a sync that carried them is answered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finished: Vec<FinishedAttempt>,
    /// When present, everything held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inventory: Option<Vec<PartitionCopy>>,
    /// Copies that it has gained, other than its tasks' output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored: Vec<PartitionCopy>,
    /// Copies that it has deleted or lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<PartitionCopy>,
    /// Hand-offs that it could not fetch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copy_failed: Vec<PartitionCopy>,
    /// What it may still write, beyond any reserve of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_free_bytes: Option<u64>,
    /// Asks to be drained, and says how long it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaving_in_ms: Option<u64>,
    /// Every attempt that was sent `ahead`, and that it has not begun.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queued: Vec<AttemptId>,
    /// Recalled attempts that it has not begun, and never will. Repeat them like `finished`.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub returned: Vec<AttemptId>,
    /// What it does besides attempts. Every sync repeats it.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_work: Option<crate::OwnWork>,
}

impl SyncRequest {
    /// Whether it is answered at once instead of being parked.
    pub fn has_news(&self) -> bool {
        let changes = self.finished.len() + self.stored.len() + self.removed.len() + self.copy_failed.len();
        #[cfg(feature = "latest")]
        let changes = changes + self.returned.len();
        changes > 0 || self.inventory.is_some()
    }

    /// How many entries its lists have together.
    pub fn entries(&self) -> usize {
        self.lists().map(|(_, length, _)| length).sum()
    }

    /// The name, length and limit of each list.
    fn lists(&self) -> impl Iterator<Item = (&'static str, usize, usize)> {
        use limits::{ATTEMPTS_PER_SYNC, COPIES_PER_SYNC};
        [
            ("running", self.running.len(), ATTEMPTS_PER_SYNC),
            ("finished", self.finished.len(), ATTEMPTS_PER_SYNC),
            ("inventory", self.inventory.as_ref().map_or(0, Vec::len), COPIES_PER_SYNC),
            ("stored", self.stored.len(), COPIES_PER_SYNC),
            ("removed", self.removed.len(), COPIES_PER_SYNC),
            ("copy_failed", self.copy_failed.len(), COPIES_PER_SYNC),
            #[cfg(feature = "latest")]
            ("queued", self.queued.len(), ATTEMPTS_PER_SYNC),
            #[cfg(feature = "latest")]
            ("returned", self.returned.len(), ATTEMPTS_PER_SYNC),
        ]
        .into_iter()
    }

    /// Makes it safe to store, so that one executor cannot fail the batch that it joins.
    pub fn sanitize(&mut self) -> Result<(), Problem> {
        let mut faults = Faults::default();
        if self.seq == 0 || i64::try_from(self.seq).is_err() {
            faults.add("seq", format!("must be a whole number from 1 to {}", i64::MAX));
        }
        for (field, length, limit) in self.lists() {
            if length > limit {
                faults.add(field, format!("must list at most {limit} entries"));
            }
        }
        faults.into_result()?;
        for finished in &mut self.finished {
            finished.error = finished.error.take().map(|error| text::clean_head(&error, limits::ERROR_BYTES));
            finished.log = finished.log.take().map(|log| crate::Log::read(&log).kept());
        }
        #[cfg(feature = "latest")]
        for reason in
            self.own_work.iter_mut().flat_map(|it| [&mut it.kept_because, &mut it.not_yet]).flatten()
        {
            *reason = text::clean_head(reason.trim_end_matches('.'), limits::ERROR_BYTES);
        }
        Ok(())
    }
}
