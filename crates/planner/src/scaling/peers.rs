//! Where data goes when its executor leaves.
//!
//! Executors are ranked by how likely they are to stay, and an idle one only hands off upwards. So
//! two never wait for each other, and since holding more ranks higher, a byte rarely moves twice.

use std::cmp::Reverse;

use slackwater_model::{ExecutorId, ExecutorState, Origin};
use slackwater_records::DrainCause;

use super::{ExecutorView, Round, grow::Growth};

/// Compared field by field; the greater is likelier to stay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Permanence {
    is_cheaper: bool,
    is_current: bool,
    is_external: bool,
    is_wanted: bool,
    live_bytes: u64,
    age: Reverse<ExecutorId>,
}

/// The executors that can take data, the likeliest to stay first, each with the room it has left.
pub(super) struct Peers(Vec<(Permanence, u64)>);

impl Peers {
    /// Sets room aside for the data of an executor that is leaving.
    pub fn take_over_from(&mut self, leaving: &ExecutorView) {
        self.leave_out(leaving);
        self.set_aside(leaving.live_bytes);
    }

    pub fn leave_out(&mut self, leaving: &ExecutorView) {
        self.0.retain(|(peer, _)| peer.age.0 != leaving.id);
    }

    /// Whether a peer that is external, busy or a spare has room for all of an executor's data.
    pub fn has_lasting_room(&self, leaving: &ExecutorView) -> bool {
        let mut lasting = self.0.iter().filter(|(peer, _)| peer.is_external || peer.is_wanted);
        lasting.any(|(peer, room)| peer.age.0 != leaving.id && *room >= leaving.live_bytes)
    }

    fn set_aside(&mut self, bytes: u64) {
        match self.0.iter_mut().find(|(_, room)| *room >= bytes) {
            Some((_, room)) => *room -= bytes,
            // It will be spread over them, so no room is certain.
            None => self.0.iter_mut().for_each(|(_, room)| *room = 0),
        }
    }
}

impl Round<'_> {
    fn permanence(&self, executor: &ExecutorView) -> Permanence {
        Permanence {
            is_cheaper: false,
            is_current: (executor.origin == Origin::External || !executor.is_outdated)
                && !executor.awaits_successor(),
            is_external: executor.origin == Origin::External,
            is_wanted: executor.running > 0 || self.spares.contains(&executor.id),
            live_bytes: executor.live_bytes,
            age: Reverse(executor.id),
        }
    }

    pub(super) fn receivers(&self) -> Vec<(Permanence, u64)> {
        let active =
            self.snapshot.executors.iter().filter(|executor| executor.state == ExecutorState::Active);
        let cheaper = self.snapshot.other_pools.cheaper.iter().map(|executor| (executor, true));
        let receiver = |(e, is_cheaper): (&ExecutorView, _)| {
            Some((Permanence { is_cheaper, ..self.permanence(e) }, e.room_bytes?))
        };
        let mut receivers =
            Vec::from_iter(active.map(|executor| (executor, false)).chain(cheaper).filter_map(receiver));
        receivers.sort_by_key(|(permanence, _)| Reverse(*permanence));
        receivers
    }

    pub(super) fn choose_receivers(&mut self) {
        let has_drain =
            self.snapshot.executors.iter().any(|executor| executor.state == ExecutorState::Draining);
        if has_drain || self.snapshot.packing.is_some() {
            let own = self.receivers().into_iter().filter(|(permanence, _)| !permanence.is_cheaper);
            self.plan.receivers = own.map(|(permanence, _)| permanence.age.0).collect();
        }
    }

    /// Once a cheaper pool has an executor, it is known whether that can take data.
    pub(super) fn can_have_cheaper_peer(&self) -> bool {
        self.snapshot.other_pools.cheaper_one_launches && self.snapshot.other_pools.cheaper.is_empty()
    }

    /// The receivers, less the room that drains under way will take.
    pub(super) fn peers(&self) -> Peers {
        let mut peers = Peers(self.receivers());
        peers.set_aside(self.unplaced_bytes(|_| true).unwrap_or(0));
        peers
    }

    /// What keeps an idle executor from handing off its live data, if it has any.
    pub(super) fn obstacle_to_moving(&self, executor: &ExecutorView, peers: &Peers) -> Option<&'static str> {
        if executor.live_partitions == 0 {
            return None;
        }
        let own = self.permanence(executor);
        let rooms = peers.0.iter().take_while(|(peer, _)| *peer > own).map(|(_, room)| *room);
        // One peer must have room for all of it, since it may be a single partition.
        match rooms.max() {
            _ if !self.snapshot.moves_idle_data => Some("on_idle is hold"),
            _ if !executor.serves_data => Some("it has no data_url to move them from"),
            _ if self.can_have_cheaper_peer() => None,
            None => Some("no peer that stays longer can take them"),
            Some(room) if room < executor.live_bytes => Some("no peer that stays longer has room for them"),
            Some(_) => None,
        }
    }

    fn unplaced_bytes(&self, is_counted: impl Fn(DrainCause) -> bool) -> Option<u64> {
        let draining =
            self.snapshot.executors.iter().filter(|e| e.drain.is_some_and(|drain| is_counted(drain.cause)));
        draining.filter_map(|executor| executor.unplaced_bytes).reduce(u64::saturating_add)
    }

    /// The data of the drains that must go through, if some of it has nowhere to go yet.
    fn stranded_bytes(&self) -> Option<u64> {
        let others = &self.snapshot.other_pools;
        let own =
            self.unplaced_bytes(|cause| cause != DrainCause::Idle).filter(|_| !others.cheaper_one_launches);
        own.into_iter()
            .chain(others.unplaced_bytes)
            .reduce(u64::saturating_add)
            .filter(|_| !self.has_working_store())
    }

    pub(super) fn has_working_store(&self) -> bool {
        self.snapshot.store.is_some_and(|store| !store.fails)
    }

    /// While data is stranded, the oldest launched executor that is empty. If that one cannot take
    /// the data then neither could another, so it stands in the way of launching more.
    pub(super) fn awaited_peer(&self) -> Option<ExecutorId> {
        self.stranded_bytes()?;
        let launched =
            self.snapshot.executors.iter().filter(|e| e.origin == Origin::Launched && e.counts_as_capacity());
        launched.filter(|executor| executor.live_partitions == 0).map(|executor| executor.id).min()
    }

    pub(super) fn launch_peer(&mut self) -> Option<Growth> {
        let stranded = self.stranded_bytes()?;
        let room = self.receivers().into_iter().map(|(_, room)| room).max();
        let is_needed =
            room.is_none_or(|room| room < stranded) && self.awaited_peer().is_none() && self.room() > 0;
        is_needed.then(|| self.launch(1, "a draining executor needs a peer for its data".to_owned()))
    }
}
