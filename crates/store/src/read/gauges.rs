//! What metrics need beyond a group's status.

use slackwater_model::DatasetState;

use crate::{InTime, Result, Store};

#[derive(Clone, Copy, Debug)]
pub struct PoolUse {
    pub name: &'static str,
    pub open: u32,
    pub idle: u32,
    pub most: u32,
}

impl Store {
    /// How many datasets each group has in each state but `released`.
    pub async fn dataset_counts(&self) -> Result<Vec<(String, DatasetState, i64)>> {
        let query = sqlx::query!(
            r#"SELECT name, state, count(*) AS "count!" FROM datasets JOIN groups ON groups.id = group_id
               WHERE released_at IS NULL AND deleted_at IS NULL GROUP BY 1, 2"#
        );
        query.map(|row| (row.name, row.state, row.count)).fetch_all(&self.pool).in_time().await
    }

    pub fn pool_use(&self) -> [PoolUse; 2] {
        [("requests", &self.pool), ("writers", &self.writers)].map(|(name, pool)| PoolUse {
            name,
            open: pool.size(),
            idle: pool.num_idle() as u32,
            most: pool.options().get_max_connections(),
        })
    }
}
