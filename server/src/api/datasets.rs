//! Routes for looking at and releasing data.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use slackwater_model::{
    Dataset, DatasetId, DatasetPatch, DatasetState, Duration, ExecutorId, JobId, Page, Partition,
    limits::BODY_BYTES,
};
use slackwater_store::DatasetFilter;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::extract::{Body, Filtered, Paging, Path, Query};
use crate::{app::App, auth::User, error::Result, use_cases::Release};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_datasets))
        .routes(routes!(get_dataset, patch_dataset, release_dataset))
        .routes(routes!(list_partitions))
        .routes(routes!(release_partition))
        .routes(routes!(release_job_data))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    group: Option<String>,
    /// Released datasets are only listed when this asks for them.
    state: Option<DatasetState>,
    job: Option<JobId>,
    /// Those of which this executor holds a copy.
    executor: Option<ExecutorId>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ReleaseQuery {
    /// Wait this long for the executors to confirm, but at most a minute.
    wait: Option<Duration>,
    /// Release it even though it is in use. Running jobs that need it fail.
    force: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct JobReleaseQuery {
    /// Only this stage's output.
    stage: Option<String>,
    /// Wait this long for the executors to confirm, but at most a minute.
    wait: Option<Duration>,
    /// Release it even though it is in use. Running jobs that need it fail.
    force: Option<bool>,
}

/// List datasets by id
#[utoipa::path(get, path = "/datasets", tag = "datasets", params(Filter, Paging),
    responses((status = 200, description = "A page of datasets.", body = Page<Dataset>)))]
async fn list_datasets(
    State(app): State<App>,
    user: User,
    Filtered(Filter { group, state, job, executor }, paging): Filtered<Filter>,
) -> Result<Json<Page<Dataset>>> {
    app.datasets(&user, &DatasetFilter { state, job, executor }, paging.listing(group)?).await.map(Json)
}

/// Read a dataset
#[utoipa::path(get, path = "/datasets/{id}", tag = "datasets",
    responses((status = 200, description = "The dataset.", body = Dataset)))]
async fn get_dataset(State(app): State<App>, user: User, Path(id): Path<DatasetId>) -> Result<Json<Dataset>> {
    app.dataset(&user, &id).await.map(Json)
}

/// Change how long a dataset stays
#[utoipa::path(patch, path = "/datasets/{id}", tag = "datasets", request_body = DatasetPatch,
    responses((status = 200, description = "The dataset.", body = Dataset)))]
async fn patch_dataset(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    body: Body,
) -> Result<Json<Dataset>> {
    app.patch_dataset(&user, &id, body.json(BODY_BYTES).await?).await.map(Json)
}

/// Release a dataset
///
/// The request is stored, and repeated to each executor until it confirms. Asking again is harmless.
#[utoipa::path(delete, path = "/datasets/{id}", tag = "datasets", params(ReleaseQuery),
    responses(
        (status = 200, description = "It is released: no executor has any of it.", body = Dataset),
        (status = 202, description = "Its release is under way, or pending.", body = Dataset)))]
async fn release_dataset(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    Query(ReleaseQuery { wait, force }): Query<ReleaseQuery>,
) -> Result<(StatusCode, Json<Dataset>)> {
    let dataset = app.release_dataset(&user, &id, Release { force: force.unwrap_or(false), wait }).await?;
    Ok((
        if dataset.state == DatasetState::Released { StatusCode::OK } else { StatusCode::ACCEPTED },
        Json(dataset),
    ))
}

/// List a dataset's partitions, and who holds each
#[utoipa::path(get, path = "/datasets/{id}/partitions", tag = "datasets", params(Paging),
    responses((status = 200, description = "A page of the partitions that exist.", body = Page<Partition>)))]
async fn list_partitions(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Partition>>> {
    app.partitions(&user, &id, paging.listing(None)?).await.map(Json)
}

/// Release one partition
///
/// The rest of the dataset stays, and does not count this one as lost.
#[utoipa::path(delete, path = "/datasets/{id}/partitions/{index}", tag = "datasets", params(ReleaseQuery),
    responses(
        (status = 200, description = "No executor has it any more.", body = Dataset),
        (status = 202, description = "Its release is under way, or pending.", body = Dataset)))]
async fn release_partition(
    State(app): State<App>,
    user: User,
    Path((id, index)): Path<(DatasetId, u32)>,
    Query(ReleaseQuery { wait, force }): Query<ReleaseQuery>,
) -> Result<(StatusCode, Json<Dataset>)> {
    let (dataset, is_gone) =
        app.release_partition(&user, &id, index, Release { force: force.unwrap_or(false), wait }).await?;
    Ok((if is_gone { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(dataset)))
}

/// Release a job's data
///
/// The job stays listed. While it runs, the release waits for its end.
#[utoipa::path(delete, path = "/jobs/{id}/data", tag = "datasets", params(JobReleaseQuery),
    responses((status = 202, description = "The datasets concerned.", body = Page<Dataset>)))]
async fn release_job_data(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(JobReleaseQuery { stage, wait, force }): Query<JobReleaseQuery>,
) -> Result<(StatusCode, Json<Page<Dataset>>)> {
    let release = Release { force: force.unwrap_or(false), wait };
    Ok((StatusCode::ACCEPTED, Json(app.release_job_data(&user, id, stage.as_deref(), release).await?)))
}
