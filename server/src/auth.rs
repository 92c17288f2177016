//! Who is calling, and what each role may do.

use slackwater_model::{Problem, Role, TokenId};
use slackwater_store::SecretHash;

use crate::{
    app::App,
    error::Result,
    secrets::{self, ExecutorClaim},
};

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
        let user = self.user_by_hash(secrets::hash(token)).await?;
        Ok(Caller::User(user.ok_or_else(|| unauthorized("This token is not known, or has been revoked."))?))
    }

    pub async fn user_by_hash(&self, token_hash: SecretHash) -> Result<Option<User>> {
        if Some(token_hash) == self.admin_token_from_environment {
            return Ok(Some(User {
                name: "admin".to_owned(),
                role: Role::Admin,
                groups: None,
                token: None,
                token_hash,
            }));
        }
        Ok(self.store.token(&token_hash).await?.map(|token| User {
            token: Some(token.id),
            name: token.name,
            role: token.role,
            groups: Some(token.groups).filter(|groups| !groups.is_empty()),
            token_hash,
        }))
    }
}
