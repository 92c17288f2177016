//! Routes for webhooks.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use slackwater_model::{Delivery, DeliveryState, Page, Webhook, WebhookSpec};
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
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(create_webhook, list_webhooks))
        .routes(routes!(get_webhook, delete_webhook))
        .routes(routes!(list_deliveries))
        .routes(routes!(retry_deliveries))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    #[serde(default, deserialize_with = "known_word")]
    state: Option<DeliveryState>,
}

/// Create a webhook
///
/// From now on each event that it asks for is posted to its URL, signed as the Standard Webhooks specification says.
#[utoipa::path(post, path = "/webhooks", tag = "webhooks", request_body = WebhookSpec,
    responses((status = 201, description = "The webhook, with its secret this once.", body = Webhook)))]
async fn create_webhook(
    State(app): State<App>,
    user: User,
    body: Body,
) -> Result<(StatusCode, Json<Webhook>)> {
    Ok((StatusCode::CREATED, Json(app.create_webhook(&user, body.tree().await?).await?)))
}

/// List webhooks, by name
#[utoipa::path(get, path = "/webhooks", tag = "webhooks", params(Paging),
    responses((status = 200, description = "A page of webhooks.", body = Page<Webhook>)))]
async fn list_webhooks(
    State(app): State<App>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Webhook>>> {
    app.webhooks(&user, paging.listing(None)?).await.map(Json)
}

/// Read a webhook
#[utoipa::path(get, path = "/webhooks/{name}", tag = "webhooks",
    responses((status = 200, description = "The webhook.", body = Webhook)))]
async fn get_webhook(State(app): State<App>, user: User, Path(name): Path<String>) -> Result<Json<Webhook>> {
    app.webhook(&user, &name).await.map(Json)
}

/// Delete a webhook
///
/// What it has yet to deliver is dropped.
#[utoipa::path(delete, path = "/webhooks/{name}", tag = "webhooks",
    responses((status = 204, description = "It is deleted.")))]
async fn delete_webhook(State(app): State<App>, user: User, Path(name): Path<String>) -> Result<StatusCode> {
    app.delete_webhook(&user, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// List a webhook's deliveries with their outcomes, newest first
#[utoipa::path(get, path = "/webhooks/{name}/deliveries", tag = "webhooks", params(Filter, Paging),
    responses((status = 200, description = "A page of deliveries.", body = Page<Delivery>)))]
async fn list_deliveries(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
    Filtered(Filter { state }, paging): Filtered<Filter>,
) -> Result<Json<Page<Delivery>>> {
    app.deliveries(&user, &name, state, paging.listing(None)?).await.map(Json)
}

/// Try again at once what a webhook has not delivered
///
/// Deliveries that had failed become pending again.
#[utoipa::path(post, path = "/webhooks/{name}/retry", tag = "webhooks",
    responses((status = 200, description = "The webhook.", body = Webhook)))]
async fn retry_deliveries(
    State(app): State<App>,
    user: User,
    Path(name): Path<String>,
) -> Result<Json<Webhook>> {
    app.retry_deliveries(&user, &name).await.map(Json)
}
