//! A job's place in a distributed trace. The ids of its spans follow from its own, so every replica knows them.

use serde::{Deserialize, Serialize};
use slackwater_model::{AttemptId, JobId};
use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub id: Uuid,
    /// The span that submitted the job, as the low half.
    pub parent: Option<Uuid>,
    pub is_sampled: bool,
    /// Whether the server adds spans of its own.
    pub is_exported: bool,
}

impl Trace {
    /// A stage's later tasks have a span only if they fail, since no viewer shows a trace of millions.
    pub const TASKS_WITH_SPANS: u32 = 1000;

    /// The low half of an id is random.
    pub fn span_of(id: Uuid) -> u64 {
        id.as_u64_pair().1
    }

    /// For a task, in the form of the W3C's header.
    pub fn traceparent(&self, job: JobId, attempt: AttemptId, index: u32) -> String {
        let parent = match self.parent.filter(|_| !self.is_exported) {
            Some(submitter) => submitter,
            None if index < Self::TASKS_WITH_SPANS => attempt.0,
            None => job.0,
        };
        format!("00-{}-{:016x}-{:02x}", self.id.simple(), Self::span_of(parent), u8::from(self.is_sampled))
    }
}
