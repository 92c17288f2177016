//! Routes for looking at, draining and stopping executors.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use slackwater_model::{
    DatasetId, DrainRequest, Executor, ExecutorId, ExecutorState, JointDrain, JointDrainRequest, Page,
};
use slackwater_store::ExecutorFilter;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::{
        body::Body,
        extract::{DryRun, Filtered, Foresee, Paging, Path, Query, known_word},
    },
    use_cases::{Mode, Outcome},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_executors))
        .routes(routes!(get_executor, stop_executor))
        .routes(routes!(drain_executor, call_off_drain))
        .routes(routes!(drain_together))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    group: Option<String>,
    #[serde(default, deserialize_with = "known_word")]
    state: Option<ExecutorState>,
    host: Option<String>,
    /// Those that hold a copy of this dataset.
    dataset: Option<DatasetId>,
}

/// List executors, newest first
#[utoipa::path(get, path = "/executors", tag = "executors", params(Filter, Paging),
    responses((status = 200, description = "A page of executors, those that are gone too.", body = Page<Executor>)))]
async fn list_executors(
    State(app): State<App>,
    user: User,
    Filtered(Filter { group, state, host, dataset }, paging): Filtered<Filter>,
) -> Result<Json<Page<Executor>>> {
    let filter = ExecutorFilter { ids: Vec::new(), states: Vec::from_iter(state), host, dataset };
    app.executors(&user, &filter, paging.listing(group)?).await.map(Json)
}

/// Read an executor
#[utoipa::path(get, path = "/executors/{id}", tag = "executors",
    responses((status = 200, description = "The executor.", body = Executor)))]
async fn get_executor(
    State(app): State<App>,
    user: User,
    Path(id): Path<ExecutorId>,
) -> Result<Json<Executor>> {
    app.executor(&user, id).await.map(Json)
}

/// Stop an executor now
///
/// Its tasks are interrupted and run elsewhere. What only it holds is lost.
#[utoipa::path(delete, path = "/executors/{id}", tag = "executors", params(Foresee),
    responses(
        (status = 200, description = "A dry run.", body = Executor),
        (status = 202, description = "It is stopping, or gone.", body = Executor)))]
async fn stop_executor(
    State(app): State<App>,
    user: User,
    Path(id): Path<ExecutorId>,
    Query(Foresee { dry_run }): Query<Foresee>,
) -> Result<(StatusCode, Json<Outcome<Executor>>)> {
    Ok(app.stop_executor(&user, id, Mode::of(dry_run)).await?.with_status(StatusCode::ACCEPTED))
}

/// Drain an executor
///
/// It gets no new task, and stops once it has none and holds no last copy, or at the deadline.
#[utoipa::path(post, path = "/executors/{id}/drain", tag = "executors", request_body = Option<DrainRequest>,
    params(Foresee),
    responses(
        (status = 200, description = "A dry run.", body = Executor),
        (status = 202, description = "It is draining, or further along.", body = Executor)))]
async fn drain_executor(
    State(app): State<App>,
    user: User,
    Path(id): Path<ExecutorId>,
    Query(Foresee { dry_run }): Query<Foresee>,
    body: Body,
) -> Result<(StatusCode, Json<Outcome<Executor>>)> {
    let body =
        Some(body.tree().await?).filter(|body| !body.is_null()).unwrap_or_else(|| serde_json::json!({}));
    Ok(app.drain_executor(&user, id, body, Mode::of(dry_run)).await?.with_status(StatusCode::ACCEPTED))
}

/// Call off a drain
#[utoipa::path(delete, path = "/executors/{id}/drain", tag = "executors", params(Foresee),
    responses((status = 200, description = "It is not draining, or this was a dry run.", body = Executor)))]
async fn call_off_drain(
    State(app): State<App>,
    user: User,
    Path(id): Path<ExecutorId>,
    Query(Foresee { dry_run }): Query<Foresee>,
) -> Result<Json<Outcome<Executor>>> {
    app.call_off_drain(&user, id, Mode::of(dry_run)).await.map(Json)
}

/// Drain a host, or several executors together
///
/// Their data goes to peers outside the set. The answer says what would be interrupted, moved or lost.
#[utoipa::path(post, path = "/drains", tag = "executors", request_body = JointDrainRequest, params(DryRun),
    responses(
        (status = 200, description = "A dry run.", body = JointDrain),
        (status = 202, description = "They are draining.", body = JointDrain)))]
async fn drain_together(
    State(app): State<App>,
    user: User,
    Query(DryRun { dry_run }): Query<DryRun>,
    body: Body,
) -> Result<(StatusCode, Json<JointDrain>)> {
    let drain = app.drain_together(&user, body.tree().await?, dry_run).await?;
    Ok((if dry_run { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(drain)))
}
