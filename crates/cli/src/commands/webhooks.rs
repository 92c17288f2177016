//! `slackwater webhook`.

use serde_json::json;
use slackwater_model::{Delivery, DeliveryState, Webhook, WebhookSpec, words::count};

use crate::{
    failure::note,
    session::{Listing, Session, Show},
    table::{self, Row, or_all, or_dash, when},
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater webhook create chat https://hooks.example/slackwater --kind job_failed,executor_lost
  slackwater webhook deliveries chat --state pending";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a webhook and print the secret that its deliveries are signed with. It is shown this once
    Create {
        name: String,
        /// Where each event is posted
        #[arg(id = "receiver", value_name = "URL")]
        url: String,
        /// Only the events of this group
        #[arg(long = "group", short, value_name = "GROUP", value_delimiter = ',')]
        groups: Vec<String>,
        /// Only events of this kind, such as job_failed
        #[arg(long = "kind", value_name = "KIND", value_delimiter = ',')]
        kinds: Vec<String>,
    },
    /// List webhooks
    List(Listing),
    /// Show a webhook
    Get { name: String },
    /// List a webhook's deliveries with their outcomes, newest first
    Deliveries {
        name: String,
        /// pending, delivered or failed
        #[arg(long)]
        state: Option<DeliveryState>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Try again at once what a webhook has not delivered
    Retry { name: String },
    /// Delete a webhook, with what it has yet to deliver
    Delete { name: String },
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let api = session.client.api();
        match self {
            Self::Create { name, url, groups, kinds } => {
                let mut spec = WebhookSpec::new(name, url);
                (spec.groups, spec.kinds) = (groups, kinds);
                let created = session.ask(api.create_webhook(&spec)).await?;
                session.note_unknown_groups(&spec.groups).await;
                if !session.is_json {
                    note("this secret is shown once; the receiver checks signatures with it");
                }
                session.say(&created, created.secret.as_deref().unwrap_or_default())
            }
            Self::List(listing) => session.list(api.list_webhooks(), listing).await,
            Self::Get { name } => session.show(&session.ask(api.get_webhook(&name)).await?),
            Self::Deliveries { name, state, listing } => {
                session.list(api.list_deliveries(&name).state(state), listing).await
            }
            Self::Retry { name } => {
                let webhook = session.ask(api.retry_deliveries(&name)).await?;
                session.say(&webhook, format!("Trying to deliver {}.", count(webhook.pending, "event")))
            }
            Self::Delete { name } => {
                api.delete_webhook(&name).await?;
                session.say(&json!({ "name": name }), format!("Deleted webhook {name}."))
            }
        }
    }
}

impl Row for Webhook {
    const COLUMNS: &[&str] = &["NAME", "GROUPS", "KINDS", ">PENDING", ">FAILED", "ERROR"];

    fn cells(&self) -> Vec<String> {
        let (pending, failed) = (self.pending.to_string(), self.failed.to_string());
        vec![
            self.name.clone(),
            or_all(&self.groups),
            or_all(&self.kinds),
            pending,
            failed,
            or_dash(self.error.as_ref()),
        ]
    }
}

impl Show for Webhook {
    fn text(&self) -> String {
        table::fields([
            ("Webhook", Some(self.name.clone())),
            ("URL", Some(self.url.clone())),
            ("Groups", Some(or_all(&self.groups))),
            ("Kinds", Some(or_all(&self.kinds))),
            ("Pending", Some(self.pending.to_string())),
            ("Failed", Some(self.failed.to_string())),
            ("Error", self.error.clone()),
        ])
    }
}

impl Row for Delivery {
    const COLUMNS: &[&str] = &["AT", "KIND", "STATE", ">TRIES", "NEXT TRY", "OUTCOME"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.event.at.to_string(),
            self.event.kind.clone(),
            self.state.to_string(),
            self.tries.to_string(),
            or_dash(self.next_try_at.map(when)),
            or_dash(self.error.clone().or(self.status.map(|status| format!("it answered {status}")))),
        ]
    }
}
