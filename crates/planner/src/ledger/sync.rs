//! Applying what an executor says in a sync.

use std::collections::BTreeSet;

use slackwater_model::{
    AttemptId, AttemptOutcome, Duration, ExecutorId, ExecutorState, PartitionCopy, Problem, RejectedCopy,
    SyncRequest, records::DrainCause,
};

use super::{EXECUTOR, KnownDatasets, Ledger, executors::gone, heartbeat_interval};
use crate::scaling::Drain;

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
    /// `known` must cover the ids that [`Ledger::unknown_datasets`] gives for this request.
    pub fn sync(
        &mut self,
        id: ExecutorId,
        request: &SyncRequest,
        known: &KnownDatasets,
    ) -> Result<Receipt, Problem> {
        let record = &self
            .executors
            .get(&id)
            .filter(|e| e.record.state != ExecutorState::Gone)
            .ok_or_else(|| gone(id))?
            .record;
        if request.seq < record.seq {
            let detail =
                format!("Sync {} is older than sync {}, so it changed nothing.", request.seq, record.seq);
            return Err(Problem::conflict("stale_sync", detail));
        }
        if record.state == ExecutorState::Booting {
            return Err(Problem::conflict("not_registered", "An executor must register before it syncs."));
        }
        let wait = Duration::from_millis(request.wait_ms).min(heartbeat_interval(record.heartbeat_timeout));
        let mut receipt = Receipt { wait, ..Receipt::default() };

        let executor = self.executors.edit(&id);
        let was_short_of_disk = executor.is_short_of_disk();
        (executor.record.seq, executor.record.heartbeat_at) = (request.seq, Some(self.now));
        executor.record.disk_free_bytes = request.disk_free_bytes.map(|bytes| bytes.min(i64::MAX as u64));
        self.is_stirred |= executor.is_short_of_disk() != was_short_of_disk;
        if executor.record.state == ExecutorState::Stopping {
            return Ok(receipt);
        }

        for finished in &request.finished {
            // The output of an attempt that did not count is a stray, which only an inventory can name.
            receipt.wants_inventory |= !self.apply_result(id, finished) && finished.output.is_some();
        }
        self.lose_unlisted_attempts(id, &request.running);
        self.apply_reports(id, request, known, &mut receipt);
        if let Some(leaving_in_ms) = request.leaving_in_ms {
            self.note_leaving(id, Duration::from_millis(leaving_in_ms));
        }
        receipt.wants_inventory &= request.inventory.is_none();
        Ok(receipt)
    }

    /// An attempt that is not listed is sent again, until it is too old for that to be a lost answer.
    fn lose_unlisted_attempts(&mut self, id: ExecutorId, running: &[AttemptId]) {
        let executor = &self.executors[&id];
        let timeout = executor.record.heartbeat_timeout;
        let mut old: BTreeSet<_> = executor
            .attempts
            .values()
            .filter(|a| self.now > a.charged_from + timeout)
            .map(|a| a.id)
            .collect();
        for attempt in running {
            old.remove(attempt);
        }
        let error = format!("executor {} no longer lists it", executor.record.name);
        for attempt in old {
            self.end_attempt(id, attempt, AttemptOutcome::Lost, Some(error.clone()), None);
        }
    }

    pub(super) fn note_leaving(&mut self, id: ExecutorId, time_left: Duration) {
        let record = &self.executors[&id].record;
        let own = self.now + time_left.min(Duration::MAX);
        let deadline = match (record.drain_cause, record.deadline) {
            // Every sync repeats the time left, so only a clearly shorter one is news.
            (Some(DrainCause::Leaving), Some(known)) if known <= own + Duration::from_secs(1) => return,
            (Some(DrainCause::Operator), Some(operators)) => operators.min(own),
            _ => own,
        };
        let why =
            format!("it is leaving within {}", Duration::from_secs(time_left.as_millis().div_ceil(1000)));
        self.begin_drain(id, Drain { cause: DrainCause::Leaving, deadline: Some(deadline) }, &why, EXECUTOR);
        self.round_now();
    }
}
