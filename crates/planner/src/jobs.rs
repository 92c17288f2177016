//! A group's running jobs, with their stages, tasks and open attempts.
//!
//! Every change to a job puts it on a list of jobs to settle. Settling draws the consequences: it opens and
//! skips stages, remakes lost output and ends the job.

mod ahead;
mod attempts;
mod deadlines;
mod flow;
mod growth;
mod index;
mod job;
mod lost_inputs;
mod mend;
mod owners;
mod partial;
mod readers;
mod remake;
mod retry;
mod rows;
mod settle;
mod shapes;
mod stage;
mod stage_set;
mod submit;
mod waits;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use ahead::Pace;
pub use growth::Growth;
use index::JobIndex;
pub use index::Turn;
pub use job::Job;
pub use lost_inputs::HolderVerdict;
pub use mend::Mend;
pub use owners::Owner;
pub use shapes::{Rank, Shapes};
use slackwater_model::{AttemptId, DatasetId, Duration, ExecutorId, JobId, Time};
use slackwater_records::{JobRecord, OpenAttempt, Queue, StageDefinition, TaskKey, TaskRecord};
pub use stage::{ReadyTask, Stage};
pub use submit::{DEFAULT_MAX_ATTEMPTS, Submission};

pub type Attempts = BTreeMap<AttemptId, OpenAttempt>;

#[derive(Clone, Debug)]
pub struct Jobs {
    jobs: BTreeMap<JobId, Job>,
    /// An executor that runs nothing has no entry.
    attempts: BTreeMap<ExecutorId, Attempts>,
    /// The same for the tasks that are sent ahead, which are rows of their stages.
    ahead: BTreeMap<ExecutorId, ahead::Ahead>,
    /// Which jobs have a dataset other than their own as an input.
    outside_readers: BTreeSet<(DatasetId, JobId)>,
    index: JobIndex,

    // The rest lasts for one transaction.
    now: Time,
    changed: Changed,
    paces: ahead::Paces,
    /// These are not yet right in the `index`, either.
    to_settle: BTreeSet<JobId>,
    /// Those that have left that list, and may wait for something else by now.
    settled: BTreeSet<JobId>,
    /// By job and position, the stages whose output may have become both missing and needed.
    to_recheck: BTreeMap<(JobId, u32), Recheck>,
    /// By position and index, the partitions of which a reader has succeeded.
    read_partitions: BTreeMap<JobId, BTreeSet<(u32, u32)>>,
}

/// The keys of the rows that must be saved.
#[derive(Clone, Debug, Default)]
struct Changed {
    new_jobs: BTreeSet<JobId>,
    jobs: BTreeSet<JobId>,
    stages: BTreeSet<(JobId, u32)>,
    definitions: BTreeSet<(JobId, u32)>,
    tasks: BTreeSet<TaskKey>,
    new_attempts: BTreeSet<(AttemptId, ExecutorId)>,
    attempts: BTreeSet<(AttemptId, ExecutorId)>,
}

/// Which partitions of a stage to look at.
#[derive(Clone, Debug)]
enum Recheck {
    All,
    Only(BTreeSet<u32>),
}

impl Jobs {
    pub fn new(now: Time) -> Self {
        Self {
            jobs: BTreeMap::new(),
            attempts: BTreeMap::new(),
            ahead: BTreeMap::new(),
            paces: BTreeMap::new(),
            outside_readers: BTreeSet::new(),
            index: JobIndex::default(),
            now,
            changed: Changed::default(),
            to_settle: BTreeSet::new(),
            settled: BTreeSet::new(),
            to_recheck: BTreeMap::new(),
            read_partitions: BTreeMap::new(),
        }
    }

