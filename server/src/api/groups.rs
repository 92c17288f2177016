//! Routes for groups.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use slackwater_model::{
    DemandReport, DemandStatus, Duration, Executor, Group, GroupSpec, GroupStatus, History, LaunchRequest,
    Page,
};
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::{
        body::Body,
        extract::{DryRun, Paging, Path, Query, header_text},
    },
    use_cases::{GroupChange, Mode, Precondition, VersionedGroup},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(list_groups))
        .routes(routes!(get_group, put_group, patch_group, delete_group))
        .routes(routes!(get_group_status))
        .routes(routes!(get_group_history))
        .routes(routes!(launch_executors))
        .routes(routes!(report_demand, withdraw_demand))
}

impl IntoResponse for VersionedGroup {
    fn into_response(self) -> Response {
        let status = if self.is_new { StatusCode::CREATED } else { StatusCode::OK };
        (status, [(header::ETAG, self.etag)], Json(self.group)).into_response()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Force {
    /// Cancel its jobs, release its data and stop its executors.
    force: Option<bool>,
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct HistoryQuery {
    /// How far back to go: from `1min` to `7d`, and `1h` if left out.
    range: Option<Duration>,
}

async fn change(is_patch: bool, query: DryRun, headers: &HeaderMap, body: Body) -> Result<GroupChange> {
    let precondition = header_text(headers, "if-match").map_or(Precondition::None, Precondition::Matches);
    Ok(GroupChange { body: body.tree().await?, is_patch, precondition, is_dry_run: query.dry_run })
}

/// List groups by name
#[utoipa::path(get, path = "/groups", tag = "groups", params(Paging),
    responses((status = 200, description = "A page of groups.", body = Page<Group>)))]
async fn list_groups(
    State(app): State<App>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Group>>> {
    app.groups(&user, paging.listing(None)?).await.map(Json)
}

/// Read a group
///
/// Only an admin sees its launcher's `command`, `env` and `pod_template`, and its engine's `args`.
#[utoipa::path(get, path = "/groups/{name}", tag = "groups",
    responses((status = 200, description = "The group.", body = Group, headers(("ETag" = String)))))]
async fn get_group(State(app): State<App>, user: User, Path(name): Path<String>) -> Result<VersionedGroup> {
    app.group(&user, &name).await
}

/// Create or replace a group
#[utoipa::path(put, path = "/groups/{name}", tag = "groups", request_body = GroupSpec,
    params(DryRun, ("If-Match" = Option<String>, Header, nullable = false, description = "Fail with 412 unless this is its ETag.")),
    responses(
        (status = 200, description = "It was replaced.", body = Group, headers(("ETag" = String))),
        (status = 201, description = "It was created.", body = Group, headers(("ETag" = String)))))]
async fn put_group(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    Query(query): Query<DryRun>,
    headers: HeaderMap,
    body: Body,
) -> Result<VersionedGroup> {
    app.change_group(&user, &name, change(false, query, &headers, body).await?).await
}

/// Change part of a group
///
/// The body is a merge patch of the spec: null removes a field. A new launcher `kind` replaces the launcher.
#[utoipa::path(patch, path = "/groups/{name}", tag = "groups",
    request_body(content = std::collections::HashMap<String, serde_json::Value>, example = json!({ "paused": true })),
    params(DryRun, ("If-Match" = Option<String>, Header, nullable = false, description = "Fail with 412 unless this is its ETag.")),
    responses((status = 200, description = "The changed group.", body = Group, headers(("ETag" = String)))))]
async fn patch_group(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    Query(query): Query<DryRun>,
    headers: HeaderMap,
    body: Body,
) -> Result<VersionedGroup> {
    app.change_group(&user, &name, change(true, query, &headers, body).await?).await
}

/// Delete a group
///
/// Fails with 409 while it has running jobs, executors or data. Its jobs stay listed.
#[utoipa::path(delete, path = "/groups/{name}", tag = "groups", params(Force),
    responses(
        (status = 200, description = "A dry run.", body = Group),
        (status = 204, description = "It is deleted, and its name is free.")))]
async fn delete_group(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    Query(query): Query<Force>,
) -> Result<Response> {
    Ok(app
        .delete_group(&user, &name, query.force.unwrap_or(false), Mode::of(query.dry_run))
        .await?
        .or_no_content())
}

/// See what a group is doing, and why it has its size
#[utoipa::path(get, path = "/groups/{name}/status", tag = "groups",
    responses((status = 200, description = "Its status.", body = GroupStatus)))]
async fn get_group_status(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<GroupStatus>> {
    app.group_status(&user, &name).await.map(Json)
}

/// See a group's load, capacity and bytes over time
#[utoipa::path(get, path = "/groups/{name}/history", tag = "groups", params(HistoryQuery),
    responses((status = 200, description = "Its history.", body = History)))]
async fn get_group_history(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    Query(HistoryQuery { range }): Query<HistoryQuery>,
) -> Result<Json<History>> {
    app.group_history(&user, &name, range.unwrap_or(Duration::from_mins(60))).await.map(Json)
}

/// Launch executors by hand
#[utoipa::path(post, path = "/groups/{name}/launch", tag = "groups", request_body = LaunchRequest,
    responses((status = 202, description = "The executors that are being launched.", body = Page<Executor>)))]
async fn launch_executors(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    body: Body,
) -> Result<(StatusCode, Json<Page<Executor>>)> {
    Ok((StatusCode::ACCEPTED, Json(app.launch(&user, &name, body.tree().await?).await?)))
}

/// Report the slots that are wanted for work other than the group's jobs
///
/// They count as load, within the group's ramp, minimum and maximum. A group with an `engine` refuses with 409.
#[utoipa::path(put, path = "/groups/{name}/demand", tag = "groups", request_body = DemandReport,
    responses((status = 200, description = "The demand as it now stands.", body = DemandStatus)))]
async fn report_demand(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Option<DemandStatus>>> {
    app.report_demand(&user, &name, Some(body.tree().await?)).await.map(Json)
}

/// Withdraw the reported demand
///
/// The group then goes by its jobs alone, and no further report is expected.
#[utoipa::path(delete, path = "/groups/{name}/demand", tag = "groups",
    responses((status = 204, description = "It has none.")))]
async fn withdraw_demand(State(app): State<App>, user: User, Path(name): Path<String>) -> Result<StatusCode> {
    app.report_demand(&user, &name, None).await.map(|_| StatusCode::NO_CONTENT)
}
