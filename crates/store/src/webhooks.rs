//! Webhooks, and the list of their deliveries.

use slackwater_model::{Delivery, DeliveryState, Page, Webhook, WebhookId, WebhookSpec, limits};

use crate::{InTime, Listing, Result, Store};

impl Store {
    /// Returns false if there is no room for another.
    pub async fn insert_webhook(&self, id: WebhookId, spec: &WebhookSpec, actor: &str) -> Result<bool> {
        let insert = sqlx::query!(
            "WITH webhook AS (
                 INSERT INTO webhooks (id, name, url, groups, kinds)
                 SELECT $1, $2, $3, $4, $5 WHERE (SELECT count(*) FROM webhooks) < $7 RETURNING *
             )
             INSERT INTO events (at, kind, actor, message)
             SELECT created_at, 'webhook_created', $6, format('Created the webhook %s.', name) FROM webhook",
            id.0,
            spec.name,
            spec.url,
            &spec.groups,
            &spec.kinds,
            actor,
            limits::WEBHOOKS as i64
        );
        Ok(insert.execute(&self.pool).in_time().await?.rows_affected() > 0)
    }

    /// Returns whether there was one. Its deliveries are left to be pruned.
    pub async fn delete_webhook(&self, name: &str, actor: &str) -> Result<bool> {
        let delete = sqlx::query!(
            "WITH webhook AS (DELETE FROM webhooks WHERE name = $1 RETURNING *)
             INSERT INTO events (at, kind, actor, message)
             SELECT slackwater_now(), 'webhook_deleted', $2, format('Deleted the webhook %s.', name) FROM webhook",
            name,
            actor
        );
        Ok(delete.execute(&self.pool).in_time().await?.rows_affected() > 0)
    }

    /// By name; with a `name`, only that one.
    pub async fn webhooks(&self, name: Option<&str>, listing: &Listing<String>) -> Result<Page<Webhook>> {
        let query = sqlx::query!(
            r#"SELECT *, (SELECT count(*) FROM deliveries WHERE webhook_id = webhooks.id AND state = 'pending') AS "pending!",
                      (SELECT count(*) FROM deliveries WHERE webhook_id = webhooks.id AND state = 'failed') AS "failed!"
               FROM webhooks WHERE ($1::text IS NULL OR name = $1) AND ($2::text IS NULL OR name > $2)
               ORDER BY name LIMIT $3"#,
            name,
            listing.after,
            listing.fetch_limit()
        );
        let query = query.map(|row| Webhook {
            id: row.id,
            name: row.name,
            url: row.url,
            groups: row.groups,
            kinds: row.kinds,
            created_at: row.created_at,
            pending: row.pending.cast_unsigned(),
            failed: row.failed.cast_unsigned(),
            error: row.error,
            secret: None,
        });
        Ok(Page::from_overfetch(query.fetch_all(&self.pool).in_time().await?, listing.limit, |it| {
            it.name.clone()
        }))
    }

    /// Newest first.
    pub async fn deliveries(
        &self,
        webhook: WebhookId,
        state: Option<DeliveryState>,
        listing: &Listing<i64>,
    ) -> Result<Page<Delivery>> {
        let query = sqlx::query!(
            "SELECT * FROM deliveries
             WHERE webhook_id = $1 AND ($2::text IS NULL OR state = $2) AND ($3::bigint IS NULL OR event_id < $3)
             ORDER BY event_id DESC LIMIT $4",
            webhook.0,
            state as _,
            listing.after,
            listing.fetch_limit()
        );
        let query = query.map(|row| Delivery {
            id: row.id,
            event: row.event.0,
            state: row.state,
            tries: row.tries.cast_unsigned(),
            tried_at: row.tried_at,
            next_try_at: row.next_try_at,
            status: row.status.and_then(|status| status.try_into().ok()),
            error: row.error,
        });
        let deliveries = query.fetch_all(&self.pool).in_time().await?;
        Ok(Page::from_overfetch(deliveries, listing.limit, |it| it.event.id.to_string()))
    }

    /// Makes all that is not delivered due, as if it had just been queued.
    pub async fn retry_deliveries(&self, webhook: WebhookId) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE deliveries SET state = 'pending', queued_at = now, next_try_at = now FROM slackwater_now() AS now
             WHERE webhook_id = $1 AND state IN ('pending', 'failed')",
            webhook.0
        );
        update.execute(&self.pool).in_time().await.map(drop)
    }
}
