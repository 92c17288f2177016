//! The ledger as rows: loading it, following another server, and collecting what is to be saved.

use slackwater_records::{Changes, GroupRecord, JobRecords, Records};

use super::{Ledger, round::ROUND_SPACING};
use crate::{
    catalog::Catalog,
    fleet::Fleet,
    group::{Group, Server},
    jobs::Jobs,
    view,
};

impl Ledger {
    pub fn load(records: Records, server: Server) -> Self {
        let Records { group, executors, attempts, jobs, copies, released_partitions, holds, objects, pieces } =
            records;
        let now = group.served_at;
        let mut ledger = Self {
            group: Group::new(group, server),
            fleet: Fleet::new(now),
            jobs: Jobs::new(now),
            catalog: Catalog::new(now),
            changes: Changes::default(),
            round_spacing: ROUND_SPACING,
        };
        ledger.fleet.restore(executors);
        ledger.jobs.restore(jobs.jobs, jobs.stages, jobs.tasks);
        attempts.into_iter().for_each(|attempt| ledger.jobs.restore_attempt(attempt));
        let releases = released_partitions.into_iter().map(|(partition, release)| (partition, Some(release)));
        ledger.catalog.restore(jobs.datasets, copies, releases, holds);
        ledger.catalog.restore_objects(objects, pieces);
        // Loading is no change.
        ledger.take_changes();
        ledger.jobs.doubt_waits();
        ledger
    }

    /// Adds jobs from history, with their datasets. What has ended goes again when the transaction finishes.
    pub fn restore_jobs(&mut self, JobRecords { jobs, stages, tasks, datasets }: JobRecords) {
        self.jobs.restore(jobs, stages, tasks);
        datasets.into_iter().for_each(|record| self.catalog.add(record));
    }

    /// The ledger after the transaction that came next and saved this, or `None` if it must be loaded,
    /// because that transaction took a job back from history.
    pub fn replay(mut self, group: GroupRecord, mut changes: Changes) -> Option<Self> {
        self.group = Group::new(group, self.group.server);
        self.jobs.begin(self.group.now);
        self.jobs.replay(&changes)?;
        self.fleet.restore(std::mem::take(&mut changes.executors));
        self.catalog.replay(changes);
        // This lets go of the same history as the other server did.
        self.take_changes();
        Some(self)
    }

    /// Whether loading it would read fewer rows than this. It costs no more than counting so many.
    pub fn has_fewer_rows_than(&self, limit: usize) -> bool {
        let mut counts =
            std::iter::once(self.fleet.len()).chain(self.jobs.row_counts()).chain(self.catalog.row_counts());
        counts.try_fold(0, |sum, count| Some(sum + count).filter(|sum| *sum < limit)).is_some()
    }

    /// Collects the changed rows, and lets go of what has become history.
    pub(super) fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        let facts = self.jobs.take_changes(&mut changes);
        self.pass_on(facts);
        self.catalog.take_changes(&mut changes, |job| self.jobs.is_running(job));
        let closed = changes.closed.iter().map(|closed| &closed.attempt);
        let with_new_usage = (changes.opened.iter().chain(closed).map(|attempt| attempt.executor))
            .chain(changes.copies.iter().map(|(key, _)| key.executor))
            .collect();
        self.fleet.take_changes(
            with_new_usage,
            |id| view::usage(&self.jobs, &self.catalog, id),
            &mut changes,
        );
        changes.needs_round |=
            !changes.tasks.is_empty() || !changes.copies.is_empty() || !changes.objects.is_empty();
        changes
    }

    /// Everything that must be the same after saving and loading.
    #[cfg(test)]
    pub(crate) fn lasting_state(self, now: slackwater_model::Time) -> String {
        let executors = Vec::from_iter(self.fleet.iter());
        format!(
            "{:?} {executors:?} {} {}",
            self.group.record,
            self.jobs.lasting_state(now),
            self.catalog.lasting_state()
        )
    }
}
