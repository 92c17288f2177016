//! A group's live state, and everything that can happen to it.
//!
//! A transaction is [`Ledger::begin`], any number of requests, then [`Ledger::finish`]. A request
//! that is refused changes nothing. The ledger is exactly its [`Records`]: loading what was saved
//! gives the same ledger, so a server may keep it between transactions or drop it at any time.
//!
//! It gives each request to the owner whose business it is, and passes on the facts that come back.
//!
//! [`Records`]: slackwater_records::Records

mod fit;
mod forecast;
mod relay;
mod requests;
mod round;
mod rows;
mod storing;
mod sync;
mod usage;

use std::collections::BTreeSet;

use slackwater_model::{
    AttemptId, DrainForecast, Duration, ExecutorId, GroupSettings, PoolSettings, Problem, SyncRequest, Time,
};
use slackwater_records::{Changes, ExecutorRecord, GroupRecord};
pub use storing::WriteFault;
pub use sync::Receipt;

use crate::{
    catalog::Catalog,
    facts::{Fact, Facts},
    fleet::Fleet,
    group::{Group, Shift},
    jobs::Jobs,
    view::{DataCheck, Orders, Placement, View},
};

/// A round that is later than this shows that the group could not be served.
const OUTAGE_FROM: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Ledger {
    group: Group,
    fleet: Fleet,
    jobs: Jobs,
    catalog: Catalog,
    /// What this transaction adds to history. The owners' rows join it at the end.
    changes: Changes,
    /// The least time from one round to the next that a change may ask for.
    round_spacing: Duration,
}

impl Ledger {
    /// Starts a transaction at `now`. `entropy` makes its ids unique.
    pub fn begin(&mut self, now: Time, entropy: u64) {
        self.group.begin(now, entropy);
        self.fleet.begin(now);
        self.jobs.begin(now);
        self.catalog.begin(now);
        self.follow_clock();
    }

    /// Ends a transaction: gives tasks to the `listening` executors, runs a round if one is due, and
    /// returns what must be saved along with [`Ledger::group`], or `None` if nothing changed.
    ///
    /// `listening` are the syncs that wait for an answer. They are only looked at if a task could start.
    pub fn finish<'a>(
        &mut self,
        listening: impl Iterator<Item = (ExecutorId, &'a SyncRequest)>,
    ) -> Option<Changes> {
        let is_round_due = self.group.now >= self.group.record.next_round_at;
        if is_round_due {
            self.expire();
        }
        self.jobs.note_time();
        self.settle_jobs();
        self.assign(listening);
        self.send_ahead();
        if is_round_due {
            self.run_round();
        }
        self.jobs.note_waits(|id| self.catalog.live(id).is_some_and(|it| self.group.must_store(it)));
        let changes = self.take_changes();
        if changes.needs_round && !is_round_due {
            self.ask_for_round(
                self.group.record.last_round_at.unwrap_or(self.group.now) + self.round_spacing,
            );
        }
        if !is_round_due && !changes.needs_round && changes.rows() == 0 {
            return None;
        }
        self.group.note_commit();
        Some(changes)
    }

    /// Keeps deadlines true when time is not. A clock that is set forward looks like an outage, and is forgiven like one.
    fn follow_clock(&mut self) {
        let (now, GroupRecord { served_at, next_round_at, .. }) = (self.group.now, &self.group.record);
        if now < *served_at {
            let step = served_at.since(now);
            let shift: Shift = &|time| time - step;
            self.move_deadlines(shift);
            // These only make something wait, so an outage may use them up.
            self.group.move_back_offs(shift);
            self.fleet.move_back_offs(shift);
            self.jobs.move_back_offs(shift);
            self.pass_on(Facts::of(Fact::Due(now)));
        } else if now > *next_round_at + OUTAGE_FROM.min(self.group.server.heartbeat_interval()) {
            let gap = now.since(*served_at);
            self.move_deadlines(&|time| time + gap);
        }
    }

    /// Everything that costs a task or data when it runs out.
    fn move_deadlines(&mut self, shift: Shift) {
        self.fleet.move_deadlines(shift);
        self.jobs.move_deadlines(shift);
        self.apply(|it| it.catalog.move_deadlines(shift));
    }

    fn settle_jobs(&mut self) {
        while let Some(id) = self.jobs.next_to_settle() {
            self.apply(|it| it.jobs.advance(&it.catalog, id));
            let is_in_doubt = self.jobs.job(id).is_settled()
                && (self.awaits_store(id) || self.view().has_result_in_doubt(id));
            self.apply(|it| it.jobs.end_if_over(&it.group, id, is_in_doubt));
        }
    }

    fn assign<'a>(&mut self, listening: impl Iterator<Item = (ExecutorId, &'a SyncRequest)>) {
        let Some(mut offers) = self.view().offers(listening) else { return };
        while let Some(Placement { task, ready, executor }) = self.view().next_placement(&mut offers) {
            self.apply(|it| it.jobs.open_attempt(AttemptId(it.group.new_id()), task, ready, executor));
            self.group.note_served(self.jobs.job(task.job).owner());
        }
        for (job, error) in offers.unfit {
            self.jobs.fail_job(job, error);
            self.settle_jobs();
        }
    }

    fn send_ahead(&mut self) {
        for (target, pace) in self.jobs.take_paces() {
            if let most @ 1.. = self.view().room_ahead(target, pace) {
                self.apply(|it| it.jobs.send_ahead(target, most, || AttemptId(it.group.new_id())));
            }
        }
    }

    fn view(&self) -> View<'_> {
        View { group: &self.group, fleet: &self.fleet, jobs: &self.jobs, catalog: &self.catalog }
    }

    pub fn group(&self) -> &GroupRecord {
        &self.group.record
    }

    pub fn settings(&self) -> &GroupSettings {
        &self.group.settings
    }

    pub fn pool_of(&self, executor: &ExecutorRecord) -> &PoolSettings {
        &self.group.pools[self.group.pool_of(executor)]
    }

    pub(crate) fn next_scheduled_change(&self) -> Option<Time> {
        self.group.next_scheduled_change()
    }

    pub fn now(&self) -> Time {
        self.group.now
    }

    /// The executors that are not gone, oldest first.
    pub fn executors(&self) -> impl Iterator<Item = &ExecutorRecord> {
        self.fleet.iter()
    }

    pub fn executor(&self, id: ExecutorId) -> Option<&ExecutorRecord> {
        self.fleet.get(id)
    }

    /// Whether the group is deleted and nothing is left to do for it.
    pub fn is_over(&self) -> bool {
        self.group.record.deleted_at.is_some() && self.fleet.is_empty() && !self.catalog.has_objects()
    }

    /// The answer to a sync that has been applied.
    pub fn orders(&self, id: ExecutorId, sync: &SyncRequest) -> Result<Orders, Problem> {
        self.view().orders(id, sync)
    }

    pub fn due_data_checks(&self) -> impl Iterator<Item = DataCheck> {
        self.view().due_data_checks()
    }

    /// What draining these executors together would come to.
    pub fn forecast_drains(&self, leaving: &BTreeSet<ExecutorId>) -> Vec<DrainForecast> {
        self.view().forecast_drains(leaving)
    }
}
