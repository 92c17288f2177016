//! What an executor is to do, derived from the state alone.

use std::{collections::BTreeSet, sync::Arc};

use slackwater_model::{
    AttemptId, ExecutorId, ExecutorState, PartitionCopy, Problem, SyncRequest, SyncState, limits,
};
use slackwater_records::{Location, StageDefinition, TaskKey, Trace};

use super::View;
use crate::fleet::gone;

#[derive(Clone, Debug)]
pub struct Orders {
    pub state: SyncState,
    pub start: Vec<Start>,
    pub ahead: Vec<Start>,
    pub recall: Vec<AttemptId>,
    pub cancel: Vec<AttemptId>,
    pub delete: Vec<PartitionCopy>,
    pub copy: Vec<Location>,
    pub send_inventory: bool,
    pub is_drain_urgent: bool,
    /// Its own work is still held for a drain that has been called off.
    pub is_drain_over: bool,
}

impl Orders {
    /// Whether they ask for nothing.
    pub fn is_empty(&self) -> bool {
        let has_lists = !(self.start.is_empty()
            && self.ahead.is_empty()
            && self.recall.is_empty()
            && self.cancel.is_empty()
            && self.delete.is_empty()
            && self.copy.is_empty());
        !has_lists && !self.send_inventory && !self.is_drain_over && self.state != SyncState::Stopping
    }
}

/// An attempt to start. It still lacks its item, which the ledger does not hold.
#[derive(Clone, Debug)]
pub struct Start {
    pub attempt: AttemptId,
    pub task: TaskKey,
    pub definition: Arc<StageDefinition>,
    /// The number of tasks in its stage.
    pub total: u32,
    pub trace: Option<Trace>,
}

impl View<'_> {
    /// The answer to a sync that has been applied.
    pub fn orders(self, id: ExecutorId, sync: &SyncRequest) -> Result<Orders, Problem> {
        let SyncRequest { seq, ref running, ref queued, .. } = *sync;
        let executor = self.fleet.get(id).ok_or_else(|| gone(id))?;
        if seq < executor.seq {
            return Err(Problem::conflict("stale_sync", format!("Sync {seq} was overtaken by a newer one.")));
        }
        let (attempts, disk) = (self.jobs.attempts_on(id), self.catalog.disk(id));
        let listed: BTreeSet<_> = running.iter().copied().collect();
        let known: BTreeSet<_> = running.iter().chain(queued).copied().collect();
        let order = |attempt, task, number| {
            let (definition, total) =
                (self.jobs.definition(task, number).clone(), self.jobs.stage(task).progress().total);
            Start { attempt, task, definition, total, trace: self.jobs.job(task.job).trace() }
        };
        let unlisted = attempts.values().filter(|open| !listed.contains(&open.id));
        let start = unlisted.map(|open| order(open.id, open.task, open.definition));
        let (recalled, ahead): (Vec<_>, Vec<_>) =
            self.jobs.ahead_on(id).partition(|(_, sent)| sent.is_recalled);
        let ahead = ahead.into_iter().filter(|(_, sent)| !known.contains(&sent.attempt));
        let recall =
            recalled.into_iter().map(|(_, sent)| sent.attempt).filter(|attempt| !listed.contains(attempt));
        let is_void =
            |attempt: &AttemptId| !attempts.contains_key(attempt) && !self.jobs.is_ahead(id, attempt);
        let released = disk.holdings_among(self.catalog.releasing()).flat_map(|(id, holding)| {
            let dataset = &self.catalog[id];
            holding
                .indexes
                .iter()
                .filter_map(|index| Some(dataset.describe(*index, dataset.partition(*index)?.content)))
        });
        let deleting =
            disk.deleting().iter().map(|((id, index), content)| self.catalog[id].describe(*index, *content));
        let copy = disk.incoming().keys().filter_map(|partition| self.source_of(partition));
        Ok(Orders {
            state: match executor.state {
                ExecutorState::Booting | ExecutorState::Active => SyncState::Active,
                ExecutorState::Draining => SyncState::Draining,
                _ => SyncState::Stopping,
            },
            start: start.collect(),
            ahead: ahead.map(|(task, sent)| order(sent.attempt, task, sent.definition)).collect(),
            recall: recall.collect(),
            cancel: known.iter().copied().filter(is_void).collect(),
            delete: released.chain(deleting).take(limits::DELETIONS_PER_ANSWER).collect(),
            copy: copy.take(limits::COPIES_PER_ANSWER).collect(),
            send_inventory: executor.inventory_wanted,
            is_drain_urgent: sync.own_work.is_some()
                && executor.drain_cause.is_some_and(|it| !it.is_the_keepers()),
            is_drain_over: executor.state == ExecutorState::Active
                && sync.own_work.as_ref().is_some_and(|work| work.is_draining),
        })
    }
}
