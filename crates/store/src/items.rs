//! A stage's items. They never change, so they are written and read outside the group's lock.

use slackwater_model::{JobId, records::TaskKey};
use sqlx::PgPool;

use crate::{InTime, Result, Store, write::column};

/// Part of the stored format.
const ITEMS_PER_CHUNK: i32 = 100;
const ITEMS_PER_STATEMENT: usize = 200 * ITEMS_PER_CHUNK as usize;

impl Store {
    pub async fn insert_items(&self, job: JobId, stage: u32, items: &[String]) -> Result<()> {
        for (first, batch) in (0..).step_by(ITEMS_PER_STATEMENT).zip(items.chunks(ITEMS_PER_STATEMENT)) {
            sqlx::query!(
                "-- If the job never follows, pruning finds its items by this.
                 WITH noted AS (
                     INSERT INTO leftovers VALUES ($1, slackwater_now() + interval '1 day') ON CONFLICT DO NOTHING
                 )
                 INSERT INTO stage_items (job_id, stage, chunk, items)
                 SELECT $1, $2, ($3::integer + number - 1) / $4::integer, array_agg(item ORDER BY number)
                 FROM unnest($5::text[]) WITH ORDINALITY AS batch (item, number)
                 GROUP BY 3",
                job.0,
                stage.cast_signed(),
                first,
                ITEMS_PER_CHUNK,
                batch
            )
            .execute(&self.pool).in_time()
            .await?;
        }
        Ok(())
    }

    /// Removes the items of a job that was refused.
    pub async fn delete_items_without_job(&self, job: JobId) -> Result<()> {
        sqlx::query!(
            "DELETE FROM stage_items WHERE job_id = $1 AND NOT EXISTS (SELECT FROM jobs WHERE id = $1)",
            job.0
        )
        .execute(&self.pool)
        .in_time()
        .await?;
        Ok(())
    }

    /// The item of each task, in the same order, for the answer to a sync.
    pub async fn items(&self, tasks: &[TaskKey]) -> Result<Vec<Option<String>>> {
        items(&self.writers, tasks).await
    }
}

pub(crate) async fn items(pool: &PgPool, tasks: &[TaskKey]) -> Result<Vec<Option<String>>> {
    let items = sqlx::query_scalar!(
            "SELECT (SELECT items[task.index % $4 + 1] FROM stage_items
                     WHERE job_id = task.job_id AND stage = task.stage AND chunk = task.index / $4)
             FROM unnest($1::uuid[], $2::integer[], $3::integer[]) WITH ORDINALITY AS task (job_id, stage, index, number)
             ORDER BY number",
            &column(tasks, |task| task.job.0),
            &column(tasks, |task| task.stage.cast_signed()),
            &column(tasks, |task| task.index.cast_signed()),
            ITEMS_PER_CHUNK
        );
    items.fetch_all(pool).in_time().await
}
