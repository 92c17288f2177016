//! Signing in and out.
//!
//! Every form carries a signature of the browser's cookie, which another site can neither read nor make.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use slackwater_model::{Problem, limits};
use slackwater_web::{Address, Entries, SignInPage};

use super::{render, visit::go_to};
use crate::{
    api::extract::{Body, Query},
    app::App,
    auth::{forbidden, unauthorized},
    error::{Error, Result},
    secrets,
};

/// Before signing in it holds a random value that no session has, for the form's token to sign.
const COOKIE: &str = "slackwater_session";

#[derive(Deserialize)]
pub struct Link {
    code: Option<String>,
    next: Option<String>,
    /// A form was posted without a session.
    #[serde(default)]
    undone: bool,
}

pub fn to_sign_in(from: &Address, is_post: bool) -> Response {
    let next = Some(from.to_string()).filter(|next| next != "/").unwrap_or_default();
    go_to(
        &Address::new("/sign-in", "")
            .with("next", next)
            .with("undone", if is_post { "true" } else { "" })
            .to_string(),
    )
}

/// Only a page of this server, so that a link to the sign-in cannot lead elsewhere.
fn own_page(next: Option<&String>) -> &str {
    let is_own = |next: &&String| {
        next.starts_with('/')
            && !next.starts_with("//")
            && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
    };
    next.filter(is_own).map_or("/", String::as_str)
}

pub async fn sign_in_page(
    State(app): State<App>,
    Query(link): Query<Link>,
    headers: HeaderMap,
) -> Result<Response> {
    let next = own_page(link.next.as_ref());
    let undone = link.undone.then(|| unauthorized("Your session had ended, so nothing was changed.").into());
    let Some(code) = link.code else { return form(&app, &headers, next, undone) };
    match app.sign_in_with_code(&code).await? {
        Some(session) => Ok(with_cookie(&app, &session, go_to(next))),
        None if app.session_user(&cookie(&headers).unwrap_or_default()).await?.is_some() => Ok(go_to(next)),
        None => {
            form(&app, &headers, next, Some(unauthorized("This link has been used, or has expired.").into()))
        }
    }
}

pub async fn sign_in(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response> {
    let entries = match read_form(&app, &headers, body, limits::BODY_BYTES).await {
        Ok(entries) => entries,
        Err(error) => return form(&app, &headers, "/", Some(error)),
    };
    let next = own_page(entries.get("next"));
    match app.sign_in(entries.get("token").map_or("", |token| token.trim())).await {
        Ok(session) => Ok(with_cookie(&app, &session, go_to(next))),
        Err(error) => form(&app, &headers, next, Some(error)),
    }
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response> {
    read_form(&app, &headers, body, limits::BODY_BYTES).await?;
    app.sign_out(&cookie(&headers).unwrap_or_default()).await?;
    Ok(with_cookie(&app, &secrets::random_secret("none"), go_to("/sign-in")))
}

fn form(app: &App, headers: &HeaderMap, next: &str, error: Option<Error>) -> Result<Response> {
    let cookie = cookie(headers).unwrap_or_else(|| secrets::random_secret("none"));
    let status = error.as_ref().map_or(StatusCode::OK, Error::status);
    let error = error.map(|error| error.to_string());
    let page =
        render(status, &SignInPage { csrf_token: csrf_token(app, &cookie), next: next.to_owned(), error })?;
    Ok(with_cookie(app, &cookie, page))
}

pub async fn read_form(app: &App, headers: &HeaderMap, body: Body, limit_bytes: usize) -> Result<Entries> {
    let malformed = |error| Problem::new(400, "invalid_form", format!("The body is not a form: {error}."));
    let entries: Entries =
        serde_urlencoded::from_bytes(&body.bytes(limit_bytes).await?).map_err(malformed)?;
    match (cookie(headers), entries.get("csrf_token")) {
        (Some(cookie), Some(sent)) if secrets::are_equal(sent, &csrf_token(app, &cookie)) => Ok(entries),
        _ => Err(forbidden("This form is out of date, or cookies are off. Open it again.").into()),
    }
}

pub fn csrf_token(app: &App, cookie: &str) -> String {
    app.signer.sign(&format!("csrf {cookie}"))
}

pub fn cookie(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE).map(|cookie| cookie.value().to_owned())
}

fn with_cookie(app: &App, value: &str, response: impl IntoResponse) -> Response {
    // Lax, not Strict, so that a link from a chat or an alert opens signed in.
    let cookie = Cookie::build((COOKIE, value)).path("/").http_only(true).same_site(SameSite::Lax);
    ([(header::SET_COOKIE, cookie.secure(app.url.starts_with("https:")).to_string())], response)
        .into_response()
}
