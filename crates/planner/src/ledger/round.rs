//! A round: deadlines that have passed, then the scaling plan.

use std::{collections::BTreeMap, mem::take};

use slackwater_model::{Duration, ExecutorState, Time};
use slackwater_records::PoolMemory;

use super::Ledger;
use crate::{
    facts::KEEPER,
    scaling::{self, Action, Plan},
};

/// Changes are given a round this soon, which bounds what rounds cost under a stream of syncs.
pub(super) const ROUND_SPACING: Duration = Duration::from_millis(25);
/// A group that has nothing is looked at this seldom.
const REST: Duration = Duration::from_mins(60);
/// A round walks the copies of draining executors, so it is a millisecond further from the next for every so many.
const COPIES_PER_MILLISECOND: usize = 200;
/// It also walks the executors, each of which may have deadlines of its own.
const EXECUTORS_PER_MILLISECOND: usize = 10;

impl Ledger {
    /// Says that syncs are queued which this transaction has not taken. It then expires nobody.
    pub fn note_backlog_of_syncs(&mut self) {
        self.fleet.note_unread_syncs();
    }

    /// Says that no server has had any request for this long, which may excuse the executors' silence.
    pub fn note_no_requests(&mut self, silence: Duration) {
        self.fleet.excuse_silence(&self.group, silence);
    }

    pub(super) fn expire(&mut self) {
        self.apply(|it| it.fleet.expire(&mut it.group));
        self.apply(|it| it.jobs.time_out_attempts());
        self.view().ignored_recalls().into_iter().for_each(|task| self.jobs.lose_ahead(task));
    }

    pub(super) fn run_round(&mut self) {
        self.release_what_is_due();
        self.review_objects();
        self.jobs.note_disk(
            self.view().is_all_short_of_disk(),
            self.group.settings.dynamic_allocation.drain_timeout,
        );
        self.settle_jobs();
        self.view().needless_hand_offs().iter().for_each(|key| self.catalog.cancel_hand_off(key));
        self.catalog.reindex();

        self.apply(|it| it.group.review_demand());
        let plans = self.scale();
        self.view().recalls().into_iter().for_each(|task| self.jobs.recall(task));
        self.settle_jobs();
        self.begin_hand_offs(&plans);
        self.begin_storing(plans.iter().flat_map(|plan| &plan.to_store).copied().collect());
        self.catalog.reindex();
        self.note_levels();
        self.meter_pools();
        let wanted = plans.iter().map(|plan| plan.look_again_at);
        let own =
            [self.group.store_retry_at(), self.group.demand_expires_at(), self.group.next_scheduled_change()];
        self.schedule_next_round(wanted.chain(own).flatten());
    }

    /// Plans each pool and carries that out. The scarcest goes first, since its drains may call for a cheaper peer.
    fn scale(&mut self) -> Vec<Plan> {
        let (demands, now, has_pools) =
            (self.view().demand_by_pool(), self.group.now, self.group.pools.len() > 1);
        let (mut plans, mut explanation) = (Vec::new(), String::new());
        for pool in (0..self.group.pools.len()).rev() {
            self.apply(|it| it.group.follow_schedules(pool));
            let snapshot = self.view().snapshot(pool, demands.as_ref().map(|demands| demands[pool]));
            let (backlog, is_in_use) =
                (snapshot.backlog, snapshot.backlog > 0 || !snapshot.executors.is_empty());
            let runnable = if snapshot.is_paused { 0 } else { self.view().backlog() };
            self.group.record.backlog = runnable + snapshot.unmet_demand;
            let mut policy = self.group.policy(pool);
            policy.enabled &= self.group.record.deleted_at.is_none();
            let mut plan = scaling::plan(snapshot, self.group.pool_memory(pool).clone(), &policy, now);
            plan.explanation += &self.group.explain_schedules(pool);

            match pool {
                0 => explanation.insert_str(0, &plan.explanation),
                _ if is_in_use => {
                    explanation.insert_str(
                        0,
                        &format!(" Pool {} has {}", self.group.pools[pool].name, plan.explanation),
                    );
                }
                _ => {}
            }
            let own = if has_pools { take(&mut plan.explanation) } else { String::new() };
            *self.group.pool_memory(pool) =
                PoolMemory { backlog, explanation: own, ..take(&mut plan.memory) };
            take(&mut plan.executor_explanations)
                .into_iter()
                .for_each(|(id, why)| self.fleet.explain(id, why));
            let follow_up = (!plan.actions.is_empty()).then_some(now + ROUND_SPACING);
            plan.look_again_at = plan.look_again_at.into_iter().chain(follow_up).min();
            take(&mut plan.actions).into_iter().for_each(|action| self.carry_out(pool, action));
            plans.insert(0, plan);
        }
        self.group.record.explanation = explanation;
        plans
    }

