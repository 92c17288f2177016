//! Routes that stream data.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use slackwater_model::{DatasetId, JobId};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::extract::{Path, header_text};
use crate::{
    app::App,
    auth::User,
    error::Result,
    use_cases::{Download, RangeRequest},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(read_partition)).routes(routes!(read_job_result))
}

/// Raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Binary(#[expect(dead_code, reason = "only its schema is used")] Vec<u8>);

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

pub fn range_request(headers: &HeaderMap) -> RangeRequest {
    RangeRequest { range: header_text(headers, "range"), if_range: header_text(headers, "if-range") }
}

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let length = self.range.as_ref().map_or(self.total_bytes, |range| range.end - range.start);
        let status = if self.range.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        let headers = [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_LENGTH, length.to_string()),
            (header::ACCEPT_RANGES, "bytes".to_owned()),
            (header::ETAG, self.etag),
        ];
        let range =
            self.range.map(|range| format!("bytes {}-{}/{}", range.start, range.end - 1, self.total_bytes));
        let range = AppendHeaders(range.map(|range| (header::CONTENT_RANGE, range)));
        (status, headers, range, axum::body::Body::from_stream(self.body)).into_response()
    }
}

/// Read a partition's bytes
///
/// Fails with 410 and the reason if it is released or lost. While it is being read, it is not released.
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

/// Read a job's result
///
/// The last stage's partitions in order. If one is lost in mid-stream the connection is aborted short of
/// `Content-Length`. Reading releases nothing, and defers any release until it ends.
#[utoipa::path(get, path = "/jobs/{id}/result", tag = "datasets", params(RangeHeaders),
    responses(
        (status = 200, description = "The result.", body = Binary, content_type = "application/octet-stream"),
        (status = 206, description = "The range.", body = Binary, content_type = "application/octet-stream")))]
async fn read_job_result(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    headers: HeaderMap,
) -> Result<Download> {
    app.read_result(&user, id, &range_request(&headers)).await
}
