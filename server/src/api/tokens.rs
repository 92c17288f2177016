//! Routes for tokens.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use slackwater_model::{Identity, NewToken, Page, Token, TokenId, TokenSpec};
use utoipa::IntoParams;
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
    OpenApiRouter::new()
        .routes(routes!(create_token, list_tokens, revoke_tokens))
        .routes(routes!(revoke_token))
        .routes(routes!(get_identity))
        .routes(routes!(log_out))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Only those with this very name.
    name: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Named {
    /// That of a token, or of a person.
    name: String,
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
#[utoipa::path(get, path = "/tokens", tag = "tokens", params(Filter, Paging),
    responses((status = 200, description = "A page of tokens, without their secrets.", body = Page<Token>)))]
async fn list_tokens(
    State(app): State<App>,
    user: User,
    Query(Filter { name }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>> {
    app.tokens(&user, name.as_deref(), paging.listing(None)?).await.map(Json)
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

/// Revoke every token of one name
///
/// For a person, those are all of their sessions and logins. They can sign on again for as long as the provider lets them.
#[utoipa::path(delete, path = "/tokens", tag = "tokens", params(Named),
    responses((status = 200, description = "The tokens that were revoked.", body = Page<Token>)))]
async fn revoke_tokens(
    State(app): State<App>,
    user: User,
    Query(Named { name }): Query<Named>,
) -> Result<Json<Page<Token>>> {
    app.revoke_tokens_named(&user, &name).await.map(Json)
}

/// Say who the caller is
#[utoipa::path(get, path = "/whoami", tag = "tokens",
    responses((status = 200, description = "The name, role and groups of the token.", body = Identity)))]
async fn get_identity(User { name, role, groups, expires_at, .. }: User) -> Json<Identity> {
    Json(Identity { name, role, groups: groups.unwrap_or_default(), expires_at })
}

/// Revoke the caller's own token, if that came from `slackwater login`
#[utoipa::path(post, path = "/logout", tag = "tokens", responses((status = 204, description = "It is revoked.")))]
async fn log_out(State(app): State<App>, user: User) -> Result<StatusCode> {
    app.log_out(&user).await.map(|()| StatusCode::NO_CONTENT)
}
