//! Creating, retrying and deleting webhooks.

use slackwater_model::Webhook;

use super::Dialog;
use crate::{
    Frame,
    form::{Control, Field},
    words::count,
};

impl Dialog {
    pub fn new_webhook(frame: &Frame) -> Self {
        let kinds = "Separated by commas, such as job_failed, executor_lost. Default: every kind.";
        Self::new(frame, "New webhook", "Create", "/webhooks").asking(vec![
            Field::new("name", "Name", Control::Text, "Letters, digits, dots, dashes and underscores."),
            Field::new(
                "url",
                "URL",
                Control::Text,
                "Where each event is posted. Redirects are not followed.",
            ),
            Field::new("groups", "Groups", Control::Names, "Separated by commas. Default: every group."),
            Field::new("kinds", "Kinds of event", Control::Names, kinds),
        ])
    }

    pub fn retry_deliveries(frame: &Frame, Webhook { name, pending, failed, .. }: &Webhook) -> Self {
        Self::new(frame, format!("Retry {name}?"), "Retry", format!("/webhooks/{name}"))
            .saying(format!("It tries at once to deliver {}.", count(pending + failed, "event")))
    }

    pub fn delete_webhook(frame: &Frame, Webhook { name, pending, failed, .. }: &Webhook) -> Self {
        Self::new(frame, format!("Delete {name}?"), "Delete", format!("/webhooks/{name}"))
            .saying("It gets no more events, and its secret and the list of its deliveries go with it.")
            .saying_if(
                pending + failed > 0,
                format!("It has not delivered {}, and never will.", count(pending + failed, "event")),
            )
            .dangerous_if(true)
    }
}
