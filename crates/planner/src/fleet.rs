//! A group's executors: how they are launched, kept, drained and removed.
//!
//! What an executor runs belongs to the jobs, and what it holds to the catalog.

mod data_checks;
mod deadlines;
mod drains;
mod health;
mod launches;
mod own_work;
mod registration;
mod removal;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
};

pub use data_checks::{DataVerdict, is_data_in_doubt};
pub use health::Standing;
use slackwater_model::{ExecutorId, ExecutorState, Problem, Time};
use slackwater_records::{Changes, ExecutorRecord, Usage};

use crate::group::Group;

#[derive(Clone, Debug)]
pub struct Fleet {
    /// Their `usage` is filled in only when they are saved. Boxed, since a tree that is filled in order
    /// leaves half of its room empty.
    executors: BTreeMap<ExecutorId, Box<ExecutorRecord>>,

    // The rest lasts for one transaction.
    now: Time,
    /// With the record as it was, unless it is new.
    changed: BTreeMap<ExecutorId, Option<ExecutorRecord>>,
    /// More syncs wait than this transaction has taken, so an executor that seems silent may not be.
    has_unread_syncs: bool,
}

impl Fleet {
    pub fn new(now: Time) -> Self {
        Self { executors: BTreeMap::new(), now, changed: BTreeMap::new(), has_unread_syncs: false }
    }

    pub fn begin(&mut self, now: Time) {
        (self.now, self.has_unread_syncs) = (now, false);
    }

    /// Takes in rows that are saved already.
    pub fn restore(&mut self, records: Vec<ExecutorRecord>) {
        for record in records {
            match record.state {
                ExecutorState::Gone => self.executors.remove(&record.id),
                _ => self
                    .executors
                    .insert(record.id, Box::new(ExecutorRecord { usage: Usage::default(), ..record })),
            };
        }
    }

    /// Saves those that it has changed, and those already in `to_save`, whose `usage` has. Lets go of executors that are gone.
    pub fn take_changes(
        &mut self,
        mut to_save: BTreeSet<ExecutorId>,
        usage: impl Fn(ExecutorId) -> Usage,
        changes: &mut Changes,
    ) {
        changes.is_only_activity = true;
        for (id, before) in std::mem::take(&mut self.changed) {
            to_save.insert(id);
            changes.is_only_activity &= before.is_some_and(|it| it.with_activity_of(&self[id]) == self[id]);
        }
        let take = |id| {
            let record = ExecutorRecord { usage: usage(id), ..self[id].clone() };
            if record.state == ExecutorState::Gone {
                self.executors.remove(&id);
            }
            record
        };
        changes.executors = to_save.into_iter().map(take).collect();
    }

    pub fn get(&self, id: ExecutorId) -> Option<&ExecutorRecord> {
        self.executors.get(&id).map(Box::as_ref)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &ExecutorRecord> {
        self.executors.values().map(Box::as_ref)
    }

    pub fn len(&self) -> usize {
        self.executors.len()
    }

    pub fn is_empty(&self) -> bool {
        self.executors.is_empty()
    }

    pub fn ids_where(&self, is_wanted: impl Fn(&ExecutorRecord) -> bool) -> Vec<ExecutorId> {
        self.iter().filter(|record| is_wanted(record)).map(|record| record.id).collect()
    }

    pub fn is_in(&self, id: ExecutorId, state: ExecutorState) -> bool {
        self.get(id).is_some_and(|record| record.state == state)
    }

    /// Those whose slots count against the maximum of a pool.
    pub fn counted(&self, group: &Group, pool: usize) -> impl Iterator<Item = &ExecutorRecord> {
        let counted =
            self.iter().filter(|it| matches!(it.state, ExecutorState::Booting | ExecutorState::Active));
        counted.filter(move |record| group.pool_of(record) == pool)
    }

    /// Adds what is known against an executor to the plan's explanation of it.
    pub fn explain(&mut self, id: ExecutorId, mut explanation: String) {
        let record = &self[id];
        if let Some((problem, _)) = record.health.problem() {
            explanation += &format!(" It {}.", problem.trim_end_matches('.'));
        }
        if record.pushes_output() {
            explanation += " Nobody can reach it, so it sends its output to the store.";
        }
        if let Some(note) = &record.launcher_note {
            explanation += &format!(" It {note}.");
        }
        if record.explanation != explanation {
            self.edit(id).explanation = explanation;
        }
    }

    /// The only way to change a record, so that no change goes unsaved.
    fn edit(&mut self, id: ExecutorId) -> &mut ExecutorRecord {
        let record = self.executors.get_mut(&id).expect("only executors of the fleet are referred to");
        self.changed.entry(id).or_insert_with(|| Some(ExecutorRecord::clone(record)));
        record
    }
}

impl Index<ExecutorId> for Fleet {
    type Output = ExecutorRecord;

    fn index(&self, id: ExecutorId) -> &ExecutorRecord {
        &self.executors[&id]
    }
}

pub fn gone(id: ExecutorId) -> Problem {
    Problem::new(
        410,
        "executor_gone",
        format!("Executor {id} is gone. End its tasks, delete its files and exit."),
    )
}
