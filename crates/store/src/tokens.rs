//! Tokens and dashboard sessions. Only hashes of their secrets are stored.

use slackwater_model::{Duration, Page, Token, TokenId, TokenSpec};

use crate::{InTime, Listing, Result, Store};

/// The SHA-256 of a secret. Secrets are random and long, so a slow hash would add nothing.
pub type SecretHash = [u8; 32];

impl Store {
    /// The installation's secret: `candidate`, unless one is stored already.
    pub async fn installation_secret(&self, candidate: &[u8]) -> Result<Vec<u8>> {
        let secret = sqlx::query_scalar!(
            "INSERT INTO installation (secret) VALUES ($1)
             ON CONFLICT (is_only_row) DO UPDATE SET secret = installation.secret
             RETURNING secret",
            candidate
        );
        secret.fetch_one(&self.pool).in_time().await
    }

    pub async fn insert_token(
        &self,
        id: TokenId,
        hash: &SecretHash,
        spec: &TokenSpec,
        actor: &str,
    ) -> Result<()> {
        sqlx::query!(
            "WITH token AS (
                 INSERT INTO tokens (id, secret_hash, name, role, groups) VALUES ($1, $2, $3, $4, $5) RETURNING *
             )
             INSERT INTO events (at, kind, actor, message)
             SELECT created_at, 'token_created', $6, format('Created the %s token %s.', role, name) FROM token",
            id.0,
            hash,
            spec.name,
            spec.role.as_str(),
            spec.groups.as_deref().unwrap_or_default(),
            actor
        )
        .execute(&self.pool).in_time()
        .await?;
        Ok(())
    }

    /// Returns whether there was such a token.
    pub async fn delete_token(&self, id: TokenId, actor: &str) -> Result<bool> {
        let deletion = sqlx::query!(
            "WITH token AS (DELETE FROM tokens WHERE id = $1 RETURNING *)
             INSERT INTO events (at, kind, actor, message)
             SELECT slackwater_now(), 'token_revoked', $2, format('Revoked the %s token %s.', role, name) FROM token",
            id.0,
            actor
        );
        Ok(deletion.execute(&self.pool).in_time().await?.rows_affected() > 0)
    }

    pub async fn token(&self, hash: &SecretHash) -> Result<Option<Token>> {
        let token = sqlx::query_as!(
            Token,
            "SELECT id, name, role, groups, created_at FROM tokens WHERE secret_hash = $1",
            hash
        );
        token.fetch_optional(&self.pool).in_time().await
    }

    pub async fn token_by_id(&self, id: TokenId) -> Result<Option<Token>> {
        let token = sqlx::query_as!(
            Token,
            "SELECT id, name, role, groups, created_at FROM tokens WHERE id = $1",
            id.0
        );
        token.fetch_optional(&self.pool).in_time().await
    }

    pub async fn tokens(&self, listing: &Listing<TokenId>) -> Result<Page<Token>> {
        let tokens = sqlx::query_as!(
            Token,
            "SELECT id, name, role, groups, created_at FROM tokens WHERE $1::uuid IS NULL OR id > $1 ORDER BY id LIMIT $2",
            listing.after as _,
            listing.fetch_limit()
        );
        Ok(Page::from_overfetch(tokens.fetch_all(&self.pool).in_time().await?, listing.limit, |token| {
            token.id.to_string()
        }))
    }

    /// How many tokens other than `id` have this name, and how many are an admin's.
    pub async fn count_other_tokens(&self, id: TokenId, name: &str) -> Result<(i64, i64)> {
        let counts = sqlx::query!(
            r#"SELECT count(*) FILTER (WHERE name = $2) AS "namesakes!", count(*) FILTER (WHERE role = 'admin') AS "admins!"
               FROM tokens WHERE id <> $1"#,
            id.0,
            name
        );
        counts.map(|row| (row.namesakes, row.admins)).fetch_one(&self.pool).in_time().await
    }

    pub async fn insert_session(
        &self,
        hash: &SecretHash,
        token: &SecretHash,
        is_link: bool,
        ttl: Duration,
    ) -> Result<()> {
        sqlx::query!(
            "WITH expired AS (DELETE FROM sessions WHERE expires_at < slackwater_now())
             INSERT INTO sessions (secret_hash, token_hash, is_link, expires_at)
             VALUES ($1, $2, $3, slackwater_now() + $4::bigint * interval '1 ms')",
            hash,
            token,
            is_link,
            ttl.as_millis().cast_signed()
        )
        .execute(&self.pool)
        .in_time()
        .await?;
        Ok(())
    }

    /// The token behind a session that is still good.
    pub async fn session_token(&self, hash: &SecretHash) -> Result<Option<SecretHash>> {
        let token = sqlx::query_scalar!(
            "SELECT token_hash FROM sessions WHERE secret_hash = $1 AND NOT is_link AND expires_at > slackwater_now()",
            hash
        );
        Ok(token.fetch_optional(&self.pool).in_time().await?.and_then(|hash| hash.try_into().ok()))
    }

    /// Ends a session or uses up a link, and returns the token behind it if it was still good.
    pub async fn take_session(&self, hash: &SecretHash, is_link: bool) -> Result<Option<SecretHash>> {
        let token = sqlx::query_scalar!(
            "DELETE FROM sessions WHERE secret_hash = $1 AND is_link = $2 AND expires_at > slackwater_now()
             RETURNING token_hash",
            hash,
            is_link
        );
        Ok(token.fetch_optional(&self.pool).in_time().await?.and_then(|hash| hash.try_into().ok()))
    }
}
