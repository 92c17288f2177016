//! What can be asked of a group, or told to it, other than in a sync.

use slackwater_model::{
    AttemptOutcome, DatasetId, DemandReport, DemandStatus, Duration, EngineSpec, ExecutorId, GroupSpec, Hold,
    HoldId, JobId, JobPatch, LaunchRequest, Lifetime, PoolSettings, Problem, Registration, TokenId, limits,
    text::{self, count},
};
use slackwater_records::{
    Capability, ExecutorRecord, GoneReason, HostId, Location, NewEvent, Observation, ReleaseReason,
};

use super::Ledger;
use crate::{
    RetryTerms,
    facts::{Fact, Facts},
    fleet::DataVerdict,
    jobs::{Growth, Submission},
};

/// The group itself.
impl Ledger {
    pub fn replace_spec(&mut self, spec: GroupSpec, actor: &str) -> Result<(), Problem> {
        self.group.require()?;
        let kind = |spec: &GroupSpec| spec.engine.as_ref().map(|engine| engine.kind);
        let has_executors = self.fleet.iter().any(|executor| executor.gone_reason.is_none());
        if kind(&spec) != kind(&self.group.record.spec)
            && (has_executors || !self.jobs.running_ids().is_empty())
        {
            let detail = format!(
                "Group {} has executors or running jobs, so it cannot gain or lose an engine, or get one of another kind. \
                 Wait until it is empty, or make a new group.",
                self.group.name()
            );
            return Err(Problem::conflict("group_in_use", detail));
        }
        let pusher = self.fleet.iter().find(|it| it.pushes_output() && it.gone_reason.is_none());
        if let Some(ExecutorRecord { name, .. }) = pusher.filter(|_| spec.effective().data.store.is_none()) {
            let detail =
                format!("Executor {name} cannot be reached, so it needs the group's store. Drain it first.");
            return Err(Problem::conflict("group_in_use", detail));
        }
        if spec != self.group.record.spec {
            self.check_time_limits(&spec)?;
            self.changes.spec_changed = true;
            let before = self.group.clone();
            self.failing_what_no_longer_fits(|it| it.apply(|it| it.group.replace_spec(spec, actor)));
            // One may have waited for a store that is no longer required.
            self.jobs.running_ids().into_iter().for_each(|job| self.jobs.review(job));
            self.fleet.change_boot_timeouts(&before, &self.group);
        }
        Ok(())
    }

    /// `None` withdraws it.
    pub fn report_demand(&mut self, report: Option<DemandReport>) -> Result<Option<DemandStatus>, Problem> {
        self.try_apply(|it| it.group.report_demand(report)).map(|()| self.group.demand_status())
    }

    /// `seen` is what a server has read of `engine`, or why it could not.
    pub fn observe_engine(&mut self, engine: &EngineSpec, seen: &Result<Observation, String>) {
        self.apply(|it| it.group.observe_engine(engine, seen));
    }

    pub fn delete_group(&mut self, force: bool, actor: &str) -> Result<(), Problem> {
        const WHY: &str = "its group was deleted";
        self.group.require()?;
        let (jobs, datasets) = (self.jobs.running_ids(), self.catalog.live_ids());
        let executors = self.fleet.ids_where(|executor| executor.gone_reason.is_none());
        let obstacles =
            [(jobs.len(), "running job"), (executors.len(), "executor"), (datasets.len(), "dataset")];
        let obstacles: Vec<_> = obstacles
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| count(number, noun))
            .collect();
        if !force && !obstacles.is_empty() {
            let (name, obstacles) = (self.group.name(), obstacles.join(", "));
            let detail = format!(
                "Group {name} still has {obstacles}. Add ?force=true to cancel, stop and release it all."
            );
            return Err(Problem::conflict("group_in_use", detail));
        }

        for job in jobs {
            self.cancel_job(job, Duration::ZERO, actor)?;
        }
        for id in datasets {
            self.apply(|it| it.catalog.begin_release(&id, ReleaseReason::Requested, WHY, actor));
        }
        for id in executors {
            self.apply(|it| it.fleet.remove(id, GoneReason::GroupDeleted, WHY, actor));
        }
        self.group.record.deleted_at = Some(self.group.now);
        self.apply_with_round(|_| Facts::of(NewEvent::new("group_deleted", actor, "Deleted the group.")));
        Ok(())
    }
}

