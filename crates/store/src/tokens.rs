//! Tokens and dashboard sessions. Only hashes of their secrets are stored.

use slackwater_model::{Duration, Page, Time, Token, TokenId, TokenOrigin, TokenSpec};

use crate::{InTime, Listing, Result, Store};

/// The SHA-256 of a secret. Secrets are random and long, so a slow hash would add nothing.
pub type SecretHash = [u8; 32];

/// Each query has a type of its own for its rows.
macro_rules! token {
    ($row:ident) => {
        Token {
            id: $row.id,
            name: $row.name,
            role: $row.role,
            groups: $row.groups,
            created_at: $row.created_at,
            expires_at: $row.expires_at,
            last_used_at: $row.last_used_at,
            origin: Some($row.origin),
        }
    };
}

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
        (id, hash): (TokenId, &SecretHash),
        spec: &TokenSpec,
        origin: TokenOrigin,
        actor: &str,
    ) -> Result<()> {
        let TokenSpec { name, role, .. } = spec;
        let (kind, message) = match origin {
            TokenOrigin::SignOn => ("signed_on", format!("Signed on with the role {role}.")),
            TokenOrigin::Login => ("token_created", format!("Created a {role} token for the command line.")),
            _ => ("token_created", format!("Created the {role} token {name}.")),
        };
        let insert = sqlx::query!(
            "WITH token AS (
                 INSERT INTO tokens (id, secret_hash, name, role, groups, origin, expires_at)
                 VALUES ($1, $2, $3, $4, $5, $6, slackwater_now() + $7::bigint * interval '1 ms') RETURNING *
             )
             INSERT INTO events (at, kind, actor, message) SELECT created_at, $8, $9, $10 FROM token",
            id.0,
            hash,
            name,
            role.as_str(),
            spec.groups.as_deref().unwrap_or_default(),
            origin.as_str(),
            spec.ttl.map(|ttl| ttl.as_millis().cast_signed()),
            kind,
            actor,
            message
        );
        insert.execute(&self.pool).in_time().await.map(drop)
    }

    /// Returns how many of them there were.
    pub async fn delete_tokens(&self, ids: &[TokenId], actor: &str) -> Result<u64> {
        let deletion = sqlx::query!(
            "WITH token AS (DELETE FROM tokens WHERE id = ANY($1) RETURNING *)
             INSERT INTO events (at, kind, actor, message)
             SELECT slackwater_now(), 'token_revoked', $2, format('Revoked the %s token %s.', role, name) FROM token",
            ids as _,
            actor
        );
        Ok(deletion.execute(&self.pool).in_time().await?.rows_affected())
    }

    /// With the database's clock, by which it expires.
    pub async fn token(&self, hash: &SecretHash) -> Result<Option<(Token, Time)>> {
        let query =
            sqlx::query!(r#"SELECT *, slackwater_now() AS "now!" FROM tokens WHERE secret_hash = $1"#, hash);
        query.map(|row| (token!(row), row.now)).fetch_optional(&self.pool).in_time().await
    }

    /// It waits for no other request that does the same.
    pub async fn note_token_use(&self, id: TokenId) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE tokens SET last_used_at = slackwater_now()
             WHERE id = (SELECT id FROM tokens WHERE id = $1 FOR NO KEY UPDATE SKIP LOCKED)",
            id.0
        );
        update.execute(&self.pool).in_time().await.map(drop)
    }

    pub async fn token_by_id(&self, id: TokenId) -> Result<Option<Token>> {
        let query = sqlx::query!("SELECT * FROM tokens WHERE id = $1", id.0);
        query.map(|row| token!(row)).fetch_optional(&self.pool).in_time().await
    }

    /// With a `name`, only those that have it.
    pub async fn tokens(&self, name: Option<&str>, listing: &Listing<TokenId>) -> Result<Page<Token>> {
        let query = sqlx::query!(
            "SELECT * FROM tokens WHERE ($1::uuid IS NULL OR id > $1) AND ($3::text IS NULL OR name = $3) ORDER BY id LIMIT $2",
            listing.after as _,
            listing.fetch_limit(),
            name
        );
        let tokens = query.map(|row| token!(row)).fetch_all(&self.pool).in_time().await?;
        Ok(Page::from_overfetch(tokens, listing.limit, |token| token.id.to_string()))
    }

    /// How many tokens other than `id` have this name, and how many are an admin's. Those that have expired do not count.
    pub async fn count_other_tokens(&self, id: TokenId, name: &str) -> Result<(i64, i64)> {
        let counts = sqlx::query!(
            r#"SELECT count(*) FILTER (WHERE name = $2) AS "namesakes!", count(*) FILTER (WHERE role = 'admin') AS "admins!"
               FROM tokens WHERE id <> $1 AND (expires_at <= slackwater_now()) IS NOT TRUE"#,
            id.0,
            name
        );
        counts.map(|row| (row.namesakes, row.admins)).fetch_one(&self.pool).in_time().await
    }

    /// Lets the token expire if it only stood for a session of single sign-on.
    pub async fn end_sign_on(&self, hash: &SecretHash) -> Result<()> {
        let update = sqlx::query!(
            "UPDATE tokens SET expires_at = least(expires_at, slackwater_now()) WHERE secret_hash = $1 AND origin = 'sign_on'",
            hash
        );
        update.execute(&self.pool).in_time().await.map(drop)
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
