//! Tokens and roles.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Document, Duration, Faults, Time, TokenId, check_name, limits};

wire_enum! {
    /// What a token may do.
    Role {
        /// Everything.
        Admin = "admin",
        /// What a client may, in every group, and drain, stop and launch executors.
        Operator = "operator",
        /// Submit, cancel, read, hold and release, in its groups.
        Client = "client",
        /// See state, but not commands, environment, payloads, logs or data.
        Viewer = "viewer",
        /// Register executors in its groups.
        Executor = "executor",
        /// See state, commands, items, logs and data, but not the values of an environment. It changes nothing.
        Reader = "reader" if feature = "latest",
    }
}

/// A token to create.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "name": "nightly", "role": "client", "groups": ["default"] })))]
pub struct TokenSpec {
    /// Shown as the actor of what is done with it.
    pub name: String,
    pub role: Role,
    /// Required for a client or an executor. A viewer or a reader without them sees every group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    /// How long it works; until it is revoked if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl: Option<Duration>,
}

impl TokenSpec {
    pub fn new(name: impl Into<String>, role: Role, groups: Vec<String>) -> Self {
        Self { name: name.into(), role, groups: Some(groups), ttl: None }
    }
}

impl Document for TokenSpec {
    fn check(&self, faults: &mut Faults) {
        if self.name.trim().is_empty() {
            faults.add("name", "must not be empty");
        }
        faults.label("name", Some(&self.name));
        faults.positive("ttl", self.ttl);
        let groups = self.groups.as_deref().unwrap_or_default();
        for (position, group) in groups.iter().enumerate() {
            faults.check(format!("groups[{position}]"), check_name(group, limits::NAME_BYTES));
        }
        match self.role {
            Role::Client | Role::Executor if groups.is_empty() => {
                faults.add("groups", format!("must list at least one group for the role {}", self.role));
            }
            Role::Admin | Role::Operator if !groups.is_empty() => {
                faults.add("groups", format!("must be empty: the role {} holds in every group", self.role));
            }
            _ => {}
        }
    }
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Token {
    pub id: TokenId,
    pub name: String,
    pub role: Role,
    /// Empty means every group.
    pub groups: Vec<String>,
    pub created_at: Time,
    /// Null if it works until it is revoked.
    #[cfg(feature = "latest")]
    pub expires_at: Option<Time>,
    /// To within a minute; null if it has not been used.
    #[cfg(feature = "latest")]
    pub last_used_at: Option<Time>,
    /// Only an older server leaves it out.
    #[cfg(feature = "latest")]
    pub origin: Option<TokenOrigin>,
}

wire_enum! {
    /// Where a token came from.
    TokenOrigin {
        /// An admin created it, or the server's first start.
        Created = "created",
        /// It stands for the session of a person who has signed on, and nobody has its secret.
        SignOn = "sign_on",
        /// Such a person got it with `slackwater login`.
        Login = "login",
    }
}

/// Who the caller is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Identity {
    pub name: String,
    pub role: Role,
    /// Empty means every group.
    pub groups: Vec<String>,
    /// When the token stops working, if it does.
    #[schema(required)]
    pub expires_at: Option<Time>,
}

/// A new token. Its secret is shown this once.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct NewToken {
    pub id: TokenId,
    /// The secret, for `Authorization: Bearer`.
    pub token: String,
    /// What looks like a slip: a name that is taken, or a group that does not exist.
    #[cfg(feature = "latest")]
    #[serde(default)]
    pub warnings: Vec<String>,
}
