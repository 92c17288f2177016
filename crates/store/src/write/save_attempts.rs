//! Saving attempts: open ones in a small table, closed ones as history.

use slackwater_model::records::{Changes, ClosedAttempt, OpenAttempt};

use super::{LockedGroup, column};
use crate::Result;

impl LockedGroup {
    pub(super) async fn save_attempts(&mut self, changes: &Changes) -> Result<()> {
        // Closed first, since a task's next attempt may open in the same transaction.
        if !changes.closed.is_empty() {
            self.close_attempts(&changes.closed).await?;
        }
        if !changes.opened.is_empty() {
            self.open_new_attempts(&changes.opened).await?;
        }
        if !changes.recharged.is_empty() {
            self.recharge_attempts(&changes.recharged).await?;
        }
        Ok(())
    }

    async fn close_attempts(&mut self, rows: &[ClosedAttempt]) -> Result<()> {
        sqlx::query!(
            "WITH closed AS (DELETE FROM open_attempts WHERE id = ANY($2))
             INSERT INTO closed_attempts (finished_at, id, executor_id, job_id, stage, index, started_at, outcome, error, log)
             SELECT $1, * FROM unnest(
                 $2::uuid[], $3::uuid[], $4::uuid[], $5::integer[], $6::integer[], $7::timestamptz[],
                 $8::text[], $9::text[], $10::text[]
             )",
            self.now,
            &column(rows, |row| row.attempt.id.0),
            &column(rows, |row| row.attempt.executor.0),
            &column(rows, |row| row.attempt.task.job.0),
            &column(rows, |row| row.attempt.task.stage.cast_signed()),
            &column(rows, |row| row.attempt.task.index.cast_signed()),
            column(rows, |row| row.attempt.started_at) as _,
            column(rows, |row| row.outcome.as_str()) as _,
            column(rows, |row| &row.error) as _,
            column(rows, |row| &row.log) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    async fn open_new_attempts(&mut self, rows: &[OpenAttempt]) -> Result<()> {
        sqlx::query!(
            "INSERT INTO open_attempts (started_at, charged_from, id, executor_id, job_id, stage, index, failures, interruptions)
             SELECT $1, $1, * FROM unnest(
                 $2::uuid[], $3::uuid[], $4::uuid[], $5::integer[], $6::integer[], $7::integer[], $8::integer[]
             )",
            self.now,
            &column(rows, |row| row.id.0),
            &column(rows, |row| row.executor.0),
            &column(rows, |row| row.task.job.0),
            &column(rows, |row| row.task.stage.cast_signed()),
            &column(rows, |row| row.task.index.cast_signed()),
            &column(rows, |row| row.tries.failures.cast_signed()),
            &column(rows, |row| row.tries.interruptions.cast_signed())
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    async fn recharge_attempts(&mut self, rows: &[OpenAttempt]) -> Result<()> {
        sqlx::query!(
            "UPDATE open_attempts SET charged_from = new.charged_from
             FROM unnest($1::uuid[], $2::timestamptz[]) AS new (id, charged_from)
             WHERE open_attempts.id = new.id",
            &column(rows, |row| row.id.0),
            column(rows, |row| row.charged_from) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
