//! The pages of webhooks.

use askama::Template;
use slackwater_model::{Delivery, DeliveryState, Page, Webhook};

use crate::{Frame, filters::Filters, words};

#[derive(Template)]
#[template(path = "webhooks.html")]
pub struct WebhooksPage {
    pub frame: Frame,
    pub webhooks: Page<Webhook>,
}

#[derive(Template)]
#[template(path = "webhook.html")]
pub struct WebhookPage {
    pub frame: Frame,
    pub webhook: Webhook,
    pub deliveries: Page<Delivery>,
}

impl WebhookPage {
    fn filter_bar(&self) -> Filters<'_> {
        Filters::new(&self.frame, &[], "all", DeliveryState::ALL.iter().map(|state| state.as_str()))
    }
}

fn or_all(names: &[String]) -> String {
    if names.is_empty() { "all".to_owned() } else { names.join(", ") }
}
