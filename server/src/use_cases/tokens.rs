//! Tokens, and the dashboard sessions that they open.

use std::collections::BTreeSet;

use serde_json::Value;
use slackwater_model::{
    Document, Duration, NewToken, Page, Problem, Role, Token, TokenId, TokenSpec, limits,
};
use slackwater_planner::{Act, EXECUTOR, KEEPER};
use slackwater_store::{Listing, SecretHash};
use uuid::Uuid;

use super::{Mode, Outcome};
use crate::{
    app::App,
    auth::{Caller, Permission, User, forbidden},
    error::Result,
    secrets::{hash, random_secret},
};

/// The actor of what a first start sets up.
pub const SERVER: &str = "server";
const SESSION_TTL: Duration = Duration::from_mins(12 * 60);
/// A link ends up in a terminal's scrollback, so it is not good for long.
const LINK_TTL: Duration = Duration::from_mins(60);

impl App {
    pub async fn create_token(&self, user: &User, body: Value, secret: String) -> Result<NewToken> {
        let warnings = self.token_warnings(user, body.clone()).await?;
        let token =
            self.mint_token(TokenId(Uuid::now_v7()), &TokenSpec::read(body)?, secret, &user.name).await?;
        Ok(NewToken { warnings, ..token })
    }

    /// What looks like a slip in a token that is to be created. None is refused, since each may be meant.
    pub async fn token_warnings(&self, user: &User, body: Value) -> Result<Vec<String>> {
        user.require(Permission::Administer)?;
        let TokenSpec { name, groups, .. } = TokenSpec::read(body)?;
        let mut warnings = Vec::new();
        if [KEEPER, EXECUTOR, SERVER].contains(&name.as_str()) {
            warnings.push(format!(
                "Events call Slackwater's own parts {name}, and would not tell this token from them."
            ));
        } else if self.store.count_other_tokens(TokenId(Uuid::nil()), &name).await?.0 > 0
            || (name == "admin" && self.admin_token_from_environment.is_some())
        {
            warnings.push(format!("Another token is named {name}, and events would not tell the two apart."));
        }
        let groups = groups.unwrap_or_default();
        let listing = Listing { groups: Some(groups.clone()), after: None, limit: groups.len() as u32 };
        let known =
            BTreeSet::from_iter(self.store.groups(&listing).await?.items.into_iter().map(|group| group.name));
        let unknown = groups.iter().filter(|group| !known.contains(*group)).take(limits::FAULTS);
        warnings.extend(unknown.map(|group| format!("There is no group {group} at present.")));
        Ok(warnings)
    }

    pub async fn mint_token(
        &self,
        id: TokenId,
        spec: &TokenSpec,
        token: String,
        actor: &str,
    ) -> Result<NewToken> {
        self.store.insert_token(id, &hash(&token), spec, actor).await?;
        Ok(NewToken { id, token, warnings: Vec::new() })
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
        self.dispatch.stop_executors_of_revoked_tokens(&user.name).await?;
        if was_there { Ok(()) } else { Err(Problem::not_found("token", id).into()) }
    }

    /// The dry run of that. It is refused if it comes to more than `mode` has agreed to.
    pub async fn forecast_revocation(&self, user: &User, id: TokenId, mode: Mode) -> Result<Outcome<Token>> {
        let (item, act, mut forecasts) = (self.token(user, id).await?, Act::RevokeToken(id), Vec::new());
        for group in self.store.groups_using_token(id).await? {
            forecasts.extend(self.act(user, group, act.clone(), Mode::DryRun).await?);
        }
        let mut forecast = act.sum(forecasts);
        let has_other_admin =
            self.admin_token_from_environment.is_some() || self.store.count_other_tokens(id, "").await?.1 > 0;
        if item.role == Role::Admin && !has_other_admin {
            forecast.summary.push(
                "It is the only admin token. Nobody can then change groups or tokens until the server is restarted, \
                 which writes a new one to its data directory."
                    .to_owned(),
            );
        }
        Ok(Outcome { item, forecast: mode.check(|| Ok(forecast))? })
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
