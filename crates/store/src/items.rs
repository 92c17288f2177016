//! A stage's items. They are only ever added to, so they are written and read outside the group's lock.

use slackwater_model::{Items, JobId, limits};
use slackwater_records::TaskKey;

use crate::{InTime, Result, Store, connect::Pool, read::snapshot::detached, write::column};

/// Part of the stored format.
const ITEMS_PER_CHUNK: i32 = 100;
const ITEMS_PER_STATEMENT: usize = 200 * ITEMS_PER_CHUNK as usize;
/// A connection keeps a buffer as large as its largest statement.
const BYTES_PER_STATEMENT: usize = 2 << 20;

/// Either side of the comparison may have 10,000 items, whatever Postgres takes them to have.
const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '8s';
    SET LOCAL enable_nestloop = off; SET LOCAL jit = off";

impl Store {
    pub async fn insert_items(&self, job: JobId, stage: u32, items: &Items) -> Result<()> {
        let (mut items, mut first) = (items.iter(), 0);
        loop {
            let batch = next_batch(&mut items);
            if batch.is_empty() {
                return Ok(());
            }
            sqlx::query!(
                "-- If the job never follows, pruning finds its items by this.
                 WITH noted AS (
                     INSERT INTO jobs_to_prune VALUES ($1, slackwater_now() + interval '1 day') ON CONFLICT DO NOTHING
                 )
                 INSERT INTO stage_items (job_id, stage, chunk, items)
                 SELECT $1, $2, ($3::integer + number - 1) / $4::integer, array_agg(item ORDER BY number)
                 FROM unnest($5::text[]) WITH ORDINALITY AS batch (item, number)
                 GROUP BY 3",
                job.0,
                stage.cast_signed(),
                first,
                ITEMS_PER_CHUNK,
                &batch as _
            )
            .execute(&self.pool)
            .in_time()
            .await?;
            first += batch.len() as i32;
        }
    }

    /// Stores those of `items` that are not there yet. `first` must be at most the number that are.
    /// If one differs from what is stored, it stores nothing and returns that one's index.
    pub async fn append_items(
        &self,
        job: JobId,
        stage: u32,
        first: u32,
        items: Vec<String>,
    ) -> Result<Option<u32>> {
        let (pool, stage, first) = (self.pool.clone(), stage.cast_signed(), first.cast_signed());
        detached(async move {
            let mut transaction = pool.begin_with(BEGIN).await?;
            let lock = sqlx::query!("SELECT FROM pg_advisory_xact_lock(hashtext($1::uuid::text), $2)", job.0, stage);
            lock.execute(&mut *transaction).await?;
            let differing = sqlx::query_scalar!(
                "WITH given AS (
                     SELECT item, ($3::integer + number - 1)::integer AS index
                     FROM unnest($5::text[]) WITH ORDINALITY AS batch (item, number)
                 ), stored AS MATERIALIZED (
                     SELECT item, chunk * $4 + place - 1 AS index
                     FROM stage_items, unnest(items) WITH ORDINALITY AS listed (item, place)
                     WHERE job_id = $1 AND stage = $2 AND chunk BETWEEN $3 / $4 AND ($3 + cardinality($5)) / $4
                 ), paired AS (
                     SELECT index, given.item, stored.item AS before FROM given LEFT JOIN stored USING (index)
                 ), differing AS (
                     SELECT min(index)::integer AS index FROM paired WHERE item <> before
                 ), added AS (
                     INSERT INTO stage_items (job_id, stage, chunk, items)
                     SELECT $1, $2, index / $4, array_agg(item ORDER BY index) FROM paired
                     WHERE before IS NULL AND (SELECT index FROM differing) IS NULL GROUP BY 3
                     ON CONFLICT (job_id, stage, chunk) DO UPDATE SET items = stage_items.items || excluded.items
                 )
                 SELECT index FROM differing",
                job.0,
                stage,
                first,
                ITEMS_PER_CHUNK,
                &items
            );
            let differing = differing.fetch_one(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(differing.map(i32::cast_unsigned))
        })
        .await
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

    /// A few megabytes of a stage's items, from `first` on. That must be the number of items in earlier batches.
    pub async fn item_batch(&self, job: JobId, stage: u32, first: usize) -> Result<Vec<String>> {
        let chunks = sqlx::query_scalar!(
            r#"SELECT items AS "items!" FROM (
                   SELECT chunk, items, sum(octet_length(array_to_string(items, '')))
                       OVER (ORDER BY chunk ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) AS before
                   FROM stage_items WHERE job_id = $1 AND stage = $2 AND chunk >= $3 AND chunk < $3 + 50
               ) AS sized WHERE coalesce(before, 0) < $4 ORDER BY chunk"#,
            job.0,
            stage.cast_signed(),
            first.div_ceil(ITEMS_PER_CHUNK as usize) as i32,
            BYTES_PER_STATEMENT as i64
        );
        Ok(chunks.fetch_all(&self.pool).in_time().await?.concat())
    }