    pub(super) fn release_what_is_due(&mut self) {
        self.apply(|it| it.catalog.expire_holds());
        for id in self.catalog.take_releases_to_review() {
            self.apply(|it| it.catalog.review_release(&id, it.use_of(&id)));
        }
    }

    fn carry_out(&mut self, pool: usize, action: Action) {
        let facts = match action {
            Action::Launch { count, why } => self.fleet.launch(&mut self.group, pool, count, &why, KEEPER).1,
            Action::Drain { executor, drain, why } => self.fleet.begin_drain(executor, drain, &why, KEEPER),
            Action::CallOff { executor, why } => self.fleet.call_off(&mut self.group, executor, &why, KEEPER),
            Action::Stop { executor, reason, why } => self.fleet.remove(executor, reason, &why, KEEPER),
        };
        self.pass_on(facts);
    }

    fn begin_hand_offs(&mut self, plans: &[Plan]) {
        let mut by_last_pool = BTreeMap::<_, Vec<_>>::new();
        for source in
            self.fleet.iter().filter(|it| it.state == ExecutorState::Draining && it.data_url.is_some())
        {
            by_last_pool.entry(self.view().last_pool_to_receive(source)).or_default().push(source.id);
        }
        for (last_pool, sources) in by_last_pool {
            let receivers =
                Vec::from_iter(plans[..=last_pool].iter().flat_map(|plan| &plan.receivers).copied());
            let Some(mut rooms) = self.view().rooms_for_hand_offs(&receivers) else { continue };
            for source in sources {
                let (hand_offs, facts) = self.view().place_hand_offs(source, &mut rooms);
                hand_offs.iter().for_each(|(key, content)| self.catalog.begin_hand_off(key, *content));
                self.pass_on(facts);
            }
        }
    }

    fn note_levels(&mut self) {
        let levels = self.view().levels();
        self.sample();
        self.group.record.meter.set(levels);
        self.group.record.memory.is_short_of_disk = self.view().is_all_short_of_disk();
        self.group.record.memory.queue =
            self.jobs.queue().with_capped(self.jobs.runnable() - self.view().backlog());
        self.group.record.memory.capped_owners = self.view().capped_owners();
        self.group.record.memory.served_owners.retain(|owner| self.jobs.owner(owner).is_some());
        self.group.record.waiting_since = self.jobs.waiting_since().filter(|_| levels.backlog > 0);
    }

    fn schedule_next_round(&mut self, wanted: impl Iterator<Item = Time>) {
        let copies = self.view().copies_on_draining_executors();
        self.round_spacing =
            ROUND_SPACING.max(Duration::from_millis((copies / COPIES_PER_MILLISECOND) as u64));
        let (now, record) = (self.group.now, &mut self.group.record);
        record.memory.is_resting = self.fleet.is_empty()
            && self.jobs.is_empty()
            && self.catalog.is_empty()
            && record.memory.store_failure.is_none();
        let rest = if record.memory.is_resting { REST } else { Duration::ZERO };
        let latest = now + self.group.server.heartbeat_interval().max(rest);
        let deadlines = self.fleet.deadlines().chain(self.jobs.deadlines()).chain(self.catalog.deadlines());
        record.next_round_at = latest;
        record.last_round_at = Some(now);
        if let Some(first) = deadlines.chain(wanted).filter(|at| *at > now).min() {
            self.ask_for_round(first);
        }
    }

    /// In a large fleet it may come a little after `at`, so that those who ask share one.
    pub(super) fn ask_for_round(&mut self, at: Time) {
        let pause = Duration::from_millis((self.fleet.len() / EXECUTORS_PER_MILLISECOND) as u64);
        let (now, record) = (self.group.now, &mut self.group.record);
        // The last is in the future if the clock was set back.
        let earliest =
            record.last_round_at.filter(|last| *last <= now).map_or(now, |last| now.max(last + pause));
        record.next_round_at = record.next_round_at.min(at.max(earliest));
    }
}
