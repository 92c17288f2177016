//! Sending events to webhooks, signed as the Standard Webhooks specification says.
//!
//! Each webhook is served by a task of its own, which holds no connection to the database while it waits for a receiver.

use std::{collections::HashMap, time::Duration as StdDuration};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::future::join_all;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::header;
use serde_json::json;
use sha2::Sha256;
use slackwater_model::{Duration, Time, WebhookId, limits, text::clean_head};
use slackwater_store::{DueDelivery, SecretHash, Store, TryOutcome};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::{
    chores::Chore,
    dispatch::Dispatch,
    outbound,
    secrets::{self, Signer},
};

const LOOK_EVERY: StdDuration = StdDuration::from_millis(500);
/// For each webhook, on each replica.
const AT_ONCE: u32 = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
/// After this, a try whose server has died is made again.
const LEASE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// It is stored nowhere.
fn key(signer: &Signer, webhook: WebhookId) -> SecretHash {
    secrets::hash(&signer.sign(&format!("webhook {webhook}")))
}

pub fn secret(signer: &Signer, webhook: WebhookId) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(key(signer, webhook)))
}

pub struct Deliver {
    sender: Sender,
    under_way: HashMap<WebhookId, AbortOnDropHandle<slackwater_store::Result<()>>>,
}

#[derive(Clone)]
struct Sender {
    store: Store,
    signer: Signer,
    dispatch: Dispatch,
}

impl Deliver {
    pub fn new(store: Store, signer: Signer, dispatch: Dispatch) -> Self {
        Self { sender: Sender { store, signer, dispatch }, under_way: HashMap::new() }
    }
}

impl Chore for Deliver {
    const NAME: &str = "delivering to webhooks";

    async fn step(&mut self) -> anyhow::Result<StdDuration> {
        for (_, task) in Vec::from_iter(self.under_way.extract_if(|_, task| task.is_finished())) {
            task.await??;
        }
        for (id, url) in self.sender.store.webhooks_with_due_deliveries(LONGEST_PAUSE).await? {
            let serve = || AbortOnDropHandle::new(tokio::spawn(self.sender.clone().serve(id, url)));
            self.under_way.entry(id).or_insert_with(serve);
        }
        Ok(LOOK_EVERY)
    }
}

impl Sender {
    /// Until nothing is due, or nothing gets through.
    async fn serve(self, webhook: WebhookId, url: String) -> slackwater_store::Result<()> {
        let url = Url::parse(&url).map_err(|error| error.to_string());
        let receiver = url.and_then(|url| Ok((outbound::client(&url, TIMEOUT.to_std())?, url)));
        let key = key(&self.signer, webhook);
        loop {
            let due = self.store.take_deliveries(webhook, AT_ONCE, [LEASE, LONGEST_PAUSE]).await?;
            if due.is_empty() {
                return Ok(());
            }
            let outcomes = join_all(due.iter().map(async |delivery| {
                let answer = match &receiver {
                    Ok((http, url)) => signed(http.post(url.clone()), &key, delivery)
                        .send()
                        .await
                        .map_err(outbound::describe),
                    Err(error) => Err(error.clone()),
                };
                outcome(delivery, answer.map(|response| response.status()))
            }));
            let outcomes = outcomes.await;
            outcomes.iter().for_each(|it| self.dispatch.metrics().note_webhook_try(it.error.is_none()));
            self.store.note_tries(webhook, &outcomes).await?;
            if outcomes.iter().all(|outcome| outcome.error.is_some()) {
                return Ok(());
            }
        }
    }
}

fn signed(
    request: reqwest::RequestBuilder,
    key: &SecretHash,
    DueDelivery { id, event, .. }: &DueDelivery,
) -> reqwest::RequestBuilder {
    let body = json!({ "type": event.kind, "timestamp": event.at, "data": event }).to_string();
    // A receiver compares this with its own clock, and refuses an old one as a replay.
    let sent_at = Time::by_own_clock().0.as_second();
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    let signature = mac.chain_update(format!("{id}.{sent_at}.{body}")).finalize().into_bytes();
    request
        .header("webhook-id", id.to_string())
        .header("webhook-timestamp", sent_at)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
        .header(header::CONTENT_TYPE, "application/json")
        .body(body)
}

fn outcome(delivery: &DueDelivery, answer: Result<reqwest::StatusCode, String>) -> TryOutcome {
    let error = match &answer {
        Ok(status) if status.is_success() => None,
        Ok(status) if status.is_redirection() => {
            Some(format!("it answered {status}, and redirects are not followed"))
        }
        Ok(status) => Some(format!("it answered {status}")),
        Err(error) => Some(clean_head(error, limits::ERROR_BYTES)),
    };
    let pause = FIRST_PAUSE.back_off(delivery.tries, LONGEST_PAUSE);
    TryOutcome { event: delivery.event.id, status: answer.ok().map(|status| status.as_u16()), error, pause }
}
