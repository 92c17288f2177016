//! A task that could not fetch an input waits until it is known whose fault that was.

use slackwater_model::{Duration, ExecutorId, PartitionCopy, Time};
use slackwater_records::{FailedOn, OpenAttempt, PartitionKey, TaskKey, TaskRecord, Tries};

use super::{
    Jobs,
    attempts::{FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY},
};
use crate::{
    catalog::Catalog,
    facts::{Fact, Facts},
};

pub struct AwaitingTask {
    key: TaskKey,
    tries: Tries,
    pub input: PartitionKey,
}

/// What has become known of the holder of an input that could not be fetched. The texts are the reason.
pub enum HolderVerdict {
    HasLostIt,
    IsAtFault(String),
    IsSound(String),
}

impl Jobs {
    pub(super) fn await_holder(
        &mut self,
        catalog: &Catalog,
        attempt: OpenAttempt,
        lost: &PartitionCopy,
    ) -> Facts {
        let OpenAttempt { task, tries, executor: reader, .. } = attempt;
        let input = self.stage(task).definition().all_inputs().find(|input| input.as_str() == lost.dataset);
        let holder = input.and_then(|input| {
            let partition = catalog.get(input)?.partition(lost.index)?;
            let holder = partition.holders.first().copied();
            (partition.content.version == lost.version).then(|| (input.clone(), holder))
        });
        let Some((dataset, holder)) = holder else {
            self.charge_interruption(task, tries, Duration::ZERO, "an input was lost");
            return Facts::none();
        };
        let Some(holder) = holder else { return Facts::of(Fact::StoredInputUnreadable(Box::new(attempt))) };
        let facts = Facts::of(Fact::InputUnreadable((dataset.clone(), lost.index)));
        let tries = Tries { failed_on: tries.failed_on.and(reader), ..tries };
        self.set_task(task, Some(TaskRecord::AwaitingHolder { tries, holder, dataset, index: lost.index }));
        facts
    }

    /// A store that is known to fail is waited for, however long it takes.
    pub fn await_store(&mut self, OpenAttempt { task, tries, .. }: OpenAttempt, retry_at: Option<Time>) {
        let delay = FIRST_RETRY_DELAY.back_off(tries.interruptions, LONGEST_RETRY_DELAY);
        match retry_at {
            Some(at) => self.requeue(task, tries, delay.max(at.since(self.now))),
            None => self.charge_interruption(task, tries, delay, "could not fetch an input from the store"),
        }
    }

    pub fn tasks_awaiting(&self, awaited: ExecutorId) -> Vec<AwaitingTask> {
        let mut tasks = Vec::new();
        for &job in self.index.awaiting_holders.union(&self.to_settle).filter(|job| self.is_running(**job)) {
            for (position, stage) in (0..).zip(&self.job(job).stages) {
                tasks.extend(stage.awaiting_holders().filter_map(|(task, record)| match record {
                    TaskRecord::AwaitingHolder { tries, holder, dataset, index } if *holder == awaited => {
                        let key = TaskKey { job, stage: position, index: task };
                        Some(AwaitingTask { key, tries: *tries, input: (dataset.clone(), *index) })
                    }
                    _ => None,
                }));
            }
        }
        tasks
    }

    pub fn wake(&mut self, AwaitingTask { key, tries, .. }: AwaitingTask, verdict: HolderVerdict) -> Facts {
        // The reader was not to blame, so it may as well be the one to try again.
        let unblamed = Tries { failed_on: FailedOn::default(), ..tries };
        let delay = FIRST_RETRY_DELAY.back_off(tries.interruptions, LONGEST_RETRY_DELAY);
        match verdict {
            HolderVerdict::HasLostIt => self.requeue(key, unblamed, Duration::ZERO),
            HolderVerdict::IsAtFault(reason) => self.charge_interruption(key, unblamed, delay, &reason),
            HolderVerdict::IsSound(reason) => {
                self.charge_interruption(key, tries, delay, &reason);
                let reader = tries.failed_on.iter().next();
                return reader.map(|executor| Fact::ReaderFailed { executor, reason }).into_iter().collect();
            }
        }
        Facts::none()
    }
}
