//! Work that someone else schedules: an engine, the slots that it wants, and what executors do for it.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{Document, Duration, Faults, Time, limits};

/// The cluster whose workers a group's executors are. Each executor starts and supervises one.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct EngineSpec {
    pub kind: EngineKind,
    /// Its web pages: Flink's REST endpoint, the Dask scheduler's dashboard, or the Spark master's web UI.
    #[schema(examples("http://127.0.0.1:8081"))]
    pub url: String,
    /// Where executors have it installed: the folder with `bin/taskmanager.sh`, `bin/dask` or `bin/spark-class`.
    /// If left out, that program is looked for on their `PATH`.
    pub home: Option<String>,
    /// More arguments for each worker, such as its memory.
    pub args: Option<Vec<String>>,
}

impl EngineSpec {
    pub fn new(kind: EngineKind, url: impl Into<String>) -> Self {
        Self { kind, url: url.into(), home: None, args: None }
    }

    pub(crate) fn check(&self, faults: &mut Faults) {
        faults.base_url("engine.url", &self.url);
        if self.home.as_ref().is_some_and(|home| !home.starts_with('/') || home.len() > limits::PATH_BYTES) {
            faults.add(
                "engine.home",
                format!("must be an absolute path of at most {} bytes", limits::PATH_BYTES),
            );
        }
        if self.args.iter().flatten().map(|argument| argument.len() + 1).sum::<usize>() > limits::STRING_BYTES
        {
            faults.add("engine.args", format!("must have at most {} bytes together", limits::STRING_BYTES));
        }
    }
}

wire_enum! {
    /// An engine that schedules its own tasks, and starts no workers.
    EngineKind {
        Flink = "flink",
        Dask = "dask",
        Spark = "spark",
    }
}

impl EngineKind {
    /// As it is written in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Flink => "Flink",
            Self::Dask => "Dask",
            Self::Spark => "Spark",
            #[cfg(feature = "latest")]
            Self::Unknown(word) => word.as_str(),
        }
    }
}

/// Slots that are wanted for work other than the group's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "slots": 8, "ttl": "30s" })))]
pub struct DemandReport {
    /// All of them, with those that this work has already.
    #[schema(maximum = 1_000_000)]
    pub slots: u32,
    /// How long it holds. After that nothing is scaled down until the next report.
    pub ttl: Duration,
}

impl DemandReport {
    pub fn new(slots: u32, ttl: Duration) -> Self {
        Self { slots, ttl }
    }
}

impl Document for DemandReport {
    fn check(&self, faults: &mut Faults) {
        faults.positive("ttl", Some(self.ttl));
        if self.ttl > limits::DEMAND_TTL {
            faults.add("ttl", format!("must be at most {}", limits::DEMAND_TTL));
        }
    }
}

/// What was last reported to a group, or seen of its engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct DemandStatus {
    pub slots: u32,
    pub expires_at: Time,
    /// It has expired, so the group neither grows for it nor shrinks.
    pub is_stale: bool,
    /// If the engine has said.
    pub engine_version: Option<String>,
    /// Why it is stale, and each setting of the engine that makes scaling unsafe.
    pub problems: Vec<String>,
}

impl DemandStatus {
    pub fn new(slots: u32, expires_at: Time) -> Self {
        Self { slots, expires_at, is_stale: false, engine_version: None, problems: Vec::new() }
    }
}

/// What an executor does besides attempts. A drain stops one that sends this only once it has agreed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct OwnWork {
    /// Slots that it uses for that work.
    pub busy_slots: u32,
    /// Why it must stay even when idle, such as `it holds shuffle files`.
    pub kept_because: Option<String>,
    /// It has been told that it is draining. If it is not busy, is not kept and has no `not_yet`, that is its
    /// consent to being stopped, and final.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_draining: bool,
    /// Why it cannot be stopped yet, such as `its results are being moved`.
    pub not_yet: Option<String>,
    /// Its drain can no longer be called off.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_drain_final: bool,
    /// Its drain waits for another executor to take its data.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_peer: bool,
}

impl OwnWork {
    pub fn is_in_use(&self) -> bool {
        self.busy_slots > 0 || self.kept_because.is_some()
    }

    pub fn may_stop(&self) -> bool {
        self.is_draining && !self.is_in_use() && self.not_yet.is_none()
    }

    pub fn must_go(&self) -> bool {
        self.is_drain_final || self.may_stop()
    }
}
