//! Moving a draining executor's last copies to peers that stay.

use std::collections::BTreeMap;

use slackwater_model::{ExecutorId, text::count};
use slackwater_records::{Content, CopyKey, ExecutorRecord, Location, NewEvent, PartitionKey};

use super::View;
use crate::{
    catalog::Dataset,
    facts::{Fact, Facts, KEEPER},
};

/// Keeps a round's transaction short. Later rounds plan the rest.
const HAND_OFFS_PER_ROUND: usize = 5000;

/// Receivers in order of preference.
pub struct Rooms(Vec<Room>);

/// What a receiver can still take.
struct Room {
    executor: ExecutorId,
    bytes: u64,
    copies: usize,
}

impl Rooms {
    pub(super) fn place(&mut self, bytes: u64) -> Option<ExecutorId> {
        let room = self.0.iter_mut().find(|room| room.bytes >= bytes && room.copies > 0)?;
        (room.bytes, room.copies) = (room.bytes - bytes, room.copies - 1);
        Some(room.executor)
    }
}

pub(super) struct LastCopy<'a> {
    pub dataset: &'a Dataset,
    pub index: u32,
    pub content: Content,
}

impl LastCopy<'_> {
    pub fn is_unplaced(&self) -> bool {
        self.dataset.in_transit_of(self.index).next().is_none() && self.dataset.piece(self.index).is_none()
    }
}

impl<'a> View<'a> {
    /// An executor's live partitions of which neither a store nor an executor that `stays` has a copy.
    pub(super) fn last_copies(
        self,
        executor: ExecutorId,
        stays: impl Fn(ExecutorId) -> bool,
    ) -> impl Iterator<Item = LastCopy<'a>> {
        let holdings = self.catalog.disk(executor).holdings().iter().filter(|(_, it)| it.unstored().0 > 0);
        let live = holdings.filter_map(move |(id, holding)| Some((self.catalog.live(id)?, holding)));
        let partitions =
            live.flat_map(|(dataset, holding)| holding.indexes.iter().map(move |index| (dataset, *index)));
        partitions.filter(|(dataset, index)| !dataset.is_stored(*index)).filter_map(
            move |(dataset, index)| {
                let partition =
                    dataset.partition(index).filter(|it| !it.holders.iter().any(|holder| stays(*holder)))?;
                Some(LastCopy { dataset, index, content: partition.content })
            },
        )
    }

    /// A hand-off is needless once its target no longer stays, or a holder does after all, or a store has it.
    pub fn needless_hand_offs(self) -> Vec<CopyKey> {
        let needless = self.catalog.incoming().filter(|(target, partition @ (dataset, index))| {
            !self.is_active(*target)
                || self.catalog[dataset].holders(*index).iter().any(|holder| self.is_active(*holder))
                || self.catalog[dataset].is_stored(*index)
                || self.source_of(partition).is_none()
        });
        needless.map(|(target, (dataset, index))| CopyKey::new(dataset, *index, target)).collect()
    }

    /// `None` if none of `receivers` can take a hand-off now.
    pub fn rooms_for_hand_offs(self, receivers: &[ExecutorId]) -> Option<Rooms> {
        let receivers = receivers.iter().map(|receiver| &self.fleet[*receiver]);
        let rooms =
            self.rooms(receivers.filter(|receiver| receiver.copy_paused_until <= Some(self.group.now)));
        (!rooms.0.is_empty()).then_some(rooms)
    }

    /// Gives each last copy of `source` to the first receiver that has room. The facts are the events that say so.
    pub fn place_hand_offs(self, source: ExecutorId, rooms: &mut Rooms) -> (Vec<(CopyKey, Content)>, Facts) {
        let unplaced =
            self.last_copies(source, |holder| self.is_active(holder)).filter(LastCopy::is_unplaced);
        let mut handed: BTreeMap<ExecutorId, u32> = BTreeMap::new();
        let placed = unplaced.take(HAND_OFFS_PER_ROUND).filter_map(|LastCopy { dataset, index, content }| {
            let receiver = rooms.place(content.bytes)?;
            *handed.entry(receiver).or_default() += 1;
            Some((CopyKey::new(&dataset.record().id, index, receiver), content))
        });
        let placed = placed.collect();
        let events = handed.into_iter().map(|(receiver, partitions)| {
            let [from, to] = [source, receiver].map(|executor| &self.fleet[executor].name);
            let message = format!("Moving {} from {from} to {to}.", count(partitions, "partition"));
            Fact::from(NewEvent::new("hand_off_started", KEEPER, message).of_executor(source))
        });
        (placed, events.collect())
    }

    pub(super) fn rooms(self, receivers: impl Iterator<Item = &'a ExecutorRecord>) -> Rooms {
        let has_sound_holder = self.fleet.has_sound_holder();
        let room = |receiver: &ExecutorRecord| {
            let copies = self.catalog.disk(receiver.id).room_for_copies();
            Some(Room { executor: receiver.id, bytes: self.room(receiver, has_sound_holder)?, copies })
        };
        Rooms(receivers.filter_map(room).collect())
    }

    pub(super) fn source_of(self, (id, index): &PartitionKey) -> Option<Location> {
        let dataset = &self.catalog[id];
        let partition = dataset.partition(*index)?;
        let serving =
            partition.holders.iter().map(|holder| &self.fleet[*holder]).filter(|it| it.data_url.is_some());
        let holder = serving.min_by_key(|holder| holder.health.data_fault().is_some())?;
        Some(Location {
            key: CopyKey::new(id, *index, holder.id),
            // An executor knows an order by all of its fields, so none may change while it is carried out.
            total: if dataset.record().is_open { 0 } else { dataset.record().total },
            content: partition.content,
            data_url: holder.data_url.clone()?,
            fingerprint: holder.fingerprint,
        })
    }
}
