//! The page of events.

use axum::{Router, response::Response, routing::get};
use slackwater_store::EventFilter;
use slackwater_web::EventsPage;

use super::{show, visit::Visit};
use crate::{app::App, error::Result};

pub(super) fn routes() -> Router<App> {
    Router::new().route("/events", get(events))
}

async fn events(visit: Visit) -> Result<Response> {
    let filter = EventFilter {
        kind: visit.parameter("kind")?,
        executor: visit.parameter("executor")?,
        job: visit.parameter("job")?,
        dataset: visit.parameter("dataset")?,
    };
    let events = visit.app.events(&visit.user, &filter, visit.listing()?).await?;
    show(&EventsPage { events, groups: visit.group_names().await?, frame: visit.frame })
}
