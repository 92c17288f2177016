//! What missing output means for a job: a failed task's readers are skipped, and lost output is made again.
//!
//! When a transaction ends, no output is both missing and needed. So the next one looks only at the
//! partitions that it has lost, and at those whose readers it has requeued.

use std::collections::BTreeSet;

use slackwater_model::{Duration, InputMode, JobId, text::count};
use slackwater_records::{NewEvent, TaskKey, TaskRecord, Tries};

use super::{Job, Jobs, Recheck, stage::TaskStatus};
use crate::{
    catalog::{Catalog, Dataset},
    facts::{Fact, Facts, KEEPER},
};

impl Jobs {
    /// Without an `index`, every partition.
    pub(super) fn recheck(&mut self, job: JobId, stage: u32, index: Option<u32>) {
        let recheck = self.to_recheck.entry((job, stage)).or_insert(Recheck::Only(BTreeSet::new()));
        match (recheck, index) {
            (Recheck::Only(indexes), Some(index)) => _ = indexes.insert(index),
            (recheck, _) => *recheck = Recheck::All,
        }
        self.review(job);
    }

    /// A task waits again, and so needs what it reads.
    pub(super) fn recheck_inputs(&mut self, task: TaskKey) {
        for input in &self.stage(task).definition().clone().inputs {
            if let Some(maker) = input.stage {
                self.recheck(task.job, maker, (input.mode == InputMode::Each).then_some(task.index));
            }
        }
    }

    /// Passes failures on to the tasks that would have read their output.
    pub(super) fn skip_what_cannot_run(&mut self, job: JobId) {
        for position in 0..self.job(job).stages.len() as u32 {
            for input in &self.job(job).stage(position).definition().clone().inputs {
                let Some(made_at) = input.stage else { continue };
                let (reader, maker) = (self.job(job).stage(position), self.job(job).stage(made_at));
                let is_blocked = maker.progress().is_blocked;
                if reader.is_settled() || (maker.given_up() == 0 && !is_blocked) {
                    continue;
                }
                if input.mode != InputMode::Each || is_blocked {
                    let blocks = maker.is_settled() && self.job(job).failed_stages().contains(made_at);
                    if blocks && !reader.progress().is_blocked {
                        self.edit_stage(job, position).set_blocked(true);
                    }
                    continue;
                }
                let is_given_up =
                    |index: &u32| matches!(maker.status(*index), TaskStatus::Failed | TaskStatus::Skipped);
                let missing = Vec::from_iter(reader.awaiting_input().filter(is_given_up));
                for index in missing {
                    self.set_task(
                        TaskKey { job, stage: position, index },
                        Some(TaskRecord::Skipped { by_request: false }),
                    );
                }
            }
        }
    }

    /// Requeues the tasks whose output is gone and still needed. Going from the last stage to the
    /// first lets each remake ask for its own inputs in turn.
    pub(super) fn remake_what_is_needed(&mut self, catalog: &Catalog, id: JobId) -> Facts {
        let mut facts = Facts::none();
        for position in (0..self.job(id).stages.len() as u32).rev() {
            let (job, stage) = (self.job(id), self.job(id).stage(position));
            let Some(output) = stage.output().and_then(|output| catalog.get(output)) else { continue };
            let which = self.to_recheck.get(&(id, position));
            let lost = which.map(|which| lost_and_needed(job, position, output, which)).unwrap_or_default();
            #[cfg(test)]
            assert_eq!(lost, lost_and_needed(job, position, output, &Recheck::All));
            if lost.is_empty() {
                continue;
            }
            let released =
                stage.outside_inputs().find(|input| !catalog.get(input).is_some_and(Dataset::is_whole));
            if let Some(input) = released {
                self.fail_job(
                    id,
                    format!("lost output cannot be made again, since dataset {input} is released"),
                );
                break;
            }
            let (tasks, name) = (count(lost.len(), "task"), &stage.definition().name);
            let message = format!("Running {tasks} of stage {name} again, since the output is gone.");
            facts.push(Fact::OutputNeeded(output.record().id.clone()));
            facts.push(NewEvent::new("partitions_remade", KEEPER, message).of_dataset(output.record()));
            for index in lost {
                facts.push(Fact::PartitionNeeded((output.record().id.clone(), index)));
                self.edit_stage(id, position).withdraw_success();
                self.requeue(TaskKey { job: id, stage: position, index }, Tries::default(), Duration::ZERO);
            }
        }
        facts
    }
}

fn lost_and_needed(job: &Job, position: u32, output: &Dataset, which: &Recheck) -> Vec<u32> {
    let (stage, is_result) = (job.stage(position), job.is_result(position));
    // A reader that is running may have fetched its input already. If not, it is requeued and counts then.
    let waiting: Vec<_> = job.readers(position).filter(|(reader, _)| reader.has_waiting_tasks()).collect();
    // A result's released partitions have been read. Those in between were only freed.
    let there = if is_result { output.accounted_for() } else { output.registered() };
    if there >= stage.progress().succeeded || (!is_result && waiting.is_empty()) {
        return Vec::new();
    }
    let is_lost_and_needed = |index: &u32| {
        let mut readers = waiting.iter();
        (output.is_missing(*index) || !is_result && output.partition(*index).is_none())
            && (is_result
                || readers.any(|(reader, input)| {
                    input.mode != InputMode::Each || reader.status(*index) == TaskStatus::Waiting
                }))
    };
    match which {
        Recheck::All => stage.succeeded().filter(is_lost_and_needed).collect(),
        Recheck::Only(indexes) => {
            let succeeded =
                indexes.iter().copied().filter(|index| stage.status(*index) == TaskStatus::Succeeded);
            succeeded.filter(is_lost_and_needed).collect()
        }
    }
}
