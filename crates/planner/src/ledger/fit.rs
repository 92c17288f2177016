//! Stages that no executor of the group could ever run. They are refused, or fail as soon as that is known.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{ExecutorId, Faults, JobId, JobSpec, Problem, Resources};
use slackwater_records::ExecutorRecord;

use super::Ledger;
use crate::jobs::Mend;

impl Ledger {
    pub(super) fn check_fit(&self, spec: &JobSpec) -> Result<(), Problem> {
        let mut faults = Faults::default();
        for (position, stage) in spec.stages.iter().enumerate() {
            if let Some(short) = stage.resources.as_ref().and_then(|need| self.view().why_never_fitting(need))
            {
                faults.add(format!("stages[{position}].resources"), short);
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
