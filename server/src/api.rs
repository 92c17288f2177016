//! The REST API. A route and its OpenAPI entry are one declaration, and a handler only
//! translates between HTTP and a use case.

mod checks;
mod datasets;
mod document;
mod dry_runs;
mod events;
mod executors;
mod groups;
mod holds;
mod jobs;
mod protocol;
mod reads;
mod sync_answer;
mod sync_body;
mod tokens;
mod uploads;
mod usage;
mod webhooks;

use axum::Router;
pub use jobs::spec_response;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use crate::app::App;

const PREFIX: &str = "/api/v1";

pub fn routes_and_document() -> (Router<App>, OpenApi) {
    let routes = OpenApiRouter::new()
        .merge(groups::routes())
        .merge(executors::routes())
        .merge(jobs::routes())
        .merge(datasets::routes())
        .merge(reads::routes())
        .merge(uploads::routes())
        .merge(holds::routes())
        .merge(events::routes())
        .merge(checks::routes())
        .merge(usage::routes())
        .merge(webhooks::routes())
        .merge(tokens::routes());
    let routes = dry_runs::refusing_others(routes).merge(protocol::routes());
    let (router, document) =
        OpenApiRouter::with_openapi(document::base()).nest(PREFIX, routes).split_for_parts();
    let mendings = [
        document::with_path_ids,
        document::with_problems,
        document::with_plain_pages,
        document::with_named_launchers,
        dry_runs::with_forecasts,
    ];
    (router, mendings.iter().fold(document, |document, mend| mend(document)))
}

/// The OpenAPI document, as it is committed.
pub fn openapi_json() -> anyhow::Result<String> {
    Ok(routes_and_document().1.to_pretty_json()? + "\n")
}
