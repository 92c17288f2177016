//! What every request handler shares.

use std::{ops::Deref, sync::Arc};

use slackwater_client::fetch::Fetcher;
use slackwater_store::{SecretHash, Store};
use tokio_util::sync::CancellationToken;

use crate::{chores::Background, dispatch::Dispatch, relay::Relay, secrets::Signer, sign_on::SignOn};

/// Its methods in `use_cases` are what the API and the dashboard both call.
/// One pointer, since it is cloned several times for every request.
#[derive(Clone)]
pub struct App(Arc<Parts>);

impl Deref for App {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl From<Parts> for App {
    fn from(parts: Parts) -> Self {
        Self(Arc::new(parts))
    }
}

pub struct Parts {
    pub store: Store,
    pub dispatch: Dispatch,
    pub relay: Relay,
    pub background: Background,
    /// The kinds of launcher that a group may have.
    pub launchers: Vec<String>,
    pub signer: Signer,
    pub sign_on: Option<SignOn>,
    pub fetcher: Fetcher,
    /// Never stored, so that changing the variable takes the old one out of use.
    pub admin_token_from_environment: Option<SecretHash>,
    /// Where others reach this server.
    pub url: String,
    /// Where executors reach it, if a flag says so.
    pub executor_url: Option<String>,
    /// Cancelled when shutdown begins, which ends every wait early.
    pub closing: CancellationToken,
}
