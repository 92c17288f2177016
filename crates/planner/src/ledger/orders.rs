//! What an executor is to do, derived from the state alone.

use std::{collections::BTreeSet, sync::Arc};

use slackwater_model::{
    Assignment, AttemptId, Duration, ExecutorId, ExecutorState, OutputTarget, PartitionCopy, Problem,
    SyncRequest, SyncState, fill_placeholders, limits,
    records::{Location, StageDefinition, TaskKey},
};

use super::{Ledger, executors::gone};

#[derive(Clone, Debug)]
pub struct Orders {
    pub state: SyncState,
    pub start: Vec<Start>,
    pub cancel: Vec<AttemptId>,
    pub delete: Vec<PartitionCopy>,
    pub copy: Vec<Location>,
    pub send_inventory: bool,
}

impl Orders {
    /// Whether they ask for nothing.
    pub fn is_empty(&self) -> bool {
        let has_lists = !(self.start.is_empty()
            && self.cancel.is_empty()
            && self.delete.is_empty()
            && self.copy.is_empty());
        !has_lists && !self.send_inventory && self.state != SyncState::Stopping
    }
}

/// An attempt to start. It still lacks its item, which the ledger does not hold.
#[derive(Clone, Debug)]
pub struct Start {
    pub attempt: AttemptId,
    pub task: TaskKey,
    pub definition: Arc<StageDefinition>,
}

impl Start {
    pub fn into_assignment(self, item: Option<String>) -> Assignment {
        let (stage, TaskKey { job, index, .. }) = (&*self.definition, self.task);
        let fill = |argument: &String| fill_placeholders(argument, item.as_deref(), index);
        Assignment {
            attempt: self.attempt,
            job,
            stage: stage.name.clone(),
            index,
            command: stage.command.as_ref().map(|command| command.iter().map(fill).collect()),
            item,
            env: stage.env.clone(),
            cwd: stage.cwd.clone(),
            payload: stage.payload.clone(),
            timeout_ms: stage.timeout.map(Duration::as_millis),
            has_inputs: !stage.inputs.is_empty(),
            output: stage.dataset.clone().map(|dataset| OutputTarget { dataset, index, total: stage.total }),
        }
    }
}

impl Ledger {
    /// The answer to a sync that has been applied.
    pub fn orders(&self, id: ExecutorId, sync: &SyncRequest) -> Result<Orders, Problem> {
        let SyncRequest { seq, ref running, .. } = *sync;
        let executor = self.executors.get(&id).ok_or_else(|| gone(id))?;
        if seq < executor.record.seq {
            return Err(Problem::conflict("stale_sync", format!("Sync {seq} was overtaken by a newer one.")));
        }
        let listed: BTreeSet<_> = running.iter().collect();
        let unlisted = executor.attempts.values().filter(|attempt| !listed.contains(&attempt.id));
        let released = executor.holdings.iter().map(|(id, holding)| (&self.datasets[id], holding));
        let released = released.filter(|(dataset, _)| !dataset.is_live());
        Ok(Orders {
            state: match executor.record.state {
                ExecutorState::Booting | ExecutorState::Active => SyncState::Active,
                ExecutorState::Draining => SyncState::Draining,
                ExecutorState::Stopping | ExecutorState::Gone => SyncState::Stopping,
            },
            start: unlisted
                .map(|open| Start {
                    attempt: open.id,
                    task: open.task,
                    definition: self.stage(open.task).definition.clone(),
                })
                .collect(),
            cancel: listed
                .iter()
                .map(|attempt| **attempt)
                .filter(|a| !executor.attempts.contains_key(a))
                .collect(),
            delete: released
                .flat_map(|(dataset, holding)| {
                    holding
                        .indexes
                        .iter()
                        .map(|index| dataset.describe(*index, dataset.partitions[index].content))
                })
                .chain(
                    executor
                        .doomed
                        .iter()
                        .map(|((dataset, index), content)| self.datasets[dataset].describe(*index, *content)),
                )
                .take(limits::DELETIONS_PER_ANSWER)
                .collect(),
            copy: executor
                .incoming
                .keys()
                .filter_map(|partition| self.source_of(partition))
                .take(limits::COPIES_PER_ANSWER)
                .collect(),
            send_inventory: executor.record.inventory_wanted,
        })
    }
}
