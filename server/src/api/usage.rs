//! Routes for usage.

use axum::{Json, extract::State, response::IntoResponse};
use slackwater_model::UsageReport;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::extract::Query,
    use_cases::{UsageQuery, usage_csv},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(get_usage)).routes(routes!(get_usage_csv))
}

/// Sum up slot-hours and their cost
///
/// Attempts that still run count up to now.
#[utoipa::path(get, path = "/usage", tag = "usage", params(UsageQuery),
    responses((status = 200, description = "The usage of the caller's groups.", body = UsageReport)))]
async fn get_usage(
    State(app): State<App>,
    user: User,
    Query(query): Query<UsageQuery>,
) -> Result<Json<UsageReport>> {
    app.usage(&user, query).await.map(Json)
}

/// Export those rows for a spreadsheet
///
/// A name that does not start with a letter gets an apostrophe before it, so that it is never taken for a formula.
#[utoipa::path(get, path = "/usage/csv", tag = "usage", params(UsageQuery),
    responses((status = 200, description = "A header, and a line for each row.", body = String, content_type = "text/csv")))]
async fn get_usage_csv(
    State(app): State<App>,
    user: User,
    Query(query): Query<UsageQuery>,
) -> Result<impl IntoResponse> {
    usage_csv(&app.usage(&user, query).await?, "")
}
