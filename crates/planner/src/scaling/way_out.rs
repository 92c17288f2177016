//! What becomes of an idle executor's data: it stays there, goes to a peer, or goes to the store.

use bytesize::ByteSize;
use slackwater_model::{Duration, Time, text::count};

use super::{ExecutorView, Round, StoreView, peers::Peers};

pub(super) enum WayOut {
    /// It has no data, or a peer takes it.
    Drain,
    /// It stays active while it uploads, so a store that fails costs no drain. Then it has no data that keeps it.
    Store(StoreView),
    /// The text completes "it holds 3 partitions not yet released, and …".
    Stay(String),
}

impl Round<'_> {
    pub(super) fn way_out(&self, executor: &ExecutorView, peers: &Peers) -> WayOut {
        let obstacle = self.obstacle_to_moving(executor, peers);
        let Some(store) =
            self.snapshot.store.filter(|_| executor.serves_data && executor.live_partitions > 0)
        else {
            return obstacle.map_or(WayOut::Drain, |obstacle| WayOut::Stay(obstacle.to_owned()));
        };
        let upload = Duration::from_millis(executor.live_bytes.saturating_mul(1000) / store.speed);
        if let Some(end) = executor.data_expires_at.filter(|end| *end <= self.now + upload) {
            return WayOut::Stay(expiry(executor, end, store));
        }
        // A peer that is about to leave too would only pass it on to the store.
        match obstacle {
            None if store.fails || peers.has_lasting_room(executor) => WayOut::Drain,
            _ => WayOut::Store(store),
        }
    }

    pub(super) fn begin_storing(&mut self, position: usize, StoreView { name, fails, .. }: StoreView) {
        let executor = &self.snapshot.executors[position];
        let data =
            format!("{} ({})", count(executor.live_partitions, "partition"), ByteSize(executor.live_bytes));
        self.plan.to_store.insert(executor.id);
        let explanation = match fails {
            true => format!("Idle, but it keeps {data} while store {name} fails."),
            false => format!(
                "Idle, and no peer that stays can take its data: it leaves once store {name} has {data}."
            ),
        };
        self.say(position, explanation);
    }
}

fn expiry(executor: &ExecutorView, end: Time, store: StoreView) -> String {
    let size = ByteSize(executor.live_bytes);
    format!("they expire at {end}, before {size} could be in store {}", store.name)
}
