//! Sessions of the dashboard, and the logins that people grant their command lines.

use slackwater_model::{Duration, Problem, TokenId, TokenOrigin, TokenSpec};
use slackwater_store::SecretHash;
use uuid::Uuid;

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
            Some(token_hash) => Ok(self.user_by_hash(token_hash).await?.ok()),
            None => Ok(None),
        }
    }

    pub async fn sign_out(&self, session: &str) -> Result<()> {
        if let Some(token_hash) = self.store.take_session(&hash(session), false).await? {
            self.store.end_sign_on(&token_hash).await?;
        }
        Ok(())
    }

    /// Opens a session for someone whom the provider has vouched for. It stands on a token, so that an admin can see and end it.
    pub async fn sign_in_person(&self, mut person: TokenSpec) -> Result<String> {
        let token_hash = hash(&random_secret("sw"));
        person.ttl = Some(SESSION_TTL);
        self.store
            .insert_token((TokenId(Uuid::now_v7()), &token_hash), &person, TokenOrigin::SignOn, &person.name)
            .await?;
        self.open_session(&token_hash, false).await
    }

    /// How long a token that `user` grants to a command line would last.
    pub fn login_ttl(&self, user: &User) -> Result<Duration> {
        // Otherwise a token that is about to expire, or to be revoked, could make itself a successor.
        let sign_on = self.sign_on.as_ref().filter(|_| user.origin == Some(TokenOrigin::SignOn));
        let refusal = "You are signed in with a token. Sign out, sign in with single sign-on, and open this link again.";
        Ok(sign_on.ok_or_else(|| forbidden(refusal))?.login_ttl)
    }

    /// The command line has made the secret, and has only told its hash.
    pub async fn grant_login(&self, user: &User, token_hash: &SecretHash) -> Result<()> {
        let mut spec = TokenSpec::new(&user.name, user.role, user.groups.clone().unwrap_or_default());
        spec.ttl = Some(self.login_ttl(user)?);
        match self
            .store
            .insert_token((TokenId(Uuid::now_v7()), token_hash), &spec, TokenOrigin::Login, &user.name)
            .await
        {
            Err(slackwater_store::Error::Duplicate) => {
                Err(Problem::conflict("login_used", "This link has been used. Run `slackwater login` again.")
                    .into())
            }
            outcome => Ok(outcome?),
        }
    }

    pub async fn log_out(&self, user: &User) -> Result<()> {
        let own = user.token.filter(|_| user.origin == Some(TokenOrigin::Login)).ok_or_else(|| {
            Problem::conflict(
                "not_a_login",
                "This token is not from `slackwater login`, so only an admin can revoke it.",
            )
        })?;
        self.store.delete_tokens(&[own], &user.name).await?;
        self.dispatch.stop_executors_of_revoked_tokens(&user.name).await
    }

    async fn open_session(&self, token_hash: &SecretHash, is_link: bool) -> Result<String> {
        let secret = random_secret("sws");
        self.store
            .insert_session(&hash(&secret), token_hash, is_link, if is_link { LINK_TTL } else { SESSION_TTL })
            .await?;
        Ok(secret)
    }
}
