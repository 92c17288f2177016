//! Routes for tokens.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use slackwater_model::{NewToken, Page, Token, TokenId, TokenSpec};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::App,
    auth::User,
    error::Result,
    http::{
        body::Body,
        extract::{Foresee, Paging, Path, Query},
    },
    secrets::random_secret,
    use_cases::Mode,
};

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
    Ok((StatusCode::CREATED, Json(app.create_token(&user, body.tree().await?, random_secret("sw")).await?)))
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
/// It stops working at once, and so do its dashboard sessions. Executors that it registered are stopped.
#[utoipa::path(delete, path = "/tokens/{id}", tag = "tokens", params(Foresee),
    responses((status = 200, description = "A dry run.", body = Token), (status = 204, description = "It is revoked.")))]
async fn revoke_token(
    State(app): State<App>,
    user: User,
    Path(id): Path<TokenId>,
    Query(Foresee { dry_run }): Query<Foresee>,
) -> Result<Response> {
    match dry_run {
        true => Ok(app.forecast_revocation(&user, id, Mode::DryRun).await?.or_no_content()),
        false => app.revoke_token(&user, id).await.map(|()| StatusCode::NO_CONTENT.into_response()),
    }
}
