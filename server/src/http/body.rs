//! Reading a request's body, within limits on its size, its pace and the memory that it takes once parsed.

use std::sync::{Arc, Mutex, PoisonError};

use axum::{
    body::HttpBody,
    extract::{FromRequest, Request},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::Value;
use slackwater_model::{Duration, PackedJob, Problem, TreeSize, limits};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout, timeout_at},
};

use super::extract::invalid;
use crate::{
    app::App,
    error::{Error, Result},
};

/// Parsing more than this would hold up the thread's other requests.
const PARSE_IN_PLACE_BYTES: usize = 64 << 10;
/// Every usual request fits in this, and so is served even while others have used up the budget.
const FREE_BYTES: usize = 64 << 10;

/// What the bodies of all requests on one server may take.
#[derive(Clone)]
pub struct Budgets {
    memory: Arc<Semaphore>,
    syncs: Arc<Semaphore>,
    large_bodies: Arc<Semaphore>,
}

impl Budgets {
    pub fn new(large_bodies: Arc<Semaphore>) -> Self {
        let [memory, syncs] = [limits::BODIES_MEMORY_BYTES, limits::SYNCS_BYTES_AT_ONCE]
            .map(|bytes| Arc::new(Semaphore::new(bytes)));
        Self { memory, syncs, large_bodies }
    }

    pub fn charges(&self, is_executors: bool) -> Charges {
        Charges { budgets: self.clone(), is_executors, taken: Arc::default() }
    }
}

/// What one request has taken from the budgets.
#[derive(Clone)]
pub struct Charges {
    budgets: Budgets,
    is_executors: bool,
    taken: Arc<Mutex<Vec<OwnedSemaphorePermit>>>,
}

impl Charges {
    fn keep(&self, permit: Option<OwnedSemaphorePermit>) {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner).extend(permit);
    }

    fn take_memory(&self, bytes: usize) -> Result<()> {
        if bytes > FREE_BYTES {
            let full = |_| {
                Error::overloaded(
                    "The bodies of other requests take all the memory that the server gives them.",
                )
            };
            self.keep(Some(self.budgets.memory.clone().try_acquire_many_owned(bytes as u32).map_err(full)?));
        }
        Ok(())
    }

    /// For a body that has just grown past the sizes in `passed`, and is at most `most_bytes`. Each takes all
    /// that it may need at once, so that two never wait for each other.
    async fn grow(&self, passed: std::ops::Range<usize>, most_bytes: usize, has_length: bool) -> Result<()> {
        let Budgets { syncs, large_bodies, .. } = &self.budgets;
        if self.is_executors && passed.contains(&FREE_BYTES) {
            self.keep(syncs.clone().acquire_many_owned(most_bytes as u32).await.ok());
        } else if !self.is_executors {
            if passed.contains(&FREE_BYTES) {
                self.take_memory(most_bytes.min(limits::BODY_BYTES))?;
            }
            // With a length, it was admitted as a large one.
            if passed.contains(&limits::BODY_BYTES) && !has_length {
                self.keep(large_bodies.clone().acquire_owned().await.ok());
            }
        }
        Ok(())
    }
}

/// A request's body, not yet read, so that a caller can be refused first.
pub struct Body {
    body: axum::body::Body,
    charges: Charges,
}

impl FromRequest<App> for Body {
    type Rejection = Error;

    async fn from_request(mut request: Request, _: &App) -> Result<Self> {
        let charges =
            request.extensions_mut().remove().ok_or_else(|| Error::bug("a request was not admitted"))?;
        Ok(Self { body: request.into_body(), charges })
    }
}

impl Body {
    /// As a tree, for a [`Document`](slackwater_model::Document).
    pub async fn tree(self) -> Result<Value> {
        self.parse(limits::BODY_BYTES, |text, size| Ok(size.parse(text).map_err(refusal)?)).await
    }

    /// Null if there is none.
    pub async fn optional_tree(self) -> Result<Value> {
        let parse = |text: &str, size: &mut TreeSize| match text.trim() {
            "" => Ok(Value::Null),
            text => Ok(size.parse(text).map_err(refusal)?),
        };
        self.parse(limits::BODY_BYTES, parse).await
    }

    pub async fn job(self, wants_fingerprints: bool) -> Result<PackedJob> {
        self.parse(limits::LARGE_BODY_BYTES, move |text, size| read_job(text, size, wants_fingerprints)).await
    }

