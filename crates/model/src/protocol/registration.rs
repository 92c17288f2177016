//! How an executor joins a group.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ExecutorId, Faults, Problem, check_name, limits};

/// An executor introduces itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
#[schema(examples(json!({ "group": "default", "slots": 4 })))]
pub struct Registration {
    /// The group to join.
    pub group: String,
    /// How many tasks it runs at a time.
    #[schema(minimum = 1, maximum = 10_000)]
    pub slots: u32,
    /// For people; made up if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its machine, by which executors can be drained together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Where it serves its copies. Without it they cannot be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_url: Option<String>,
    /// With `copy` it receives hand-offs, and with `ahead` tasks before their turn. With `batch` it serves many small
    /// partitions in one answer, and with `logs` the logs of running tasks. With `upload` it sends partitions to
    /// presigned URLs. Only with `files`, `exit_codes` and `workers` does it get tasks that have `files`,
    /// `ok_exit_codes` and `worker`. Likewise with `resources` for those that have `resources`, and with `parts` for
    /// those that write or read parts. Only with `engines` can it join a group that has an `engine`. With `push`
    /// it sends its output to the store if nobody can reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Vec<String>>,
    /// Its `memory`, and the count of anything else that it has besides slots.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<crate::Resources>,
    /// How long it can stay from now on, if that is limited.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_ms: Option<u64>,
    /// The SHA-256 of the certificate with which it also speaks TLS at its `data_url`.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<crate::Checksum>,
}

impl Registration {
    /// The capability of an executor that acts on `copy` orders.
    pub const COPY: &str = "copy";

    pub fn check(&self) -> Result<(), Problem> {
        let mut faults = Faults::default();
        faults.check("group", check_name(&self.group, limits::NAME_BYTES));
        if !(1..=limits::SLOTS).contains(&self.slots) {
            faults.add("slots", format!("must be a whole number from 1 to {}", limits::SLOTS));
        }
        #[cfg(feature = "latest")]
        if self.resources.as_ref().is_some_and(|all| all.iter().count() > limits::RESOURCES) {
            faults.add("resources", format!("must name at most {} resources", limits::RESOURCES));
        }
        #[cfg(feature = "latest")]
        if self.time_limit_ms > Some(crate::Duration::MAX.as_millis()) {
            faults.add("time_limit_ms", format!("must be at most {}", crate::Duration::MAX.as_millis()));
        }
        faults.label("name", self.name.as_deref());
        faults.label("host", self.host.as_deref());
        self.data_url.iter().for_each(|url| faults.base_url("data_url", url));
        faults.into_result()
    }
}

/// The answer to a registration.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Registered {
    pub id: ExecutorId,
    /// Syncs for this executor only.
    pub token: String,
    /// Callers present it as a bearer token to fetch this executor's copies.
    pub data_key: String,
    /// The longest that a sync parks. Six of these without a sync and the executor is lost.
    pub heartbeat_interval_ms: u64,
    /// It is to run one worker of this, and gets no attempts.
    #[cfg(feature = "latest")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<crate::EngineSpec>,
    /// Nobody can reach it, so it is to send each task's output with `PUT /attempts/{id}/output`, and keep none.
    #[cfg(feature = "latest")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pushes_output: bool,
}
