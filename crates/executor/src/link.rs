//! The executor's way to the server, which may have replicas and may move.

use std::{
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::bail;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use slackwater_client::Client;
use slackwater_model::Lifetime;
use tokio::time::Instant;

pub(crate) struct Link {
    url: String,
    /// Kept up to date by the server that launched this executor, with one URL on each line.
    url_file: Option<PathBuf>,
    token: String,
    /// The server is known to answer without a proxy, so one in the environment is only for tasks.
    is_direct: bool,
    /// The client, and the URLs that it was made for.
    current: Mutex<(Client, String)>,
}

impl Link {
    pub fn new(
        url: &str,
        url_file: Option<PathBuf>,
        token: &str,
        is_direct: bool,
    ) -> slackwater_client::Result<Self> {
        let current = Mutex::new((connect(url, token, is_direct)?, url.to_owned()));
        let link = Self { url: url.to_owned(), url_file, token: token.to_owned(), is_direct, current };
        link.look_for_servers();
        Ok(link)
    }

    pub fn with_token(self, token: &str) -> Self {
        let (client, urls) = self.current.into_inner().unwrap_or_else(PoisonError::into_inner);
        Self { token: token.to_owned(), current: Mutex::new((client.with_token(token), urls)), ..self }
    }

    pub fn client(&self) -> Client {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).0.clone()
    }

    /// Follows a server that was started again at another address, or has gained a replica.
    pub fn look_for_servers(&self) {
        let Some(listed) = self.url_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()) else {
            return;
        };
        let others = listed.lines().filter(|url| *url != self.url);
        let urls = Vec::from_iter([self.url.as_str()].into_iter().chain(others)).join(",");
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if urls != current.1
            && let Ok(client) = connect(&urls, &self.token, self.is_direct)
        {
            *current = (client, urls);
        }
    }
}

fn connect(urls: &str, token: &str, is_direct: bool) -> slackwater_client::Result<Client> {
    if is_direct { Client::direct(urls, token) } else { Client::new(urls, token) }
}

/// One spell of failing to reach the server.
pub(crate) struct Retries {
    pauses: ExponentialBackoff,
    since: Option<Instant>,
    give_up_after: Lifetime,
}

impl Retries {
    pub fn new(longest_pause: Duration, give_up_after: Lifetime) -> Self {
        let first_pause = longest_pause.min(Duration::from_millis(50));
        let pauses = ExponentialBuilder::new().with_min_delay(first_pause).with_max_delay(longest_pause);
        Self { pauses: pauses.without_max_times().with_jitter().build(), since: None, give_up_after }
    }

    /// How long to wait before trying again, or the error to give up with.
    pub fn pause_after(&mut self, error: &slackwater_client::Error) -> anyhow::Result<Duration> {
        let since = *self.since.get_or_insert_with(|| {
            tracing::warn!(%error, "cannot reach the server; retrying");
            Instant::now()
        });
        if self.give_up_after.duration().is_some_and(|limit| since.elapsed() > limit.to_std()) {
            bail!("gave up after {} without the server: {error}", self.give_up_after);
        }
        Ok(self.pauses.next().unwrap_or_default())
    }
}
