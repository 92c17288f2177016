//! Holds: expiring claims that defer a dataset's release.

use slackwater_model::{DatasetId, Duration, Hold, HoldId, Problem, limits, records::HoldRecord};

use super::Ledger;

impl Ledger {
    /// A hold may be taken while a release is pending, so that a read that broke can resume.
    pub fn hold(
        &mut self,
        dataset: &DatasetId,
        id: HoldId,
        owner: &str,
        ttl: Duration,
        is_read: bool,
    ) -> Result<Hold, Problem> {
        if self.live_dataset(dataset)?.holds.len() >= limits::HOLDS {
            let detail =
                format!("Dataset {dataset} has {} holds and reads, which is the limit.", limits::HOLDS);
            return Err(Problem::new(429, "too_many_holds", detail));
        }
        Ok(self.put_hold(dataset, Hold { id, owner: owner.to_owned(), expires_at: self.now + ttl, is_read }))
    }

    pub fn renew_hold(&mut self, dataset: &DatasetId, id: HoldId, ttl: Duration) -> Result<Hold, Problem> {
        let hold = self.live_dataset(dataset)?.holds.get(&id).filter(|hold| hold.expires_at > self.now);
        let hold = hold.ok_or_else(|| Problem::not_found("hold", id))?.clone();
        Ok(self.put_hold(dataset, Hold { expires_at: self.now + ttl, ..hold }))
    }

    /// Ending one that has ended is harmless.
    pub fn end_hold(&mut self, dataset: &DatasetId, id: HoldId) {
        let Some(held) = self.datasets.get(dataset).filter(|held| held.holds.contains_key(&id)) else {
            return;
        };
        if held.record.release_reason.is_some() || !held.pending_releases.is_empty() {
            self.round_now();
        }
        self.datasets.edit(dataset).holds.remove(&id);
        self.changes.holds.insert(id, None);
    }

    pub(super) fn put_hold(&mut self, dataset: &DatasetId, hold: Hold) -> Hold {
        self.group.next_round_at = self.group.next_round_at.min(hold.expires_at.max(self.now));
        self.datasets.edit(dataset).holds.insert(hold.id, hold.clone());
        self.changes.holds.insert(hold.id, Some(HoldRecord { dataset: dataset.clone(), hold: hold.clone() }));
        hold
    }

    pub(super) fn expire_holds(&mut self) {
        let holds =
            self.datasets.iter().flat_map(|(id, dataset)| dataset.holds.values().map(move |hold| (id, hold)));
        let expired =
            holds.filter(|(_, hold)| hold.expires_at <= self.now).map(|(id, hold)| (id.clone(), hold.id));
        for (dataset, hold) in expired.collect::<Vec<_>>() {
            self.end_hold(&dataset, hold);
        }
    }
}
