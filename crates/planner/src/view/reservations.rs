//! Room that is kept for large tasks, which small ones would otherwise take bit by bit as it comes free.
//!
//! Nothing is stored. Each transaction picks the executor that is nearest to having the room, and since that one only
//! gains, the choice settles.

use std::{cmp::Reverse, collections::BTreeMap};

use slackwater_model::{ExecutorId, JobId, Resources};
use slackwater_records::{ExecutorRecord, HostId, TaskKey};

use super::{
    View,
    owners::Share,
    supply::{Machines, Supply},
};
use crate::jobs::{Rank, Stage};

/// So many jobs have room kept at a time. A start lowers a job's rank, so the next ones follow.
const JOBS: usize = 16;

/// A stage's priority, its owner's share and its own rank. The greatest is the best.
pub(super) type Claim = (i32, Share, Rank);

struct Reservation {
    claim: Claim,
    need: Resources,
    executor: ExecutorId,
    machine: Option<HostId>,
}

#[derive(Default)]
pub(super) struct Reservations {
    all: Vec<Reservation>,
    /// Of the stages that have started a task in this transaction, as it was before. One that has had to wait for its
    /// turn then gets all that is free, and not a single slot.
    ranks: BTreeMap<(JobId, u32), Rank>,
    /// By owner, likewise as they were before.
    shares: BTreeMap<String, Share>,
}

impl Reservations {
    pub fn claim_of(&self, view: View<'_>, TaskKey { job: id, stage, .. }: TaskKey) -> Claim {
        let job = view.jobs.job(id);
        let rank = self.ranks.get(&(id, stage)).copied().unwrap_or_else(|| job.rank(stage));
        (rank.priority(), self.shares.get(job.owner()).copied().unwrap_or_default(), rank)
    }

    /// Whether a stage's task fits beside what is kept for those that rank higher.
    pub fn leave_room(
        &self,
        claim: Claim,
        need: &Resources,
        (id, free): (ExecutorId, &Supply),
        machines: &Machines,
    ) -> bool {
        let is_here =
            |it: &Reservation| it.executor == id || (it.machine.is_some() && it.machine == free.machine);
        let mut binding = self.all.iter().filter(|it| it.claim > claim && is_here(it)).peekable();
        if binding.peek().is_none() {
            return free.fitting(need, machines) > 0;
        }
        let (mut free, mut machines) = (free.clone(), machines.clone());
        for Reservation { need, executor, machine, .. } in binding {
            match machine.filter(|_| *executor != id) {
                Some(host) => *machines.entry(host).or_default() += need.memory(),
                None => free.take(need, 1, &mut machines),
            }
        }
        free.fitting(need, &machines) > 0
    }

    /// To be called before the task's attempt is opened.
    pub fn note_start(&mut self, view: View<'_>, TaskKey { job, stage, .. }: TaskKey) {
        self.all.retain(|reservation| reservation.claim.2.stage() != (job, stage));
        if !self.all.is_empty() {
            self.ranks.entry((job, stage)).or_insert_with(|| view.jobs.job(job).rank(stage));
        }
    }
}

impl View<'_> {
    /// Those of the jobs with the best ones, the best first.
    fn claims(self) -> Vec<Claim> {
        let mut by_job = Vec::new();
        for (name, owner) in self.jobs.owners() {
            for job in owner.claimants().take(JOBS).map(|id| self.jobs.job(id)) {
                let ranks = job.claims().filter(|rank| self.fits_cap(name, job.stage(rank.stage().1)));
                by_job.push(Vec::from_iter(ranks.map(|rank| (rank.priority(), self.share(name), rank))));
            }
        }
        by_job.sort_by_key(|claims| Reverse(claims.iter().max().copied()));
        let mut claims = Vec::from_iter(by_job.into_iter().take(JOBS).flatten());
        claims.sort_by_key(|claim| Reverse(*claim));
        claims
    }

    pub(super) fn reservations(
        self,
        machines: &Machines,
        may_run: impl Fn(&Stage, &ExecutorRecord) -> bool,
    ) -> Reservations {
        let (mut claims, mut all) = (self.claims(), Vec::<Reservation>::new());
        let stage_of = |rank: Rank| self.jobs.job(rank.stage().0).stage(rank.stage().1);
        claims.retain(|(.., rank)| u64::from(stage_of(*rank).ready_count()) != self.jobs.runnable());
        if claims.is_empty() {
            return Reservations::default();
        }
        let fit = self.fleet.iter().filter(|executor| self.is_fit(executor));
        let executors = Vec::from_iter(fit.map(|it| (it, self.whole_supply(it), self.free_supply(it))));
        for claim @ (.., rank) in claims {
            let (stage, (job, position)) = (stage_of(rank), rank.stage());
            let need = &stage.definition().resources;
            // Where its own tasks are in the way, the end of one makes room for the next.
            let able = executors.iter().filter(|(executor, whole, _)| {
                whole.fitting(need, &Machines::new()) > self.tasks_of(executor.id, job, position)
                    && may_run(stage, executor)
            });
            let nearest = able.max_by_key(|(executor, _, free)| {
                let shares = need
                    .iter()
                    .map(|(name, amount)| free.available(name, machines).min(amount) * 1000 / amount);
                let share = shares.chain([1000 * u64::from(free.slots.min(1))]).min();
                (all.iter().all(|other| other.executor != executor.id), share, Reverse(executor.id))
            });
            let reserved = nearest.map(|(executor, whole, _)| (executor.id, whole.machine));
            all.extend(reserved.map(|(executor, machine)| Reservation {
                claim,
                need: need.clone(),
                executor,
                machine,
            }));
        }
        let shares = self.jobs.owners().map(|(name, _)| (name.to_owned(), self.share(name))).collect();
        Reservations { all, ranks: BTreeMap::new(), shares }
    }
}
