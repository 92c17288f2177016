//! The database, with the constraints of the real schema.

use std::collections::BTreeMap;

use slackwater_model::*;
use slackwater_records::*;

use super::checksum;

pub struct Tables {
    pub group: GroupRecord,
    pub executors: BTreeMap<ExecutorId, ExecutorRecord>,
    pub attempts: BTreeMap<AttemptId, OpenAttempt>,
    pub jobs: BTreeMap<JobId, JobRecord>,
    pub stages: BTreeMap<(JobId, u32), StageRecord>,
    tasks: BTreeMap<TaskKey, TaskRecord>,
    pub datasets: BTreeMap<DatasetId, DatasetRecord>,
    pub copies: BTreeMap<CopyKey, CopyRecord>,
    pub released_partitions: BTreeMap<PartitionKey, ReleasedRun>,
    pub holds: BTreeMap<HoldId, HoldRecord>,
    pub objects: BTreeMap<ObjectId, ObjectRecord>,
    pub pieces: BTreeMap<PartitionKey, Piece>,
    pub succeeded: BTreeMap<AttemptId, TaskKey>,
    pub events: Vec<NewEvent>,
    pub metrics: Vec<MetricEvent>,
}

fn apply<K: Ord + Clone, V: Clone>(table: &mut BTreeMap<K, V>, changes: &[(K, Option<V>)]) {
    for (key, row) in changes {
        table.remove(key);
        table.extend(row.clone().map(|row| (key.clone(), row)));
    }
}

impl Tables {
    pub fn new(spec: GroupSpec, now: Time) -> Self {
        Self {
            group: GroupRecord::new(GroupId(1), "g", spec, now),
            executors: BTreeMap::new(),
            attempts: BTreeMap::new(),
            jobs: BTreeMap::new(),
            stages: BTreeMap::new(),
            tasks: BTreeMap::new(),
            datasets: BTreeMap::new(),
            copies: BTreeMap::new(),
            released_partitions: BTreeMap::new(),
            holds: BTreeMap::new(),
            objects: BTreeMap::new(),
            pieces: BTreeMap::new(),
            succeeded: BTreeMap::new(),
            events: Vec::new(),
            metrics: Vec::new(),
        }
    }

    pub fn save(&mut self, group: &GroupRecord, changes: &Changes) {
        self.group = group.clone();
        for executor in &changes.executors {
            assert!(executor.usage.running <= executor.slots);
            assert!(executor.state.is_serving() || executor.usage == Usage::default());
            assert_eq!(executor.state == ExecutorState::Draining, executor.drain_cause.is_some());
            let row = match changes.is_only_activity {
                true => self.executors[&executor.id].clone().with_activity_of(executor),
                false => executor.clone(),
            };
            self.executors.insert(executor.id, row);
        }
        for job in &changes.jobs {
            assert_eq!(job.state == JobState::Failed, job.error.is_some());
            self.jobs.insert(job.id, job.clone());
        }
        self.stages.extend(
            changes
                .new_stages
                .iter()
                .chain(&changes.redefined_stages)
                .map(|stage| ((stage.job, stage.position), stage.clone())),
        );
        for (job, position, progress) in &changes.stages {
            self.stages.get_mut(&(*job, *position)).unwrap().progress = *progress;
        }
        for ClosedAttempt { attempt, outcome, .. } in &changes.closed {
            self.attempts.remove(&attempt.id);
            self.succeeded
                .extend((*outcome == AttemptOutcome::Succeeded).then_some((attempt.id, attempt.task)));
        }
        for attempt in &changes.opened {
            assert!(!self.attempts.values().any(|open| open.task == attempt.task));
            self.attempts.insert(attempt.id, *attempt);
        }
        for attempt in &changes.postponed {
            self.attempts.entry(attempt.id).and_modify(|open| open.charged_from = attempt.charged_from);
        }
        for dataset in &changes.datasets {
            assert!(dataset.state != DatasetState::Released || dataset.registered == 0);
            assert!(dataset.state.is_live() || dataset.release_reason.is_some());
            self.datasets.insert(dataset.id.clone(), dataset.clone());
        }
        apply(&mut self.tasks, &changes.tasks);
        apply(&mut self.copies, &changes.copies);
        apply(&mut self.released_partitions, &changes.released_partitions);
        apply(&mut self.holds, &changes.holds);
        apply(&mut self.objects, &changes.objects);
        apply(&mut self.pieces, &changes.pieces);
        self.events.extend(changes.events.iter().cloned());
        self.metrics.extend(changes.metrics.iter().cloned());
        for (key, task) in &self.tasks {
            if let TaskRecord::SentAhead(sent) = task {
                assert!(self.jobs[&key.job].finished_at.is_none());
                assert!(self.executors[&sent.executor].state.is_serving());
            }
        }
    }

