//! The one way to change a group: lock its row, read the clock, then load and save.

mod load;
mod save_attempts;
mod save_data;
mod save_executors;
mod save_jobs;
mod save_samples;

use slackwater_model::{
    GroupSpec, Time,
    records::{Changes, GroupId, GroupRecord, NewEvent},
};
use sqlx::{Postgres, Transaction, types::Json};

use crate::{Result, Store};

/// The timeouts keep a frozen replica from holding a group. The plan settings pin every statement
/// to its index: the busiest tables are nearly empty when analysed, and full of dead rows soon after.
const BEGIN: &str = "BEGIN;
    SET LOCAL lock_timeout = '10s';
    SET LOCAL statement_timeout = '30s';
    SET LOCAL idle_in_transaction_session_timeout = '8s';
    SET LOCAL plan_cache_mode = force_generic_plan;
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off;
    SET LOCAL jit = off";

/// A transaction that holds a group's lock.
pub struct LockedGroup {
    transaction: Transaction<'static, Postgres>,
    id: GroupId,
    pub revision: i64,
    /// The database's clock, read once the lock was held.
    pub now: Time,
}

impl Store {
    /// Returns `None` if the name is taken.
    pub async fn insert_group(&self, name: &str, spec: &GroupSpec, actor: &str) -> Result<Option<GroupId>> {
        let id = sqlx::query_scalar!(
            r#"WITH created AS (
                   INSERT INTO groups (name, spec) VALUES ($1, $2)
                   ON CONFLICT (name) WHERE deleted_at IS NULL DO NOTHING
                   RETURNING id
               )
               INSERT INTO events (at, group_id, kind, actor, message)
               SELECT slackwater_now(), id, 'group_created', $3, 'Created the group.' FROM created
               RETURNING group_id AS "id!: GroupId""#,
            name,
            Json(spec) as _,
            actor
        );
        Ok(id.fetch_optional(&self.pool).await?)
    }

    pub async fn lock_group(&self, id: GroupId) -> Result<Option<LockedGroup>> {
        let mut transaction = self.pool.begin_with(BEGIN).await?;
        let row = sqlx::query!(
            r#"-- Materialized, so that the clock is read after any wait for the lock.
               WITH locked AS MATERIALIZED (SELECT revision FROM groups WHERE id = $1 FOR NO KEY UPDATE)
               SELECT revision, slackwater_now() AS "now!" FROM locked"#,
            id.0
        );
        let row = row.fetch_optional(&mut *transaction).await?;
        Ok(row.map(|row| LockedGroup { transaction, id, revision: row.revision, now: row.now }))
    }
}

impl LockedGroup {
    /// Saves and commits. Returns the group's new revision.
    pub async fn commit(mut self, group: &GroupRecord, changes: &Changes) -> Result<i64> {
        self.save_group(group, changes.spec_changed).await?;
        self.save_executors(&changes.executors).await?;
        self.save_jobs(changes).await?;
        self.save_attempts(changes).await?;
        self.save_data(changes).await?;
        self.save_events(&changes.events).await?;
        self.save_samples(&changes.samples).await?;
        self.transaction.commit().await?;
        Ok(self.revision + 1)
    }

    pub async fn release(self) -> Result<()> {
        Ok(self.transaction.rollback().await?)
    }

    async fn save_group(&mut self, group: &GroupRecord, spec_changed: bool) -> Result<()> {
        sqlx::query!(
            "UPDATE groups
             SET revision = revision + 1, spec = coalesce($2, spec), version = $3, launcher_version = $4,
                 deleted_at = $5, served_at = $6, next_round_at = $7, last_round_at = $8, memory = $9,
                 backlog = $10, explanation = $11, meter = $12, waiting_since = $13
             WHERE id = $1",
            self.id.0,
            spec_changed.then_some(Json(&group.spec)) as _,
            group.version,
            group.launcher_version,
            group.deleted_at,
            group.served_at,
            group.next_round_at,
            group.last_round_at,
            Json(&group.memory) as _,
            group.backlog.cast_signed(),
            group.explanation,
            Json(&group.meter) as _,
            group.waiting_since
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    async fn save_events(&mut self, events: &[NewEvent]) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        sqlx::query!(
            "INSERT INTO events (group_id, at, kind, actor, message, executor_id, job_id, dataset_id)
             SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::text[], $6::uuid[], $7::uuid[], $8::text[])",
            self.id.0,
            self.now,
            column(events, |event| event.kind) as _,
            column(events, |event| &event.actor) as _,
            column(events, |event| &event.message) as _,
            column(events, |event| event.executor) as _,
            column(events, |event| event.job) as _,
            column(events, |event| &event.dataset) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}

/// One field of every row, to be bound as an array and turned back into rows by `unnest`.
pub(crate) fn column<'a, Row, Field>(rows: &'a [Row], field: impl Fn(&'a Row) -> Field) -> Vec<Field> {
    rows.iter().map(field).collect()
}
