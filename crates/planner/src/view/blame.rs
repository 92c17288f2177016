//! Whose fault a failure was: the task's, its executor's, or that of the holder of its input.

use slackwater_model::{ExecutorId, ExecutorState};
use slackwater_records::{ExecutorRecord, PartitionKey};

use super::View;
use crate::{facts::Failure, fleet::Standing, jobs::HolderVerdict};

impl View<'_> {
    pub(super) fn standing(self, executor: &ExecutorRecord) -> Standing {
        Standing::of(executor, self.jobs.attempts_on(executor.id).values(), self.group.now)
    }

    /// Those that take tasks, or are about to, and against which little is known.
    pub(super) fn trusted_executors(self) -> impl Iterator<Item = ExecutorId> {
        let is_trusted = move |executor: &&ExecutorRecord| {
            let is_coming = executor.state == ExecutorState::Booting
                && !self.group.launches_fail(self.group.pool_of(executor));
            (executor.state == ExecutorState::Active || is_coming)
                && self.standing(executor) == Standing::Good
        };
        self.fleet.iter().filter(is_trusted).map(|executor| executor.id)
    }

    /// Whether the executor is the likely cause, and a peer that has not failed the task can take it.
    pub fn must_move(self, Failure { attempt, try_elsewhere, .. }: &Failure) -> bool {
        let (executor, failed_on) = (attempt.executor, attempt.tries.failed_on);
        (*try_elsewhere || self.fleet[executor].health.keeps_failing())
            && !failed_on.is_full()
            && !failed_on.contains(executor)
            && self.trusted_executors().any(|peer| peer != executor && !failed_on.contains(peer))
    }

    /// On a holder from which `input` could not be fetched. `None` until it has been heard and checked.
    pub fn verdict_on(self, holder: ExecutorId, (dataset, index): &PartitionKey) -> Option<HolderVerdict> {
        if !self
            .catalog
            .disk(holder)
            .holdings()
            .get(dataset)
            .is_some_and(|holding| holding.indexes.contains(index))
        {
            return Some(HolderVerdict::HasLostIt);
        }
        let ExecutorRecord { name, health, inventory_wanted, .. } = &self.fleet[holder];
        if *inventory_wanted || self.awaits_data_check(holder, dataset) {
            return None;
        }
        let reason =
            format!("could not fetch partition {index} of {dataset} from {name}, which still has it");
        Some(match health.data_fault() {
            Some(fault) => HolderVerdict::IsAtFault(format!("{reason}: {}", fault.cause)),
            None => HolderVerdict::IsSound(reason),
        })
    }
}
