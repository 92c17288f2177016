//! Events that are sent to other programs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DeliveryId, Document, Event, Faults, Time, WebhookId, check_name, limits, nearest};

/// A webhook to create.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "name": "chat", "url": "http://127.0.0.1:9/hook", "kinds": ["job_failed"] })))]
pub struct WebhookSpec {
    /// No other webhook may have it.
    pub name: String,
    /// Where each event is posted. Redirects are not followed.
    pub url: String,
    /// Only the events of these groups; all if left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Only events of these kinds; all if left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<String>,
}

impl WebhookSpec {
    pub fn new(name: impl Into<String>, url: impl Into<String>) -> Self {
        Self { name: name.into(), url: url.into(), groups: Vec::new(), kinds: Vec::new() }
    }
}

impl Document for WebhookSpec {
    fn check(&self, faults: &mut Faults) {
        faults.check("name", check_name(&self.name, limits::NAME_BYTES));
        if self.url.len() > limits::URL_BYTES {
            faults.add("url", format!("must be at most {} bytes", limits::URL_BYTES));
        }
        if self.groups.len() > limits::WEBHOOK_GROUPS {
            faults.add("groups", format!("must list at most {} groups", limits::WEBHOOK_GROUPS));
        }
        for (position, group) in self.groups.iter().enumerate() {
            faults.check(format!("groups[{position}]"), check_name(group, limits::NAME_BYTES));
        }
        if self.kinds.len() > Event::KINDS.len() {
            faults.add("kinds", "must not list more kinds than there are");
        }
        // A misspelt one would never be sent, and nobody would notice.
        for (position, kind) in
            self.kinds.iter().enumerate().filter(|(_, it)| !Event::KINDS.contains(&it.as_str()))
        {
            let hint = match nearest(kind, Event::KINDS.iter().copied()) {
                Some(nearest) => format!("the nearest is `{nearest}`"),
                None => format!("those are {}", Event::KINDS.join(", ")),
            };
            faults.add(format!("kinds[{position}]"), format!("is not a kind of event; {hint}"));
        }
    }
}

/// A webhook, and how its deliveries fare.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Webhook {
    pub id: WebhookId,
    pub name: String,
    pub url: String,
    /// Empty means every event, also those of no group.
    pub groups: Vec<String>,
    /// Empty means every kind.
    pub kinds: Vec<String>,
    pub created_at: Time,
    /// Deliveries that are still being tried.
    pub pending: u64,
    /// Those that were given up on.
    pub failed: u64,
    /// Why the latest try failed; null once one succeeds.
    #[schema(required)]
    pub error: Option<String>,
    /// For checking signatures. Only the answer to its creation has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// One event on its way to one webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct Delivery {
    /// It is sent as the header `webhook-id`.
    pub id: DeliveryId,
    pub event: Event,
    pub state: DeliveryState,
    pub tries: u32,
    /// When the latest try ended.
    #[schema(required)]
    pub tried_at: Option<Time>,
    /// Null unless it is pending.
    #[schema(required)]
    pub next_try_at: Option<Time>,
    /// The receiver's answer to the latest try, if it gave one.
    #[schema(required)]
    pub status: Option<u16>,
    /// Why that try failed.
    #[schema(required)]
    pub error: Option<String>,
}

wire_enum! {
    /// A delivery is `pending` until its receiver has answered with 2xx, or it is given up on.
    DeliveryState {
        Pending = "pending",
        Delivered = "delivered",
        Failed = "failed",
    }
}
