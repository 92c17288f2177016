//! The settings of Postgres that the promises rest on.

use crate::{InTime, Result, Store};

#[derive(Clone, Debug)]
pub struct Durability {
    pub version: String,
    pub has_fsync: bool,
    pub has_autovacuum: bool,
}

impl Store {
    pub async fn durability(&self) -> Result<Durability> {
        let query = sqlx::query_as!(
            Durability,
            r#"SELECT split_part(current_setting('server_version'), ' ', 1) AS "version!",
                      current_setting('fsync')::boolean AS "has_fsync!",
                      current_setting('autovacuum')::boolean AS "has_autovacuum!""#
        );
        query.fetch_one(&self.pool).in_time().await
    }
}
