//! Signing in and out.
//!
//! Every form carries a signature of the browser's cookie, which another site can neither read nor make.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use slackwater_model::{Problem, limits};
use slackwater_web::{Address, Entries, FORM_KEY, SignInPage};

use super::{go_to, render};
use crate::{
    app::App,
    auth::{forbidden, unauthorized},
    error::{Error, Result},
    http::{
        body::Body,
        extract::{Query, header_text},
    },
    secrets,
};

/// Before signing in it holds a random value that no session has, for the form's token to sign.
const COOKIE: &str = "slackwater_session";
const ENDED: &str = "Your session had ended, so nothing was changed.";
/// Ample for a token and the address of a form.
const SIGN_IN_BYTES: usize = 1024;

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

/// Whether a form has room beside what signing in adds to it.
pub fn can_carry(headers: &HeaderMap) -> bool {
    length(headers).is_some_and(|length| length + SIGN_IN_BYTES <= limits::STRANGER_BODY_BYTES)
}

fn length(headers: &HeaderMap) -> Option<usize> {
    header_text(headers, header::CONTENT_LENGTH.as_str())?.parse().ok()
}

/// The answer to a post without a session. The sign-in takes the `entries` of a form along.
pub fn after_it_ended(
    app: &App,
    headers: &HeaderMap,
    here: &Address,
    entries: Option<Entries>,
) -> Result<Response> {
    let advice = match &entries {
        Some(_) => "Sign in, and the form comes back as you left it.",
        None if length(headers).is_some() && !can_carry(headers) => {
            "The form is too large to take along. Sign in in another tab, then go back or reload in this one."
        }
        None => return Ok(to_sign_in(here, true)),
    };
    let error = unauthorized(&format!("{ENDED} {advice}")).into();
    form(app, headers, &here.to_string(), Some(error), entries.unwrap_or_default())
}

/// Only a page of this server, so that a link to the sign-in cannot lead elsewhere.
pub(super) fn own_page(next: Option<&String>) -> &str {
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
    let undone = link.undone.then(|| unauthorized(ENDED).into());
    let Some(code) = link.code else { return form(&app, &headers, next, undone, Entries::new()) };
    match app.sign_in_with_code(&code).await? {
        Some(session) => Ok(with_cookie(&app, &session, go_to(next))),
        None if app.session_user(&cookie(&headers).unwrap_or_default()).await?.is_some() => Ok(go_to(next)),
        None => form(
            &app,
            &headers,
            next,
            Some(unauthorized("This link has been used, or has expired.").into()),
            Entries::new(),
        ),
    }
}

pub async fn sign_in(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response> {
    let entries = read_form(body, limits::BODY_BYTES).await?;
    let next = own_page(entries.get("next")).to_owned();
    let session = match check_origin(&app, &headers, &entries) {
        Ok(()) => match entries.get("token").map_or("", |token| token.trim()) {
            "" => signed_in_elsewhere(&app, &headers).await,
            token => app.sign_in(token).await,
        },
        Err(error) => Err(error),
    };
    match session {
        // The browser posts it all again. Signed for another session, the form is then only shown.
        Ok(session) if entries.contains_key(FORM_KEY) => {
            Ok(with_cookie(&app, &session, Redirect::temporary(&next)))
        }
        Ok(session) => Ok(with_cookie(&app, &session, go_to(&next))),
        Err(error) => form(&app, &headers, &next, Some(error), entries),
    }
}

/// Single sign-on leaves this site, so a form that is carried waits while another tab does that.
async fn signed_in_elsewhere(app: &App, headers: &HeaderMap) -> Result<String> {
    let session = cookie(headers).unwrap_or_default();
    app.session_user(&session).await?.ok_or_else(|| unauthorized("You have not signed in yet."))?;
    Ok(session)
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response> {
    let entries = read_form(body, limits::BODY_BYTES).await?;
    let session = cookie(&headers).unwrap_or_default();
    if app.session_user(&session).await?.is_none() {
        return Ok(go_to("/sign-in"));
    }
    check_origin(&app, &headers, &entries)?;
    app.sign_out(&session).await?;
    Ok(with_cookie(&app, &secrets::random_secret("none"), go_to("/sign-in")))
}

/// Another tab may have changed the cookie since the page was opened, and then the browser's word is enough.
fn check_origin(app: &App, headers: &HeaderMap, entries: &Entries) -> Result<()> {
    match cookie(headers) {
        None => {
            Err(forbidden("The browser has sent no cookie. Allow cookies for this site, and try again.")
                .into())
        }
        Some(_) if is_signed(app, headers, entries) || is_same_origin(headers) == Some(true) => Ok(()),
        Some(_) => Err(forbidden("You have signed in or out since this page was opened. Try again.").into()),
    }
}

/// Browsers only say so to localhost, and over HTTPS.
pub fn is_same_origin(headers: &HeaderMap) -> Option<bool> {
    header_text(headers, "sec-fetch-site").map(|site| site == "same-origin")
}

pub fn is_signed(app: &App, headers: &HeaderMap, entries: &Entries) -> bool {
    let pair = cookie(headers).zip(entries.get("csrf_token"));
    pair.is_some_and(|(cookie, sent)| secrets::are_equal(sent, &csrf_token(app, &cookie)))
}

pub(super) fn form(
    app: &App,
    headers: &HeaderMap,
    next: &str,
    error: Option<Error>,
    mut carried: Entries,
) -> Result<Response> {
    let cookie = cookie(headers).unwrap_or_else(|| secrets::random_secret("none"));
    let status = error.as_ref().map_or(StatusCode::OK, Error::status);
    let error = error.map(|error| error.to_string());
    carried.retain(|name, _| !["csrf_token", "next", "token"].contains(&name.as_str()));
    let then = if carried.is_empty() { next } else { "" };
    let sign_on = app.sign_on.as_ref().map(|_| Address::new("/sign-on", "").with("next", then).to_string());
    let page =
        SignInPage { csrf_token: csrf_token(app, &cookie), next: next.to_owned(), error, carried, sign_on };
    Ok(with_cookie(app, &cookie, render(status, &page)?))
}

pub async fn read_form(body: Body, limit_bytes: usize) -> Result<Entries> {
    let malformed = |error| Problem::new(400, "invalid_form", format!("The body is not a form: {error}."));
    let bytes = body.bytes(limit_bytes).await?;
    if bytes.iter().filter(|byte| **byte == b'&').count() >= limits::FORM_FIELDS {
        return Err(Problem::new(
            400,
            "invalid_form",
            format!("A form has at most {} fields.", limits::FORM_FIELDS),
        )
        .into());
    }
    Ok(serde_urlencoded::from_bytes(&bytes).map_err(malformed)?)
}

pub fn csrf_token(app: &App, cookie: &str) -> String {
    app.signer.sign(&format!("csrf {cookie}"))
}

pub fn cookie(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE).map(|cookie| cookie.value().to_owned())
}

/// The cookie, unless it is the one that a browser has before it signs in.
pub fn session_cookie(headers: &HeaderMap) -> Option<String> {
    cookie(headers).filter(|cookie| !cookie.starts_with("none_"))
}

pub(super) fn with_cookie(app: &App, value: &str, response: impl IntoResponse) -> Response {
    // Lax, not Strict, so that a link from a chat or an alert opens signed in.
    let cookie = Cookie::build((COOKIE, value)).path("/").http_only(true).same_site(SameSite::Lax);
    ([(header::SET_COOKIE, cookie.secure(app.url.starts_with("https:")).to_string())], response)
        .into_response()
}
