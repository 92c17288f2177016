//! What a job's attempts have used.

use slackwater_model::{JobId, JobUsage, Spread, StageUsage, limits};

use crate::{InTime, Result, Store};

impl Store {
    pub async fn job_usage(&self, job: JobId) -> Result<JobUsage> {
        let query = sqlx::query!(
            r#"SELECT name, attempts AS "attempts!", memory AS "memory!", cpu AS "cpu!"
               FROM stages, LATERAL (
                   SELECT count(*) AS attempts,
                          percentile_disc('{0, 0.5, 0.95, 1}'::float8[]) WITHIN GROUP (ORDER BY peak_memory_bytes) AS memory,
                          percentile_disc('{0, 0.5, 0.95, 1}'::float8[]) WITHIN GROUP (ORDER BY cpu_ms) AS cpu
                   FROM (
                       SELECT peak_memory_bytes, cpu_ms FROM closed_attempts
                       WHERE job_id = $1 AND stage = position ORDER BY index LIMIT $2
                   ) AS sample WHERE peak_memory_bytes IS NOT NULL AND cpu_ms IS NOT NULL
               ) AS spread
               WHERE job_id = $1 AND attempts > 0 ORDER BY position"#,
            job.0,
            i64::from(limits::USAGE_SAMPLE)
        );
        let spread = |amounts: Vec<i64>| {
            let [min, median, p95, max] =
                <[i64; 4]>::try_from(amounts).unwrap_or_default().map(i64::cast_unsigned);
            Spread { min, median, p95, max }
        };
        let query = query.map(|row| StageUsage {
            stage: row.name,
            attempts: row.attempts as u32,
            peak_memory_bytes: spread(row.memory),
            cpu_ms: spread(row.cpu),
        });
        Ok(JobUsage { stages: query.fetch_all(&self.pool).in_time().await? })
    }
}
