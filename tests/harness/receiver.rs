//! A receiver of webhooks, which checks each delivery with the Standard Webhooks library.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU16, Ordering},
    },
};

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::any,
};
use standardwebhooks::Webhook;
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;

use super::{Api, Value, json, serve_on_loopback, text};

pub struct Receiver {
    pub secret: String,
    status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<Call>>>,
    _server: AbortOnDropHandle<()>,
}

struct Call {
    headers: HeaderMap,
    body: Bytes,
    status: u16,
    /// Judged on arrival, since the library refuses a delivery that is five minutes old.
    is_genuine: bool,
}

impl Receiver {
    /// In place of a status: it takes the request, and never answers.
    pub const SILENT: u16 = 0;

    /// Creates a webhook that leads here, with any further fields of `spec`.
    pub async fn of(api: &Api, name: &str, mut spec: Value) -> Self {
        let (status, calls) = (Arc::new(AtomicU16::new(204)), Arc::<Mutex<Vec<Call>>>::default());
        let library = Arc::new(SetOnce::<Webhook>::new());
        let (own_status, own_calls, own_library) = (status.clone(), calls.clone(), library.clone());
        let take = async move |headers: HeaderMap, body: Bytes| {
            let is_genuine = own_library.wait().await.verify(&body, &headers).is_ok();
            let status = own_status.load(Ordering::SeqCst);
            own_calls.lock().unwrap().push(Call { headers, body, status, is_genuine });
            match StatusCode::from_u16(status) {
                Ok(status) => (status, [("location", "/elsewhere")]),
                Err(_) => std::future::pending().await,
            }
        };
        let elsewhere = any(async || StatusCode::OK);
        let (url, server) =
            serve_on_loopback(axum::Router::new().route("/", any(take)).route("/elsewhere", elsewhere)).await;
        (spec["name"], spec["url"]) = (json!(name), json!(url));
        let secret = text(&api.post("/webhooks", spec).await.expect(201)["secret"]).to_owned();
        assert!(library.set(Webhook::new(&secret).unwrap()).is_ok());
        Self { secret, status, calls, _server: server }
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub fn calls(&self) -> usize {
        self.calls.lock().unwrap().len()
    }

    /// The events that it has accepted, oldest first. A repeat is known by its `webhook-id` alone.
    pub fn events(&self) -> Vec<Value> {
        let mut taken = BTreeMap::new();
        for Call { headers, body, is_genuine, .. } in
            self.calls.lock().unwrap().iter().filter(|call| call.status == 204)
        {
            assert!(is_genuine, "{headers:?}");
            let delivery: Value = serde_json::from_slice(body).unwrap();
            assert_eq!(
                (&delivery["type"], &delivery["timestamp"]),
                (&delivery["data"]["kind"], &delivery["data"]["at"])
            );
            taken.insert(headers["webhook-id"].clone(), delivery["data"].clone());
        }
        let mut events = Vec::from_iter(taken.into_values());
        events.sort_by_key(|event| event["id"].as_i64());
        events
    }
}
