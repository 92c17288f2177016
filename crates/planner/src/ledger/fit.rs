//! Stages that no executor of the group could ever run. They are refused, or fail as soon as that is known.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{ExecutorId, Faults, GroupSpec, JobId, JobSpec, Problem, Resources};
use slackwater_records::{ExecutorRecord, StageDefinition};

use super::Ledger;
use crate::{facts::KEEPER, jobs::Mend, view::View};

impl Ledger {
    pub(super) fn check_fit(&self, spec: &JobSpec, owner: &str) -> Result<(), Problem> {
        let mut faults = Faults::default();
        for (position, stage) in spec.stages.iter().enumerate() {
            if let Some(short) = stage.resources.as_ref().and_then(|need| self.view().why_never_fitting(need))
            {
                faults.add(format!("stages[{position}].resources"), short);
            }
            let need = stage.resources.clone().unwrap_or_default();
            if let Some(cap) = self.view().cap_of(owner).filter(|cap| need.slots() > *cap) {
                let rule = format!(
                    "must be at most {cap}, which is all that this group lets {owner} take at a time"
                );
                faults.add(format!("stages[{position}].resources.slots"), rule);
            }
            if let Some(why) = self.view().why_too_long(&need, stage.timeout) {
                faults.add(format!("stages[{position}].timeout"), why);
            }
        }
        faults.into_result()
    }

    pub(super) fn check_fit_of_retry(&self, id: JobId, mend: &Mend) -> Result<(), Problem> {
        let stages = self.jobs.get(id).into_iter().flat_map(|job| job.positions());
        for (position, stage) in stages {
            let changed = mend.definition.as_ref().filter(|_| position == mend.stage);
            let definition = changed.or((!stage.has_succeeded()).then(|| &**stage.definition()));
            if let Some(short) = definition.and_then(|it| self.view().why_never_fitting(&it.resources)) {
                return Err(Problem::invalid_field(
                    "resources",
                    format!("of stage {}: it {short}", stage.definition().name),
                ));
            }
            if let Some(why) = definition.and_then(|it| self.view().why_too_long(&it.resources, it.timeout)) {
                return Err(Problem::invalid_field(
                    "timeout",
                    format!("of stage {}: it {why}", stage.definition().name),
                ));
            }
        }
        Ok(())
    }

    /// Refuses a spec whose executors would be too short-lived for a running job, which would then wait for ever.
    pub(super) fn check_time_limits(&self, spec: &GroupSpec) -> Result<(), Problem> {
        let mut group = self.group.clone();
        drop(group.replace_spec(spec.clone(), KEEPER));
        if group.pools.iter().all(|pool| pool.launcher.time_limit().is_none()) {
            return Ok(());
        }
        let (before, after) = (self.view(), View { group: &group, ..self.view() });
        for id in self.jobs.running_ids() {
            let stages = self.jobs.job(id).positions().filter(|(_, stage)| !stage.is_settled());
            for StageDefinition { name, resources, timeout, .. } in
                stages.map(|(_, stage)| &**stage.definition())
            {
                let why = after.why_too_long(resources, *timeout);
                if let Some(why) = why.filter(|_| before.why_too_long(resources, *timeout).is_none()) {
                    let detail = format!(
                        "With that change, the timeout of stage {name} of the running job {id} {why}."
                    );
                    return Err(Problem::conflict("group_in_use", detail));
                }
            }
        }
        Ok(())
    }

    /// A job that was already waiting for an external executor to come back goes on waiting.
    pub(super) fn failing_what_no_longer_fits<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let waiting = BTreeSet::from_iter(self.jobs_that_never_fit(|_| true).into_iter().map(|(job, _)| job));
        let outcome = change(self);
        for (job, error) in self.jobs_that_never_fit(|_| true) {
            if !waiting.contains(&job) {
                self.jobs.fail_job(job, error);
            }
        }
        outcome
    }

    /// After a change of its pool, an executor counts for as long as it stays, so that its tasks can finish.
    pub(super) fn fail_what_only_fitted(&mut self, removed: ExecutorId) {
        let is_outdated = |it: &&ExecutorRecord| !it.is_external() && self.group.is_outdated(it);
        let Some(executor) = self.fleet.get(removed).filter(is_outdated) else { return };
        for (job, error) in self.jobs_that_never_fit(|need| self.view().could_hold(executor, need)) {
            self.jobs.fail_job(job, error);
        }
    }

    fn jobs_that_never_fit(&self, counts: impl Fn(&Resources) -> bool) -> Vec<(JobId, String)> {
        let mut verdicts = BTreeMap::new();
        let unfit = self.jobs.with_shapes().filter(|job| self.jobs.is_running(*job)).filter_map(|job| {
            self.jobs.job(job).shaped_stages().map(|stage| stage.definition()).find_map(|definition| {
                let need = Some(&definition.resources).filter(|need| counts(need))?;
                let short =
                    verdicts.entry(need).or_insert_with(|| self.view().why_never_fitting(need)).as_ref()?;
                Some((job, format!("stage {} {short}", definition.name)))
            })
        });
        unfit.collect()
    }
}
