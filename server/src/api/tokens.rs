//! Routes for tokens.

use axum::{Json, extract::State, http::StatusCode};
use slackwater_model::{NewToken, Page, Token, TokenId, TokenSpec, limits::BODY_BYTES};
use utoipa_axum::{router::OpenApiRouter, routes};
use uuid::Uuid;

use super::extract::{Body, Paging, Path, Query};
use crate::{app::App, auth::User, error::Result};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(create_token, list_tokens)).routes(routes!(revoke_token))
}

/// Create a token
#[utoipa::path(post, path = "/tokens", tag = "tokens", request_body = TokenSpec,
    responses((status = 201, description = "The token, shown this once.", body = NewToken)))]
async fn create_token(
    State(app): State<App>,
    user: User,
    body: Body,
) -> Result<(StatusCode, Json<NewToken>)> {
    Ok((
        StatusCode::CREATED,
        Json(app.create_token(&user, TokenId(Uuid::now_v7()), body.json(BODY_BYTES).await?).await?),
    ))
}

/// List tokens, oldest first
#[utoipa::path(get, path = "/tokens", tag = "tokens", params(Paging),
    responses((status = 200, description = "A page of tokens, without their secrets.", body = Page<Token>)))]
async fn list_tokens(
    State(app): State<App>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>> {
    app.tokens(&user, paging.listing(None)?).await.map(Json)
}

/// Revoke a token
///
/// It stops working at once, and so do its dashboard sessions. Executors that it registered carry on.
#[utoipa::path(delete, path = "/tokens/{id}", tag = "tokens", responses((status = 204, description = "It is revoked.")))]
async fn revoke_token(State(app): State<App>, user: User, Path(id): Path<TokenId>) -> Result<StatusCode> {
    app.revoke_token(&user, id).await.map(|()| StatusCode::NO_CONTENT)
}
