//! Reading a partition from an executor or a store: the right bytes or an error. Shared by the server and the
//! bundled executor, and not part of the public API.

mod optional;
#[cfg(feature = "latest")]
pub mod parts;
mod pinned;
mod upload;

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
pub use optional::LiveLog;
use reqwest::{Method, RequestBuilder, StatusCode, header};
use sha2::{Digest, Sha256};
use slackwater_model::{Checksum, Source};
pub use upload::{Upload, UploadOutcome, time_to_send};

use crate::{error::describe, http_builder, range::is_range};

/// A holder that sends nothing for this long is frozen.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before each try after a failure. Progress starts the count again.
const PAUSES_MS: [u64; 4] = [0, 50, 200, 500];

/// Asks a holder to check its copy against the checksum, and to drop it if it is damaged.
pub const VERIFY_HEADER: &str = "slackwater-verify";

pub type Chunks = BoxStream<'static, Result<Bytes, String>>;

/// Finds out where a partition is now.
pub trait Locate: Send + Sync {
    /// Every place that has the partition of `source`, the best first.
    fn locate(&self, source: &Source) -> impl Future<Output = Vec<Source>> + Send;

    /// A range of a source that is not to be fetched from its URL.
    fn open(&self, _: &Source, _: Range<u64>) -> impl Future<Output = Option<Result<Chunks, String>>> + Send {
        async { None }
    }
}

/// For a read that is of one holder alone.
pub struct Unmoved;

impl Locate for Unmoved {
    async fn locate(&self, _: &Source) -> Vec<Source> {
        Vec::new()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read partition {} of dataset {}: {cause}", from.index, from.dataset)]
pub struct FetchError {
    pub from: Box<Source>,
    pub cause: String,
}

/// An executor's `data_url`, or an address under it, with what it takes to call that.
#[derive(Clone, Copy)]
pub struct Holder<'a> {
    pub url: &'a str,
    pub key: &'a str,
    pub fingerprint: Option<Checksum>,
}

impl<'a> Holder<'a> {
    /// The one that has `source`, at `url`.
    pub fn of(source: &'a Source, url: &'a str) -> Self {
        Self { url, key: &source.key, fingerprint: source.fingerprint }
    }
}

type Clients = [OnceLock<Result<reqwest::Client, String>>; 2];

/// Connections to executors and stores, made when first needed.
#[derive(Clone, Default)]
pub struct Fetcher {
    plain_and_tls: Arc<Clients>,
    /// These have no limit on silence, since no answer comes while a body is being sent.
    for_uploads: Arc<Clients>,
    pinned: Arc<pinned::Clients>,
    closes_connections: bool,
}

impl Fetcher {
    /// For single reads from a great many executors, where kept connections would only take memory.
    pub fn without_pool() -> Self {
        Self { closes_connections: true, ..Self::default() }
    }

    /// Reads all of a partition, and checks it against its checksum.
    pub fn read(&self, source: Source) -> PartitionRead {
        let whole = 0..source.bytes;
        self.read_range(source, whole)
    }

    pub fn read_range(&self, source: Source, range: Range<u64>) -> PartitionRead {
        let expected = source.sha256.filter(|_| range == (0..source.bytes)).map(|sum| sum.0.to_vec());
        self.read_checked(source, range, expected)
    }

    /// The SHA-256 of the range must begin with what is `expected`.
    fn read_checked(&self, source: Source, range: Range<u64>, expected: Option<Vec<u8>>) -> PartitionRead {
        let check = expected.map(|expected| (Sha256::new(), expected));
        PartitionRead { fetcher: self.clone(), source, remaining: range, check, body: None }
    }

    /// With the number of its bytes that come before `range`.
    async fn open(&self, source: &Source, range: Range<u64>) -> Result<(Chunks, u64), String> {
        let (request, offset, size) = match presigned(source) {
            Some((url, offset)) => (self.http(url)?.get(url), offset, None),
            None => (self.call(Method::GET, Holder::of(source, &source.url), "")?, 0, Some(source.bytes)),
        };
        let wanted = offset + range.start..offset + range.end;
        let request = match size == Some(range.end - range.start) {
            true => request,
            false => request.header(header::RANGE, format!("bytes={}-{}", wanted.start, wanted.end - 1)),
        };
        // A presigned URL opens the object, and must not end up in a log.
        let is_secret = size.is_none();
        let cause =
            move |error: reqwest::Error| describe(&if is_secret { error.without_url() } else { error });
        let response = request.send().await.map_err(cause)?;
        let (length, unwanted) = match response.status() {
            StatusCode::PARTIAL_CONTENT if is_range(&response, &wanted, size) => {
                (Some(range.end - range.start), 0)
            }
            StatusCode::PARTIAL_CONTENT => {
                return Err("its holder sent another range than was asked for".to_owned());
            }
            StatusCode::OK => (size, wanted.start),
            status => return Err(format!("its holder answered {status}")),
        };
        match response.content_length().zip(length) {
            Some((sent, length)) if sent != length => {
                Err(format!("its holder offered {sent} bytes instead of {length}"))
            }
            _ => Ok((response.bytes_stream().map_err(cause).boxed(), unwanted)),
        }
    }

