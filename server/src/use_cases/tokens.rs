//! Tokens, and the dashboard sessions that they open.

use serde_json::Value;
use slackwater_model::{Document, Duration, NewToken, Page, Problem, Token, TokenId, TokenSpec};
use slackwater_store::{Listing, SecretHash};

use crate::{
    app::App,
    auth::{Caller, Permission, User, forbidden},
    error::Result,
    secrets::{hash, random_secret},
};

const SESSION_TTL: Duration = Duration::from_mins(12 * 60);
/// A link ends up in a terminal's scrollback, so it is not good for long.
const LINK_TTL: Duration = Duration::from_mins(60);

impl App {
    pub async fn create_token(&self, user: &User, id: TokenId, body: Value) -> Result<NewToken> {
        user.require(Permission::Administer)?;
        if self.store.token_by_id(id).await?.is_some() {
            return Err(Problem::conflict(
                "token_exists",
                "This token has been created already, and cannot be shown again.",
            )
            .into());
        }
        self.mint_token(id, &TokenSpec::read(body)?, random_secret("sw"), &user.name).await
    }

    pub async fn mint_token(
        &self,
        id: TokenId,
        spec: &TokenSpec,
        token: String,
        actor: &str,
    ) -> Result<NewToken> {
        self.store.insert_token(id, &hash(&token), spec, actor).await?;
        Ok(NewToken { id, token })
    }

    pub async fn tokens(&self, user: &User, listing: Listing<TokenId>) -> Result<Page<Token>> {
        user.require(Permission::Administer)?;
        Ok(self.store.tokens(&listing).await?)
    }

    pub async fn token(&self, user: &User, id: TokenId) -> Result<Token> {
        user.require(Permission::Administer)?;
        Ok(self.store.token_by_id(id).await?.ok_or_else(|| Problem::not_found("token", id))?)
    }

    pub async fn revoke_token(&self, user: &User, id: TokenId) -> Result<()> {
        user.require(Permission::Administer)?;
        let was_there = self.store.delete_token(id, &user.name).await?;
        if was_there { Ok(()) } else { Err(Problem::not_found("token", id).into()) }
    }

    /// Returns the new session's secret.
    pub async fn sign_in(&self, token: &str) -> Result<String> {
        match self.authenticate(token).await? {
            Caller::User(user) if user.may(Permission::See) => {
                self.open_session(&user.token_hash, false).await
            }
            _ => Err(forbidden("A token for executors cannot sign in.").into()),
        }
    }

    /// The code of a link that signs in once as the holder of `token`.
    pub async fn sign_in_code(&self, token: &str) -> Result<String> {
        self.open_session(&hash(token), true).await
    }

    pub async fn sign_in_with_code(&self, code: &str) -> Result<Option<String>> {
        match self.store.take_session(&hash(code), true).await? {
            Some(token_hash) => self.open_session(&token_hash, false).await.map(Some),
            None => Ok(None),
        }
    }

    /// The token is looked up afresh, so that revoking it ends its sessions.
    pub async fn session_user(&self, session: &str) -> Result<Option<User>> {
        match self.store.session_token(&hash(session)).await? {
            Some(token_hash) => self.user_by_hash(token_hash).await,
            None => Ok(None),
        }
    }

    pub async fn sign_out(&self, session: &str) -> Result<()> {
        Ok(self.store.take_session(&hash(session), false).await.map(drop)?)
    }

    async fn open_session(&self, token_hash: &SecretHash, is_link: bool) -> Result<String> {
        let secret = random_secret("sws");
        self.store
            .insert_session(&hash(&secret), token_hash, is_link, if is_link { LINK_TTL } else { SESSION_TTL })
            .await?;
        Ok(secret)
    }
}
