//! The acting half of the scale keeper. It decides nothing: it makes the processes match the rows,
//! and writes down what became of them.

mod launches;
mod sweep;

use std::sync::Arc;

pub use launches::Launches;
use slackwater_launcher::Launcher;
pub use sweep::{RecordExits, Sweep};

use crate::secrets::Signer;

/// The means of starting executors that can reach this server.
#[derive(Clone)]
pub struct Launchers {
    pub local: Arc<dyn Launcher>,
    /// The kinds of launcher that this server may use.
    pub allowed: Vec<String>,
    pub url: String,
    pub signer: Signer,
}
