//! Saving datasets and copies.

use slackwater_model::records::{Changes, Content, CopyKey, DatasetRecord};

use super::{LockedGroup, column};
use crate::Result;

/// An executor's loss can drop a great many copies; this keeps each statement short.
const COPIES_PER_STATEMENT: usize = 20_000;

impl LockedGroup {
    pub(super) async fn save_data(&mut self, changes: &Changes) -> Result<()> {
        if !changes.datasets.is_empty() {
            self.upsert_datasets(&changes.datasets).await?;
        }
        for rows in Vec::from_iter(&changes.copies).chunks(COPIES_PER_STATEMENT) {
            self.save_copies(rows).await?;
        }
        Ok(())
    }

    async fn upsert_datasets(&mut self, rows: &[DatasetRecord]) -> Result<()> {
        sqlx::query!(
            "INSERT INTO datasets (
                 group_id, id, job_id, stage, total, created_at,
                 state, registered, bytes, expires_at, release_reason, released_at
             )
             SELECT $1, * FROM unnest(
                 $2::text[], $3::uuid[], $4::text[], $5::integer[], $6::timestamptz[],
                 $7::text[], $8::integer[], $9::bigint[], $10::timestamptz[], $11::text[], $12::timestamptz[]
             )
             ON CONFLICT (id) DO UPDATE SET
                 state = excluded.state, registered = excluded.registered, bytes = excluded.bytes,
                 expires_at = excluded.expires_at, release_reason = excluded.release_reason,
                 released_at = excluded.released_at",
            self.id.0,
            column(rows, |row| &row.id) as _,
            column(rows, |row| row.job) as _,
            column(rows, |row| &row.stage) as _,
            &column(rows, |row| row.total.cast_signed()),
            column(rows, |row| row.created_at) as _,
            column(rows, |row| row.state) as _,
            &column(rows, |row| row.registered.cast_signed()),
            &column(rows, |row| row.bytes.cast_signed()),
            column(rows, |row| row.expires_at) as _,
            column(rows, |row| row.release_reason) as _,
            column(rows, |row| row.released_at) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    async fn save_copies(&mut self, rows: &[(&CopyKey, &Option<Content>)]) -> Result<()> {
        sqlx::query!(
            "WITH change (dataset_id, index, executor_id, version, bytes, sha256) AS (
                 SELECT * FROM unnest($1::text[], $2::integer[], $3::uuid[], $4::uuid[], $5::bigint[], $6::text[])
             ), deleted AS (
                 DELETE FROM copies USING change
                 WHERE change.bytes IS NULL AND (copies.dataset_id, copies.index, copies.executor_id)
                     = (change.dataset_id, change.index, change.executor_id)
             )
             INSERT INTO copies SELECT * FROM change WHERE bytes IS NOT NULL
             ON CONFLICT (dataset_id, index, executor_id) DO UPDATE
             SET version = excluded.version, bytes = excluded.bytes, sha256 = excluded.sha256",
            column(rows, |(key, _)| key.dataset.as_str()) as _,
            &column(rows, |(key, _)| key.index.cast_signed()),
            &column(rows, |(key, _)| key.executor.0),
            column(rows, |(_, content)| content.and_then(|content| content.version)) as _,
            column(rows, |(_, content)| content.map(|content| content.bytes.cast_signed())) as _,
            column(rows, |(_, content)| content.and_then(|content| content.sha256)) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
