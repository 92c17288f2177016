//! All routes in one, and what every request passes on its way to them.

mod admission;
mod monitoring;

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method, Uri, header},
    response::IntoResponse,
};
use slackwater_model::Problem;
use tower_http::{catch_panic::CatchPanicLayer, set_header::SetResponseHeaderLayer, trace::TraceLayer};
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::{api, app::App, dashboard, error::Error};

pub fn router(app: App) -> Router {
    let (api, document) = api::routes_and_document();
    // By default the page asks a public service to validate the document.
    let docs = SwaggerUi::new("/docs")
        .url("/openapi.json", document)
        .config(Config::default().validator_url("none"));
    // The path alone: a query may hold a sign-in code.
    let span = |request: &Request| tracing::debug_span!("request", method = %request.method(), path = request.uri().path());

    api.merge(docs)
        .merge(dashboard::routes())
        .merge(monitoring::routes())
        .fallback(async |uri: Uri| Error(Problem::not_found("route", uri.path())))
        .method_not_allowed_fallback(async |method: Method, uri: Uri| {
            Error(Problem::new(405, "method_not_allowed", format!("{} does not take {method}.", uri.path())))
        })
        .layer(CatchPanicLayer::custom(|_| Error::bug("a handler panicked").into_response()))
        .layer(axum::middleware::from_fn_with_state(admission::Room::new(app.clone()), admission::admit))
        .layer(axum::middleware::from_fn_with_state(app.clone(), monitoring::measure))
        .layer(axum::middleware::from_fn(dashboard::show_problems))
        .layer(SetResponseHeaderLayer::overriding(
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ))
        .layer(TraceLayer::new_for_http().make_span_with(span).on_failure(()))
        .with_state(app)
}
