//! The pages of tokens.

use axum::{Router, response::Response, routing::get};
use slackwater_model::TokenId;
use slackwater_web::{Address, Dialog, Frame, TokensPage};
use uuid::Uuid;

use super::{action, show, visit::Visit};
use crate::{api::extract::Path, app::App, auth::Permission, error::Result};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/tokens", get(async |visit: Visit| tokens(&visit, None).await))
        .route("/new/token", action(create))
        .route("/tokens/{id}/revoke", action(revoke))
}

async fn tokens(visit: &Visit, created: Option<String>) -> Result<Response> {
    let tokens = visit.app.tokens(&visit.user, visit.listing()?).await?;
    let frame = Frame { here: Address::new("/tokens", &visit.frame.here.query()), ..visit.frame.clone() };
    show(&TokensPage { frame, tokens, created })
}

/// The secret is in the answer itself, since it must be in no address and is stored nowhere.
async fn create(visit: Visit) -> Result<Response> {
    let visit = &visit;
    visit.user.require(Permission::Administer)?;
    let id = visit.entry("id").and_then(|id| id.parse().ok()).unwrap_or(TokenId(Uuid::now_v7()));
    let create = |body| async move {
        tokens(visit, Some(visit.app.create_token(&visit.user, id, body).await?.token)).await
    };
    visit.ask(Dialog::new_token(&visit.frame, id), create).await
}

async fn revoke(Path(id): Path<TokenId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let dialog = Dialog::revoke_token(frame, &app.token(user, id).await?, user.token == Some(id));
    visit.confirm(dialog, |_| app.revoke_token(user, id)).await
}