    /// Only the holder's own word drops a copy, and it gives that in its next sync.
    async fn ask_holder_to_verify(&self, source: &Source) {
        if let Ok(request) = self.call(Method::HEAD, Holder::of(source, &source.url), "") {
            drop(request.header(VERIFY_HEADER, "1").send().await);
        }
    }

    /// One that has a fingerprint is never called without TLS, though its URL says `http` for the sake of older readers.
    fn call(&self, method: Method, holder: Holder<'_>, path: &str) -> Result<RequestBuilder, String> {
        let url = format!("{}{path}", holder.url);
        let request = match holder.fingerprint {
            Some(fingerprint) if self.closes_connections => {
                pinned::client(fingerprint)?.request(method, pinned::url(&url)?)
            }
            Some(fingerprint) => self.pinned.get(fingerprint)?.request(method, pinned::url(&url)?),
            None => self.http(&url)?.request(method, &url),
        };
        Ok(request.bearer_auth(holder.key))
    }

    fn http(&self, url: &str) -> Result<&reqwest::Client, String> {
        self.client(&self.plain_and_tls, url, |builder| builder.read_timeout(SILENCE_TIMEOUT))
    }

    fn http_for_uploads(&self, url: &str) -> Result<&reqwest::Client, String> {
        self.client(&self.for_uploads, url, |builder| builder)
    }

    fn client<'a>(
        &self,
        clients: &'a Clients,
        url: &str,
        adjust: impl Fn(reqwest::ClientBuilder) -> reqwest::ClientBuilder,
    ) -> Result<&'a reqwest::Client, String> {
        let needs_tls = url.starts_with("https:");
        let build = || {
            let builder = adjust(http_builder(needs_tls).no_proxy());
            let most_kept = if self.closes_connections { 0 } else { usize::MAX };
            builder.pool_max_idle_per_host(most_kept).build().map_err(|e| describe(&e))
        };
        clients[usize::from(needs_tls)].get_or_init(build).as_ref().map_err(Clone::clone)
    }
}

#[cfg(feature = "latest")]
fn presigned(source: &Source) -> Option<(&str, u64)> {
    source.presigned.as_ref().map(|presigned| (presigned.url.as_str(), presigned.offset))
}

#[cfg(not(feature = "latest"))]
fn presigned(_: &Source) -> Option<(&str, u64)> {
    None
}

pub struct PartitionRead {
    fetcher: Fetcher,
    source: Source,
    remaining: Range<u64>,
    check: Option<(Sha256, Vec<u8>)>,
    /// The open response, and how many of its bytes come before those that are wanted.
    body: Option<(Chunks, u64)>,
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
            let cause = match self.next_from_holder(locator).await {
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
        if let Some((hasher, expected)) = &mut self.check {
            hasher.update(&chunk);
            if self.remaining.is_empty() && !hasher.finalize_reset().starts_with(expected) {
                return Err(self.damaged().await);
            }
        }
        Ok(Some(chunk))
    }

    async fn next_from_holder(&mut self, locator: &impl Locate) -> Result<Bytes, String> {
        let (mut response, mut unwanted) = match self.body.take() {
            Some(body) => body,
            None => match locator.open(&self.source, self.remaining.clone()).await {
                Some(chunks) => (chunks?, 0),
                None => self.fetcher.open(&self.source, self.remaining.clone()).await?,
            },
        };
        loop {
            let mut chunk = response.try_next().await?.ok_or("its holder sent too few bytes")?;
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

    async fn damaged(&mut self) -> FetchError {
        self.fetcher.ask_holder_to_verify(&self.source).await;
        self.error("its bytes do not match its checksum")
    }

    fn error(&self, cause: &str) -> FetchError {
        FetchError { from: Box::new(self.source.clone()), cause: cause.to_owned() }
    }
}
