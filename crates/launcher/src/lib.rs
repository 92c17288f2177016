//! What starts and stops executors.
//!
//! A launcher decides nothing. It is called after the intent is committed, may be called again for
//! the same executor at any time, and must then do no harm.

mod kubernetes;
mod local;

use async_trait::async_trait;
pub use kubernetes::{Cluster, PodLauncher};
pub use local::LocalLauncher;
use slackwater_model::{Duration, ExecutorId, LauncherSpec};

#[async_trait]
pub trait Launcher: Send + Sync {
    /// Starts the executor, unless it was started before.
    async fn launch(&self, launch: Launch) -> Result<(), Error>;

    /// Ends the executor and removes what it left. One that is not found counts as stopped.
    async fn stop(&self, executor: ExecutorId) -> Result<(), Error>;

    /// Every executor of which something is left. From then on each one's end is reported.
    async fn list(&self) -> Result<Vec<ExecutorId>, Error>;
}

/// An executor to start, and what it needs to know.
#[derive(Clone)]
pub struct Launch {
    pub executor: ExecutorId,
    pub spec: LauncherSpec,
    pub url: String,
    pub token: String,
    pub group: String,
    pub slots: u32,
    pub drain_timeout: Duration,
}

/// Something that a launcher has seen of an executor.
#[derive(Clone, Debug)]
pub struct Report {
    pub executor: ExecutorId,
    pub news: News,
}

/// Each text completes "the executor …".
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// It cannot start as things stand, but may yet.
    Stuck(String),
    /// Its machine has stopped answering, so its end would go unseen.
    OutOfTouch,
    BackInTouch,
    /// It will be killed after this time.
    Leaving(String, Duration),
    Ended(String),
}

/// Why a launcher could not act, in words for the group's operator.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);
