//! The pages of webhooks.

use axum::{Router, response::Response, routing::get};
use slackwater_web::{Dialog, WebhookPage, WebhooksPage};

use super::{action, go_to, show, tokens::SECRET_SHOWN_FOR, visit::Visit};
use crate::{app::App, auth::Permission, error::Result, http::extract::Path, webhooks};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/webhooks", get(list))
        .route("/new/webhook", action(create))
        .route("/webhooks/{name}", get(webhook))
        .route("/webhooks/{name}/retry", action(retry))
        .route("/webhooks/{name}/delete", action(delete))
}

async fn list(visit: Visit) -> Result<Response> {
    show(&WebhooksPage {
        webhooks: visit.app.webhooks(&visit.user, visit.listing()?).await?,
        frame: visit.frame,
    })
}

async fn webhook(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let mut webhook = app.webhook(user, &name).await?;
    if !frame.here.get("created").is_empty() && frame.now < webhook.created_at + SECRET_SHOWN_FOR {
        webhook.secret = Some(webhooks::secret(&app.signer, webhook.id));
    }
    let deliveries = app.deliveries(user, &name, visit.parameter("state")?, visit.listing()?).await?;
    let mut frame = visit.frame;
    frame.here = frame.here.without("created");
    show(&WebhookPage { frame, webhook, deliveries })
}

async fn create(visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    user.require(Permission::Administer)?;
    let create = async |body| {
        Ok(go_to(&format!("/webhooks/{}?created=true", app.create_webhook(user, body).await?.name)))
    };
    visit.ask(Dialog::new_webhook(frame), create).await
}

async fn retry(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let dialog = Dialog::retry_deliveries(frame, &app.webhook(user, &name).await?);
    visit.confirm(dialog, |_| app.retry_deliveries(user, &name)).await
}

async fn delete(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let dialog = Dialog::delete_webhook(frame, &app.webhook(user, &name).await?);
    visit.ask(dialog, async |_| app.delete_webhook(user, &name).await.map(|()| go_to("/webhooks"))).await
}
