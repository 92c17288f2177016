//! Signing in and out.
//!
//! Every form carries a signature of the browser's cookie, which another site can neither read nor make.

use axum::{
    extract::{FromRequestParts, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use serde::Deserialize;
use slackwater_model::limits;
use slackwater_web::SignIn;

use super::render;
use crate::{
    api::extract::{Body, Query},
    app::App,
    auth::{User, forbidden},
    error::Result,
    secrets,
};

/// Before signing in it holds a random value that no session has, for the form's token to sign.
const COOKIE: &str = "slackwater_session";

pub struct SignedIn {
    pub user: User,
    pub csrf_token: String,
}

impl FromRequestParts<App> for SignedIn {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> std::result::Result<Self, Response> {
        let to_sign_in = || Redirect::to("/sign-in").into_response();
        let session = session_cookie(&parts.headers).ok_or_else(to_sign_in)?;
        let user =
            app.session_user(&session).await.map_err(IntoResponse::into_response)?.ok_or_else(to_sign_in)?;
        Ok(Self { user, csrf_token: csrf_token(app, &session) })
    }
}

#[derive(Deserialize)]
pub struct Link {
    code: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    csrf_token: String,
    token: String,
}

pub async fn sign_in_page(
    State(app): State<App>,
    Query(link): Query<Link>,
    headers: HeaderMap,
) -> Result<Response> {
    let Some(code) = link.code else { return form(&app, &headers, StatusCode::OK, None) };
    match app.sign_in_with_code(&code).await? {
        Some(session) => Ok(with_cookie(&app, &session, Redirect::to("/"))),
        None if app.session_user(&session_cookie(&headers).unwrap_or_default()).await?.is_some() => {
            Ok(Redirect::to("/").into_response())
        }
        None => form(
            &app,
            &headers,
            StatusCode::UNAUTHORIZED,
            Some("This link has been used, or has expired.".to_owned()),
        ),
    }
}

pub async fn sign_in(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response> {
    let attempt = async { app.sign_in(read_form(&app, &headers, body).await?.token.trim()).await };
    match attempt.await {
        Ok(session) => Ok(with_cookie(&app, &session, Redirect::to("/"))),
        Err(error) => form(&app, &headers, error.status(), Some(error.to_string())),
    }
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap, body: Body) -> Result<Response> {
    read_form(&app, &headers, body).await?;
    app.sign_out(&session_cookie(&headers).unwrap_or_default()).await?;
    Ok(with_cookie(&app, &secrets::random_secret("none"), Redirect::to("/sign-in")))
}

fn form(app: &App, headers: &HeaderMap, status: StatusCode, error: Option<String>) -> Result<Response> {
    let cookie = session_cookie(headers).unwrap_or_else(|| secrets::random_secret("none"));
    let page = render(status, &SignIn { csrf_token: csrf_token(app, &cookie), error })?;
    Ok(with_cookie(app, &cookie, page))
}

async fn read_form(app: &App, headers: &HeaderMap, body: Body) -> Result<Form> {
    let form: Form = serde_urlencoded::from_bytes(&body.bytes(limits::BODY_BYTES).await?).unwrap_or_default();
    match session_cookie(headers) {
        Some(cookie) if secrets::are_equal(&form.csrf_token, &csrf_token(app, &cookie)) => Ok(form),
        _ => Err(forbidden("This form is out of date, or cookies are off. Try again.").into()),
    }
}

fn csrf_token(app: &App, cookie: &str) -> String {
    app.signer.sign(&format!("csrf {cookie}"))
}

fn session_cookie(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE).map(|cookie| cookie.value().to_owned())
}

fn with_cookie(app: &App, value: &str, response: impl IntoResponse) -> Response {
    // Lax, not Strict, so that a link from a chat or an alert opens signed in.
    let cookie = Cookie::build((COOKIE, value)).path("/").http_only(true).same_site(SameSite::Lax);
    ([(header::SET_COOKIE, cookie.secure(app.is_served_over_tls).to_string())], response).into_response()
}
