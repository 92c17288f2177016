//! Where executors may be.

use slackwater_model::LauncherSpec;
use sqlx::types::Json;

use crate::{InTime, Result, Store};

impl Store {
    /// The launchers that groups have, and those that may have left something lately. Of the latter only the
    /// fields that say where to look are real.
    pub async fn launchers_in_use(&self) -> Result<Vec<LauncherSpec>> {
        let launchers = sqlx::query_scalar!(
            r#"SELECT launcher AS "launcher!: Json<LauncherSpec>"
               FROM groups, jsonb_array_elements(jsonb_path_query_array(spec, '$.pools.*.launcher') || (spec -> 'launcher'))
                   AS launcher
               WHERE launcher ->> 'kind' IN ('kubernetes', 'slurm', 'script') AND deleted_at IS NULL
               UNION
               SELECT coalesce(script, jsonb_build_object('kind', launcher, 'namespace', namespace, 'image', '', 'time', '1min'))
               FROM executors
               WHERE launcher IN ('kubernetes', 'slurm', 'script')
                   AND (gone_at IS NULL OR gone_at > (SELECT slackwater_now() - interval '5 min'))"#
        );
        launchers.fetch_all(&self.pool).in_time().await.map(|all| all.into_iter().map(|it| it.0).collect())
    }
}
