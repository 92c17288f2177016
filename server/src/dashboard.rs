//! The dashboard's routes. Its pages are in `slackwater-web`, and its data comes from the use cases.
//!
//! An action has one handler: a GET shows its dialog, and a POST to the same address carries it out.

mod checks;
mod datasets;
mod events;
mod executors;
mod groups;
mod job_form;
mod jobs;
mod post;
mod session;
mod sign_on;
mod tokens;
mod usage;
mod visit;
mod webhooks;

use askama::Template;
use axum::{
    Router,
    extract::{Request, State},
    handler::Handler,
    http::{HeaderName, Method, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{self, MethodRouter, get},
};
pub use session::{can_carry, session_cookie};
use slackwater_model::Problem;
use slackwater_web::{ASSETS, ErrorPage, without_direction_overrides};

use crate::{
    app::App,
    error::{Error, Result},
    http::extract::{Path, header_text},
};

const PAGE_HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
];

pub fn routes() -> Router<App> {
    Router::new()
        .merge(groups::routes())
        .merge(executors::routes())
        .merge(jobs::routes())
        .merge(job_form::routes())
        .merge(datasets::routes())
        .merge(events::routes())
        .merge(checks::routes())
        .merge(tokens::routes())
        .merge(usage::routes())
        .merge(webhooks::routes())
        .merge(sign_on::routes())
        .route("/sign-in", get(session::sign_in_page).post(session::sign_in))
        .route("/sign-out", routing::post(session::sign_out))
        .route("/assets/{name}", get(asset))
}

/// Outside the API, a browser gets a problem as a page.
pub async fn show_problems(request: Request, next: Next) -> Response {
    let wants_page = !request.uri().path().starts_with("/api/")
        && header_text(request.headers(), "accept").is_some_and(|accepted| accepted.contains("text/html"));
    let is_post = request.method() == Method::POST;
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Problem>().filter(|_| wants_page) {
        Some(problem) => render(response.status(), &ErrorPage { problem, is_post }).unwrap_or(response),
        None => response,
    }
}

fn action<H: Handler<T, App>, T: 'static>(handler: H) -> MethodRouter<App> {
    get(handler.clone())
        .post(async |State(app): State<App>, request: Request| post::take(app, request, handler).await)
}

/// For a form, whose values must come back exactly as they are.
fn render(status: StatusCode, page: &impl Template) -> Result<Response> {
    Ok((status, PAGE_HEADERS, Html(page.render().map_err(Error::bug)?)).into_response())
}

fn show(page: &impl Template) -> Result<Response> {
    Ok((PAGE_HEADERS, Html(without_direction_overrides(&page.render().map_err(Error::bug)?))).into_response())
}

/// `name` is a user's text, so only its letters, digits and dots get into the header.
fn attachment(name: &str, content: impl IntoResponse) -> Response {
    let words =
        name.split(|it: char| !it.is_alphanumeric() && !"._".contains(it)).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-");
    let name = name.trim_start_matches(['.', '-']);
    let encoded = String::from_iter(url::form_urlencoded::byte_serialize(name.as_bytes()));
    let plain = name.replace(|it: char| !it.is_ascii(), "_");
    let disposition = format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{encoded}");
    ([(header::CONTENT_DISPOSITION, disposition)], content).into_response()
}

fn go_to(address: &str) -> Response {
    Redirect::to(address).into_response()
}

async fn asset(Path(name): Path<String>) -> Result<Response> {
    let asset =
        ASSETS.iter().find(|asset| asset.name == name).ok_or_else(|| Problem::not_found("asset", &name))?;
    Ok(([(header::CONTENT_TYPE, asset.content_type), (header::CACHE_CONTROL, "no-cache")], asset.text)
        .into_response())
}
