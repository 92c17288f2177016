//! The page with what `slackwater doctor` says.

use axum::{Router, response::Response, routing::get};
use slackwater_web::ChecksPage;

use super::{show, visit::Visit};
use crate::{app::App, error::Result};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/checks", get(checks))
}

async fn checks(visit: Visit) -> Result<Response> {
    show(&ChecksPage { checks: visit.app.checks(&visit.user).await?.items, frame: visit.frame })
}
