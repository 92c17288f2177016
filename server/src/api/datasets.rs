//! Routes for reading and releasing data.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use serde::Deserialize;
use slackwater_model::{Dataset, DatasetId, DatasetState, Duration, ExecutorId, JobId, Page, Partition};
use slackwater_store::DatasetFilter;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::extract::{Paging, Path, Query, header_text};
use crate::{
    app::App,
    auth::User,
    error::Result,
    use_cases::{Download, Release},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_datasets))
        .routes(routes!(get_dataset, release_dataset))
        .routes(routes!(list_partitions))
        .routes(routes!(read_partition))
        .routes(routes!(read_job_result))
        .routes(routes!(release_job_data))
}

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Binary(#[expect(dead_code, reason = "only its schema is used")] Vec<u8>);

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let length = self.range.as_ref().map_or(self.total_bytes, |range| range.end - range.start);
        let status = if self.range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_LENGTH, length.to_string()),
        ];
        let range =
            self.range.map(|range| format!("bytes {}-{}/{}", range.start, range.end - 1, self.total_bytes));
        let range = AppendHeaders(range.map(|range| (header::CONTENT_RANGE, range)));
        let etag = AppendHeaders(self.sha256.map(|sha256| (header::ETAG, format!("\"{sha256}\""))));
        (status, headers, range, etag, axum::body::Body::from_stream(self.body)).into_response()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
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
    Query(Filter { group, state, job, executor }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Dataset>>> {
    app.datasets(&user, &DatasetFilter { state, job, executor }, paging.listing(group)?).await.map(Json)
}

/// Read a dataset
#[utoipa::path(get, path = "/datasets/{id}", tag = "datasets",
    responses((status = 200, description = "The dataset.", body = Dataset)))]
async fn get_dataset(State(app): State<App>, user: User, Path(id): Path<DatasetId>) -> Result<Json<Dataset>> {
    app.dataset(&user, &id).await.map(Json)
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

/// Read a partition's bytes
///
/// Fails with 410 and the reason if it is released or lost.
#[utoipa::path(get, path = "/datasets/{id}/partitions/{index}", tag = "datasets",
    params(("Range" = Option<String>, Header, nullable = false, description = "One range, such as `bytes=100-`.")),
    responses(
        (status = 200, description = "All of it.", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range.", body = Binary, content_type = "application/octet-stream")))]
async fn read_partition(
    State(app): State<App>,
    user: User,
    Path((id, index)): Path<(DatasetId, u32)>,
    headers: HeaderMap,
) -> Result<Download> {
    app.read_partition(&user, &id, index, header_text(&headers, "range").as_deref()).await
}

/// Read a job's result
///
/// The last stage's partitions in order. If one is lost in mid-stream the connection is aborted short of
/// `Content-Length`. Reading releases nothing.
#[utoipa::path(get, path = "/jobs/{id}/result", tag = "datasets",
    responses((status = 200, description = "The result.", body = Binary, content_type = "application/octet-stream")))]
async fn read_job_result(State(app): State<App>, user: User, Path(id): Path<JobId>) -> Result<Download> {
    app.read_result(&user, id).await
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