    pub fn begin(&mut self, now: Time) {
        self.now = now;
        self.to_recheck.clear();
        self.read_partitions.clear();
        self.paces.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// For each stage, how many rows it is loaded from.
    pub fn row_counts(&self) -> impl Iterator<Item = usize> {
        self.jobs.values().flat_map(|job| &job.stages).map(Stage::row_count)
    }

    pub fn job(&self, id: JobId) -> &Job {
        &self.jobs[&id]
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn stage(&self, task: TaskKey) -> &Stage {
        self.job(task.job).stage(task.stage)
    }

    /// The one that a task was given under that `number`.
    pub fn definition(&self, task: TaskKey, number: u32) -> &Arc<StageDefinition> {
        let latest = self.stage(task).definition();
        latest.replaced_as_of(number).unwrap_or(latest)
    }

    pub fn is_running(&self, id: JobId) -> bool {
        self.jobs.get(&id).is_some_and(Job::is_running)
    }

    pub fn running_ids(&self) -> Vec<JobId> {
        self.jobs.iter().filter(|(_, job)| job.is_running()).map(|(id, _)| *id).collect()
    }

    pub fn attempts_on(&self, executor: ExecutorId) -> &Attempts {
        static NONE: Attempts = Attempts::new();
        self.attempts.get(&executor).unwrap_or(&NONE)
    }

    /// The tasks that could start now. This and the next four hold once the jobs are settled.
    pub fn runnable(&self) -> u64 {
        self.index.queue.runnable
    }

    pub fn queue(&self) -> Queue {
        self.index.queue
    }

    /// Since when the longest-waiting of those has been ready.
    pub fn waiting_since(&self) -> Option<Time> {
        self.index.waiting_since.least()
    }

    /// The least `timeout` of those, which is zero if one has none.
    pub fn shortest_timeout(&self) -> Option<Duration> {
        self.index.shortest_timeout.least()
    }

    pub fn has_stages_to_come(&self) -> bool {
        !self.index.with_stages_to_come.is_empty()
    }

    /// Whether a slot that the stage at `position` frees would go to that stage again, if it went to its job.
    pub fn keeps_its_slots(&self, id: JobId, position: u32) -> bool {
        let job = self.job(id);
        let mut wanting = job.ready_stages().filter(|(_, stage)| stage.ready_count() > 0);
        wanting.next().is_some_and(|(first, _)| first == position)
            && wanting.all(|(_, other)| other.definition().resources.is_empty())
            && job.fed_by(position).all(|(reader, _)| !job.ready_set().contains(reader))
    }

    /// Something outside a job has changed that its course depends on.
    pub fn review(&mut self, id: JobId) {
        if self.jobs.contains_key(&id) {
            self.to_settle.insert(id);
        }
    }

    fn all_attempts(&self) -> impl Iterator<Item = &OpenAttempt> {
        self.attempts.values().flat_map(Attempts::values)
    }

    fn add(&mut self, job: Job) {
        let id = job.record.id;
        self.outside_readers.extend(job.outside_inputs().map(|dataset| (dataset.clone(), id)));
        self.jobs.insert(id, job);
        self.to_settle.insert(id);
    }

    fn reindex(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.bring_up_to(self.now);
            self.index.set(job);
        }
    }

    // These three are the only ways to change a job, so that no change goes unsaved.

    fn edit_record(&mut self, id: JobId) -> &mut JobRecord {
        self.changed.jobs.insert(id);
        &mut self.unsettle(id).record
    }

    fn edit_stage(&mut self, job: JobId, position: u32) -> &mut Stage {
        self.changed.stages.insert((job, position));
        &mut self.unsettle(job).stages[position as usize]
    }

    fn set_task(&mut self, key: TaskKey, task: Option<TaskRecord>) {
        let is_waiting =
            matches!(task, Some(TaskRecord::Requeued { .. } | TaskRecord::AwaitingHolder { .. }));
        self.index_ahead(key, task.as_ref());
        if self.edit_stage(key.job, key.stage).set_task(key.index, task) {
            self.changed.tasks.insert(key);
        }
        self.tell_readers(key);
        if is_waiting {
            self.recheck_inputs(key);
        }
    }

    fn tell_readers(&mut self, task: TaskKey) {
        self.jobs.entry(task.job).and_modify(|job| job.tell_readers(task));
    }

    fn unsettle(&mut self, id: JobId) -> &mut Job {
        self.to_settle.insert(id);
        self.jobs.get_mut(&id).expect("only jobs that are held are referred to")
    }
}
