//! Applying what an executor says in a sync.

use std::collections::BTreeSet;

use slackwater_model::{
    DatasetId, Duration, ExecutorId, ExecutorState, PartitionCopy, Problem, RejectedCopy, SyncRequest,
};

use super::Ledger;
use crate::{
    catalog::{KnownDatasets, Report},
    facts::{Fact, Facts},
    group::heartbeat_interval,
};

/// What a sync leaves to say besides the orders. It need not be stored: an executor repeats its
/// news until it is answered, and the same news gives the same receipt.
#[derive(Clone, Debug, Default)]
pub struct Receipt {
    /// Reported copies that nothing accounts for.
    pub strays: Vec<PartitionCopy>,
    pub rejected: Vec<RejectedCopy>,
    pub wants_inventory: bool,
    /// How long the sync may park.
    pub wait: Duration,
}

impl Ledger {
    /// The ids in a sync that must be looked up before it is applied.
    pub fn unknown_datasets(&self, request: &SyncRequest) -> BTreeSet<DatasetId> {
        self.catalog.unknown_datasets(request)
    }

    /// `known` must cover the ids that [`Ledger::unknown_datasets`] gives for this request.
    pub fn sync(
        &mut self,
        id: ExecutorId,
        request: &SyncRequest,
        known: &KnownDatasets,
    ) -> Result<Receipt, Problem> {
        let is_short_of_disk =
            |ledger: &Self| ledger.fleet.get(id).map(|it| ledger.view().is_short_of_disk(it));
        let was_short_of_disk = is_short_of_disk(self);
        self.fleet.note_sync(id, request)?;
        if is_short_of_disk(self) != was_short_of_disk {
            self.pass_on(Facts::of(Fact::ExecutorChanged));
        }
        let wait =
            Duration::from_millis(request.wait_ms).min(heartbeat_interval(self.fleet[id].heartbeat_timeout));
        if self.fleet.is_in(id, ExecutorState::Stopping) {
            return Ok(Receipt { wait, ..Receipt::default() });
        }

        let has_stray_output = self.apply_results(id, request);
        request.returned.iter().for_each(|attempt| self.apply(|it| it.jobs.take_back(id, attempt)));
        self.apply(|it| it.jobs.lose_unlisted_attempts(&it.fleet[id], &request.running));
        let Report { strays, rejected, .. } = self.apply_reports(id, request, known);
        self.apply(|it| it.fleet.note_own_work(id, request.own_work.as_ref()));
        if let Some(leaving_in_ms) = request.leaving_in_ms {
            self.apply(|it| it.fleet.note_leaving(id, Duration::from_millis(leaving_in_ms)));
        }
        Ok(Receipt {
            strays,
            rejected,
            wants_inventory: has_stray_output && request.inventory.is_none(),
            wait,
        })
    }

    /// Returns whether any had output that did not count. That is a stray, which only an inventory can name.
    fn apply_results(&mut self, id: ExecutorId, request: &SyncRequest) -> bool {
        let has_ahead = self.jobs.ahead_on(id).len() > 0;
        let begun = request.running.iter().copied().chain(request.finished.iter().map(|it| it.attempt));
        let begun = if has_ahead { begun.collect() } else { BTreeSet::new() };
        let may_start = self.fleet.is_in(id, ExecutorState::Active) && !self.group.settings.paused;
        let mut has_stray_output = false;
        for finished in &request.finished {
            let had_a_slot = self.jobs.attempts_on(id).get(&finished.attempt).map(|open| open.task);
            self.apply(|it| it.jobs.open_ahead(id, finished.attempt));
            let (counts, facts) = self.jobs.apply_result(&self.catalog, &self.fleet[id], finished);
            has_stray_output |= !counts && finished.output.is_some();
            self.pass_on(facts);
            if let Some(task) = had_a_slot.filter(|_| has_ahead) {
                self.apply(|it| it.jobs.pass_slot_on(id, task, &begun, may_start));
            }
        }
        has_stray_output
    }

    fn apply_reports<'a>(
        &mut self,
        id: ExecutorId,
        request: &SyncRequest,
        known: &'a KnownDatasets,
    ) -> Report<'a> {
        let mut report = Report::new(&self.fleet[id], known);
        self.note_stored(id, &mut report, &request.stored);
        for copy in &request.removed {
            self.apply(|it| it.catalog.note_removed(&report, copy));
        }
        for copy in &request.copy_failed {
            self.apply(|it| it.catalog.note_copy_failed(&report, copy));
        }
        if let Some(inventory) = &request.inventory {
            self.note_stored(id, &mut report, inventory);
            self.lose_copies(self.catalog.missing_from(id, inventory), &report.why_lost());
            self.apply(|it| it.fleet.note_inventory(id));
        }
        if report.has_left_some {
            self.fleet.ask_for_inventory(id);
        }
        report
    }

    fn note_stored(&mut self, id: ExecutorId, report: &mut Report, copies: &[PartitionCopy]) {
        for copy in copies {
            let is_open = copy.version.is_some_and(|attempt| {
                self.jobs.attempts_on(id).contains_key(&attempt) || self.jobs.is_ahead(id, &attempt)
            });
            self.apply(|it| it.catalog.note_stored(&it.group, report, copy, is_open));
        }
    }
}
