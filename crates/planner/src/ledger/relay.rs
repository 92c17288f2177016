//! Who hears of each fact. What they say in turn is passed on before the next.

use slackwater_model::{DatasetId, Duration, ExecutorId};
use slackwater_records::{ClosedAttempt, CopyKey, LateReport, MetricEvent, PartitionKey, Sample};

use super::Ledger;
use crate::{
    catalog::DatasetUse,
    facts::{Fact, Facts},
};

impl Ledger {
    /// Has an owner change something, and the others hear of it.
    pub(super) fn apply(&mut self, change: impl FnOnce(&mut Self) -> Facts) {
        let facts = change(self);
        self.pass_on(facts);
    }

    pub(super) fn pass_on(&mut self, facts: Facts) {
        for fact in facts {
            self.changes.needs_round |= fact.needs_round(self.group.now);
            let consequences = self.tell(fact);
            self.pass_on(consequences);
        }
    }

    fn tell(&mut self, fact: Fact) -> Facts {
        let now = self.group.now;
        match fact {
            Fact::Event(event) => self.changes.events.push(*event),
            Fact::Metric(event) => self.count(event),
            Fact::Due(at) => self.ask_for_round(at),

            Fact::ExecutorChanged => {}
            Fact::ExecutorRemoved { id, outcome, why } => {
                self.apply(|it| it.jobs.end_attempts_on(id, outcome, &why));
                self.jobs.lose_ahead_on(id);
                self.lose_copies(self.catalog.copies_on(id), &why);
                self.wake_tasks_awaiting(id);
                self.fail_what_only_fitted(id);
            }
            Fact::InventoryReceived(id) => self.wake_tasks_awaiting(id),
            Fact::DataChecked(id) => {
                self.give_up_on_unreadable_copies(id);
                self.view().makers_on(id).into_iter().for_each(|job| self.jobs.review(job));
                self.wake_tasks_awaiting(id);
            }

            Fact::AttemptOpened(executor) => self.fleet.note_start(executor),
            Fact::AttemptClosed(closed) => {
                self.count_attempt(&closed.attempt);
                let facts = self.fleet.note_end(&closed);
                self.changes.closed.push(*closed);
                return facts;
            }
            Fact::AttemptFailed(failure) => {
                let (executor, ran_for) = (failure.attempt.executor, now.since(failure.attempt.charged_from));
                let facts = self.fleet.note_failure(executor, ran_for, &failure.reason);
                let must_move = self.view().must_move(&failure);
                self.jobs.retry_or_fail(*failure, &self.fleet[executor].name, must_move);
                return facts;
            }
            Fact::ReportedLate(late) => self.note_late_report(*late),
            Fact::ReaderFailed { executor, reason } => {
                return self.fleet.note_failure(executor, Duration::ZERO, &reason);
            }
            Fact::InputUnreadable(partition) => return self.question(&partition),
            Fact::StoredInputUnreadable(attempt) => {
                self.jobs.await_store(*attempt, self.group.store_retry_at())
            }
            Fact::InputUnused(id) => self.catalog.note_unused(id),
            Fact::OutputDefined(record) => self.catalog.add(*record),
            Fact::OutputGrew(id, total, is_open) => self.catalog.grow(&id, total, is_open),
            Fact::OutputWritten(key, content) => return self.catalog.add_copy(key, content),
            Fact::OutputPushed(object, content) => return self.catalog.confirm_whole_object(object, content),
            Fact::OutputConsumed(id, is_consumed) => {
                return self.catalog.note_consumed(&id, is_consumed, self.use_of(&id));
            }
            Fact::OutputNeeded(id) => return self.catalog.reopen(&id),
            Fact::PartitionConsumed((id, index)) => {
                return self.catalog.consume(&id, index, self.use_of(&id));
            }
            Fact::PartitionNeeded((id, index)) => return self.catalog.reopen_partition(&id, index),
            Fact::OutputRetried { dataset, keeps_releases } => {
                return self.catalog.stop_ageing(&dataset, keeps_releases);
            }
            Fact::OutputOutdated(id) => return self.catalog.start_afresh(&id),
            Fact::OutputFinished { dataset, ttl, is_partial } => {
                return self.catalog.start_ageing(&dataset, ttl, is_partial);
            }

            Fact::CopyGained(key) => return self.fleet.schedule_data_check(key),
            Fact::CopyDisowned(executor) => self.fleet.ask_for_inventory(executor),
            Fact::HandOffFailed(key) => {
                let facts = self.question(&key.partition());
                return facts.then(self.fleet.pause_hand_offs_to(&key, self.catalog[&key.dataset].record()));
            }
            Fact::PartitionLost { partition: (id, index), loss } => {
                self.jobs.note_lost_partition(self.catalog[&id].record(), index, &loss);
                return self.catalog.write_off(&id, index, &loss, self.use_of(&id));
            }
            Fact::ReleaseForced(id, index) => {
                self.jobs.note_forced_release(self.catalog[&id].record(), index);
                // Its job may have waited only for that to be stored.
                self.catalog[&id].record().job.into_iter().for_each(|job| self.jobs.review(job));
            }
            Fact::ReleaseAwaits(job) | Fact::OutputStored(job) => self.jobs.review(job),
        }
        Facts::none()
    }