/// Its jobs.
impl Ledger {
    fn require_jobs(&self) -> Result<(), Problem> {
        self.group.require()?;
        self.group
            .refuse_if_it_has_an_engine("it takes no jobs. Submit to that engine, or choose another group")
    }

    pub fn submit(&mut self, submission: &Submission, actor: &str) -> Result<(), Problem> {
        self.require_jobs()?;
        self.check_fit(&submission.job.spec, actor)?;
        self.try_apply(|it| it.jobs.submit(&it.group, &it.catalog, submission, actor))
    }

    /// With a `grace` it starts nothing more, and ends when its running tasks have, or after that long.
    pub fn cancel_job(&mut self, id: JobId, grace: Duration, actor: &str) -> Result<(), Problem> {
        self.try_apply(|it| it.jobs.cancel(&it.group, id, grace, actor))
    }

    /// One that has ended must have been [restored](Ledger::restore_jobs).
    pub fn retry_job(&mut self, id: JobId, terms: &RetryTerms, actor: &str) -> Result<(), Problem> {
        self.require_jobs()?;
        self.check_fit_of_retry(id, &terms.mend)?;
        self.try_apply(|it| it.jobs.retry(&it.group, &it.catalog, id, terms, actor))
    }

    pub fn patch_job(&mut self, id: JobId, patch: &JobPatch, actor: &str) -> Result<(), Problem> {
        self.try_apply(|it| it.jobs.patch(id, patch, actor))
    }

    pub fn grow_stage(&mut self, growth: Growth, actor: &str) -> Result<(), Problem> {
        self.try_apply(|it| it.jobs.grow(growth, actor))
    }
}

/// Its data.
impl Ledger {
    /// Unless forced, it waits for holds and for running jobs.
    pub fn release_dataset(&mut self, id: &DatasetId, force: bool, actor: &str) {
        self.apply(|it| it.catalog.release(id, it.use_of(id), force, actor));
    }

    pub fn release_partitions(
        &mut self,
        id: &DatasetId,
        indexes: &[u32],
        force: bool,
        actor: &str,
    ) -> Result<(), Problem> {
        self.try_apply(|it| it.catalog.release_partitions(id, indexes, it.use_of(id), force, actor))
    }

    pub fn set_ttl(&mut self, id: &DatasetId, ttl: Lifetime, actor: &str) -> Result<(), Problem> {
        self.try_apply(|it| it.catalog.set_ttl(id, ttl, it.use_of(id), actor))
    }

    /// The same for those of a job's datasets that are there. While it runs, that leaves out what is no result.
    pub fn set_ttl_of_job(&mut self, ids: &[DatasetId], ttl: Lifetime, actor: &str) -> Result<(), Problem> {
        let is_kept =
            |id: &&DatasetId| self.catalog.live(id).is_some() && !self.use_of(id).feeds_a_later_stage;
        let kept = Vec::from_iter(ids.iter().filter(is_kept));
        if kept.is_empty() {
            return Err(Problem::new(410, "dataset_released", "The job has no data to keep."));
        }
        kept.iter().try_for_each(|id| self.catalog.check_keep(id))?;
        kept.into_iter().try_for_each(|id| self.set_ttl(id, ttl, actor))
    }

    /// It is refused if the release of all of them has begun.
    pub fn call_off_releases(&mut self, ids: &[DatasetId], actor: &str) -> Result<(), Problem> {
        if ids.iter().all(|id| self.catalog.live(id).is_none()) {
            return Err(Problem::new(
                410,
                "dataset_released",
                "The release has begun, and cannot be called off.",
            ));
        }
        ids.iter().for_each(|id| self.apply(|it| it.catalog.call_off_release(id, it.use_of(id), actor)));
        Ok(())
    }

    pub fn hold(
        &mut self,
        dataset: &DatasetId,
        id: HoldId,
        owner: &str,
        ttl: Duration,
        is_read: bool,
    ) -> Result<Hold, Problem> {
        let hold = Hold { id, owner: owner.to_owned(), expires_at: self.group.now + ttl, is_read };
        self.try_apply(|it| it.catalog.hold(dataset, hold.clone())).map(|()| hold)
    }

