//! Routes that stream data.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use slackwater_client::fetch::VERIFY_HEADER;
use slackwater_model::{DatasetId, Duration, FinishedTasks, Indexes, JobId, PartList, Problem};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::{Error, Result},
    http::extract::{Path, Query, bearer_token, range_request},
    use_cases::{Download, Part, WhichPart},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(read_partition))
        .routes(routes!(list_parts))
        .routes(routes!(read_part))
        .routes(routes!(read_partitions))
        .routes(routes!(read_job_result))
        .routes(routes!(list_finished_tasks))
        .routes(routes!(read_piece))
}

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
pub(super) struct Binary(#[expect(dead_code, reason = "only its schema is used")] Vec<u8>);

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only its schema is used")]
struct RangeHeaders {
    /// One range, such as `bytes=100-`.
    #[param(rename = "Range", nullable = false)]
    range: Option<String>,
    /// Send the range only if this is still the `ETag`, and otherwise the whole.
    #[param(rename = "If-Range", nullable = false)]
    if_range: Option<String>,
}

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ResultQuery {
    /// For a job with several final stages.
    stage: Option<String>,
    /// Read what there is, even of a job that has not succeeded.
    #[serde(default)]
    partial: bool,
}

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct ContentQuery {
    /// Up to 1,000, in rising order, such as `0-99,101`.
    #[param(value_type = String)]
    indexes: Indexes,
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let (total_bytes, sent) = (self.total_bytes, self.part.of(self.total_bytes));
        let (status, range) = match self.part {
            Part::Whole => (StatusCode::OK, None),
            Part::Range(_) => (
                StatusCode::PARTIAL_CONTENT,
                Some(format!("bytes {}-{}/{total_bytes}", sent.start, sent.end - 1)),
            ),
            Part::Nothing => {
                let problem = Problem::new(
                    416,
                    "range_not_satisfiable",
                    format!("The range is outside the {total_bytes} bytes."),
                );
                return ([(header::CONTENT_RANGE, format!("bytes */{total_bytes}"))], Error(problem))
                    .into_response();
            }
        };
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_LENGTH, (sent.end - sent.start).to_string()),
            (header::ACCEPT_RANGES, "bytes".to_owned()),
            (header::ETAG, self.etag),
        ];
        let range = AppendHeaders(range.map(|range| (header::CONTENT_RANGE, range)));
        let mark = AppendHeaders(self.is_partial.then_some(("slackwater-partial", "true")));
        (status, headers, range, mark, axum::body::Body::from_stream(self.body)).into_response()
    }
}

/// Read a partition's bytes
///
/// Of one that has parts, they are its task's standard output. Fails with 410 and the reason if it is released or lost.
/// While it is being read, it is not released.
#[utoipa::path(get, path = "/datasets/{id}/partitions/{index}", tag = "datasets", params(RangeHeaders),
    responses(
        (status = 200, description = "All of it.", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range.", body = Binary, content_type = "application/octet-stream")))]
async fn read_partition(
    State(app): State<App>,
    user: User,
    Path((id, index)): Path<(DatasetId, u32)>,
    headers: HeaderMap,
) -> Result<Download> {
    app.read_partition(&user, &id, index, &range_request(&headers)).await
}

/// List a partition's parts
///
/// They are the files that its task wrote to `$SLACKWATER_OUTPUTS`, or the numbered parts of a stage with `parts`.
#[utoipa::path(get, path = "/datasets/{id}/partitions/{index}/parts", tag = "datasets",
    responses((status = 200, description = "All of them.", body = PartList)))]
async fn list_parts(
    State(app): State<App>,
    user: User,
    Path((id, index)): Path<(DatasetId, u32)>,
) -> Result<Json<PartList>> {
    app.parts(&user, &id, index).await.map(Json)
}

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct PartQuery {
    /// As it is listed.
    name: Option<String>,
    /// In place of its name.
    number: Option<u32>,
}

