//! Webhooks. Their URLs often have tokens in them, so only an admin even sees them.

use serde_json::Value;
use slackwater_model::{
    Delivery, DeliveryState, Document, Page, Problem, Webhook, WebhookId, WebhookSpec, limits,
};
use slackwater_store::Listing;
use url::Url;
use uuid::Uuid;

use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
    webhooks,
};

impl App {
    pub async fn create_webhook(&self, user: &User, body: Value) -> Result<Webhook> {
        user.require(Permission::Administer)?;
        let (spec, id) = (WebhookSpec::read(body)?, WebhookId(Uuid::now_v7()));
        if !Url::parse(&spec.url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(
                Problem::invalid_field("url", "must be a URL that starts with http:// or https://").into()
            );
        }
        match self.store.insert_webhook(id, &spec, &user.name).await {
            Err(slackwater_store::Error::Duplicate) => {
                Err(Problem::conflict("webhook_exists", format!("There is a webhook {} already.", spec.name))
                    .into())
            }
            Ok(false) => {
                let detail = format!("There are {} webhooks, which is the limit.", limits::WEBHOOKS);
                Err(Problem::new(429, "too_many_webhooks", detail).into())
            }
            outcome => {
                outcome?;
                Ok(Webhook {
                    secret: Some(webhooks::secret(&self.signer, id)),
                    ..self.webhook(user, &spec.name).await?
                })
            }
        }
    }

    pub async fn webhooks(&self, user: &User, listing: Listing<String>) -> Result<Page<Webhook>> {
        user.require(Permission::Administer)?;
        Ok(self.store.webhooks(None, &listing).await?)
    }

    pub async fn webhook(&self, user: &User, name: &str) -> Result<Webhook> {
        user.require(Permission::Administer)?;
        let found = self.store.webhooks(Some(name), &Listing::first(1)).await?.items.pop();
        Ok(found.ok_or_else(|| Problem::not_found("webhook", name))?)
    }

    pub async fn delete_webhook(&self, user: &User, name: &str) -> Result<()> {
        user.require(Permission::Administer)?;
        let was_there = self.store.delete_webhook(name, &user.name).await?;
        if was_there { Ok(()) } else { Err(Problem::not_found("webhook", name).into()) }
    }

    pub async fn deliveries(
        &self,
        user: &User,
        name: &str,
        state: Option<DeliveryState>,
        listing: Listing<i64>,
    ) -> Result<Page<Delivery>> {
        Ok(self.store.deliveries(self.webhook(user, name).await?.id, state, &listing).await?)
    }

    pub async fn retry_deliveries(&self, user: &User, name: &str) -> Result<Webhook> {
        self.store.retry_deliveries(self.webhook(user, name).await?.id).await?;
        self.webhook(user, name).await
    }
}