    pub fn renew_hold(&mut self, dataset: &DatasetId, id: HoldId, ttl: Duration) -> Result<Hold, Problem> {
        let (hold, facts) = self.catalog.renew_hold(dataset, id, ttl)?;
        self.pass_on(facts);
        Ok(hold)
    }

    pub fn end_hold(&mut self, dataset: &DatasetId, id: HoldId) {
        self.apply(|it| it.catalog.end_hold(dataset, id));
    }

    /// A reader could not fetch this partition.
    pub fn question_holders(&mut self, dataset: &DatasetId, index: u32) {
        self.pass_on(Facts::of(Fact::InputUnreadable((dataset.clone(), index))));
    }

    pub fn data_checked(&mut self, id: ExecutorId, sample: Option<&Location>, verdict: &DataVerdict) {
        if self.fleet.get(id).is_some_and(|executor| executor.state.is_serving()) {
            self.apply(|it| match it.view().is_outdated(id, sample, verdict) {
                // The next round checks again.
                true => Facts::of(Fact::ExecutorChanged),
                false => it.fleet.note_data_verdict(id, sample.is_some(), verdict),
            });
        }
    }
}

/// Its executors, as people and the executors themselves ask.
impl Ledger {
    pub fn launch_by_hand(
        &mut self,
        request: &LaunchRequest,
        actor: &str,
    ) -> Result<Vec<ExecutorId>, Problem> {
        self.group.require()?;
        let pool =
            self.group.find_pool(request.pool.as_deref().unwrap_or(PoolSettings::OWN)).ok_or_else(|| {
                let names = Vec::from_iter(self.group.pools.iter().map(|pool| pool.name.as_str()));
                Problem::invalid_field("pool", format!("must be one of {}", names.join(", ")))
            })?;
        self.fleet.check_launch_by_hand(&self.group, pool, request.count)?;
        let (ids, facts) = self.fleet.launch(&mut self.group, pool, request.count, "it was asked for", actor);
        self.apply_with_round(|_| facts);
        Ok(ids)
    }

    /// Adds an external executor, or activates a `launched` one. Returns its id and heartbeat interval.
    pub fn register(
        &mut self,
        registration: &Registration,
        launched: Option<ExecutorId>,
    ) -> Result<(ExecutorId, Duration), Problem> {
        let register = |it: &mut Self| it.fleet.register(&mut it.group, registration, launched);
        // The first of a pool shows what its executors have. One that others start says nothing of the next.
        let (id, facts) =
            if launched.is_some() { self.failing_what_no_longer_fits(register) } else { register(self) }?;
        self.pass_on(facts);
        Ok((id, self.group.server.heartbeat_interval()))
    }

    /// The same, with what came of connecting to its `data_url`. One that cannot be reached pushes its output, if it can.
    pub fn register_checked(
        &mut self,
        registration: &Registration,
        launched: Option<ExecutorId>,
        verdict: Option<&DataVerdict>,
    ) -> Result<(ExecutorId, Duration), Problem> {
        let (settings, mut capabilities) = (&self.group.settings, registration.capabilities.iter().flatten());
        let can_push = capabilities.any(|word| word.parse() == Ok(Capability::Push))
            && settings.data.store.is_some()
            && settings.engine.is_none();
        let Some(Err(cause)) = verdict.filter(|_| can_push) else {
            let registered @ (id, _) = self.register(registration, launched)?;
            verdict.into_iter().for_each(|verdict| self.data_checked(id, None, verdict));
            return Ok(registered);
        };
        let registered @ (id, _) =
            self.register(&Registration { data_url: None, ..registration.clone() }, launched)?;
        let message = format!(
            "{} sends its output to the store, since it cannot be reached: {cause}.",
            self.fleet[id].name
        );
        self.pass_on(Facts::of(
            NewEvent::new("executor_unreachable", crate::KEEPER, message).of_executor(id),
        ));
        Ok(registered)
    }

    /// Ties an external executor's life to the token that registered it.
    pub fn note_token(&mut self, id: ExecutorId, token: Option<TokenId>) {
        self.fleet.note_token(id, token);
    }

    pub fn token_revoked(&mut self, token: TokenId, actor: &str) {
        self.apply_with_round(|it| it.fleet.token_revoked(token, actor));
    }

