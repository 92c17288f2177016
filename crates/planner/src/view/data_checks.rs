//! What a check of an executor's data fetches, and what waits for its verdict.

use slackwater_model::{DatasetId, ExecutorId, JobId};
use slackwater_records::{CopyKey, ExecutorRecord, Location};

use super::View;
use crate::fleet::{DataVerdict, is_data_in_doubt};

/// So many may be written before the first has been fetched. It hides the time that the check takes.
const UNPROVEN_COPIES: usize = 4;

/// A check that is due: of `sample` if there is one, and otherwise only of the connection.
#[derive(Clone, Debug, PartialEq)]
pub struct DataCheck {
    pub executor: ExecutorId,
    pub data_url: String,
    pub sample: Option<Location>,
}

impl View<'_> {
    pub fn due_data_checks(self) -> impl Iterator<Item = DataCheck> {
        self.fleet.iter().filter(|executor| executor.state.is_serving()).filter_map(move |executor| {
            let data = executor
                .health
                .data
                .as_ref()
                .filter(|data| data.check_at.is_some_and(|at| at <= self.group.now))?;
            let holdings = self.catalog.disk(executor.id).holdings().iter();
            let live = holdings.filter(|(id, holding)| holding.bytes > 0 && self.catalog[id].is_live());
            let any = live.flat_map(|(id, holding)| holding.indexes.iter().map(move |index| (id, index)));
            let mut partitions = data.sample.iter().map(|(id, index)| (id, index)).chain(any);
            let sample =
                partitions.find_map(|(id, index)| self.location(CopyKey::new(id, *index, executor.id)));
            Some(DataCheck { executor: executor.id, data_url: executor.data_url.clone()?, sample })
        })
    }

    /// Whether a verdict says nothing of how things are by now.
    pub fn is_outdated(self, id: ExecutorId, sample: Option<&Location>, verdict: &DataVerdict) -> bool {
        match sample {
            // It was released or lost meanwhile.
            Some(sample) => verdict.is_err() && self.location(sample.key.clone()).as_ref() != Some(sample),
            // There is a partition to go by now.
            None => (self.fleet[id].health.data.as_ref().and_then(|data| data.sample.as_ref()))
                .is_some_and(|(dataset, index)| self.location(CopyKey::new(dataset, *index, id)).is_some()),
        }
    }

    /// A job does not succeed with a result that nobody may be able to read, while it could make it elsewhere.
    pub fn has_result_in_doubt(self, job: JobId) -> bool {
        let holds_some = |executor| {
            let live = self.jobs.job(job).outputs().filter(|id| self.catalog[id].is_live());
            live.filter_map(|id| self.catalog.disk(executor).holdings().get(id))
                .any(|holding| holding.unstored().1 > 0)
        };
        let mut in_doubt = self.fleet.iter().filter(|executor| is_data_in_doubt(executor));
        in_doubt.any(|executor| holds_some(executor.id) && self.fleet.has_sound_peer(executor.id))
    }

    /// The copies on an executor that running jobs could make again.
    pub fn remakeable_copies(self, executor: ExecutorId) -> Vec<CopyKey> {
        let holdings = self.catalog.disk(executor).holdings().iter().filter(|(id, _)| self.can_remake(id));
        holdings
            .flat_map(|(id, holding)| holding.indexes.iter().map(|index| CopyKey::new(id, *index, executor)))
            .collect()
    }

    /// The jobs of whose output an executor holds some.
    pub fn makers_on(self, executor: ExecutorId) -> Vec<JobId> {
        self.catalog.disk(executor).holdings().keys().filter_map(|id| self.catalog[id].record().job).collect()
    }

    /// Whether an executor should write no more until it has been checked.
    pub(super) fn must_await_data_check(self, executor: &ExecutorRecord) -> bool {
        match executor.health.data_fault() {
            Some(fault) => !(fault.is_on_trial && self.jobs.attempts_on(executor.id).is_empty()),
            None => is_data_in_doubt(executor) && self.catalog.disk(executor.id).copies() >= UNPROVEN_COPIES,
        }
    }

    /// Whether the next verdict on `holder` decides what becomes of its copies of `dataset`.
    pub(super) fn awaits_data_check(self, holder: ExecutorId, dataset: &DatasetId) -> bool {
        self.fleet[holder].health.data.as_ref().is_some_and(|data| match data.fault {
            Some(_) => self.can_remake(dataset) && self.fleet.has_sound_peer(holder),
            None => data.check_at.is_some_and(|at| at <= self.group.now),
        })
    }

    fn can_remake(self, dataset: &DatasetId) -> bool {
        self.catalog.live(dataset).is_some_and(|dataset| self.jobs.running_maker(dataset.record()).is_some())
    }

    /// Of a copy that is live and not empty.
    fn location(self, key: CopyKey) -> Option<Location> {
        let dataset = self.catalog.live(&key.dataset)?;
        let partition = dataset
            .partition(key.index)
            .filter(|it| it.holders.contains(&key.executor) && it.content.bytes > 0)?;
        let (data_url, fingerprint) =
            (self.fleet[key.executor].data_url.clone()?, self.fleet[key.executor].fingerprint);
        Some(Location {
            key,
            total: dataset.record().total,
            content: partition.content,
            data_url,
            fingerprint,
        })
    }
}
