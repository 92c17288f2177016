//! Routes for looking at and releasing data.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use slackwater_model::{
    Dataset, DatasetId, DatasetPatch, DatasetState, Duration, ExecutorId, Indexes, JobId, Page, Partition,
};
use slackwater_store::DatasetFilter;
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::{
        body::Body,
        extract::{Filtered, Paging, Path, Query, known_word},
    },
    use_cases::{Mode, Outcome, Release},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_datasets))
        .routes(routes!(get_dataset, patch_dataset, release_dataset))
        .routes(routes!(list_partitions, release_partitions))
        .routes(routes!(release_partition))
        .routes(routes!(release_job_data, patch_job_data))
        .routes(routes!(call_off_release))
        .routes(routes!(call_off_job_release))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    group: Option<String>,
    /// Released datasets are only listed when this asks for them.
    #[serde(default, deserialize_with = "known_word")]
    state: Option<DatasetState>,
    job: Option<JobId>,
    /// Those of which this executor holds a copy.
    executor: Option<ExecutorId>,
    /// In place of the order of their ids.
    #[serde(default)]
    newest_first: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ReleaseQuery {
    /// Wait this long for the executors to confirm, but at most a minute.
    wait: Option<Duration>,
    /// Release it even though it is in use. Running jobs that need it fail.
    force: Option<bool>,
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    dry_run: bool,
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
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct PartitionsReleaseQuery {
    /// Up to 1,000, in rising order, such as `0-99,101`.
    #[param(value_type = String)]
    indexes: Indexes,
    /// Release them even though they are in use. Running jobs that need them fail.
    #[serde(default)]
    force: bool,
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    dry_run: bool,
}

impl From<ReleaseQuery> for Release {
    fn from(ReleaseQuery { wait, force, dry_run }: ReleaseQuery) -> Self {
        Self { force: force.unwrap_or(false), wait, mode: Mode::of(dry_run) }
    }
}

/// List datasets by id
#[utoipa::path(get, path = "/datasets", tag = "datasets", params(Filter, Paging),
    responses((status = 200, description = "A page of datasets.", body = Page<Dataset>)))]
async fn list_datasets(
    State(app): State<App>,
    user: User,
    Filtered(Filter { group, state, job, executor, newest_first }, paging): Filtered<Filter>,
) -> Result<Json<Page<Dataset>>> {
    app.datasets(
        &user,
        &DatasetFilter { state, job, executor, is_newest_first: newest_first },
        paging.listing(group)?,
    )
    .await
    .map(Json)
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
    app.patch_dataset(&user, &id, body.tree().await?).await.map(Json)
}

/// Release a dataset
///
/// The request is stored, and repeated to each executor until it confirms. Asking again is harmless.
#[utoipa::path(delete, path = "/datasets/{id}", tag = "datasets", params(ReleaseQuery),
    responses(
        (status = 200, description = "No executor has any of it, or this was a dry run.", body = Dataset),
        (status = 202, description = "Its release is under way, or pending.", body = Dataset)))]
async fn release_dataset(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    Query(query): Query<ReleaseQuery>,
) -> Result<(StatusCode, Json<Outcome<Dataset>>)> {
    let outcome = app.release_dataset(&user, &id, query.into()).await?;
    let is_gone = outcome.item.state == DatasetState::Released;
    Ok(outcome.with_status(if is_gone { StatusCode::OK } else { StatusCode::ACCEPTED }))
}

/// Call off a dataset's pending release
///
/// That of its single partitions too. Fails with 410 once the release has begun.
#[utoipa::path(delete, path = "/datasets/{id}/release", tag = "datasets",
    responses((status = 200, description = "No release of it is asked for.", body = Dataset)))]
async fn call_off_release(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
) -> Result<Json<Dataset>> {
    app.call_off_release(&user, &id).await.map(Json)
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
        (status = 200, description = "No executor has it any more, or this was a dry run.", body = Dataset),
        (status = 202, description = "Its release is under way, or pending.", body = Dataset)))]
async fn release_partition(
    State(app): State<App>,
    user: User,
    Path((id, index)): Path<(DatasetId, u32)>,
    Query(query): Query<ReleaseQuery>,
) -> Result<(StatusCode, Json<Outcome<Dataset>>)> {
    let (outcome, is_gone) = app.release_partition(&user, &id, index, query.into()).await?;
    Ok(outcome.with_status(if is_gone { StatusCode::OK } else { StatusCode::ACCEPTED }))
}

/// Release several partitions
///
/// If one of them has not been written, none is released.
#[utoipa::path(delete, path = "/datasets/{id}/partitions", tag = "datasets", params(PartitionsReleaseQuery),
    responses(
        (status = 200, description = "A dry run.", body = Dataset),
        (status = 202, description = "Their release is under way, or pending.", body = Dataset)))]
async fn release_partitions(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    Query(PartitionsReleaseQuery { indexes, force, dry_run }): Query<PartitionsReleaseQuery>,
) -> Result<(StatusCode, Json<Outcome<Dataset>>)> {
    let outcome = app.release_partitions(&user, &id, indexes.as_slice(), force, Mode::of(dry_run)).await?;
    Ok(outcome.with_status(StatusCode::ACCEPTED))
}

/// Release a job's data
///
/// The job stays listed. While it runs, the release waits for its end.
#[utoipa::path(delete, path = "/jobs/{id}/data", tag = "datasets", params(JobReleaseQuery),
    responses(
        (status = 200, description = "A dry run.", body = Page<Dataset>),
        (status = 202, description = "The datasets concerned.", body = Page<Dataset>)))]
async fn release_job_data(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(JobReleaseQuery { stage, wait, force, dry_run }): Query<JobReleaseQuery>,
) -> Result<(StatusCode, Json<Outcome<Page<Dataset>>>)> {
    let release = ReleaseQuery { wait, force, dry_run }.into();
    Ok(app.release_job_data(&user, id, stage.as_deref(), release).await?.with_status(StatusCode::ACCEPTED))
}

/// Change how long a job's data stays
///
/// While the job runs, this leaves out the output that later stages consume.
#[utoipa::path(patch, path = "/jobs/{id}/data", tag = "datasets", request_body = DatasetPatch,
    responses((status = 200, description = "The job's datasets.", body = Page<Dataset>)))]
async fn patch_job_data(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    body: Body,
) -> Result<Json<Page<Dataset>>> {
    app.patch_job_data(&user, id, body.tree().await?).await.map(Json)
}

/// Call off the pending release of a job's data
///
/// Fails with 410 once the release of all of it has begun.
#[utoipa::path(delete, path = "/jobs/{id}/release", tag = "datasets",
    responses((status = 200, description = "The job's datasets.", body = Page<Dataset>)))]
async fn call_off_job_release(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
) -> Result<Json<Page<Dataset>>> {
    app.call_off_job_release(&user, id).await.map(Json)
}
