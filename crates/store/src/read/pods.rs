//! Executors that are pods.

use slackwater_model::{Duration, ExecutorId};

use crate::{InTime, Result, Store};

#[derive(Clone, Debug)]
pub struct ServingPod {
    pub executor: ExecutorId,
    pub namespace: String,
    /// It holds nothing, and has had no task for a while.
    pub is_unused: bool,
}

impl Store {
    pub async fn pods(&self, unused_after: Duration) -> Result<Vec<ServingPod>> {
        let pods = sqlx::query_as!(
            ServingPod,
            r#"SELECT id AS executor, namespace AS "namespace!",
                      running = 0 AND partitions = 0 AND last_busy_at < now - $1::bigint * interval '1 ms' AS "is_unused!"
               FROM executors, slackwater_now() AS now
               WHERE gone_at IS NULL AND state IN ('active', 'draining') AND namespace IS NOT NULL"#,
            unused_after.as_millis().cast_signed()
        );
        pods.fetch_all(&self.pool).in_time().await
    }
}