/// Read one part of a partition
#[utoipa::path(get, path = "/datasets/{id}/partitions/{index}/part", tag = "datasets", params(PartQuery, RangeHeaders),
    responses(
        (status = 200, description = "All of it.", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range.", body = Binary, content_type = "application/octet-stream")))]
async fn read_part(
    State(app): State<App>,
    user: User,
    Path((id, index)): Path<(DatasetId, u32)>,
    Query(PartQuery { name, number }): Query<PartQuery>,
    headers: HeaderMap,
) -> Result<Download> {
    let which = match (name, number) {
        (Some(name), None) => WhichPart::Name(name),
        (None, Some(number)) => WhichPart::Number(number),
        _ => return Err(Problem::invalid_field("name", "is required, or else `number`, but not both").into()),
    };
    app.read_part(&user, (&id, index), which, &range_request(&headers)).await
}

/// Read several partitions
///
/// They come one after the other, under one hold. The list of partitions says how long each is.
#[utoipa::path(get, path = "/datasets/{id}/content", tag = "datasets", params(ContentQuery),
    responses((status = 200, description = "Their bytes.", body = Binary, content_type = "application/octet-stream")))]
async fn read_partitions(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    Query(ContentQuery { indexes }): Query<ContentQuery>,
) -> Result<Response> {
    let (bytes, body) = app.read_partitions(&user, &id, indexes.as_slice()).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, bytes.to_string()),
    ];
    Ok((headers, axum::body::Body::from_stream(body)).into_response())
}

/// Read a job's result
///
/// The last stage's partitions in order, or those of `stage`. If one is lost in mid-stream the connection is aborted
/// short of `Content-Length`. Reading releases nothing, and defers any release until it ends.
#[utoipa::path(get, path = "/jobs/{id}/result", tag = "datasets", params(ResultQuery, RangeHeaders),
    responses(
        (status = 200, description = "The result.", body = Binary, content_type = "application/octet-stream",
            headers(("Slackwater-Partial" = Option<bool>, description = "Sent if it lacks anything, or its input did."))),
        (status = 206, description = "The range.", body = Binary, content_type = "application/octet-stream")))]
async fn read_job_result(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(ResultQuery { stage, partial }): Query<ResultQuery>,
    headers: HeaderMap,
) -> Result<Download> {
    app.read_result(&user, id, stage.as_deref(), partial, &range_request(&headers)).await
}

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct FinishedQuery {
    /// Up to 1,000, such as `0-99,101`. An open stage need not have them yet.
    #[param(value_type = String)]
    indexes: Indexes,
    /// The last one if left out.
    stage: Option<String>,
    /// Wait this long for there to be any, or for the job's end, but at most a minute.
    wait: Option<Duration>,
}

/// Wait for some tasks, and read their results
///
/// It lists those that have failed for good, and those whose output can be read. It releases nothing, so ask only for
/// the ones that are still awaited.
#[utoipa::path(get, path = "/jobs/{id}/finished", tag = "jobs", params(FinishedQuery),
    responses((status = 200, description = "Those that have finished.", body = FinishedTasks)))]
async fn list_finished_tasks(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(FinishedQuery { indexes, stage, wait }): Query<FinishedQuery>,
) -> Result<Json<FinishedTasks>> {
    app.finished_tasks(&user, id, stage.as_deref(), indexes.as_slice(), wait.unwrap_or_default())
        .await
        .map(Json)
}

/// Read an input from a store, through the server
///
/// An attempt's inputs have this URL, and the `key` that is its bearer token. No other token opens it.
#[utoipa::path(get, path = "/pieces/{address}", tag = "protocol", params(RangeHeaders),
    responses(
        (status = 200, description = "All of it.", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range.", body = Binary, content_type = "application/octet-stream")))]
async fn read_piece(
    State(app): State<App>,
    Path(address): Path<String>,
    headers: HeaderMap,
) -> Result<Download> {
    let verify = headers.contains_key(VERIFY_HEADER);
    app.read_piece(&address, bearer_token(&headers).as_deref(), verify, &range_request(&headers)).await
}
