//! The acting half of the scale keeper. It decides nothing: it makes the processes and pods match the
//! rows, and writes down what became of them.

mod launches;
mod marks;
mod reports;
mod sweep;

use std::sync::Arc;

pub use launches::Launches;
pub use marks::MarkPods;
pub use reports::RecordReports;
use slackwater_launcher::{Cluster, Error, Launcher, LocalLauncher};
pub use sweep::Sweep;

use crate::secrets::Signer;

/// The means of starting executors that can reach this server.
#[derive(Clone)]
pub struct Launchers {
    pub local: Arc<LocalLauncher>,
    pub cluster: Arc<Cluster>,
    /// The kinds of launcher that this server may use.
    pub allowed: Vec<String>,
    pub url: String,
    pub signer: Signer,
}

impl Launchers {
    /// The one for the pods of a namespace, or without one for processes on this machine.
    async fn of(&self, namespace: Option<&str>) -> Result<Arc<dyn Launcher>, Error> {
        Ok(match namespace {
            Some(namespace) => self.cluster.namespace(namespace).await?,
            None => self.local.clone(),
        })
    }

    fn allows(&self, kind: &str) -> bool {
        self.allowed.iter().any(|allowed| allowed == kind)
    }
}
