//! Which running jobs have to do with a dataset, and what its loss means to them.

use slackwater_model::{DatasetId, JobId};
use slackwater_records::DatasetRecord;
use uuid::Uuid;

use super::{Jobs, Stage};
use crate::catalog::DatasetUse;

impl Jobs {
    pub fn use_of(&self, dataset: &DatasetRecord) -> DatasetUse {
        let running_maker = self.running_maker(dataset);
        let feeds_a_later_stage = running_maker
            .map(|job| self.job(job))
            .is_some_and(|job| job.maker_of(&dataset.id).is_some_and(|position| !job.is_result(position)));
        DatasetUse {
            running_maker,
            is_input: self.outside_readers(&dataset.id).next().is_some(),
            feeds_a_later_stage,
        }
    }

    pub fn running_maker(&self, dataset: &DatasetRecord) -> Option<JobId> {
        dataset.job.filter(|job| self.is_running(*job))
    }

    /// Its own job makes it again if it must. Other jobs that have yet to read it fail.
    pub fn note_lost_partition(&mut self, dataset: &DatasetRecord, index: u32, loss: &str) {
        for job in self.yet_to_read(&dataset.id, None) {
            self.fail_job(job, loss.to_owned());
        }
        if let Some(maker) = self.running_maker(dataset)
            && let Some(position) = self.job(maker).maker_of(&dataset.id)
        {
            self.recheck(maker, position, Some(index));
        }
    }

    /// Of the whole dataset, or of the partition at `index`.
    pub fn note_forced_release(&mut self, dataset: &DatasetRecord, index: Option<u32>) {
        let (id, maker) = (&dataset.id, self.running_maker(dataset));
        let what =
            index.map_or(format!("dataset {id}"), |index| format!("partition {index} of dataset {id}"));
        for job in self.yet_to_read(id, maker).into_iter().chain(maker.filter(|_| index.is_none())) {
            self.fail_job(job, format!("{what}, which it needs, was released by force"));
        }
    }

    /// The running jobs, other than its maker, that have a dataset as an input.
    pub fn outside_readers(&self, id: &DatasetId) -> impl Iterator<Item = JobId> {
        let all = (id.clone(), JobId(Uuid::nil()))..=(id.clone(), JobId(Uuid::max()));
        self.outside_readers.range(all).map(|(_, job)| *job).filter(|job| self.is_running(*job))
    }

    fn yet_to_read(&self, id: &DatasetId, maker: Option<JobId>) -> Vec<JobId> {
        let will_read = |stage: &Stage| {
            !stage.has_succeeded() && stage.definition().all_inputs().any(|input| input == id)
        };
        self.outside_readers(id)
            .chain(maker)
            .filter(|job| self.job(*job).stages.iter().any(will_read))
            .collect()
    }
}
