//! Who is calling, and what each role may do.

use slackwater_model::{Duration, Problem, Role, Time, TokenId, TokenOrigin};
use slackwater_store::SecretHash;

use crate::{
    app::App,
    error::Result,
    secrets::{self, ExecutorClaim},
};

/// A token's last use is written no more often than this.
const USE_NOTED_EVERY: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub enum Caller {
    User(User),
    Executor(ExecutorClaim),
}

/// The holder of a stored token, or of the admin token from the environment.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// `None` means every group.
    pub groups: Option<Vec<String>>,
    /// The admin token from the environment has no id.
    pub token: Option<TokenId>,
    pub token_hash: SecretHash,
    pub origin: Option<TokenOrigin>,
    pub expires_at: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub enum Permission {
    /// State, but not commands, environment, payloads, logs or data.
    See,
    /// Commands, items, payloads, logs and data, but not the values of an environment.
    Read,
    /// Submit, cancel, hold and release.
    Use,
    /// Drain, stop and launch executors.
    Operate,
    Register,
    Administer,
}

impl User {
    pub fn may(&self, permission: Permission) -> bool {
        use Permission::{Operate, Read, Register, See, Use};
        matches!(
            (self.role, permission),
            (Role::Admin, _)
                | (Role::Operator, See | Read | Use | Operate)
                | (Role::Client, See | Read | Use)
                | (Role::Reader, See | Read)
                | (Role::Viewer, See)
                | (Role::Executor, Register)
        )
    }

    pub fn require(&self, permission: Permission) -> Result<()> {
        if self.may(permission) {
            return Ok(());
        }
        Err(forbidden(format!("A token with the role {} may not do this.", self.role)).into())
    }

    pub fn require_group(&self, group: &str) -> Result<()> {
        match &self.groups {
            Some(groups) if !groups.iter().any(|own| own == group) => Err(forbidden(format!(
                "This token is not for the group {group}, only for {}.",
                groups.join(", ")
            ))
            .into()),
            _ => Ok(()),
        }
    }
}

pub fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(403, "forbidden", detail)
}

pub fn unauthorized(detail: &str) -> Problem {
    Problem::new(401, "unauthorized", detail)
}

impl App {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        if let Some(claim) = self.signer.verify(token) {
            return Ok(Caller::Executor(claim));
        }
        Ok(Caller::User(self.user_by_hash(secrets::hash(token)).await??))
    }

    /// The inner error says why the token lets nobody in.
    pub async fn user_by_hash(&self, token_hash: SecretHash) -> Result<std::result::Result<User, Problem>> {
        if Some(token_hash) == self.admin_token_from_environment {
            let (name, role) = ("admin".to_owned(), Role::Admin);
            return Ok(Ok(User {
                name,
                role,
                groups: None,
                token: None,
                token_hash,
                origin: None,
                expires_at: None,
            }));
        }
        let Some((token, now)) = self.store.token(&token_hash).await? else {
            return Ok(Err(unauthorized("This token is not known, or has been revoked.")));
        };
        if let Some(expired_at) = token.expires_at.filter(|at| *at <= now) {
            let cure = if token.origin == Some(TokenOrigin::Login) {
                " `slackwater login` gets a new one."
            } else {
                ""
            };
            return Ok(Err(unauthorized(&format!("This token expired at {expired_at}.{cure}"))));
        }
        if token.last_used_at.is_none_or(|at| !(at..at + USE_NOTED_EVERY).contains(&now)) {
            // A request is not worth failing for this.
            drop(self.store.note_token_use(token.id).await);
        }
        Ok(Ok(User {
            token: Some(token.id),
            name: token.name,
            role: token.role,
            groups: Some(token.groups).filter(|groups| !groups.is_empty()),
            token_hash,
            origin: token.origin,
            expires_at: token.expires_at,
        }))
    }
}
