//! How far a first start has got.

use crate::{InTime, Result, Store};

impl Store {
    /// Whether a group is stored, even a deleted one.
    pub async fn has_any_group(&self) -> Result<bool> {
        let query = sqlx::query_scalar!(r#"SELECT EXISTS (SELECT FROM groups) AS "exists!""#);
        query.fetch_one(&self.pool).in_time().await
    }

    /// Whether anyone has ever set out to make a group. Pruning forgets a deleted one, but not that it took an id.
    pub async fn has_used_a_group_id(&self) -> Result<bool> {
        sqlx::query_scalar!("SELECT is_called FROM groups_id_seq").fetch_one(&self.pool).in_time().await
    }
}