    /// Asking again without a timeout keeps the deadline; with one it sets a new one.
    pub fn drain(&mut self, id: ExecutorId, timeout: Option<Duration>, actor: &str) {
        self.apply(|it| it.fleet.drain_by_hand(&it.group, id, timeout, actor));
    }

    pub fn call_off_drain(&mut self, id: ExecutorId, actor: &str) -> Result<(), Problem> {
        self.try_apply(|it| it.fleet.call_off_by_hand(&mut it.group, id, actor))
    }

    /// Stops an executor now, whatever it runs or holds.
    pub fn stop_executor(&mut self, id: ExecutorId, actor: &str) {
        self.apply_with_round(|it| it.fleet.remove(id, GoneReason::Stopped, "it was stopped by hand", actor));
    }

    /// There is no launcher to confirm an external executor's stop, so having been told counts.
    pub fn told_to_stop(&mut self, id: ExecutorId) {
        if self.fleet.get(id).is_some_and(ExecutorRecord::is_external) {
            self.stopped(id);
        }
    }
}

/// Its executors, as their launchers see them. Each text completes "the executor …".
impl Ledger {
    /// If it has registered meanwhile, another replica could launch it.
    pub fn launch_failed(&mut self, id: ExecutorId, error: &str) {
        self.apply(|it| it.fleet.launch_failed(&mut it.group, id, error));
    }

    /// It cannot start as things stand.
    pub fn note_stuck(&mut self, id: ExecutorId, why: &str) {
        self.apply(|it| it.fleet.note_stuck(&mut it.group, id, why));
    }

    /// It waits in a queue, for however long that takes.
    pub fn note_pending(&mut self, id: ExecutorId, why: &str) {
        self.apply(|it| it.fleet.note_pending(id, why));
    }

    /// It runs, though it may not have registered yet.
    pub fn note_started(&mut self, id: ExecutorId) {
        self.apply(|it| it.fleet.time_boot(&it.group, id).then(it.fleet.set_out_of_touch(id, false)));
    }

    /// Its own syncs still decide whether it lives, but its silence is no longer excused.
    pub fn note_out_of_touch(&mut self, id: ExecutorId) {
        // One that has yet to register has only its boot timeout to go by.
        self.apply(|it| it.fleet.time_boot(&it.group, id).then(it.fleet.set_out_of_touch(id, true)));
    }

    /// It is killed after `time_left`, so it drains whether or not it asks to.
    pub fn note_eviction(&mut self, id: ExecutorId, why: &str, time_left: Duration) {
        self.apply(|it| it.fleet.note_eviction(&mut it.group, id, why, time_left));
    }

    pub fn exited(&mut self, id: ExecutorId, how: &str) {
        self.apply(|it| it.fleet.exited(&mut it.group, id, how));
    }

    /// Like [`Ledger::exited`], but each task that it ran uses an attempt, so that one that takes too much
    /// memory does not go on to kill executor after executor.
    pub fn ran_out_of_memory(&mut self, id: ExecutorId, how: &str) {
        let error = text::clean_head(&format!("the executor {how}"), limits::ERROR_BYTES);
        self.apply(|it| it.jobs.end_attempts_on(id, AttemptOutcome::Failed, &error));
        self.exited(id, how);
    }

    /// Nothing is left of a stopping executor.
    pub fn stopped(&mut self, id: ExecutorId) {
        self.apply(|it| it.fleet.stopped(id));
    }

    /// The launcher will try again.
    pub fn stop_failed(&mut self, id: ExecutorId, error: &str) {
        self.apply(|it| it.fleet.stop_failed(id, error));
    }

    /// The server that launched some executors is away, so nobody will start or stop those for now.
    pub fn host_is_away(&mut self, host: HostId) {
        self.apply(|it| it.fleet.host_is_away(host));
    }
}

impl Ledger {
    /// The transaction then ends with a round, so that a person sees the effect at once.
    pub(super) fn apply_with_round(&mut self, change: impl FnOnce(&mut Self) -> Facts) {
        self.apply(|it| change(it).and(Fact::Due(it.group.now)));
    }

    pub(super) fn try_apply(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<Facts, Problem>,
    ) -> Result<(), Problem> {
        change(self).map(|facts| self.pass_on(facts))
    }
}
