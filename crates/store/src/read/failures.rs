//! Tasks that have failed at least once, and not succeeded since. A job that stops leaves most of them cancelled.

use std::collections::BTreeMap;

use slackwater_model::TaskState;
use slackwater_records::TaskKey;
use sqlx::PgConnection;

use crate::Result;

/// The states of up to `limit` of them in one stage, from `first` on.
pub(super) async fn failing_tasks(
    connection: &mut PgConnection,
    first: TaskKey,
    waiting: TaskState,
    wanted: Option<TaskState>,
    limit: i64,
) -> Result<BTreeMap<u32, TaskState>> {
    let query = sqlx::query!(
        r#"WITH marked AS NOT MATERIALIZED (
               SELECT index, CASE record ->> 'state' WHEN 'failed' THEN 'failed' ELSE $6::text END AS state
               FROM tasks WHERE job_id = $1 AND stage = $2 AND index >= $3 AND CASE record ->> 'state'
                   WHEN 'failed' THEN true WHEN 'skipped' THEN false ELSE EXISTS (
                       SELECT FROM closed_attempts AS own
                       WHERE (own.job_id, own.stage, own.index) = ($1, $2, tasks.index)
                         AND (outcome IN ('failed', 'timed_out') OR (outcome = 'cancelled' AND error IS NOT NULL))
                       OFFSET 0
                   ) END
           )
           SELECT index AS "index!", state AS "state!: TaskState" FROM (
               (SELECT * FROM marked WHERE $4::text IS NULL OR state = $4 ORDER BY index LIMIT $5)
               UNION ALL SELECT index, 'running' FROM open_attempts
               WHERE job_id = $1 AND stage = $2 AND index >= $3 AND failures > 0 AND ($4 IS NULL OR $4 = 'running')
           ) AS found
           ORDER BY index LIMIT $5"#,
        first.job.0,
        first.stage.cast_signed(),
        first.index.cast_signed(),
        wanted as _,
        limit,
        waiting as _
    );
    Ok(query
        .map(|row| (row.index.cast_unsigned(), row.state))
        .fetch_all(connection)
        .await?
        .into_iter()
        .collect())
}
