//! What is where: an executor's tasks and data, and a dataset's copies.

use std::ops::Range;

use slackwater_model::{DatasetId, ExecutorId};
use slackwater_records::{CopyState, Holder, Placement, RunningTask, Share};

use crate::{InTime, Result, Store, write::column};

impl Store {
    /// Oldest first.
    pub async fn running_tasks(&self, executor: ExecutorId, limit: u32) -> Result<Vec<RunningTask>> {
        let query = sqlx::query!(
            "SELECT open.id, open.job_id, jobs.name AS job_name, stages.name AS stage_name, index, open.started_at
             FROM open_attempts AS open
             JOIN stages ON stages.job_id = open.job_id AND position = stage
             JOIN jobs ON jobs.id = open.job_id
             WHERE executor_id = $1 ORDER BY open.id LIMIT $2",
            executor.0,
            i64::from(limit)
        );
        let query = query.map(|row| RunningTask {
            attempt: row.id,
            job: row.job_id,
            job_name: row.job_name,
            stage: row.stage_name,
            index: row.index.cast_unsigned(),
            started_at: row.started_at,
        });
        query.fetch_all(&self.pool).in_time().await
    }

    /// In order of the datasets' ids.
    pub async fn shares(&self, executor: ExecutorId, limit: u32) -> Result<Vec<Share>> {
        let query = sqlx::query!(
            r#"SELECT dataset_id, count(*) AS "partitions!", sum(bytes)::bigint AS "bytes!"
               FROM copies WHERE executor_id = $1 AND state = 'held'
               GROUP BY dataset_id ORDER BY dataset_id LIMIT $2"#,
            executor.0,
            i64::from(limit)
        );
        let rows = query.fetch_all(&self.pool).in_time().await?;
        let datasets = self.datasets_by_id(&column(&rows, |row| row.dataset_id.clone())).await?;
        let shares = datasets.into_iter().filter_map(|found| {
            let row = rows.iter().find(|row| row.dataset_id == found.item.id)?;
            let [partitions, bytes] = [row.partitions, row.bytes].map(i64::cast_unsigned);
            Some(Share { dataset: found.item, partitions, bytes })
        });
        Ok(shares.collect())
    }

    pub async fn placement(&self, dataset: &DatasetId, indexes: Range<u32>) -> Result<Placement> {
        let [start, end] = [indexes.start, indexes.end].map(i64::from);
        let holders = sqlx::query!(
            r#"SELECT executor_id, name, host, partitions AS "partitions!", size AS "bytes!",
                      coalesce(indexes, '{}') AS "indexes!", coalesce(states, '{}') AS "states!: Vec<CopyState>"
               FROM (
                   SELECT executor_id, count(*) FILTER (WHERE state = 'held') AS partitions,
                          coalesce(sum(bytes) FILTER (WHERE state = 'held'), 0)::bigint AS size,
                          array_agg(index) FILTER (WHERE index >= $2::bigint AND index < $3::bigint) AS indexes,
                          array_agg(state) FILTER (WHERE index >= $2::bigint AND index < $3::bigint) AS states
                   FROM copies WHERE dataset_id = $1 GROUP BY executor_id
               ) AS held JOIN (SELECT id, name, host FROM executors) AS holder ON holder.id = executor_id
               ORDER BY indexes IS NULL, host, executor_id"#,
            dataset.as_str(),
            start,
            end
        );
        let holders = holders.map(|row| {
            let mut copies = Vec::from_iter(row.indexes.into_iter().map(i32::cast_unsigned).zip(row.states));
            copies.sort_by_key(|(index, _)| *index);
            let [partitions, bytes] = [row.partitions, row.bytes].map(i64::cast_unsigned);
            Holder { executor: row.executor_id, name: row.name, host: row.host, partitions, bytes, copies }
        });
        let holders = holders.fetch_all(&self.pool).in_time().await?;
        let released = sqlx::query!(
            r#"SELECT one::integer AS "index!", state
               FROM released_partitions, generate_series(greatest(index, $2::bigint), least(index + count, $3::bigint) - 1) AS one
               WHERE dataset_id = $1 AND index + count > $2 AND index < $3 ORDER BY one"#,
            dataset.as_str(),
            start,
            end
        );
        let released = released
            .map(|row| (row.index.cast_unsigned(), row.state))
            .fetch_all(&self.pool)
            .in_time()
            .await?;
        let stored = sqlx::query_scalar!(
            "SELECT index FROM pieces
             WHERE dataset_id = $1 AND index >= $2::bigint AND index < $3::bigint AND is_confirmed ORDER BY index",
            dataset.as_str(),
            start,
            end
        );
        let stored =
            stored.fetch_all(&self.pool).in_time().await?.into_iter().map(i32::cast_unsigned).collect();
        Ok(Placement { holders, released, stored })
    }
}
