//! What every request handler shares.

use slackwater_client::fetch::Fetcher;
use slackwater_store::{SecretHash, Store};
use tokio_util::sync::CancellationToken;

use crate::{chores::Background, dispatch::Dispatch, secrets::Signer};

/// Cheap to clone. Its methods in `use_cases` are what the API and the dashboard both call.
#[derive(Clone)]
pub struct App {
    pub store: Store,
    pub dispatch: Dispatch,
    pub background: Background,
    /// The kinds of launcher that a group may have.
    pub launchers: Vec<String>,
    pub signer: Signer,
    pub fetcher: Fetcher,
    /// Never stored, so that changing the variable takes the old one out of use.
    pub admin_token_from_environment: Option<SecretHash>,
    /// Where others reach this server.
    pub url: String,
    /// Cancelled when shutdown begins, which ends every wait early.
    pub closing: CancellationToken,
}
