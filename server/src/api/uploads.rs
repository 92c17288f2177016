//! Routes that bring data in.

use axum::{Json, extract::State, http::StatusCode};
use slackwater_model::{AttemptId, Dataset, DatasetId, DatasetSpec, Partition, PushedOutput};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::reads::Binary;
use crate::{
    app::App,
    auth::{Caller, User},
    error::Result,
    http::{body::Body, extract::Path},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_dataset))
        .routes(routes!(upload_partition))
        .routes(routes!(push_attempt_output))
}

/// Create a dataset to upload
///
/// Its group must have a store. It is released if it goes for the group's `completion_timeout` without an upload.
#[utoipa::path(post, path = "/datasets", tag = "datasets", request_body = DatasetSpec,
    responses(
        (status = 201, description = "It is new, and has no partition yet.", body = Dataset),
        (status = 200, description = "It was there, with the same group and total.", body = Dataset)))]
async fn create_dataset(
    State(app): State<App>,
    user: User,
    body: Body,
) -> Result<(StatusCode, Json<Dataset>)> {
    let (dataset, is_new) = app.create_dataset(&user, body.tree().await?).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(dataset)))
}

/// Upload a partition
///
/// The body is its bytes. Sending the same again changes nothing, and other bytes give 409 `partition_exists`.
#[utoipa::path(put, path = "/datasets/{id}/partitions/{index}", tag = "datasets",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "It is in the store.", body = Partition)))]
async fn upload_partition(
    State(app): State<App>,
    user: User,
    Path(partition): Path<(DatasetId, u32)>,
    body: Body,
) -> Result<Json<Partition>> {
    app.upload_partition(&user, partition, body.length(), body.chunks()).await.map(Json)
}

/// Send an open attempt's output to the store
///
/// For an executor that nobody can reach. It then names the `object` in the attempt's result.
#[utoipa::path(put, path = "/attempts/{id}/output", tag = "protocol",
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 200, description = "It has arrived.", body = PushedOutput)))]
async fn push_attempt_output(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<AttemptId>,
    body: Body,
) -> Result<Json<PushedOutput>> {
    app.push_output(&caller, id, body.length(), body.chunks()).await.map(Json)
}
