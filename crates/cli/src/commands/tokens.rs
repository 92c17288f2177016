//! `slackwater token`.

use serde_json::json;
use slackwater_model::{Role, Token, TokenId, TokenSpec};

use crate::{
    failure::note,
    session::{Listing, Session},
    table::{Row, when},
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater token create nightly --role client --group default
  slackwater token list";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token and print it. It is shown this once
    Create {
        /// Shown as the actor of what is done with it
        name: String,
        /// admin, operator, client, reader, viewer or executor
        #[arg(long)]
        role: Role,
        /// A group in which it holds. A client and an executor need at least one
        #[arg(long = "group", short, value_name = "GROUP", value_delimiter = ',')]
        groups: Vec<String>,
    },
    /// List tokens, without their secrets
    List(Listing),
    /// Revoke a token
    Revoke {
        id: TokenId,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let api = session.client.api();
        match self {
            Self::Create { name, role, groups } => {
                let created = session.ask(api.create_token(&TokenSpec::new(name, role, groups))).await?;
                created.warnings.iter().for_each(note);
                if !session.is_json {
                    note(format!("this is shown once; `slackwater token revoke {}` revokes it", created.id));
                }
                session.say(&created, &created.token)
            }
            Self::List(listing) => session.list(api.list_tokens(), listing).await,
            Self::Revoke { id, dry_run: true } => session.foresee(api.revoke_token(id)).await,
            Self::Revoke { id, .. } => {
                // Asked before, since afterwards this may be the token that no longer works.
                let forecast = api.revoke_token(id).forecast().await;
                api.revoke_token(id).await?;
                forecast.iter().flat_map(|forecast| &forecast.summary).for_each(note);
                session.say(&json!({ "id": id }), format!("Revoked token {id}."))
            }
        }
    }
}

impl Row for Token {
    const COLUMNS: &[&str] = &["ID", "NAME", "ROLE", "GROUPS", "CREATED"];

    fn cells(&self) -> Vec<String> {
        let groups = if self.groups.is_empty() { "all".to_owned() } else { self.groups.join(",") };
        vec![self.id.to_string(), self.name.clone(), self.role.to_string(), groups, when(self.created_at)]
    }
}
