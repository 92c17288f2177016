//! The route that checks an installation.

use axum::{Json, extract::State};
use slackwater_model::Checks;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{app::App, auth::User, error::Result};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(run_checks))
}

/// Try the database, the clocks, the launchers, the stores and the way to each executor
///
/// It is the server that answers which tries them. It writes a small object to each store, and deletes it.
#[utoipa::path(get, path = "/checks", tag = "events",
    responses((status = 200, description = "What was found, good or bad.", body = Checks)))]
async fn run_checks(State(app): State<App>, user: User) -> Result<Json<Checks>> {
    app.checks(&user).await.map(Json)
}