    pub(super) fn use_of(&self, id: &DatasetId) -> DatasetUse {
        self.catalog.get(id).map(|dataset| self.jobs.use_of(dataset.record())).unwrap_or_default()
    }

    pub(super) fn lose_copies(&mut self, copies: Vec<CopyKey>, why: &str) {
        for key in copies {
            self.apply(|it| it.catalog.lose_copy(&key, why));
        }
    }

    /// The sample of the group's history that this transaction falls in.
    pub(super) fn sample(&mut self) -> &mut Sample {
        let meter = &mut self.group.record.meter;
        self.changes.samples.extend(meter.advance(self.group.now));
        &mut meter.open
    }

    fn count(&mut self, event: MetricEvent) {
        match event {
            MetricEvent::Launched => self.sample().launched += 1,
            MetricEvent::Removed(_) => self.sample().removed += 1,
            _ => {}
        }
        self.changes.metrics.push(event);
    }

    /// One statement saves a transaction, and cannot add to a row that it inserts.
    fn note_late_report(&mut self, late: LateReport) {
        let is_it = |closed: &&mut ClosedAttempt| {
            (closed.attempt.id, closed.attempt.executor) == (late.attempt, late.executor)
        };
        match self.changes.closed.iter_mut().find(is_it) {
            Some(closed) if closed.log.is_none() => {
                (closed.error, closed.log) = (closed.error.take().or(late.error), Some(late.log));
            }
            Some(_) => {}
            None => self.changes.late_reports.push(late),
        }
    }

    fn question(&mut self, partition @ (dataset, index): &PartitionKey) -> Facts {
        let holders = self.catalog.get(dataset).map_or(&[][..], |dataset| dataset.holders(*index));
        holders.iter().map(|holder| self.fleet.question(*holder, partition)).collect()
    }

    /// What cannot be made again is kept.
    fn give_up_on_unreadable_copies(&mut self, holder: ExecutorId) {
        let Some(why) = self.fleet.why_give_up_on_data(holder) else { return };
        let copies = self.view().remakeable_copies(holder);
        if !copies.is_empty() {
            // It then lists them as strays, and is told to delete them.
            self.fleet.ask_for_inventory(holder);
            self.lose_copies(copies, &why);
        }
    }

    fn wake_tasks_awaiting(&mut self, holder: ExecutorId) {
        for task in self.jobs.tasks_awaiting(holder) {
            if let Some(verdict) = self.view().verdict_on(holder, &task.input) {
                self.apply(|it| it.jobs.wake(task, verdict));
            }
        }
    }
}
