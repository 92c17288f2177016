//! The copies of one executor.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{DatasetId, limits};
use slackwater_records::{Content, CopyKey, CopyRecord, CopyState, PartitionKey};

#[derive(Clone, Debug, Default)]
pub struct Disk {
    holdings: BTreeMap<DatasetId, Holding>,
    incoming: BTreeMap<PartitionKey, Content>,
    deleting: BTreeMap<PartitionKey, Content>,
    copies: usize,
    bytes: u64,
    stored: (usize, u64),
}

/// What one executor holds of one dataset.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub indexes: BTreeSet<u32>,
    pub bytes: u64,
    /// How many of those are in a store too, and their size.
    stored: (usize, u64),
}

impl Holding {
    /// How many of its partitions no store has, and their size.
    pub fn unstored(&self) -> (usize, u64) {
        (self.indexes.len() - self.stored.0, self.bytes - self.stored.1)
    }
}

impl Disk {
    pub(super) const fn new() -> Self {
        Self {
            holdings: BTreeMap::new(),
            incoming: BTreeMap::new(),
            deleting: BTreeMap::new(),
            copies: 0,
            bytes: 0,
            stored: (0, 0),
        }
    }

    pub fn holdings(&self) -> &BTreeMap<DatasetId, Holding> {
        &self.holdings
    }

    /// Copies that it is to fetch.
    pub fn incoming(&self) -> &BTreeMap<PartitionKey, Content> {
        &self.incoming
    }

    /// Copies of single released partitions that it is to delete.
    pub fn deleting(&self) -> &BTreeMap<PartitionKey, Content> {
        &self.deleting
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn incoming_bytes(&self) -> u64 {
        self.incoming.values().map(|content| content.bytes).sum()
    }

    pub fn copies(&self) -> usize {
        self.copies
    }

    /// How many of its copies no store has, and their size.
    pub fn unstored(&self) -> (usize, u64) {
        (self.copies - self.stored.0, self.bytes - self.stored.1)
    }

    /// A partition that it holds now counts as stored, or no longer does.
    pub(super) fn count_stored(&mut self, dataset: &DatasetId, size: u64, counts: bool) {
        let holding = self.holdings.get_mut(dataset).map(|holding| &mut holding.stored);
        for (copies, bytes) in holding.into_iter().chain([&mut self.stored]) {
            (*copies, *bytes) =
                if counts { (*copies + 1, *bytes + size) } else { (*copies - 1, *bytes - size) };
        }
    }

    pub fn room_for_copies(&self) -> usize {
        limits::COPIES_PER_EXECUTOR.saturating_sub(self.copies + self.incoming.len())
    }

    pub fn is_full_of_copies(&self) -> bool {
        self.room_for_copies() == 0
    }

    /// What it holds of some datasets. Either list may be long, so the shorter is walked.
    pub fn holdings_among<'a>(
        &'a self,
        datasets: &'a BTreeSet<DatasetId>,
    ) -> impl Iterator<Item = (&'a DatasetId, &'a Holding)> {
        let is_fewer = datasets.len() < self.holdings.len();
        let looked_up = is_fewer.then(|| datasets.iter().filter_map(|id| self.holdings.get_key_value(id)));
        let walked = (!is_fewer).then(|| self.holdings.iter().filter(|(id, _)| datasets.contains(*id)));
        looked_up.into_iter().flatten().chain(walked.into_iter().flatten())
    }

    /// The partitions of which it is known to have a file.
    pub fn files(&self) -> impl Iterator<Item = (&DatasetId, u32)> {
        let held = self
            .holdings
            .iter()
            .flat_map(|(id, holding)| holding.indexes.iter().map(move |index| (id, *index)));
        held.chain(self.deleting.keys().map(|(id, index)| (id, *index)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.holdings.is_empty() && self.incoming.is_empty() && self.deleting.is_empty()
    }

    pub(super) fn add(&mut self, key: &CopyKey, CopyRecord { state, content }: CopyRecord) {
        match state {
            CopyState::Incoming => _ = self.incoming.insert(key.partition(), content),
            CopyState::Deleting => _ = self.deleting.insert(key.partition(), content),
            CopyState::Held => {
                let holding = self.holdings.entry(key.dataset.clone()).or_default();
                if holding.indexes.insert(key.index) {
                    holding.bytes += content.bytes;
                    self.bytes += content.bytes;
                    self.copies += 1;
                }
            }
        }
    }

    pub(super) fn remove(&mut self, key: &CopyKey, CopyRecord { state, content }: CopyRecord) {
        match state {
            CopyState::Incoming => _ = self.incoming.remove(&key.partition()),
            CopyState::Deleting => _ = self.deleting.remove(&key.partition()),
            CopyState::Held => {
                let Some(holding) = self.holdings.get_mut(&key.dataset) else { return };
                if holding.indexes.remove(&key.index) {
                    holding.bytes -= content.bytes;
                    self.bytes -= content.bytes;
                    self.copies -= 1;
                }
                if holding.indexes.is_empty() {
                    self.holdings.remove(&key.dataset);
                }
            }
        }
    }
}
