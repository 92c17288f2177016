//! Which task starts next, and where: on an executor that can take it, has not failed it, and has most of its input.

use std::{cmp::Reverse, collections::BTreeMap};

use slackwater_model::{Duration, ExecutorId, ExecutorState, InputMode, JobId, SyncRequest, limits};
use slackwater_records::{Capability, ExecutorRecord, FailedOn, TaskKey, Tries};

use super::{
    View,
    owners::PassedOver,
    reservations::Reservations,
    supply::{Kinds, Machines, Supply},
};
use crate::{
    fleet::Standing,
    jobs::{ReadyTask, Stage},
};

/// Tasks that have lost this many executors no longer share one, so that a task that kills its
/// executor does not take the same neighbours down with it until they fail too.
const SUSPECT_AFTER_INTERRUPTIONS: u32 = 3;
/// On suspicion alone, a task waits this long for a peer while a slot is free.
const PATIENCE: Duration = Duration::from_secs(10);
/// So many free executors are compared by the input that they hold, besides those with the task's own partitions.
const COMPARED: usize = 100;

/// In order of preference: by standing, and then the oldest first, so that the surplus goes idle.
type Offer = (Standing, ExecutorId);

/// The executors that can be told to start something in this transaction.
pub struct Offers {
    free: BTreeMap<Offer, Room>,
    /// Executors in good standing, free or not: enough that one has not failed any given task.
    trusted: Vec<ExecutorId>,
    /// By job and stage, the attempts that run on executors that are not.
    running_in_doubt: BTreeMap<(JobId, u32), u32>,
    has_sound_holder: bool,
    /// `None` if every slot is as good as any other.
    kinds: Option<Kinds>,
    machines: Machines,
    reservations: Reservations,
    /// A job that has started a task only moves down the queue, so those above this one need no second look.
    passed_over: PassedOver,
    /// Those of them that no executor of the group can run, each with why.
    pub unfit: Vec<(JobId, String)>,
}

struct Room {
    supply: Supply,
    /// Of its next answer.
    bytes: usize,
}

pub struct Placement {
    pub task: TaskKey,
    pub ready: ReadyTask,
    pub executor: ExecutorId,
}

