//! Routes for the executor protocol.

use axum::{Json, extract::State, http::StatusCode};
use slackwater_model::{
    AttemptId, ExecutorId, Page, Registered, Registration, Source, SyncAnswer, SyncRequest, limits,
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::extract::{Body, Paging, Path, Query};
use crate::{app::App, auth::Caller, error::Result};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(register_executor))
        .routes(routes!(sync_executor))
        .routes(routes!(list_attempt_inputs))
}

/// Register an executor
///
/// With a launch token this activates the executor that was launched, and may be repeated until its first sync.
#[utoipa::path(post, path = "/executors", tag = "protocol", request_body = Registration,
    responses((status = 201, description = "It is active.", body = Registered)))]
async fn register_executor(
    State(app): State<App>,
    caller: Caller,
    body: Body,
) -> Result<(StatusCode, Json<Registered>)> {
    Ok((StatusCode::CREATED, Json(app.register(&caller, body.json(limits::BODY_BYTES).await?).await?)))
}

/// Report an executor's state and get its orders
///
/// Heartbeat, long poll, acknowledgement and partition report in one. An old `seq` gives 409 `stale_sync`,
/// and an executor that is gone gets 410 `executor_gone`.
#[utoipa::path(post, path = "/executors/{id}/sync", tag = "protocol", request_body = SyncRequest,
    responses((status = 200, description = "What to do.", body = SyncAnswer)))]
async fn sync_executor(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<ExecutorId>,
    body: Body,
) -> Result<Json<SyncAnswer>> {
    let claim = caller.require_executor(id)?;
    app.sync(claim, body.json(limits::LARGE_BODY_BYTES).await?).await.map(Json)
}

/// List an open attempt's inputs in order, and where each is now
#[utoipa::path(get, path = "/attempts/{id}/inputs", tag = "protocol", params(Paging),
    responses((status = 200, description = "A page of sources.", body = Page<Source>)))]
async fn list_attempt_inputs(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<AttemptId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Source>>> {
    app.attempt_inputs(&caller, id, paging.listing(None)?).await.map(Json)
}
