//! The dashboard's forms that were posted lately, so that each is carried out once.

use crate::{InTime, Result, SecretHash, Store};

/// What has become of a post.
#[derive(Clone, Debug)]
pub enum Post {
    UnderWay,
    LedTo(String),
}

impl Store {
    /// Returns false if another request has this key.
    pub async fn begin_post(&self, key: &SecretHash) -> Result<bool> {
        let insert = sqlx::query!(
            "WITH old AS (DELETE FROM posts WHERE at < slackwater_now() - interval '1 hour')
             INSERT INTO posts (key) VALUES ($1) ON CONFLICT DO NOTHING",
            key
        );
        Ok(insert.execute(&self.pool).in_time().await?.rows_affected() > 0)
    }

    pub async fn post(&self, key: &SecretHash) -> Result<Option<Post>> {
        let address = sqlx::query_scalar!("SELECT address FROM posts WHERE key = $1", key);
        Ok(address
            .fetch_optional(&self.pool)
            .in_time()
            .await?
            .map(|it| it.map_or(Post::UnderWay, Post::LedTo)))
    }

    /// Without an `address` it is forgotten, and may be tried again.
    pub async fn end_post(&self, key: &SecretHash, address: Option<&str>) -> Result<()> {
        let end = match address {
            Some(address) => sqlx::query!("UPDATE posts SET address = $2 WHERE key = $1", key, address),
            None => sqlx::query!("DELETE FROM posts WHERE key = $1", key),
        };
        end.execute(&self.pool).in_time().await.map(drop)
    }
}