    /// The item of each task, in the same order, for as many of them as fit in the answer to a sync.
    pub async fn items(&self, tasks: &[TaskKey]) -> Result<Vec<Option<String>>> {
        items(&self.writers, tasks).await
    }

    /// The same, where no heartbeat waits for it.
    pub async fn item_page(&self, tasks: &[TaskKey]) -> Result<Vec<Option<String>>> {
        items(&self.pool, tasks).await
    }

    pub async fn longest_item(&self, job: JobId, stage: u32) -> Result<Option<String>> {
        let query = sqlx::query_scalar!(
            "SELECT item FROM stage_items, unnest(items) AS item WHERE job_id = $1 AND stage = $2
             ORDER BY octet_length(item) DESC LIMIT 1",
            job.0,
            stage.cast_signed()
        );
        Ok(query.fetch_optional(&self.pool).in_time().await?.flatten())
    }

    /// Each place at which a stage has one of `wanted`, with that item's position in the list.
    pub async fn find_items(&self, job: JobId, stage: u32, wanted: &[String]) -> Result<Vec<(u32, usize)>> {
        let query = sqlx::query!(
            r#"SELECT (chunk * $3 + place - 1)::integer AS "index!", array_position($4, item) - 1 AS "position!"
               FROM stage_items, unnest(items) WITH ORDINALITY AS listed (item, place)
               WHERE job_id = $1 AND stage = $2 AND item IN (SELECT unnest($4::text[]))"#,
            job.0,
            stage.cast_signed(),
            ITEMS_PER_CHUNK,
            wanted
        );
        query
            .map(|row| (row.index.cast_unsigned(), row.position as usize))
            .fetch_all(&self.pool)
            .in_time()
            .await
    }
}

/// Whole chunks, but for the last.
fn next_batch<'a>(items: &mut impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for item in items {
        batch.push(item);
        bytes += item.len();
        if batch.len() % ITEMS_PER_CHUNK as usize == 0
            && (batch.len() >= ITEMS_PER_STATEMENT || bytes >= BYTES_PER_STATEMENT)
        {
            break;
        }
    }
    batch
}

async fn items(pool: &Pool, tasks: &[TaskKey]) -> Result<Vec<Option<String>>> {
    let items = sqlx::query_scalar!(
        "SELECT item FROM (
             SELECT item, number,
                    sum(octet_length(item)) OVER (ORDER BY number ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) AS before
             FROM unnest($1::uuid[], $2::integer[], $3::integer[]) WITH ORDINALITY AS task (job_id, stage, index, number)
             LEFT JOIN LATERAL (
                 SELECT items[task.index % $4 + 1] AS item FROM stage_items
                 WHERE job_id = task.job_id AND stage = task.stage AND chunk = task.index / $4 OFFSET 0
             ) AS found ON true
         ) AS sized
         WHERE coalesce(before, 0) < $5 ORDER BY number",
        &column(tasks, |task| task.job.0),
        &column(tasks, |task| task.stage.cast_signed()),
        &column(tasks, |task| task.index.cast_signed()),
        ITEMS_PER_CHUNK,
        limits::ANSWER_BYTES as i64
    );
    items.fetch_all(pool).in_time().await
}
