//! Reading a partition from an executor: the right bytes or an error. Shared by the server and the
//! bundled executor, and not part of the public API.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::{Buf, Bytes};
use reqwest::{Response, StatusCode, header};
use sha2::{Digest, Sha256};
use slackwater_model::Source;

use crate::{error::describe, http_builder};

/// A holder that sends nothing for this long is frozen.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before each try after a failure. Progress starts the count again.
const PAUSES_MS: [u64; 4] = [0, 50, 200, 500];

/// Asks a holder to check its copy against the checksum, and to drop it if it is damaged.
pub const VERIFY_HEADER: &str = "slackwater-verify";

/// Finds out where a partition is now.
pub trait Locate: Send + Sync {
    /// Every place that has the partition of `source`, the best first.
    fn locate(&self, source: &Source) -> impl Future<Output = Vec<Source>> + Send;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read partition {} of dataset {}: {cause}", from.index, from.dataset)]
pub struct FetchError {
    pub from: Box<Source>,
    cause: String,
}

/// Connections to executors, made when first needed.
#[derive(Clone, Default)]
pub struct Fetcher {
    plain_and_tls: Arc<[OnceLock<Result<reqwest::Client, String>>; 2]>,
}

impl Fetcher {
    /// Reads all of a partition, and checks it against its checksum.
    pub fn read(&self, source: Source) -> PartitionRead {
        let whole = 0..source.bytes;
        self.read_range(source, whole)
    }

    pub fn read_range(&self, source: Source, range: Range<u64>) -> PartitionRead {
        let hasher = (range == (0..source.bytes) && source.sha256.is_some()).then(Sha256::new);
        PartitionRead { fetcher: self.clone(), source, remaining: range, hasher, body: None }
    }

    fn http(&self, url: &str) -> Result<&reqwest::Client, String> {
        let needs_tls = url.starts_with("https:");
        let build = || {
            http_builder(needs_tls).no_proxy().read_timeout(SILENCE_TIMEOUT).build().map_err(|e| describe(&e))
        };
        self.plain_and_tls[usize::from(needs_tls)].get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

pub struct PartitionRead {
    fetcher: Fetcher,
    source: Source,
    remaining: Range<u64>,
    hasher: Option<Sha256>,
    /// The open response, and how many of its bytes come before those that are wanted.
    body: Option<(Response, u64)>,
}

impl PartitionRead {
    /// The next bytes. A read that breaks looks the holder up again and resumes. The last bytes are
    /// only handed out once the checksum is known to match.
    pub async fn next(&mut self, locator: &impl Locate) -> Result<Option<Bytes>, FetchError> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let mut pauses = PAUSES_MS.into_iter().enumerate();
        let chunk = loop {
            let cause = match self.next_from_holder().await {
                Ok(chunk) => break chunk,
                Err(cause) => cause,
            };
            let (failures, pause_ms) = pauses.next().ok_or_else(|| self.error(&cause))?;
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            let mut sources = locator.locate(&self.source).await;
            sources.retain(|source| source.version == self.source.version);
            if !sources.is_empty() {
                self.source = sources.swap_remove((failures + 1) % sources.len());
            }
        };

        self.remaining.start += chunk.len() as u64;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&chunk);
            if self.remaining.is_empty()
                && self.source.sha256.is_some_and(|sum| sum.0[..] != hasher.finalize_reset()[..])
            {
                self.ask_holder_to_verify().await;
                return Err(self.error("its bytes do not match its checksum"));
            }
        }
        Ok(Some(chunk))
    }

    async fn next_from_holder(&mut self) -> Result<Bytes, String> {
        let (mut response, mut unwanted) = match self.body.take() {
            Some(body) => body,
            None => self.open().await?,
        };
        loop {
            let mut chunk =
                response.chunk().await.map_err(|e| describe(&e))?.ok_or("its holder sent too few bytes")?;
            let skipped = unwanted.min(chunk.len() as u64);
            chunk.advance(skipped as usize);
            unwanted -= skipped;
            chunk.truncate(usize::try_from(self.remaining.end - self.remaining.start).unwrap_or(usize::MAX));
            if !chunk.is_empty() {
                self.body = Some((response, 0));
                return Ok(chunk);
            }
        }
    }

    async fn open(&self) -> Result<(Response, u64), String> {
        let Range { start, end } = self.remaining;
        let mut request =
            self.fetcher.http(&self.source.url)?.get(&self.source.url).bearer_auth(&self.source.key);
        if self.remaining != (0..self.source.bytes) {
            request = request.header(header::RANGE, format!("bytes={start}-{}", end - 1));
        }
        let response = request.send().await.map_err(|error| describe(&error))?;
        let (length, unwanted) = match response.status() {
            StatusCode::PARTIAL_CONTENT => (end - start, 0),
            StatusCode::OK => (self.source.bytes, start),
            status => return Err(format!("its holder answered {status}")),
        };
        match response.content_length() {
            Some(sent) if sent != length => {
                Err(format!("its holder offered {sent} bytes instead of {length}"))
            }
            _ => Ok((response, unwanted)),
        }
    }

    async fn ask_holder_to_verify(&self) {
        if let Ok(http) = self.fetcher.http(&self.source.url) {
            // Only the holder's own word drops a copy, and it gives that in its next sync.
            drop(
                http.head(&self.source.url)
                    .bearer_auth(&self.source.key)
                    .header(VERIFY_HEADER, "1")
                    .send()
                    .await,
            );
        }
    }

    fn error(&self, cause: &str) -> FetchError {
        FetchError { from: Box::new(self.source.clone()), cause: cause.to_owned() }
    }
}
