//! Holds: expiring claims that defer a dataset's release.

use slackwater_model::{DatasetId, Duration, Hold, HoldId, Problem, limits};

use super::Catalog;
use crate::{
    facts::{Fact, Facts},
    group::Shift,
};

impl Catalog {
    /// A hold may be taken while a release is pending, so that a read that broke can resume.
    pub fn hold(&mut self, dataset: &DatasetId, hold: Hold) -> Result<Facts, Problem> {
        if self.require_live(dataset)?.holds.len() >= limits::HOLDS {
            let detail =
                format!("Dataset {dataset} has {} holds and reads, which is the limit.", limits::HOLDS);
            return Err(Problem::new(429, "too_many_holds", detail));
        }
        Ok(self.put_hold(dataset, hold))
    }

    pub fn renew_hold(
        &mut self,
        dataset: &DatasetId,
        id: HoldId,
        ttl: Duration,
    ) -> Result<(Hold, Facts), Problem> {
        let hold = self.require_live(dataset)?.holds.get(&id).filter(|hold| hold.expires_at > self.now);
        let hold = Hold {
            expires_at: self.now + ttl,
            ..hold.ok_or_else(|| Problem::not_found("hold", id))?.clone()
        };
        Ok((hold.clone(), self.put_hold(dataset, hold)))
    }

    /// Ending one that has ended is harmless.
    pub fn end_hold(&mut self, dataset: &DatasetId, id: HoldId) -> Facts {
        if !self.get(dataset).is_some_and(|held| held.holds.contains_key(&id)) {
            return Facts::none();
        }
        self.edit(dataset).holds.remove(&id);
        self.changed.holds.insert((dataset.clone(), id));
        self[dataset].has_pending_release().then_some(Fact::Due(self.now)).into_iter().collect()
    }

    pub fn expire_holds(&mut self) -> Facts {
        self.reindex();
        let due = self.index.first_hold_expires_at.up_to(self.now);
        let holds = due.iter().flat_map(|id| self[id].holds.values().map(move |hold| (id, hold)));
        let expired: Vec<_> =
            holds.filter(|(_, hold)| hold.expires_at <= self.now).map(|(id, hold)| (id, hold.id)).collect();
        expired.into_iter().map(|(dataset, hold)| self.end_hold(dataset, hold)).collect()
    }

    /// Those of holds, and of the datasets themselves.
    pub fn move_deadlines(&mut self, shift: Shift) -> Facts {
        self.move_leases(shift);
        let timed =
            self.datasets.values().filter(|it| it.record.expires_at.is_some() || !it.holds.is_empty());
        let mut facts = Facts::none();
        for id in timed.map(|dataset| dataset.record.id.clone()).collect::<Vec<_>>() {
            let dataset = self.edit(&id);
            dataset.record.expires_at = dataset.record.expires_at.map(shift);
            for hold in dataset.holds.clone().into_values() {
                facts += self.put_hold(&id, Hold { expires_at: shift(hold.expires_at), ..hold });
            }
        }
        facts
    }

    fn put_hold(&mut self, dataset: &DatasetId, hold: Hold) -> Facts {
        let facts = Facts::of(Fact::Due(hold.expires_at));
        self.changed.holds.insert((dataset.clone(), hold.id));
        self.edit(dataset).holds.insert(hold.id, hold);
        facts
    }
}
