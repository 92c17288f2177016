//! What is known against an executor that is up: tasks that it fails, and data that it does not serve.

use serde::{Deserialize, Serialize};

use crate::PartitionKey;
use slackwater_model::{Duration, ExecutorId, Time};

/// Any healthy executor meets a few bad tasks in a row.
const DOUBTED_AFTER_FAILURES: u32 = 5;
/// One or two may just be flaky.
const SET_ASIDE_AFTER_COMPLETED_ELSEWHERE: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<Failures>,
    /// None if it has no `data_url`, or nobody checks it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<DataHealth>,
}

/// The attempts that it has failed since its last success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failures {
    pub since: Time,
    pub count: u32,
    /// How many of their tasks have since succeeded on another executor.
    pub completed_elsewhere: u32,
    /// The longest that one ran. An attempt that outlasts it by far shows that the executor works.
    pub longest: Duration,
    pub last_error: String,
    /// While it is doubted or set aside, it is tried with one task at this time.
    pub next_trial_at: Time,
}

impl Failures {
    pub fn are_many(&self) -> bool {
        self.count >= DOUBTED_AFTER_FAILURES
    }

    pub fn are_its_own_fault(&self) -> bool {
        self.are_many() && self.completed_elsewhere >= SET_ASIDE_AFTER_COMPLETED_ELSEWHERE
    }
}

/// What the server has found at its `data_url`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataHealth {
    /// A partition has been fetched from it.
    pub is_proven: bool,
    pub fault: Option<DataFault>,
    pub check_at: Option<Time>,
    /// The partition to check it by.
    pub sample: Option<PartitionKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFault {
    pub since: Time,
    pub cause: String,
    /// It took the connection, so only a partition can show that it is mended.
    pub needs_partition: bool,
    /// It may write one, to be checked by.
    pub is_on_trial: bool,
}

impl Health {
    pub fn keeps_failing(&self) -> bool {
        self.failures.as_ref().is_some_and(Failures::are_its_own_fault)
    }

    pub fn data_fault(&self) -> Option<&DataFault> {
        self.data.as_ref()?.fault.as_ref()
    }

    /// Why it is set aside, completing "it …", and since when.
    pub fn problem(&self) -> Option<(String, Time)> {
        match (self.failures.as_ref().filter(|failures| failures.are_its_own_fault()), self.data_fault()) {
            (Some(Failures { last_error, since, .. }), _) => {
                Some((format!("keeps failing tasks that others complete: {last_error}"), *since))
            }
            (None, Some(DataFault { cause, since, .. })) => {
                Some((format!("has a data_url from which nothing can be fetched: {cause}"), *since))
            }
            (None, None) => None,
        }
    }
}

/// The last executors on which a task did not succeed, so that others are tried first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedOn {
    /// Newest first.
    executors: [Option<ExecutorId>; Self::REMEMBERED],
    /// The last failure was put down to its executor, and used no attempt.
    pub must_move: bool,
}

impl FailedOn {
    /// Beyond so many executors, the task is the likely cause.
    pub const REMEMBERED: usize = 3;

    pub fn iter(&self) -> impl Iterator<Item = ExecutorId> + use<> {
        self.executors.into_iter().flatten()
    }

    pub fn contains(&self, executor: ExecutorId) -> bool {
        self.executors.contains(&Some(executor))
    }

    pub fn is_empty(&self) -> bool {
        self.executors[0].is_none()
    }

    pub fn is_full(&self) -> bool {
        self.executors[Self::REMEMBERED - 1].is_some()
    }

    pub fn and(self, executor: ExecutorId) -> Self {
        let mut all = [executor].into_iter().chain(self.iter().filter(|other| *other != executor));
        Self { executors: std::array::from_fn(|_| all.next()), must_move: false }
    }
}
