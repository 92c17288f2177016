//! What is where: an executor's tasks and data, and a dataset's copies.

use std::ops::Range;

use slackwater_model::{
    DatasetId, ExecutorId,
    records::{Holder, Placement, RunningTask, Share},
};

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
        let copies = sqlx::query!(
            "SELECT executor_id, name, host, index, copies.state, copies.bytes
             FROM copies JOIN executors ON executors.id = executor_id
             WHERE dataset_id = $1 AND index >= $2::bigint AND index < $3::bigint
             ORDER BY host, executor_id, index",
            dataset.as_str(),
            start,
            end
        );
        let copies = copies.fetch_all(&self.pool).in_time().await?;
        let holders = copies.chunk_by(|a, b| a.executor_id == b.executor_id).map(|own| Holder {
            executor: own[0].executor_id,
            name: own[0].name.clone(),
            host: own[0].host.clone(),
            copies: column(own, |row| (row.index.cast_unsigned(), row.state, row.bytes.cast_unsigned())),
        });
        let released = sqlx::query!(
            "SELECT index, state FROM released_partitions
             WHERE dataset_id = $1 AND index >= $2::bigint AND index < $3::bigint ORDER BY index",
            dataset.as_str(),
            start,
            end
        );
        let released = released
            .map(|row| (row.index.cast_unsigned(), row.state))
            .fetch_all(&self.pool)
            .in_time()
            .await?;
        Ok(Placement { holders: holders.collect(), released })
    }
}
