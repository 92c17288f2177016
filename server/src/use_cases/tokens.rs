//! Tokens.

use std::collections::BTreeSet;

use serde_json::Value;
use slackwater_model::{
    Document, NewToken, Page, Problem, Role, Token, TokenId, TokenOrigin, TokenSpec, limits,
};
use slackwater_planner::{Act, EXECUTOR, KEEPER};
use slackwater_store::Listing;
use uuid::Uuid;

use super::{Mode, Outcome};
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
    secrets::hash,
};

/// The actor of what a first start sets up.
pub const SERVER: &str = "server";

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
        self.store.insert_token((id, &hash(&token)), spec, TokenOrigin::Created, actor).await?;
        Ok(NewToken { id, token, warnings: Vec::new() })
    }

    pub async fn tokens(
        &self,
        user: &User,
        name: Option<&str>,
        listing: Listing<TokenId>,
    ) -> Result<Page<Token>> {
        user.require(Permission::Administer)?;
        Ok(self.store.tokens(name, &listing).await?)
    }

    pub async fn token(&self, user: &User, id: TokenId) -> Result<Token> {
        user.require(Permission::Administer)?;
        Ok(self.store.token_by_id(id).await?.ok_or_else(|| Problem::not_found("token", id))?)
    }

    pub async fn revoke_token(&self, user: &User, id: TokenId) -> Result<()> {
        user.require(Permission::Administer)?;
        let was_there = self.store.delete_tokens(&[id], &user.name).await? > 0;
        self.dispatch.stop_executors_of_revoked_tokens(&user.name).await?;
        if was_there { Ok(()) } else { Err(Problem::not_found("token", id).into()) }
    }

    /// All of that name, such as the sessions and logins of a person who has left.
    pub async fn revoke_tokens_named(&self, user: &User, name: &str) -> Result<Page<Token>> {
        let tokens = self.tokens(user, Some(name), Listing::first(u32::MAX)).await?;
        self.store
            .delete_tokens(&Vec::from_iter(tokens.items.iter().map(|token| token.id)), &user.name)
            .await?;
        self.dispatch.stop_executors_of_revoked_tokens(&user.name).await?;
        if tokens.items.is_empty() { Err(Problem::not_found("token", name).into()) } else { Ok(tokens) }
    }

    /// The dry run of revoking one. It is refused if it comes to more than `mode` has agreed to.
    pub async fn forecast_revocation(&self, user: &User, id: TokenId, mode: Mode) -> Result<Outcome<Token>> {
        let (item, act, mut forecasts) = (self.token(user, id).await?, Act::RevokeToken(id), Vec::new());
        for group in self.store.groups_using_token(id).await? {
            forecasts.extend(self.act(user, group, act.clone(), Mode::DryRun).await?);
        }
        let mut forecast = act.sum(forecasts);
        let has_other_admin =
            self.admin_token_from_environment.is_some() || self.store.count_other_tokens(id, "").await?.1 > 0;
        if item.role == Role::Admin && !has_other_admin {
            let who = if self.sign_on.is_some() { "Without single sign-on, nobody" } else { "Nobody" };
            forecast.summary.push(format!(
                "It is the only admin token. {who} can then change groups or tokens until the server is restarted, \
                 which writes a new one to its data directory."
            ));
        }
        Ok(Outcome { item, forecast: mode.check(|| Ok(forecast))? })
    }
}
