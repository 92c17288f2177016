//! What starts and stops executors.
//!
//! A launcher decides nothing. It is called after the intent is committed, may be called again for
//! the same executor at any time, and must then do no harm.

mod local;

use async_trait::async_trait;
pub use local::LocalLauncher;
use slackwater_model::{ExecutorId, LauncherSpec};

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
}

/// An executor's process has ended.
#[derive(Clone, Debug)]
pub struct Exit {
    pub executor: ExecutorId,
    /// Completes "the executor …".
    pub how: String,
}

/// Why a launcher could not act, in words for the group's operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
