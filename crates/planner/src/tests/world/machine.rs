//! An executor that follows the protocol.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use slackwater_model::*;
use slackwater_records::{Location, TaskKey};

use crate::{Orders, Receipt, Start};

/// Stands for the bytes of a partition.
pub fn checksum(content: impl Hash) -> Checksum {
    let mut hasher = DefaultHasher::new();
    content.hash(&mut hasher);
    Checksum(std::array::from_fn(|position| hasher.finish().to_le_bytes()[position % 8]))
}

pub struct Machine {
    pub is_alive: bool,
    pub disk: Vec<PartitionCopy>,
    /// Files that went without the server's order.
    pub vanished: BTreeSet<(String, u32)>,
    pub running: BTreeMap<AttemptId, Start>,
    /// Those that run on although they were cancelled.
    cancelled: BTreeSet<AttemptId>,
    queued: Vec<Start>,
    pub to_copy: Vec<Location>,
    /// Its news, and the number of its last sync.
    pub news: SyncRequest,
    pub owes_inventory: bool,
    pub sent: Vec<SyncRequest>,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            is_alive: true,
            disk: Vec::new(),
            vanished: BTreeSet::new(),
            running: BTreeMap::new(),
            cancelled: BTreeSet::new(),
            queued: Vec::new(),
            to_copy: Vec::new(),
            news: SyncRequest::default(),
            owes_inventory: true,
            sent: Vec::new(),
        }
    }

    pub fn store(&mut self, copy: PartitionCopy) {
        if !self.disk.contains(&copy) {
            self.disk.push(copy);
        }
    }

    pub fn pass_slot_on(&mut self, ended: AttemptId, task: TaskKey) {
        let heir = self.queued.iter().position(|it| (it.task.job, it.task.stage) == (task.job, task.stage));
        let heir = heir.filter(|_| !self.cancelled.contains(&ended)).map(|at| self.queued.remove(at));
        self.running.extend(heir.map(|heir| (heir.attempt, heir)));
    }

    pub fn snapshot(&mut self) -> SyncRequest {
        self.news.seq += 1;
        let (running, inventory) =
            (self.running.keys().copied().collect(), self.owes_inventory.then(|| self.disk.clone()));
        let queued = self.queued.iter().map(|start| start.attempt).collect();
        self.sent.push(SyncRequest { running, queued, inventory, ..self.news.clone() });
        self.sent[self.sent.len() - 1].clone()
    }

    pub fn obey(&mut self, answered: &SyncRequest, orders: Orders, receipt: Receipt) {
        assert_eq!(receipt.rejected, []);
        self.news = SyncRequest {
            seq: answered.seq,
            leaving_in_ms: answered.leaving_in_ms,
            ..SyncRequest::default()
        };
        self.owes_inventory = orders.send_inventory || receipt.wants_inventory;
        self.running.extend(orders.start.into_iter().map(|start| (start.attempt, start)));
        self.queued.extend(orders.ahead);
        let leaving = Vec::from_iter(orders.recall.iter().chain(&orders.cancel).chain(self.running.keys()));
        self.queued.retain(|start| !leaving.contains(&&start.attempt));
        self.news.returned = orders.recall;
        self.cancelled.extend(&orders.cancel);
        // The others finish before the order reaches them, and leave output that does not count.
        self.running.retain(|attempt, _| !orders.cancel.contains(attempt) || attempt.0.as_u128() % 2 == 0);
        for copy in orders.delete.into_iter().chain(receipt.strays) {
            self.disk.retain(|own| {
                (&own.dataset, own.index, own.version) != (&copy.dataset, copy.index, copy.version)
            });
            self.news.removed.push(copy);
        }
        self.to_copy = orders.copy;
    }
}
