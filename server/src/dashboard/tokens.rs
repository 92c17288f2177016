//! The pages of tokens.

use axum::{Router, http::StatusCode, response::Response, routing::get};
use slackwater_model::{Duration, TokenId, limits};
use slackwater_store::Listing;
use slackwater_web::{Dialog, Frame, TokensPage};

use super::{action, go_to, show, visit::Visit};
use crate::{app::App, auth::Permission, error::Result, http::extract::Path, secrets, use_cases::Mode};

/// Long enough for a second click or a reload, and not for whoever has the browser next.
pub(super) const SECRET_SHOWN_FOR: Duration = Duration::from_mins(2);
/// The entry that has the warnings that were shown.
const WARNED: &str = "warned";

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/tokens", get(tokens))
        .route("/new/token", action(create))
        .route("/tokens/{id}/revoke", action(revoke))
}

/// A secret must be in no address and is stored nowhere, so it is worked out from the post that created it.
fn secret_of(visit: &Visit, post: &str) -> String {
    format!("sw_{}", &visit.secret_for(&format!("token {post}"))[..48])
}

async fn tokens(visit: Visit) -> Result<Response> {
    let tokens = visit
        .app
        .tokens(&visit.user, visit.parameter::<String>("name")?.as_deref(), visit.listing()?)
        .await?;
    let mut created = visit.parameter::<String>("created")?.map(|post| secret_of(&visit, &post));
    if let Some(secret) = &created {
        let token = visit.app.store.token(&secrets::hash(secret)).await?;
        created.take_if(|_| token.is_none_or(|(token, now)| now > token.created_at + SECRET_SHOWN_FOR));
    }
    let here = visit.frame.here.without("created");
    show(&TokensPage { frame: Frame { here, ..visit.frame }, tokens, created })
}

async fn create(visit: Visit) -> Result<Response> {
    let visit @ Visit { app, user, frame, posted, .. } = &visit;
    user.require(Permission::Administer)?;
    let create = |body: serde_json::Value| async move {
        let (warnings, mut dialog) =
            (app.token_warnings(user, body.clone()).await?, Dialog::new_token(frame));
        if let Some(posted) = posted
            && !warnings.is_empty()
            && visit.entry(WARNED) != Some(warnings.concat())
        {
            dialog.form.fill(&posted.entries);
            dialog.form.hide(WARNED, warnings.concat());
            warnings.iter().for_each(|warning| dialog.warn(warning));
            dialog.warn("Nothing was created. Correct it, or choose Create again to have it as it is.");
            return visit.render(StatusCode::CONFLICT, dialog);
        }
        let post = hex::encode(posted.as_ref().map(|posted| posted.key).unwrap_or_default());
        app.create_token(user, body, secret_of(visit, &post)).await?;
        Ok(go_to(&format!("/tokens?created={post}")))
    };
    visit.ask(Dialog::new_token(frame), create).await
}

async fn revoke(Path(id): Path<TokenId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let (token, forecast) = app.forecast_revocation(user, id, Mode::DryRun).await?.into_parts();
    let named = app.tokens(user, Some(&token.name), Listing::first(limits::PAGE)).await?.items;
    let namesakes = named.len().saturating_sub(1);
    let revoke = async |body: serde_json::Value| {
        app.forecast_revocation(user, id, visit.consent()).await?;
        match body["all"] == true {
            true => app.revoke_tokens_named(user, &token.name).await.map(drop),
            false => app.revoke_token(user, id).await,
        }
    };
    visit
        .confirm(Dialog::revoke_token(frame, &token, &forecast, user.token == Some(id), namesakes), revoke)
        .await
}
