//! Extractors whose refusals are problem documents.

use std::{str::FromStr, time::Duration};

use axum::{
    body::HttpBody,
    extract::{FromRequest, FromRequestParts, Request},
    http::{HeaderMap, header, request::Parts},
};
use futures_util::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use slackwater_model::{Problem, limits};
use slackwater_store::Listing;
use tokio::time::{Instant, timeout_at};
use url::form_urlencoded;
use utoipa::IntoParams;

use crate::{
    app::App,
    auth::{Caller, User, forbidden, unauthorized},
    error::{Error, Result},
};

/// Parsing more than this would hold up the thread's other requests.
const PARSE_IN_PLACE_BYTES: usize = 256 << 10;

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let credentials = header_text(&parts.headers, header::AUTHORIZATION.as_str());
        match credentials.as_deref().and_then(|credentials| credentials.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                app.authenticate(token.trim()).await
            }
            _ => Err(unauthorized("Send a token as `Authorization: Bearer TOKEN`.").into()),
        }
    }
}

impl FromRequestParts<App> for User {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::User(user) => Ok(user),
            Caller::Executor(_) => {
                Err(forbidden("An executor's own token is only good for the executor protocol.").into())
            }
        }
    }
}

pub fn header_text(headers: &HeaderMap, name: &str) -> Option<String> {
    headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

/// A path whose parameters are malformed names nothing, so it is a 404.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Error;

    #[expect(clippy::disallowed_types, reason = "this is the wrapper")]
    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        match axum::extract::Path::<T>::from_request_parts(parts, app).await {
            Ok(path) if !parts.uri.path().contains("%00") => Ok(Self(path.0)),
            _ => Err(Problem::new(
                404,
                "not_found",
                "A name or id in the path is malformed, so it names nothing.",
            )
            .into()),
        }
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        parse_query(parts, &[]).map(Self)
    }
}

/// A list's query. The filter gets all but the paging, so that it can refuse a misspelt name.
pub struct Filtered<Filter>(pub Filter, pub Paging);

impl<Filter: DeserializeOwned> FromRequestParts<App> for Filtered<Filter> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        Ok(Self(parse_query(parts, &["limit", "cursor"])?, parse_query(parts, &[])?))
    }
}

pub fn refuse_nul(query: &str) -> Result<()> {
    match form_urlencoded::parse(query.as_bytes()).find(|(_, value)| value.contains('\0')) {
        Some((name, _)) => Err(Problem::invalid_field(name, "must not contain a NUL character").into()),
        None => Ok(()),
    }
}

fn parse_query<T: DeserializeOwned>(parts: &Parts, without: &[&str]) -> Result<T> {
    let query = parts.uri.query().unwrap_or_default();
    refuse_nul(query)?;
    let pairs = form_urlencoded::parse(query.as_bytes());
    let kept = pairs.filter(|(name, _)| !without.contains(&name.as_ref()));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish();
    let parsed = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(
        form_urlencoded::parse(query.as_bytes()),
    ));
    parsed.map_err(|error| invalid(error.path(), &error.inner().to_string(), "query").into())
}

fn invalid(path: &serde_path_to_error::Path, message: &str, root: &str) -> Problem {
    let path = path.iter().next().map(|_| path.to_string());
    match message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next()) {
        Some(field) => Problem::invalid_field(
            path.map_or(field.to_owned(), |path| format!("{path}.{field}")),
            "is required",
        ),
        None => Problem::invalid_field(path.unwrap_or(root.to_owned()), message),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// How many items to list; 100 if left out.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

impl Paging {
    pub fn listing<Key: FromStr>(self, group: Option<String>) -> Result<Listing<Key>> {
        let limit = self.limit.unwrap_or(limits::DEFAULT_PAGE);
        if !(1..=limits::PAGE).contains(&limit) {
            return Err(Problem::invalid_field(
                "limit",
                format!("must be a whole number from 1 to {}", limits::PAGE),
            )
            .into());
        }
        let malformed = || Problem::invalid_field("cursor", "must be a `next_cursor` that this list gave");
        let after = self.cursor.map(|cursor| cursor.parse().map_err(|_| malformed())).transpose()?;
        Ok(Listing { groups: group.map(|group| vec![group]), after, limit })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DryRun {
    /// Answer as if it were done, and change nothing.
    #[serde(default)]
    pub dry_run: bool,
}

/// A request's body, not yet read, so that a caller can be refused first.
pub struct Body(pub axum::body::Body);

impl FromRequest<App> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, _: &App) -> Result<Self> {
        Ok(Self(request.into_body()))
    }
}

impl Body {
    /// Reads it as JSON whatever its `Content-Type`, which `curl -d` gets wrong. No body counts as `{}`.
    pub async fn json<T: DeserializeOwned + Send + 'static>(self, limit_bytes: usize) -> Result<T> {
        let bytes = self.bytes(limit_bytes).await?;
        if bytes.len() <= PARSE_IN_PLACE_BYTES {
            return parse_json(&bytes);
        }
        tokio::task::spawn_blocking(move || parse_json(&bytes)).await.map_err(Error::bug)?
    }

    pub async fn bytes(self, limit_bytes: usize) -> Result<Vec<u8>> {
        let too_large =
            || Problem::new(413, "body_too_large", format!("The body must be at most {limit_bytes} bytes."));
        let silent = |_| Problem::new(408, "body_timeout", "The body came too slowly.");
        let broken = |error| Problem::new(400, "broken_body", format!("The body broke off: {error}"));
        if self.0.size_hint().lower() > limit_bytes as u64 {
            return Err(too_large().into());
        }
        let (mut chunks, mut bytes) = (self.0.into_data_stream(), Vec::new());
        let first_deadline = Instant::now() + limits::BODY_TIME.to_std();
        let deadline = |bytes: usize| {
            first_deadline + Duration::from_secs((bytes / limits::BODY_BYTES_PER_SECOND) as u64)
        };
        while let Some(chunk) = timeout_at(deadline(bytes.len()), chunks.next()).await.map_err(silent)? {
            bytes.extend_from_slice(&chunk.map_err(broken)?);
            if bytes.len() > limit_bytes {
                return Err(too_large().into());
            }
        }
        Ok(bytes)
    }
}

fn parse_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let not_json = |why: &dyn std::fmt::Display| {
        Problem::new(400, "invalid_json", format!("The body is not JSON: {why}."))
    };
    if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]) {
        return Err(not_json(&"it is in UTF-16, and must be saved as UTF-8").into());
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count() + 1;
        not_json(&format!("line {line} is not UTF-8, and the body must be saved as UTF-8"))
    })?;
    let text = if text.trim().is_empty() { "{}" } else { text };

    // Tracking the path is slow, so it is only done to describe a failure.
    serde_json::from_str(text).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text));
        match tracked.err().filter(|_| error.is_data()) {
            Some(tracked) => invalid(tracked.path(), &error.to_string(), "body").into(),
            None => not_json(&error).into(),
        }
    })
}
