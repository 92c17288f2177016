//! Executors, and the protocol for writing one.

use std::time::Duration;

use reqwest::Method;
use slackwater_model::{
    AttemptId, Executor, ExecutorId, Page, Registered, Registration, Source, SyncAnswer, SyncRequest, limits,
};

use crate::{Client, Result};

/// A task waits for this answer, and behind a load balancer the next try may reach a server that works.
const INPUTS_TIMEOUT: Duration = Duration::from_secs(5);

impl Client {
    /// A group's executors, newest first, including those that are gone.
    pub async fn executors(&self, group: &str) -> Result<Vec<Executor>> {
        self.all_pages(|| self.request(Method::GET, &[&"executors"]).query(&[("group", group)])).await
    }

    /// Registers an executor. Sync with the token in the answer.
    pub async fn register(&self, registration: &Registration) -> Result<Registered> {
        self.json(self.request(Method::POST, &[&"executors"]).json(registration)).await
    }

    /// Sends one sync, and gives up on the answer after `timeout`.
    pub async fn sync(&self, id: ExecutorId, request: &SyncRequest, timeout: Duration) -> Result<SyncAnswer> {
        self.json(self.request(Method::POST, &[&"executors", &id, &"sync"]).json(request).timeout(timeout))
            .await
    }

    /// One page of an attempt's inputs, in order, with where each is now.
    pub async fn inputs(&self, attempt: AttemptId, cursor: Option<&str>) -> Result<Page<Source>> {
        let request = self.request(Method::GET, &[&"attempts", &attempt, &"inputs"]);
        self.json(
            request.query(&[("limit", limits::PAGE)]).query(&[("cursor", cursor)]).timeout(INPUTS_TIMEOUT),
        )
        .await
    }
}