    pub fn load(&self) -> Records {
        Records {
            group: self.group.clone(),
            executors: self
                .executors
                .values()
                .filter(|executor| executor.gone_at.is_none())
                .cloned()
                .collect(),
            attempts: self.attempts.values().copied().collect(),
            jobs: self.load_jobs(|job| self.jobs[&job].state == JobState::Running),
            copies: self.copies.clone().into_iter().collect(),
            released_partitions: self.released_partitions.clone().into_iter().collect(),
            holds: self.holds.values().cloned().collect(),
            objects: self.objects.values().cloned().collect(),
            pieces: self.pieces.clone().into_iter().collect(),
        }
    }

    pub fn load_jobs(&self, is_wanted: impl Fn(JobId) -> bool) -> JobRecords {
        JobRecords {
            jobs: self.jobs.values().filter(|job| is_wanted(job.id)).cloned().collect(),
            stages: self.stages.values().filter(|stage| is_wanted(stage.job)).cloned().collect(),
            tasks: self.tasks.clone().into_iter().filter(|(key, _)| is_wanted(key.job)).collect(),
            datasets: self
                .datasets
                .values()
                .filter(|d| d.released_at.is_none() || d.job.is_some_and(&is_wanted))
                .cloned()
                .collect(),
        }
    }

    pub fn is_released(&self, dataset: &DatasetId, index: u32) -> bool {
        self.released_partitions.iter().any(|((own, first), run)| {
            own == dataset
                && run.state == PartitionRelease::Done
                && (*first..first + run.count).contains(&index)
        })
    }

    /// The copies that readers are sent to.
    pub fn live_copies(&self) -> impl Iterator<Item = (&CopyKey, Content)> {
        let held = self.copies.iter().filter(|(key, copy)| {
            copy.state == CopyState::Held && self.datasets[&key.dataset].state.is_live()
        });
        held.map(|(key, copy)| (key, copy.content))
    }

    pub fn stored(&self, dataset: &DatasetId, index: u32) -> Option<Piece> {
        self.pieces.get(&(dataset.clone(), index)).copied().filter(|piece| piece.is_confirmed)
    }

    /// What is right for such a job is only known once it has succeeded.
    pub fn may_be_partial(&self, job: JobId) -> bool {
        self.jobs[&job].name.is_some()
    }

    /// The partitions that a task reads, in order.
    pub fn inputs_of(&self, task: TaskKey) -> Vec<PartitionKey> {
        let inputs = self.stages[&(task.job, task.stage)].definition.inputs.iter().flat_map(|input| {
            let all = 0..self.datasets[&input.dataset].total;
            let indexes = if input.mode == InputMode::Each { task.index..task.index + 1 } else { all };
            let is_left_out = move |index: &u32| {
                let row =
                    input.stage.and_then(|stage| self.tasks.get(&TaskKey { stage, index: *index, ..task }));
                let is_given_up = matches!(row, Some(TaskRecord::Failed { .. } | TaskRecord::Skipped { .. }));
                is_given_up && input.mode != InputMode::Each && self.may_be_partial(task.job)
            };
            indexes.filter(move |index| !is_left_out(index)).map(|index| (input.dataset.clone(), index))
        });
        inputs.collect()
    }

    /// What a task writes if it gets the right inputs, worked out from the jobs' definitions alone.
    pub fn right_output(&self, task: TaskKey) -> Checksum {
        let inputs = self.inputs_of(task).into_iter().map(|(dataset, index)| {
            let maker =
                self.stages.values().find(|stage| stage.definition.dataset.as_ref() == Some(&dataset));
            maker.map_or(checksum((dataset, index)), |maker| {
                self.right_output(TaskKey { job: maker.job, stage: maker.position, index })
            })
        });
        checksum((task, inputs.collect::<Vec<_>>()))
    }
}
