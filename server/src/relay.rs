//! Passing a busy group's syncs to the replica that writes it, which spares both from taking turns.
//!
//! It is only a short cut. A sync may be applied twice, so whatever goes wrong, it is then served here.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::ensure;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use bytes::Bytes;
use slackwater_model::ExecutorId;
use slackwater_planner::Server;
use slackwater_records::HostId;
use slackwater_store::Peer;

/// On a sync, the replica that it is meant for. On the answer, the one that gave it.
pub const REPLICA: HeaderName = HeaderName::from_static("slackwater-replica");
/// A longer sync is rare, and costs more to apply than a turn does.
pub const MOST_BYTES: usize = 1 << 20;
/// The address of a replica that has missed a few check-ins may be someone else's by now.
const PRESENT_WITHIN: Duration = Duration::from_secs(3);
const AVOIDED_FOR: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Relay(Arc<Inner>);

struct Inner {
    server: Server,
    own_url: String,
    /// `None` where there are no root certificates to check other replicas by.
    http: Option<reqwest::Client>,
    links: Mutex<HashMap<HostId, Link>>,
}

struct Link {
    url: String,
    failed_at: Option<Instant>,
}

impl Relay {
    pub fn new(server: Server, own_url: String) -> Self {
        let http = slackwater_client::http_builder(own_url.starts_with("https:")).no_proxy().build().ok();
        Self(Arc::new(Inner { server, own_url, http, links: Mutex::default() }))
    }

    /// Where other replicas reach this one.
    pub fn own_url(&self) -> &str {
        &self.0.own_url
    }

    pub fn own_id(&self) -> HostId {
        self.0.server.host
    }

    pub fn note_peers(&self, peers: &[Peer]) {
        let mut links = self.links();
        let link = |peer: &Peer| {
            let url = peer.peer_url.clone().filter(|url| *url != self.0.own_url)?;
            let failed_at = links.get(&peer.host).filter(|old| old.url == url).and_then(|old| old.failed_at);
            (peer.silent_for.to_std() < PRESENT_WITHIN).then_some((peer.host, Link { url, failed_at }))
        };
        *links = peers.iter().filter_map(link).collect();
    }

    /// The answer's body, if the replica gave a successful one.
    pub async fn pass(
        &self,
        to: HostId,
        executor: ExecutorId,
        authorization: &HeaderValue,
        body: String,
    ) -> Option<Bytes> {
        let is_usable = |link: &&Link| link.failed_at.is_none_or(|at| at.elapsed() > AVOIDED_FOR);
        let url =
            format!("{}/api/v1/executors/{executor}/sync", self.links().get(&to).filter(is_usable)?.url);
        let id = to.0.to_string();
        // One interval for the sync's own wait. Two leave the executor four before it is lost.
        let request =
            (self.0.http.as_ref()?.post(&url).timeout(2 * self.0.server.heartbeat_interval().to_std()))
                .header(header::AUTHORIZATION, authorization)
                .header(REPLICA, &id);
        let exchange = async {
            let response = request.body(body).send().await?;
            ensure!(response.headers().get(REPLICA).is_some_and(|it| *it == id), "another server answered");
            Ok(if response.status() == StatusCode::OK { Some(response.bytes().await?) } else { None })
        };
        exchange.await.unwrap_or_else(|error| {
            if let Some(link) = self.links().get_mut(&to).filter(|link| is_usable(&&**link)) {
                link.failed_at = Some(Instant::now());
                tracing::info!(url = link.url, "syncs cannot be passed to a replica for now: {error:#}");
            }
            None
        })
    }

    fn links(&self) -> MutexGuard<'_, HashMap<HostId, Link>> {
        self.0.links.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
