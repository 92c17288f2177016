//! The executor's warm workers: finding one for a task, and ending those that are no longer wanted.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use slackwater_model::{Assignment, Resources};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::{
    Context,
    failure::Failure,
    files,
    gauge::Usage,
    logs::LogWriter,
    partition_writer::PartitionWriter,
    worker::{Task, Worker},
};

/// What a worker was started with. It serves every stage that would start the same.
#[derive(PartialEq)]
struct Definition {
    command: Option<Vec<String>>,
    env: BTreeMap<String, String>,
    cwd: Option<String>,
    files: Option<PathBuf>,
    resources: Resources,
}

pub(crate) struct Workers {
    /// The longest idle first.
    idle: Mutex<VecDeque<(Definition, Worker, Instant)>>,
    /// Each [`Service`] has a clone, which counts them.
    busy: Arc<()>,
    slots: usize,
    kept_for: Duration,
    leaving: TaskTracker,
}

impl Workers {
    pub fn new(slots: usize, kept_for: Duration) -> Self {
        Self { idle: Mutex::default(), busy: Arc::default(), slots, kept_for, leaving: TaskTracker::new() }
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<(Definition, Worker, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, wanted: &Definition) -> Option<Worker> {
        let mut idle = self.idle();
        let position = idle.iter().rposition(|(definition, ..)| definition == wanted)?;
        idle.remove(position).map(|(_, worker, _)| worker)
    }

    /// Of those that are idle.
    pub fn keep_at_most(&self, count: usize) {
        let mut idle = self.idle();
        let surplus = idle.len().saturating_sub(count);
        idle.drain(..surplus).for_each(|(_, worker, _)| drop(self.leaving.spawn(worker.retire())));
    }

    /// Ends the longest idle of those whose resources are `wanted`, and returns whether there was one.
    pub async fn end_one(&self, wanted: impl Fn(&Resources) -> bool) -> bool {
        let found = {
            let mut idle = self.idle();
            idle.iter()
                .position(|(definition, ..)| wanted(&definition.resources))
                .and_then(|at| idle.remove(at))
        };
        let Some((_, worker, _)) = found else { return false };
        self.leaving.spawn(worker.retire()).await.is_ok()
    }

    pub fn end_those_left_idle(&self) {
        let recent = self.idle().iter().filter(|(.., since)| since.elapsed() < self.kept_for).count();
        self.keep_at_most(recent);
    }

    pub async fn close(&self) {
        self.keep_at_most(0);
        self.leaving.close();
        self.leaving.wait().await;
    }
}

/// One attempt's use of a worker.
pub(crate) struct Service {
    definition: Definition,
    worker: Option<Worker>,
    log: LogWriter,
    busy: Arc<()>,
}

impl Service {
    pub async fn new(context: &Context, assignment: &Assignment, log: LogWriter) -> Result<Self, Failure> {
        let (Assignment { command, env, cwd, .. }, files) =
            (assignment, files::version(context, assignment).await?);
        let resources = assignment.resources.clone().unwrap_or_default();
        let definition =
            Definition { command: command.clone(), env: env.clone(), cwd: cwd.clone(), files, resources };
        let worker = context.workers.take(&definition);
        Ok(Self { definition, worker, log, busy: context.workers.busy.clone() })
    }

    pub async fn run(
        &mut self,
        context: &Context,
        task @ Task { assignment, .. }: Task<'_>,
        mut output: Option<&mut PartitionWriter<'_>>,
    ) -> Result<(), Failure> {
        if let Some(warm) = &mut self.worker {
            let ended = warm.run(context, task, &self.log, output.as_deref_mut()).await;
            // One that has ended or broken between two tasks is not this one's fault.
            let is_unwritten = output.as_ref().is_none_or(|output| output.so_far().1 == 0);
            if warm.is_ready || !(warm.has_not_begun() && is_unwritten) {
                return ended;
            }
        }
        if let Some(spent) = self.worker.take() {
            context.workers.leaving.spawn(spent.retire());
        }
        // Each may hold a model, so there are never more than slots.
        context.workers.keep_at_most(context.workers.slots.saturating_sub(Arc::strong_count(&self.busy) - 1));
        let dir = context.scratch.join(format!("{}.worker", assignment.attempt));
        let worker = self.worker.insert(Worker::start(context, assignment, dir).await?);
        worker.run(context, task, &self.log, output).await
    }

    /// Keeps the worker if it is ready for another task. Returns what is kept of the log.
    pub async fn end(mut self, context: &Context, usage: &mut Usage) -> String {
        *usage = self.worker.as_mut().map(Worker::take_usage).unwrap_or_default();
        match self.worker {
            Some(mut worker) if worker.is_ready => {
                worker.catch_up(&self.log);
                context.workers.idle().push_back((self.definition, worker, Instant::now()));
            }
            Some(worker) => worker.kill(&context.minders, &self.log).await,
            None => {}
        }
        self.log.finish("")
    }
}
