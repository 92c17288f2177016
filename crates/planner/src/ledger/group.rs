//! Changing and deleting the group itself.

use slackwater_model::{
    ExecutorState, GroupSpec, JobState, Problem,
    records::{GoneReason, NewEvent, ReleaseReason},
    text::count,
};

use super::Ledger;

impl Ledger {
    /// Refuses requests that were looked up just before the group was deleted.
    pub fn require_group(&self) -> Result<(), Problem> {
        match self.group.deleted_at {
            Some(_) => Err(Problem::not_found("group", &self.group.name)),
            None => Ok(()),
        }
    }

    pub fn replace_spec(&mut self, spec: GroupSpec, actor: &str) -> Result<(), Problem> {
        self.require_group()?;
        if spec == self.group.spec {
            return Ok(());
        }
        let old = std::mem::replace(&mut self.settings, spec.effective());
        let (before, after) = (old.dynamic_allocation, self.settings.dynamic_allocation);
        if old.launcher != self.settings.launcher {
            self.group.launcher_version += 1;
            (self.group.memory.launch_failure, self.group.memory.ended_launch_failure) = (None, None);
        }
        if before != after {
            // A launch that was timed under the old policy would hold back the new one.
            self.group.memory.next_launch_at = None;
            self.group.memory.must_fit_maximum |=
                !before.enabled || after.max_parallelism < before.max_parallelism;
        }
        self.group.spec = spec;
        self.group.version += 1;
        self.changes.spec_changed = true;
        let message = match (old.paused, self.settings.paused) {
            (false, true) => "Paused the group.",
            (true, false) => "Resumed the group.",
            _ => "Changed the group's spec.",
        };
        self.record(NewEvent::new("group_changed", actor, message));
        self.round_now();
        Ok(())
    }

    pub fn delete_group(&mut self, force: bool, actor: &str) -> Result<(), Problem> {
        self.require_group()?;
        let jobs = self.jobs.keys_where(|job| job.record.state == JobState::Running);
        let datasets = self.datasets.keys_where(|dataset| dataset.is_live());
        let executors = self
            .executors
            .keys_where(|e| !matches!(e.record.state, ExecutorState::Stopping | ExecutorState::Gone));
        let obstacles: Vec<_> =
            [(jobs.len(), "running job"), (executors.len(), "executor"), (datasets.len(), "dataset")]
                .into_iter()
                .filter(|(number, _)| *number > 0)
                .map(|(number, noun)| count(number, noun))
                .collect();
        if !force && !obstacles.is_empty() {
            let (name, obstacles) = (&self.group.name, obstacles.join(", "));
            let detail = format!(
                "Group {name} still has {obstacles}. Add ?force=true to cancel, stop and release it all."
            );
            return Err(Problem::conflict("group_in_use", detail));
        }

        for job in jobs {
            self.end_job(job, JobState::Cancelled, None, actor);
        }
        for dataset in datasets {
            self.begin_release(&dataset, ReleaseReason::Requested, "its group was deleted", actor);
        }
        for executor in executors {
            self.retire(executor, GoneReason::GroupDeleted, "its group was deleted", actor);
        }
        self.group.deleted_at = Some(self.now);
        self.record(NewEvent::new("group_deleted", actor, "Deleted the group."));
        self.round_now();
        Ok(())
    }
}
