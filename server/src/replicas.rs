//! Knowing which other servers share the database. None leads, and none depends on this to be correct.

use std::{sync::Arc, time::Duration as StdDuration};

use slackwater_launcher::LocalLauncher;
use slackwater_model::{Duration, limits};
use slackwater_planner::{KEEPER, Server};
use slackwater_store::{Peer, Store};
use tokio_util::sync::CancellationToken;

use crate::{chores::Chore, dispatch::Dispatch, relay::Relay};

const CHECK_IN_EVERY: StdDuration = StdDuration::from_secs(1);
/// Covers a restart. With a longer heartbeat timeout, that is waited for before a server counts as away.
const AWAY_AFTER: Duration = Duration::from_secs(10);
/// Every one that is dead costs an executor a try.
const FALLBACKS: usize = 4;

pub struct CheckIn {
    pub store: Store,
    pub dispatch: Dispatch,
    pub relay: Relay,
    pub launcher: Arc<LocalLauncher>,
    pub server: Server,
    pub url: String,
    pub announced: Vec<String>,
    /// Cancelled once a newer version has migrated the database, which this one must then leave alone.
    pub superseded: CancellationToken,
}

impl Chore for CheckIn {
    const NAME: &str = "check-in";

    async fn step(&mut self) -> anyhow::Result<StdDuration> {
        if self.store.is_too_new().await? {
            self.superseded.cancel();
        }
        let traffic = self.dispatch.traffic();
        let (stores, silence) = (self.dispatch.object_stores(), traffic.silence_here());
        let peers = self
            .store
            .check_in(self.server.host, &self.url, self.relay.own_url(), stores.local_id(), silence)
            .await?;
        stores.note_peers(
            peers.iter().filter(|peer| peer.silent_for < AWAY_AFTER).map(|peer| peer.local_store),
        );
        self.relay.note_peers(&peers);
        traffic.note_elsewhere(peers.iter().map(|peer| peer.unasked_for).min());
        self.dispatch.set_shared(peers.iter().any(|peer| peer.silent_for < AWAY_AFTER));
        let urls = urls(&self.url, peers);
        if urls != self.announced {
            self.launcher.announce(&urls)?;
            self.announced = urls;
        }
        for (group, host) in
            self.store.hosts_away(self.server.host, AWAY_AFTER.max(self.server.heartbeat_timeout)).await?
        {
            let note = self.dispatch.write(group, move |ledger| {
                ledger.host_is_away(host);
                Ok(())
            });
            note.await?;
        }
        // For a server that died while it revoked one, and an executor that registered just then.
        self.dispatch.stop_executors_of_revoked_tokens(KEEPER).await?;
        Ok(CHECK_IN_EVERY)
    }
}

/// Where launched executors may sync. The order is stable, since a new one makes them start from the first.
fn urls(own: &str, mut peers: Vec<Peer>) -> Vec<String> {
    peers.retain(|peer| peer.url != own && peer.silent_for < limits::OUTAGE);
    peers.sort_by_key(|peer| peer.silent_for >= AWAY_AFTER);
    let mut others: Vec<_> = peers.into_iter().take(FALLBACKS).map(|peer| peer.url).collect();
    others.sort();
    others.dedup();
    [own.to_owned()].into_iter().chain(others).collect()
}
