//! The queue of deliveries. A server takes one by putting off its next try, so one that dies with it loses nothing.

use slackwater_model::{DeliveryId, Duration, Event, Time, WebhookId};

use crate::{InTime, Result, Store, write::column};

/// A pending delivery is given up on this long after it was queued.
const PATIENCE: Duration = Duration::from_mins(3 * 24 * 60);
const ROWS_PER_STEP: i64 = 2000;

pub struct DueDelivery {
    pub id: DeliveryId,
    pub event: Event,
    /// This one included.
    pub tries: u32,
}

pub struct TryOutcome {
    pub event: i64,
    pub status: Option<u16>,
    /// `None` if it was delivered.
    pub error: Option<String>,
    pub pause: Duration,
}

impl Store {
    /// Each with its URL. A try that is further off than the `longest_pause` shows that the clock was set back.
    pub async fn webhooks_with_due_deliveries(
        &self,
        longest_pause: Duration,
    ) -> Result<Vec<(WebhookId, String)>> {
        let query = sqlx::query!(
            "SELECT id, url FROM webhooks, slackwater_now() AS now, LATERAL (
                 SELECT min(next_try_at) AS first, max(next_try_at) AS last FROM deliveries
                 WHERE webhook_id = webhooks.id AND state = 'pending'
             ) AS tries
             WHERE first <= now OR last > now + $1::bigint * interval '1 ms'",
            longest_pause.as_millis().cast_signed()
        );
        query.map(|row| (row.id, row.url)).fetch_all(&self.pool).in_time().await
    }

    /// Takes up to `most` for the length of the `lease`.
    pub async fn take_deliveries(
        &self,
        webhook: WebhookId,
        most: u32,
        [lease, longest_pause]: [Duration; 2],
    ) -> Result<Vec<DueDelivery>> {
        let query = sqlx::query!(
            "WITH clock AS MATERIALIZED (SELECT slackwater_now() AS now), due AS MATERIALIZED (
                 SELECT event_id FROM deliveries
                 WHERE webhook_id = $1 AND state = 'pending' AND EXISTS (SELECT FROM webhooks WHERE id = $1)
                   AND (next_try_at <= (TABLE clock) OR next_try_at > (TABLE clock) + $4::bigint * interval '1 ms')
                 ORDER BY next_try_at LIMIT $2 FOR UPDATE SKIP LOCKED
             )
             UPDATE deliveries SET tries = tries + 1, next_try_at = now + $3::bigint * interval '1 ms' FROM due, clock
             WHERE webhook_id = $1 AND deliveries.event_id = due.event_id RETURNING id, event, tries",
            webhook.0,
            i64::from(most),
            lease.as_millis().cast_signed(),
            longest_pause.as_millis().cast_signed()
        );
        let query =
            query.map(|row| DueDelivery { id: row.id, event: row.event.0, tries: row.tries.cast_unsigned() });
        query.fetch_all(&self.pool).in_time().await
    }

    pub async fn note_tries(&self, webhook: WebhookId, outcomes: &[TryOutcome]) -> Result<()> {
        let update = sqlx::query!(
            "WITH latest AS (UPDATE webhooks SET error = $6 WHERE id = $1 AND error IS DISTINCT FROM $6)
             UPDATE deliveries SET
                 state = CASE WHEN given.error IS NULL THEN 'delivered' ELSE 'pending' END,
                 next_try_at = CASE WHEN given.error IS NOT NULL THEN now + pause * interval '1 ms' END,
                 tried_at = now, status = given.status, error = given.error
             FROM slackwater_now() AS now,
                  unnest($2::bigint[], $3::integer[], $4::text[], $5::bigint[]) AS given (event_id, status, error, pause)
             WHERE webhook_id = $1 AND deliveries.event_id = given.event_id AND state <> 'delivered'",
            webhook.0,
            &column(outcomes, |it| it.event),
            &column(outcomes, |it| it.status.map(i32::from)) as _,
            &column(outcomes, |it| it.error.as_deref()) as _,
            &column(outcomes, |it| it.pause.as_millis().cast_signed()),
            outcomes.iter().find_map(|it| it.error.as_deref())
        );
        update.execute(&self.pool).in_time().await.map(drop)
    }

    /// One that was given up on is kept for the length of history after that, so that it can be retried.
    pub(crate) async fn prune_deliveries(&self, cutoff: Time, now: Time) -> Result<i64> {
        let prune = sqlx::query_scalar!(
            r#"WITH RECURSIVE used (id) AS (
                   -- This skips through the index from one webhook to the next.
                   (SELECT webhook_id FROM deliveries ORDER BY 1 LIMIT 1)
                   UNION ALL
                   SELECT (SELECT webhook_id FROM deliveries WHERE webhook_id > used.id ORDER BY 1 LIMIT 1)
                   FROM used WHERE used.id IS NOT NULL
               ), known AS (
                   SELECT id, EXISTS (SELECT FROM webhooks WHERE id = used.id) AS is_there FROM used
               ), given_up AS (
                   UPDATE deliveries SET state = 'failed', next_try_at = NULL WHERE ctid = ANY(ARRAY(
                       SELECT deliveries.ctid FROM known JOIN deliveries ON webhook_id = known.id
                       WHERE is_there AND state = 'pending' AND queued_at < $3 LIMIT $4
                   )) RETURNING 1
               ), deleted AS (
                   DELETE FROM deliveries WHERE ctid = ANY(ARRAY(
                       SELECT old.ctid
                       FROM known, (VALUES ('delivered', $1::timestamptz), ('failed', $2), ('pending', '-infinity')) AS kept (state, since),
                       LATERAL (
                           SELECT ctid FROM deliveries WHERE webhook_id = known.id AND state = kept.state
                               AND queued_at < CASE WHEN is_there THEN since ELSE 'infinity' END
                           LIMIT $4
                       ) AS old LIMIT $4
                   )) RETURNING 1
               )
               SELECT count(*) AS "count!" FROM (TABLE given_up UNION ALL TABLE deleted) AS pruned"#,
            cutoff,
            cutoff - PATIENCE,
            now - PATIENCE,
            ROWS_PER_STEP
        );
        prune.fetch_one(&self.pool).in_time().await
    }
}