    /// Straight into a type, whose own lists must be bounded.
    pub async fn typed<T: DeserializeOwned + Send + 'static>(self, limit_bytes: usize) -> Result<T> {
        self.parse(limit_bytes, |text, _| parse_typed(text)).await
    }

    /// The same, with a copy of its text if that is at most `kept_bytes` long.
    pub async fn typed_and_text<T: DeserializeOwned + Send + 'static>(
        self,
        limit_bytes: usize,
        kept_bytes: usize,
    ) -> Result<(T, Option<String>)> {
        let parse = move |text: &str, _: &mut TreeSize| {
            Ok((parse_typed(text)?, (text.len() <= kept_bytes).then(|| text.to_owned())))
        };
        self.parse(limit_bytes, parse).await
    }

    pub async fn bytes(self, limit_bytes: usize) -> Result<Vec<u8>> {
        read(self.body, limit_bytes, limits::BODY_TIME, Some(&self.charges)).await
    }

    pub fn length(&self) -> Option<u64> {
        self.body.size_hint().exact()
    }

    /// For one that is passed on as it comes, however long that takes, as long as it does not stall.
    pub fn chunks(self) -> impl Stream<Item = Result<Bytes>> + Send + 'static {
        stream::try_unfold(self.body.into_data_stream(), |mut body| async {
            let chunk = timeout(limits::STALL_TIME.to_std(), body.next()).await.map_err(silent)?;
            Ok(chunk.transpose().map_err(broken)?.map(|chunk| (chunk, body)))
        })
    }

    /// Reads it as JSON whatever its `Content-Type`, which `curl -d` gets wrong. No body counts as `{}`.
    async fn parse<T: Send + 'static>(
        self,
        limit_bytes: usize,
        parse: impl FnOnce(&str, &mut TreeSize) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        /// A tree is only charged for once it is there, so few are made at a time.
        static PARSERS: Semaphore = Semaphore::const_new(2);

        let (charges, bytes) = (self.charges.clone(), self.bytes(limit_bytes).await?);
        let (is_small, is_executors) = (bytes.len() <= PARSE_IN_PLACE_BYTES, charges.is_executors);
        let parse = move || {
            let mut size = TreeSize::of_body();
            let parsed = parse(json_text(&bytes)?, &mut size)?;
            charges.take_memory(size.memory_bytes()).map(|()| parsed)
        };
        if is_small {
            return parse();
        }
        let turn = if is_executors { None } else { PARSERS.acquire().await.ok() };
        tokio::task::spawn_blocking(move || (parse(), turn).0).await.map_err(Error::bug)?
    }
}

fn silent(_: tokio::time::error::Elapsed) -> Problem {
    Problem::new(408, "body_timeout", "The body came too slowly.")
}

fn broken(error: axum::Error) -> Problem {
    Problem::new(400, "broken_body", format!("The body broke off: {error}"))
}

pub async fn read(
    body: axum::body::Body,
    limit_bytes: usize,
    time: Duration,
    charges: Option<&Charges>,
) -> Result<Vec<u8>> {
    let too_large =
        || Problem::new(413, "body_too_large", format!("The body must be at most {limit_bytes} bytes."));
    if body.size_hint().lower() > limit_bytes as u64 {
        return Err(too_large().into());
    }
    let length = body.size_hint().exact().map(|length| length as usize);
    let (mut chunks, mut bytes, mut deadline) =
        (body.into_data_stream(), Vec::new(), Instant::now() + time.to_std());
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(silent)? {
        let (chunk, arrived_at) = (chunk.map_err(broken)?, Instant::now());
        let passed = bytes.len()..bytes.len() + chunk.len();
        if passed.end > limit_bytes {
            return Err(too_large().into());
        }
        if let Some(charges) = charges {
            charges.grow(passed.clone(), length.unwrap_or(limit_bytes), length.is_some()).await?;
        }
        if passed.contains(&FREE_BYTES) {
            bytes.reserve_exact(length.unwrap_or(0).saturating_sub(bytes.len()));
        }
        bytes.extend_from_slice(&chunk);
        // Time that was earned by a quick start cannot be spent on a long silence.
        let earned =
            std::time::Duration::from_secs_f64(chunk.len() as f64 / limits::BODY_BYTES_PER_SECOND as f64);
        deadline = (deadline + earned + arrived_at.elapsed()).min(Instant::now() + time.to_std());
    }
    Ok(bytes)
}

pub fn read_job(text: &str, size: &mut TreeSize, wants_fingerprints: bool) -> Result<PackedJob> {
    Ok(PackedJob::read(text, size, wants_fingerprints).map_err(refusal)??)
}

fn not_json(why: impl std::fmt::Display) -> Problem {
    Problem::new(400, "invalid_json", format!("The body is not JSON: {why}."))
}

fn refusal(error: serde_json::Error) -> Problem {
    if error.is_data() { Problem::invalid_field("body", error.to_string()) } else { not_json(error) }
}

fn json_text(bytes: &[u8]) -> Result<&str> {
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]) {
        return Err(not_json("it is in UTF-16, and must be saved as UTF-8").into());
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count() + 1;
        not_json(format!("line {line} is not UTF-8, and the body must be saved as UTF-8"))
    })?;
    Ok(if text.trim().is_empty() { "{}" } else { text })
}

/// Tracking the path is slow, so it is only done to describe a failure.
fn parse_typed<T: DeserializeOwned>(text: &str) -> Result<T> {
    let error = match serde_json::from_str(text) {
        Ok(parsed) => return Ok(parsed),
        Err(error) if !error.is_data() => return Err(not_json(error).into()),
        // It may quote a string of any length.
        Err(error) => slackwater_model::text::clean_head(&error.to_string(), limits::ERROR_BYTES),
    };
    let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
    Err(tracked
        .err()
        .map_or_else(|| not_json(&error), |tracked| invalid(tracked.path(), &error, "body"))
        .into())
}
