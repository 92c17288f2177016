//! The way to the provider and back, and granting a token to `slackwater login`.
//!
//! Nothing is stored meanwhile. The state is signed together with the browser's cookie, and the nonce and the verifier
//! follow from both, so any replica can finish what another began.

use axum::{
    Router,
    extract::{Request, State},
    handler::Handler,
    http::HeaderMap,
    response::Response,
    routing::get,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};
use slackwater_cli::login_code;
use slackwater_model::{Checksum, Duration, Problem, Time, limits, text::clean_head};
use slackwater_web::{Dialog, Entries, LoginDonePage};

use super::{
    go_to, post,
    session::{self, own_page, with_cookie},
    show,
    visit::Visit,
};
use crate::{
    app::App,
    auth::unauthorized,
    error::{Error, Result},
    http::extract::{Path, Query},
    secrets,
    sign_on::{Flow, SignOn},
};

const RETURN: &str = "/sign-on/return";
/// Enough to find a second factor.
const PATIENCE: Duration = Duration::from_mins(30);

pub(super) fn routes() -> Router<App> {
    // Before a session is asked for, so that the command line learns at once if it would wait in vain.
    let ask = async |State(app): State<App>, request: Request| {
        provider(&app)?;
        Ok::<_, Error>(login.call(request, app).await)
    };
    let grant = async |State(app): State<App>, request: Request| post::take(app, request, login).await;
    Router::new()
        .route("/sign-on", get(leave))
        .route(RETURN, get(come_back))
        .route("/login/{hash}", get(ask).post(grant))
        .route("/logged-in", get(async |visit: Visit| show(&LoginDonePage { frame: visit.frame })))
}

#[derive(Serialize, Deserialize)]
struct Intent {
    next: String,
    until: Time,
    salt: u64,
}

#[derive(Deserialize)]
struct Leaving {
    next: Option<String>,
}

#[derive(Deserialize)]
struct Returning {
    #[serde(default)]
    state: String,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

fn provider(app: &App) -> Result<&SignOn> {
    let none =
        || Problem::new(404, "no_sign_on", "This server has no single sign-on. Ask its admin for a token.");
    Ok(app.sign_on.as_ref().ok_or_else(none)?)
}

fn flow(app: &App, cookie: &str, intent: &str) -> Flow {
    let derive = |what: &str| app.signer.sign(&format!("sign-on {what} {intent} {cookie}"));
    Flow {
        return_to: format!("{}{RETURN}", app.url.trim_end_matches('/')),
        state: format!("{intent}.{}", derive("state")),
        nonce: derive("nonce"),
        verifier: derive("verifier"),
    }
}

async fn leave(
    State(app): State<App>,
    Query(Leaving { next }): Query<Leaving>,
    headers: HeaderMap,
) -> Result<Response> {
    let cookie = session::cookie(&headers).unwrap_or_else(|| secrets::random_secret("none"));
    let next = own_page(next.as_ref()).to_owned();
    let intent = Intent { next, until: app.store.now().await? + PATIENCE, salt: rand::random() };
    let signed = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&intent).map_err(Error::bug)?);
    match provider(&app)?.begin(flow(&app, &cookie, &signed)).await {
        Ok(address) => Ok(with_cookie(&app, &cookie, go_to(&address))),
        Err(problem) => session::form(&app, &headers, &intent.next, Some(problem.into()), Entries::new()),
    }
}

async fn come_back(
    State(app): State<App>,
    Query(answer): Query<Returning>,
    headers: HeaderMap,
) -> Result<Response> {
    let (sign_on, cookie, now) = (provider(&app)?, session::cookie(&headers), app.store.now().await?);
    let signed = answer.state.split('.').next().unwrap_or_default();
    let flow = cookie
        .as_ref()
        .map(|cookie| flow(&app, cookie, signed))
        .filter(|it| secrets::are_equal(&it.state, &answer.state));
    let intent = BASE64_URL_SAFE_NO_PAD
        .decode(signed)
        .ok()
        .and_then(|json| serde_json::from_slice::<Intent>(&json).ok());
    let next = own_page(intent.as_ref().map(|intent| &intent.next));
    let person =
        match (flow.filter(|_| intent.as_ref().is_some_and(|intent| now < intent.until)), answer.code) {
            (Some(flow), Some(code)) => sign_on.finish(flow, code).await,
            (Some(_), None) => {
                let why = answer.error_description.or(answer.error).unwrap_or_default();
                Err(unauthorized(&format!(
                    "The provider has refused: {}",
                    clean_head(&why, limits::ERROR_BYTES)
                )))
            }
            // Another tab has been quicker, or this one has gone Back.
            (None, _) if app.session_user(&cookie.unwrap_or_default()).await?.is_some() => {
                return Ok(go_to(next));
            }
            (None, _) => Err(unauthorized(&format!(
                "This sign-on was not begun in this browser at {}, or has taken too long. Try again.",
                app.url
            ))),
        };
    app.dispatch.metrics().note_sign_on(person.is_ok());
    match person {
        Ok(person) => Ok(with_cookie(&app, &app.sign_in_person(person).await?, go_to(next))),
        Err(problem) => {
            tracing::info!(why = ?problem.detail, "a sign-on was refused");
            session::form(&app, &headers, next, Some(problem.into()), Entries::new())
        }
    }
}

async fn login(Path(hash): Path<Checksum>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let dialog = Dialog::login(frame, &login_code(hash), app.login_ttl(user)?);
    visit.ask(dialog, async |_| app.grant_login(user, &hash.0).await.map(|()| go_to("/logged-in"))).await
}
