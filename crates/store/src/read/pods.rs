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
    /// Those in which a pod may be, or may have been left lately. The empty name is the server's own.
    pub async fn namespaces(&self) -> Result<Vec<String>> {
        let namespaces = sqlx::query_scalar!(
            r#"SELECT coalesce(launcher ->> 'namespace', '') AS "namespace!"
               FROM groups, jsonb_array_elements(jsonb_path_query_array(spec, '$.pools.*.launcher') || (spec -> 'launcher'))
                   AS launcher
               WHERE launcher ->> 'kind' = 'kubernetes' AND deleted_at IS NULL
               UNION
               SELECT namespace FROM executors
               WHERE namespace IS NOT NULL AND (gone_at IS NULL OR gone_at > (SELECT slackwater_now() - interval '5 min'))"#
        );
        namespaces.fetch_all(&self.pool).in_time().await
    }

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
