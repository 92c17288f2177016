//! What only some executors serve. The caller has another way for each, so any failure is just `None`.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use slackwater_model::{AttemptId, Source, limits};

use super::{Fetcher, Holder};
use crate::pieces::take_checked;

/// Beyond any wait that is asked for.
pub(super) const TIMEOUT: Duration = Duration::from_secs(3);

/// A running task's log from some offset on.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct LiveLog {
    /// With a line in place of what is no longer kept.
    pub text: String,
    /// The offset of its end.
    pub next_offset: u64,
}

impl LiveLog {
    /// For an executor to answer with.
    pub fn new(text: String, next_offset: u64) -> Self {
        Self { text, next_offset }
    }
}

impl Fetcher {
    /// The checked bytes of each of several partitions on the executor at `data_url`.
    pub async fn read_batch(&self, data_url: &str, sources: &[&Source]) -> Option<Vec<Bytes>> {
        let copies = Vec::from_iter(sources.iter().map(|source| source.copy()));
        let request = self.call(Method::POST, Holder::of(sources.first()?, data_url), "/partitions").ok()?;
        let mut all = small_answer(request.json(&copies).timeout(TIMEOUT)).await?;
        sources.iter().map(|source| take_checked(&mut all, source.bytes, source.sha256)).collect()
    }

    /// Waits up to `wait` for there to be anything at `offset`.
    pub async fn live_log(
        &self,
        holder: Holder<'_>,
        attempt: AttemptId,
        offset: u64,
        wait: Duration,
    ) -> Option<LiveLog> {
        let path = format!("/logs/{attempt}?offset={offset}&wait_ms={}", wait.as_millis());
        let request = self.call(Method::GET, holder, &path).ok()?.timeout(wait + TIMEOUT);
        serde_json::from_slice(&small_answer(request).await?).ok()
    }
}

pub(super) async fn small_answer(request: RequestBuilder) -> Option<Bytes> {
    answer_within(request, limits::BATCH_BYTES).await
}

pub(super) async fn answer_within(request: RequestBuilder, most_bytes: u64) -> Option<Bytes> {
    let (mut response, mut bytes) = (request.send().await.ok()?.error_for_status().ok()?, Vec::new());
    while let Some(chunk) = response.chunk().await.ok()? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() as u64 > most_bytes {
            return None;
        }
    }
    Some(bytes.into())
}
