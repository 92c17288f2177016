//! Where executors may be.

use slackwater_model::LauncherSpec;
use slackwater_records::Site;
use sqlx::types::Json;

use crate::{InTime, Result, Store};

impl Store {
    /// Those that groups launch at, and those where something may have been left lately. One may be there twice.
    pub async fn sites_in_use(&self) -> Result<Vec<Site>> {
        let of_groups = sqlx::query_scalar!(
            r#"SELECT DISTINCT launcher AS "launcher!: Json<LauncherSpec>"
               FROM groups, jsonb_array_elements(jsonb_path_query_array(spec, '$.pools.*.launcher') || (spec -> 'launcher'))
                   AS launcher
               WHERE launcher ->> 'kind' IN ('kubernetes', 'slurm', 'script') AND deleted_at IS NULL"#
        );
        let of_executors = sqlx::query!(
            "SELECT DISTINCT launcher, namespace, script FROM executors
             WHERE launcher IN ('kubernetes', 'slurm', 'script')
                 AND (gone_at IS NULL OR gone_at > (SELECT slackwater_now() - interval '5 min'))"
        );
        // In this order, since a group that changes in between leaves its executors' rows.
        let launchers = of_groups.fetch_all(&self.pool).in_time().await?;
        let executors = of_executors.fetch_all(&self.pool).in_time().await?.into_iter();
        let earlier = executors
            .map(|row| Site::of_executor(row.launcher, row.namespace, row.script.map(|it| Box::new(it.0))));
        Ok(launchers.iter().map(|launcher| Site::of(launcher)).chain(earlier).collect())
    }
}
