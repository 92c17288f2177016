//! `slackwater token`.

use serde_json::json;
use slackwater_model::{Duration, Role, Token, TokenId, TokenSpec, words::count};

use crate::{
    failure::{Exit, note},
    session::{Listing, Session},
    table::{Row, or_all, or_dash, when},
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater token create nightly --role client --group default --ttl 90d
  slackwater token list
  slackwater token revoke nightly";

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
        /// How long it works [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Duration>,
    },
    /// List tokens, without their secrets
    List(Listing),
    /// Revoke a token by its id, or every token of one name
    Revoke {
        #[arg(value_name = "ID|NAME")]
        which: String,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let api = session.client.api();
        match self {
            Self::Create { name, role, groups, ttl } => {
                let mut spec = TokenSpec::new(name, role, groups);
                spec.ttl = ttl;
                let created = session.ask(api.create_token(&spec)).await?;
                created.warnings.iter().for_each(note);
                if !session.is_json {
                    note(format!("this is shown once; `slackwater token revoke {}` revokes it", created.id));
                }
                session.say(&created, &created.token)
            }
            Self::List(listing) => session.list(api.list_tokens(), listing).await,
            Self::Revoke { which, dry_run } => revoke(session, &which, dry_run).await,
        }
    }
}

async fn revoke(session: &Session, which: &str, is_dry_run: bool) -> anyhow::Result<()> {
    let api = session.client.api();
    // A person's name may look like an id. An older server ignores the filter.
    let named = api.list_tokens().name(which).all().await?;
    let named = Vec::from_iter(named.into_iter().filter(|token| token.name == which).map(|token| token.id));
    let by_id = which.parse::<TokenId>().ok().filter(|_| named.is_empty());
    let ids = Vec::from_iter(by_id.into_iter().chain(named));
    if ids.is_empty() {
        return Err(Exit::NotFound
            .with(format!("There is no token {which}. `slackwater token list` shows those there are.")));
    }
    for id in &ids {
        match is_dry_run {
            true => session.foresee(api.revoke_token(*id)).await?,
            // Asked before, since afterwards this may be the token that no longer works.
            false => api.revoke_token(*id).forecast().await.iter().flat_map(|it| &it.summary).for_each(note),
        }
    }
    match by_id {
        _ if is_dry_run => Ok(()),
        Some(id) => {
            api.revoke_token(id).await?;
            session.say(&json!({ "id": id }), format!("Revoked token {id}."))
        }
        None => {
            let revoked = session.ask(api.revoke_tokens().name(which)).await?;
            session.say(&revoked, format!("Revoked {} of that name.", count(revoked.items.len(), "token")))
        }
    }
}

impl Row for Token {
    const COLUMNS: &[&str] = &["ID", "NAME", "ROLE", "GROUPS", "CREATED", "LAST USED", "EXPIRES", "ORIGIN"];

    fn cells(&self) -> Vec<String> {
        let times =
            [Some(self.created_at), self.last_used_at, self.expires_at].map(|time| or_dash(time.map(when)));
        let first = [self.id.to_string(), self.name.clone(), self.role.to_string(), or_all(&self.groups)];
        first.into_iter().chain(times).chain([or_dash(self.origin)]).collect()
    }
}
