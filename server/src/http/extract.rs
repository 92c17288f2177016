//! Extractors whose refusals are problem documents.

use std::str::FromStr;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request::Parts},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use slackwater_model::{Problem, limits};
use slackwater_store::Listing;
use url::form_urlencoded;
use utoipa::IntoParams;

use crate::{
    app::App,
    auth::{Caller, User, forbidden, unauthorized},
    error::{Error, Result},
    use_cases::RangeRequest,
};

impl FromRequestParts<App> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        if let Some(admitted) = parts.extensions.remove::<Result<Self>>() {
            return admitted;
        }
        let token = bearer_token(&parts.headers)
            .ok_or_else(|| unauthorized("Send a token as `Authorization: Bearer TOKEN`."))?;
        // Boxed, or every parked sync would have room for a query.
        Box::pin(app.authenticate(&token)).await
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Option<String> {
    let credentials = header_text(headers, header::AUTHORIZATION.as_str())?;
    let (scheme, token) = credentials.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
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

pub fn range_request(headers: &HeaderMap) -> RangeRequest {
    RangeRequest { range: header_text(headers, "range"), if_range: header_text(headers, "if-range") }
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

/// For a word in a query. Serde alone would keep a misspelt one as that of a newer Slackwater.
pub fn known_word<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> std::result::Result<Option<T>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(serde::de::Error::custom)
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

pub(super) fn invalid(path: &serde_path_to_error::Path, message: &str, root: &str) -> Problem {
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

/// For routes that ignore the parameters that they do not know.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Foresee {
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    pub dry_run: bool,
}
