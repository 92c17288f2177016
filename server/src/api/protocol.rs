//! Routes for the executor protocol.

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use slackwater_model::{
    AttemptId, DatasetId, ExecutorId, InputPage, Registered, Registration, RejectedCopy, Source, SyncAnswer,
    SyncRequest, limits,
};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::sync_body::SyncBody;
use crate::{
    app::App,
    auth::Caller,
    dispatch::OtherWriter,
    error::Result,
    http::long_wait::LongWait,
    http::{
        body::Body,
        extract::{Paging, Path, Query, header_text},
    },
    relay,
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(register_executor))
        .routes(routes!(sync_executor))
        .routes(routes!(list_attempt_inputs))
        .routes(routes!(get_files_source))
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
    Ok((StatusCode::CREATED, Json(app.register(&caller, body.typed(limits::BODY_BYTES).await?).await?)))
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
    Extension(long_wait): Extension<LongWait>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let claim = caller.require_executor(id)?;
    let was_passed_on = headers.contains_key(relay::REPLICA);
    let authorization = headers.get(header::AUTHORIZATION).filter(|_| !was_passed_on).cloned();
    // They share the connection's buffer, which a parked sync must not pin.
    drop(headers);
    let writer = authorization.and_then(|it| Some((app.dispatch.writer_elsewhere(claim.group)?, it)));
    let kept_bytes = if writer.is_some() { relay::MOST_BYTES } else { 0 };
    // What only some syncs need, or only for a moment, is boxed: thousands of these futures are parked.
    let serve = async {
        let (request, malformed, text) = Box::pin(read_sync(body, kept_bytes)).await?;
        if request.wait_ms > 0 && !request.has_news() {
            long_wait.begin();
        }
        if let Some(((writer, authorization), text)) = writer.zip(text)
            && (writer.has_backlog || request.has_news())
            && let Some(answer) = Box::pin(pass_on(&app, writer, id, &authorization, text)).await
        {
            return Ok(([(header::CONTENT_TYPE, "application/json")], answer).into_response());
        }
        app.sync(claim, request, malformed).await.map(IntoResponse::into_response)
    };
    let answer = serve.await;
    let replica = was_passed_on.then(|| [(relay::REPLICA, app.relay.own_id().0.to_string())]);
    Ok((replica, answer).into_response())
}

async fn read_sync(
    body: Body,
    kept_bytes: usize,
) -> Result<(SyncRequest, Vec<RejectedCopy>, Option<String>)> {
    let (body, text) = body.typed_and_text::<SyncBody>(limits::LARGE_BODY_BYTES, kept_bytes).await?;
    let (request, malformed) = body.into_request();
    Ok((request, malformed, text))
}

async fn pass_on(
    app: &App,
    mut writer: OtherWriter,
    executor: ExecutorId,
    authorization: &HeaderValue,
    body: String,
) -> Option<Bytes> {
    let answer = tokio::select! {
        answer = app.relay.pass(writer.host, executor, authorization, body) => answer,
        () = writer.replaced() => None,
        () = app.closing.cancelled() => None,
    };
    answer.inspect(|_| app.dispatch.metrics().note_passed_sync())
}

/// List an open attempt's inputs in order, and where each is now
#[utoipa::path(get, path = "/attempts/{id}/inputs", tag = "protocol", params(Paging),
    responses((status = 200, description = "A page of sources.", body = InputPage)))]
async fn list_attempt_inputs(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<AttemptId>,
    Query(paging): Query<Paging>,
    headers: HeaderMap,
) -> Result<Json<InputPage>> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    app.attempt_inputs(&caller, id, paging.listing(None)?, host).await.map(Json)
}

/// Say where the archive of a stage's `files` is now
#[utoipa::path(get, path = "/datasets/{id}/source", tag = "protocol",
    responses((status = 200, description = "The source of the dataset's first partition.", body = Source)))]
async fn get_files_source(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<DatasetId>,
    headers: HeaderMap,
) -> Result<Json<Source>> {
    app.files_source(&caller, &id, header_text(&headers, "host").as_deref()).await.map(Json)
}