impl View<'_> {
    /// `None` if nothing could start.
    pub fn offers<'s>(
        self,
        listening: impl Iterator<Item = (ExecutorId, &'s SyncRequest)>,
    ) -> Option<Offers> {
        if self.group.settings.paused || self.jobs.runnable() == 0 {
            return None;
        }
        let free = listening.filter_map(|(id, sync)| {
            let executor =
                self.fleet.get(id).filter(|it| it.state == ExecutorState::Active && it.seq == sync.seq)?;
            let attempts = self.jobs.attempts_on(id);
            // A cancelled attempt has its slot until its process is dead.
            let dying = sync.running.iter().filter(|attempt| !attempts.contains_key(attempt)).count();
            let mut supply = self.free_supply(executor);
            if dying > 0 {
                // Nobody knows any more what else it has.
                supply = supply.for_plain_tasks();
                supply.slots = supply.slots.saturating_sub(dying as u32);
            }
            let standing = self.standing(executor);
            (supply.slots > 0 && standing != Standing::SetAside)
                .then_some(((standing, id), Room { supply, bytes: limits::ANSWER_BYTES }))
        });
        let free: BTreeMap<_, _> = free.collect();
        if free.is_empty() {
            return None;
        }

        let mut running_in_doubt = BTreeMap::new();
        if free.keys().any(|(_, id)| self.fleet[*id].health.failures.is_some()) {
            let in_doubt = self.fleet.iter().filter(|executor| executor.health.failures.is_some());
            for attempt in in_doubt.flat_map(|executor| self.jobs.attempts_on(executor.id).values()) {
                *running_in_doubt.entry((attempt.task.job, attempt.task.stage)).or_default() += 1;
            }
        }
        let trusted = self.trusted_executors().take(FailedOn::REMEMBERED + 1).collect();
        let mut offers = Offers {
            free,
            trusted,
            running_in_doubt,
            has_sound_holder: self.fleet.has_sound_holder(),
            kinds: (!self.is_uniform()).then(|| self.kinds()),
            machines: self.machines(),
            reservations: Reservations::default(),
            passed_over: PassedOver::new(),
            unfit: Vec::new(),
        };
        offers.reservations =
            self.reservations(&offers.machines, |stage, executor| self.may_run(stage, executor, &offers));
        Some(offers)
    }

    /// What an executor must be able to do for a stage.
    fn needs(self, stage: &Stage) -> impl Iterator<Item = Capability> {
        let mut inputs = stage.inputs().iter().filter_map(|input| self.catalog.get(&input.dataset));
        stage.definition().needs().chain(inputs.any(|input| input.has_parts()).then_some(Capability::Parts))
    }

    fn is_in_right_pool(self, stage: &Stage, executor: &ExecutorRecord, offers: &Offers) -> bool {
        let need = &stage.definition().resources;
        offers.kinds.as_ref().is_none_or(|kinds| kinds.may_use(self.group.pool_of(executor), need))
    }

    /// Whether a stage's tasks may go there, once there is room.
    fn may_run(self, stage: &Stage, executor: &ExecutorRecord, offers: &Offers) -> bool {
        (stage.output().is_none() || self.takes_output(executor.id, offers))
            && self.needs(stage).all(|need| executor.can(need))
            && self.has_time_for(executor, stage.definition().timeout)
            && self.is_in_right_pool(stage, executor, offers)
    }

    /// Uses up a slot of `offers`. The attempt must be opened before this is asked again.
    pub fn next_placement(self, offers: &mut Offers) -> Option<Placement> {
        while !offers.free.is_empty() {
            let can_take_output = offers.free.keys().any(|(_, id)| self.takes_output(*id, offers));
            let turn @ (_, job) = self.next_turn(&offers.passed_over, can_take_output)?;
            let owner = self.jobs.job(job).owner();
            let mut stages =
                self.jobs.job(job).ready_stages().filter(|(_, stage)| self.fits_cap(owner, stage));
            let placed = stages.find_map(|(position, stage)| {
                stage.ready_tasks().find_map(|ready| {
                    let task = TaskKey { job, stage: position, index: ready.index };
                    Some((task, ready, self.place(task, ready, offers)?))
                })
            });
            match placed {
                Some((task, ready, offer)) => {
                    self.take_offer(offers, task, offer);
                    return Some(Placement { task, ready, executor: offer.1 });
                }
                None => {
                    offers.passed_over.insert(owner.to_owned(), turn);
                    let error = self.why_unfit(job, offers);
                    offers.unfit.extend(error.map(|error| (job, error)));
                }
            }
        }
        None
    }

    /// Executors that are too old would only keep the group from launching others.
    fn why_unfit(self, job: JobId, offers: &Offers) -> Option<String> {
        let awaits_launch = |stage: &Stage| {
            let home = |kinds: &Kinds| {
                kinds.home_of(&stage.definition().resources).map(|home| !kinds.0[home].is_known)
            };
            offers.kinds.as_ref().and_then(home).unwrap_or(false)
        };
        let stages = self.jobs.job(job).ready_stages().map(|(_, stage)| stage);
        stages.filter(|stage| stage.ready_count() > 0 && !awaits_launch(stage)).find_map(|stage| {
            let own_pool =
                offers.kinds.as_ref().and_then(|kinds| kinds.home_of(&stage.definition().resources));
            let at_home =
                self.fleet.iter().filter(|it| own_pool.is_none_or(|pool| self.group.pool_of(it) == pool));
            if let Some(error) = self.why_never_in_time(stage.definition(), at_home) {
                return Some(error);
            }
            let usable = |it: &&ExecutorRecord| {
                it.state == ExecutorState::Active && self.is_in_right_pool(stage, it, offers)
            };
            // While its own pool has none, or one is on its way, a launch may bring what it needs.
            self.fleet.iter().find(usable)?;
            if self.fleet.iter().any(|it| it.state == ExecutorState::Booting) {
                return None;
            }
            let is_met = |need: &Capability| self.fleet.iter().filter(usable).any(|it| it.can(*need));
            let (need, name) = (self.needs(stage).find(|need| !is_met(need))?, &stage.definition().name);
            Some(format!(
                "stage {name} needs the capability `{need}`, which no executor has; upgrade them, and retry"
            ))
        })
    }

    fn take_offer(self, offers: &mut Offers, task: TaskKey, offer @ (standing, id): Offer) {
        let Some(room) = offers.free.get_mut(&offer) else { return };
        let definition = self.jobs.stage(task).definition();
        room.supply.take(&definition.resources, 1, &mut offers.machines);
        room.bytes = room.bytes.saturating_sub(definition.task_bytes);
        offers.reservations.note_start(self, task);
        if room.supply.slots == 0 || room.bytes == 0 || standing == Standing::OnTrial {
            offers.free.remove(&offer);
        }
        if self.fleet[id].health.failures.is_some() {
            *offers.running_in_doubt.entry((task.job, task.stage)).or_default() += 1;
        }
    }

    fn place(
        self,
        task: TaskKey,
        ReadyTask { tries, due_at, .. }: ReadyTask,
        offers: &Offers,
    ) -> Option<Offer> {
        let (stage, now) = (self.jobs.stage(task), self.group.now);
        let in_doubt = offers.running_in_doubt.get(&(task.job, task.stage)).copied().unwrap_or(0);
        let runs_elsewhere = stage.progress().running > in_doubt;
        let is_suspect = |tries: Tries| tries.interruptions >= SUSPECT_AFTER_INTERRUPTIONS;
        let (need, claim) = (&stage.definition().resources, offers.reservations.claim_of(self, task));
        let can_take = |id| self.may_run(stage, &self.fleet[id], offers);
        let has_room = |offer @ (_, id): Offer| {
            let leaves_room = |room: &Room| {
                offers.reservations.leave_room(claim, need, (id, &room.supply), &offers.machines)
            };
            offers.kinds.is_none() || offers.free.get(&offer).is_some_and(leaves_room)
        };
        let fits = |&(standing, id): &Offer| {
            let is_held_back = match (standing, &self.fleet[id].health.failures) {
                (Standing::OnTrial, _) => !tries.failed_on.is_empty() && !offers.trusted.is_empty(),
                // Where nobody does better, the tasks are the likely cause.
                (Standing::Doubted, Some(failures)) => {
                    let has_better_peer = runs_elsewhere || now < failures.since + PATIENCE;
                    now < failures.next_trial_at && !offers.trusted.is_empty() && has_better_peer
                }
                _ => false,
            };
            let has_rival =
                is_suspect(tries) && self.jobs.attempts_on(id).values().any(|other| is_suspect(other.tries));
            !is_held_back && !has_rival && has_room((standing, id)) && can_take(id)
        };

        let is_new = |(_, id): &Offer| !tries.failed_on.contains(*id);
        self.best_offer(stage, task.index, offers, |offer| is_new(offer) && fits(offer)).or_else(|| {
            if tries.failed_on.is_empty() {
                return None;
            }
            let is_large_enough = |id| need.is_empty() || self.could_hold(&self.fleet[id], need);
            let has_peer = offers
                .trusted
                .iter()
                .any(|id| !tries.failed_on.contains(*id) && can_take(*id) && is_large_enough(*id));
            let is_last_try = tries.failures > 0 && tries.failures + 1 == stage.definition().max_attempts;
            let is_worth_waiting = tries.failed_on.must_move
                || now < due_at.unwrap_or(now) + PATIENCE
                || (is_last_try && runs_elsewhere);
            if has_peer && is_worth_waiting {
                return None;
            }
            // The one that failed it longest ago.
            let offered =
                tries.failed_on.iter().filter_map(|id| Some((self.standing(self.fleet.get(id)?), id)));
            offered.filter(|offer| offers.free.contains_key(offer) && fits(offer)).last()
        })
    }

    fn best_offer(
        self,
        stage: &Stage,
        index: u32,
        offers: &Offers,
        fits: impl Fn(&Offer) -> bool,
    ) -> Option<Offer> {
        let mut fitting = offers.free.keys().copied().filter(&fits);
        if stage.inputs().is_empty() {
            return fitting.next();
        }
        let own_partitions = stage.inputs().iter().filter(|input| input.mode == InputMode::Each);
        let holders = own_partitions
            .filter_map(|input| self.catalog.get(&input.dataset))
            .flat_map(|dataset| dataset.holders(index))
            .map(|id| (self.standing(&self.fleet[*id]), *id))
            .filter(|offer| offers.free.contains_key(offer) && fits(offer));
        let rank = |&(standing, id): &Offer| (standing, Reverse(self.input_held(stage, index, id)), id);
        fitting.take(COMPARED).chain(holders).min_by_key(rank)
    }

    /// How much of a task's input an executor holds. Each partition counts, even an empty one.
    fn input_held(self, stage: &Stage, index: u32, executor: ExecutorId) -> u64 {
        let held = stage.inputs().iter().filter_map(|input| {
            let holding = self.catalog.disk(executor).holdings().get(&input.dataset)?;
            match input.mode {
                InputMode::All | InputMode::Part => Some(holding.bytes + holding.indexes.len() as u64),
                InputMode::Each if holding.indexes.contains(&index) => {
                    Some(self.catalog[&input.dataset].partition(index)?.content.bytes + 1)
                }
                _ => None,
            }
        });
        held.sum()
    }

    fn takes_output(self, id: ExecutorId, offers: &Offers) -> bool {
        let executor = &self.fleet[id];
        !(self.is_short_of_disk(executor)
            || (offers.has_sound_holder && self.must_await_data_check(executor)))
    }
}
