//! Routes for holds.

use axum::{Json, extract::State, http::StatusCode, response::Response};
use slackwater_model::{Dataset, DatasetId, Hold, HoldId, HoldRequest, Page};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::{
        body::Body,
        extract::{Foresee, Paging, Path, Query},
    },
    use_cases::Mode,
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(take_hold, list_holds)).routes(routes!(renew_hold, end_hold))
}

/// Hold a dataset
///
/// Until the hold ends or expires, the dataset is not released, except by force or if it is corrupted.
#[utoipa::path(post, path = "/datasets/{id}/holds", tag = "datasets", request_body = HoldRequest,
    responses((status = 201, description = "The hold.", body = Hold)))]
async fn take_hold(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    body: Body,
) -> Result<(StatusCode, Json<Hold>)> {
    Ok((StatusCode::CREATED, Json(app.take_hold(&user, id, body.tree().await?).await?)))
}

/// List a dataset's holds, those of reads in flight too
#[utoipa::path(get, path = "/datasets/{id}/holds", tag = "datasets", params(Paging),
    responses((status = 200, description = "A page of holds, oldest first.", body = Page<Hold>)))]
async fn list_holds(
    State(app): State<App>,
    user: User,
    Path(id): Path<DatasetId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Hold>>> {
    app.holds(&user, &id, paging.listing(None)?).await.map(Json)
}

/// Renew a hold
#[utoipa::path(put, path = "/datasets/{id}/holds/{hold}", tag = "datasets", request_body = HoldRequest,
    responses((status = 200, description = "The hold.", body = Hold)))]
async fn renew_hold(
    State(app): State<App>,
    user: User,
    Path((id, hold)): Path<(DatasetId, HoldId)>,
    body: Body,
) -> Result<Json<Hold>> {
    app.renew_hold(&user, id, hold, body.tree().await?).await.map(Json)
}

/// End a hold
#[utoipa::path(delete, path = "/datasets/{id}/holds/{hold}", tag = "datasets", params(Foresee),
    responses(
        (status = 200, description = "A dry run.", body = Dataset),
        (status = 204, description = "It has ended, now or before.")))]
async fn end_hold(
    State(app): State<App>,
    user: User,
    Path((id, hold)): Path<(DatasetId, HoldId)>,
    Query(Foresee { dry_run }): Query<Foresee>,
) -> Result<Response> {
    Ok(app.end_hold(&user, id, hold, Mode::of(dry_run)).await?.or_no_content())
}
