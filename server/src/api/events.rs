//! Routes for events.

use axum::{Json, extract::State};
use serde::Deserialize;
use slackwater_model::{DatasetId, Event, ExecutorId, JobId, Page};
use slackwater_store::EventFilter;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::extract::{Filtered, Paging},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(list_events))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    group: Option<String>,
    kind: Option<String>,
    executor: Option<ExecutorId>,
    job: Option<JobId>,
    dataset: Option<DatasetId>,
}

/// List what happened and who did it, newest first
#[utoipa::path(get, path = "/events", tag = "events", params(Filter, Paging),
    responses((status = 200, description = "A page of events.", body = Page<Event>)))]
async fn list_events(
    State(app): State<App>,
    user: User,
    Filtered(Filter { group, kind, executor, job, dataset }, paging): Filtered<Filter>,
) -> Result<Json<Page<Event>>> {
    app.events(&user, &EventFilter { kind, executor, job, dataset }, paging.listing(group)?).await.map(Json)
}
