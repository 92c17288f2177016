//! Saving datasets, their copies, released partitions and holds.

use slackwater_model::{HoldId, records::*};

use super::{LockedGroup, column};
use crate::{Error, Result};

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
        if !changes.released_partitions.is_empty() {
            self.save_released_partitions(&Vec::from_iter(&changes.released_partitions)).await?;
        }
        if !changes.holds.is_empty() {
            self.save_holds(&Vec::from_iter(&changes.holds)).await?;
        }
        Ok(())
    }

    async fn upsert_datasets(&mut self, rows: &[DatasetRecord]) -> Result<()> {
        let saved = sqlx::query!(
"INSERT INTO datasets (
                 group_id, id, job_id, stage, total, created_at,
                 state, registered, bytes, expires_at, release_reason, released_at, released, ttl, release_detail
             )
             SELECT $1, * FROM unnest(
                 $2::text[], $3::uuid[], $4::text[], $5::integer[], $6::timestamptz[],
                 $7::text[], $8::integer[], $9::bigint[], $10::timestamptz[], $11::text[], $12::timestamptz[],
                 $13::integer[], $14::text[], $15::text[]
             )
             ON CONFLICT (id) DO UPDATE SET
                 state = excluded.state, registered = excluded.registered, bytes = excluded.bytes,
                 expires_at = excluded.expires_at, release_reason = excluded.release_reason,
                 released_at = excluded.released_at, released = excluded.released, ttl = excluded.ttl,
                 release_detail = excluded.release_detail
             -- Ids are global, and another group may have just taken this one.
             WHERE datasets.group_id = excluded.group_id",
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
            column(rows, |row| row.released_at) as _,
&column(rows, |row| row.released.cast_signed()),
column(rows, |row| row.ttl) as _,
column(rows, |row| &row.release_detail) as _
).execute(&mut *self.transaction).await?;
        if saved.rows_affected() == rows.len() as u64 { Ok(()) } else { Err(Error::Duplicate) }
    }

    async fn save_copies(&mut self, rows: &[(&CopyKey, &Option<CopyRecord>)]) -> Result<()> {
        sqlx::query!(
            "WITH change (dataset_id, index, executor_id, state, version, bytes, sha256) AS (
                 SELECT * FROM unnest($1::text[], $2::integer[], $3::uuid[], $4::text[], $5::uuid[], $6::bigint[], $7::text[])
             ), deleted AS (
                 DELETE FROM copies USING change
                 WHERE change.state IS NULL AND (copies.dataset_id, copies.index, copies.executor_id)
                     = (change.dataset_id, change.index, change.executor_id)
             )
             INSERT INTO copies SELECT * FROM change WHERE state IS NOT NULL
             ON CONFLICT (dataset_id, index, executor_id) DO UPDATE
             SET state = excluded.state, version = excluded.version, bytes = excluded.bytes, sha256 = excluded.sha256",
            column(rows, |(key, _)| key.dataset.as_str()) as _,
            &column(rows, |(key, _)| key.index.cast_signed()),
            &column(rows, |(key, _)| key.executor.0),
            column(rows, |(_, copy)| copy.map(|copy| copy.state.as_str())) as _,
            column(rows, |(_, copy)| copy.and_then(|copy| copy.content.version)) as _,
            column(rows, |(_, copy)| copy.map(|copy| copy.content.bytes.cast_signed())) as _,
            column(rows, |(_, copy)| copy.and_then(|copy| copy.content.sha256)) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    async fn save_released_partitions(
        &mut self,
        rows: &[(&PartitionKey, &Option<PartitionRelease>)],
    ) -> Result<()> {
        sqlx::query!(
            "WITH change (dataset_id, index, state) AS (SELECT * FROM unnest($1::text[], $2::integer[], $3::text[])),
             deleted AS (
                 DELETE FROM released_partitions AS old USING change
                 WHERE change.state IS NULL AND (old.dataset_id, old.index) = (change.dataset_id, change.index)
             )
             INSERT INTO released_partitions SELECT * FROM change WHERE state IS NOT NULL
             ON CONFLICT (dataset_id, index) DO UPDATE SET state = excluded.state",
            column(rows, |((dataset, _), _)| dataset.as_str()) as _,
            &column(rows, |((_, index), _)| index.cast_signed()),
            column(rows, |(_, state)| **state) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    async fn save_holds(&mut self, rows: &[(&HoldId, &Option<HoldRecord>)]) -> Result<()> {
        sqlx::query!(
            "WITH change (id, dataset_id, owner, is_read, expires_at) AS (
                 SELECT * FROM unnest($1::uuid[], $2::text[], $3::text[], $4::boolean[], $5::timestamptz[])
             ), deleted AS (
                 DELETE FROM holds USING change WHERE change.dataset_id IS NULL AND holds.id = change.id
             )
             INSERT INTO holds SELECT * FROM change WHERE dataset_id IS NOT NULL
             ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
            &column(rows, |(id, _)| id.0),
            column(rows, |(_, record)| record.as_ref().map(|record| &record.dataset)) as _,
            column(rows, |(_, record)| record.as_ref().map(|record| &record.hold.owner)) as _,
            column(rows, |(_, record)| record.as_ref().map(|record| record.hold.is_read)) as _,
            column(rows, |(_, record)| record.as_ref().map(|record| record.hold.expires_at)) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
