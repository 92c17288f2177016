//! An event that is yet to be saved.

use crate::DatasetRecord;
use slackwater_model::*;

#[derive(Clone, Debug, PartialEq)]
pub struct NewEvent {
    pub kind: &'static str,
    pub actor: String,
    pub message: String,
    pub executor: Option<ExecutorId>,
    pub job: Option<JobId>,
    pub dataset: Option<DatasetId>,
}

impl NewEvent {
    pub fn new(kind: &'static str, actor: &str, message: impl Into<String>) -> Self {
        debug_assert!(Event::KINDS.contains(&kind), "no webhook could ask for {kind}");
        Self {
            kind,
            actor: actor.to_owned(),
            message: message.into(),
            executor: None,
            job: None,
            dataset: None,
        }
    }

    pub fn of_executor(self, executor: ExecutorId) -> Self {
        Self { executor: Some(executor), ..self }
    }

    pub fn of_job(self, job: JobId) -> Self {
        Self { job: Some(job), ..self }
    }

    pub fn of_dataset(self, dataset: &DatasetRecord) -> Self {
        Self { dataset: Some(dataset.id.clone()), job: dataset.job, ..self }
    }
}
