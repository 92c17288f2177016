//! One writer per group: the only way in which a group's state changes.
//!
//! Requests queue in memory, and those that arrived during one transaction share the next. It runs
//! in the writer's own task, so a caller that hangs up cannot cancel it halfway.

mod hints;
mod parking;
mod request;
mod writer;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

pub use request::Answer;
use request::{Request, Sync, Write};
use slackwater_model::{ExecutorId, JobId, Problem, SyncRequest, records::GroupId};
use slackwater_planner::{Ledger, Server};
use slackwater_store::Store;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use writer::Writer;

use crate::{
    error::{Error, Result},
    keeper::Launchers,
};

/// Room for one sync from every executor of a very large group.
const QUEUE_LENGTH: usize = 20_000;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Dispatch(Arc<Shared>);

struct Shared {
    store: Store,
    server: Server,
    launchers: Launchers,
    writers: Mutex<HashMap<GroupId, Handle>>,
    outbox: hints::Outbox,
    /// Once cancelled, no sync parks.
    closing: CancellationToken,
    stopped: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Clone)]
struct Handle {
    queue: mpsc::Sender<Request>,
    milestones: watch::Sender<()>,
}

impl Dispatch {
    pub fn start(store: Store, server: Server, launchers: Launchers, closing: CancellationToken) -> Self {
        let dispatch = Self(Arc::new(Shared {
            store,
            server,
            launchers,
            writers: Mutex::default(),
            outbox: hints::Outbox::default(),
            closing,
            stopped: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }));
        dispatch.spawn(hints::poll(dispatch.clone()));
        dispatch.spawn(hints::listen(dispatch.clone()));
        dispatch.spawn(hints::announce(dispatch.clone()));
        dispatch
    }

    /// Runs background work until the server stops.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.0.tasks.spawn(self.0.stopped.clone().run_until_cancelled_owned(work));
    }

    /// Lets every writer finish its transaction.
    pub async fn stop(&self) {
        self.0.stopped.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Applies `change` to the group and returns once that is committed. `change` may run more
    /// than once, if a transaction that it shared has failed.
    pub async fn write<T: Send + 'static>(
        &self,
        group: GroupId,
        change: impl FnMut(&mut Ledger) -> std::result::Result<T, Problem> + Send + 'static,
    ) -> Result<T> {
        self.write_with_job(group, None, change).await
    }

    /// The same, with `job` in the ledger even if it has ended.
    pub async fn write_with_job<T: Send + 'static>(
        &self,
        group: GroupId,
        job: Option<JobId>,
        change: impl FnMut(&mut Ledger) -> std::result::Result<T, Problem> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = oneshot::channel();
        self.send(group, Request::Write { write: Box::new(Write::new(change, reply)), job })?;
        outcome.await.map_err(|_| stopping())?
    }

    /// Records something that has happened, waiting out an outage of the database.
    pub async fn record(&self, group: GroupId, fact: impl Fn(&mut Ledger) + Clone + Send + 'static) {
        loop {
            let fact = fact.clone();
            let change = move |ledger: &mut Ledger| {
                fact(ledger);
                Ok(())
            };
            match self.write(group, change).await {
                Err(error) if error.status().is_server_error() => tokio::time::sleep(RETRY_PAUSE).await,
                _ => return,
            }
        }
    }

    /// Applies a sync, and answers it when there is something to say or its wait is over.
    pub async fn sync(&self, group: GroupId, executor: ExecutorId, request: SyncRequest) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        self.send(group, Request::Sync(Box::new(Sync { executor, request, receipt: None, reply })))?;
        answer.await.map_err(|_| stopping())?
    }

    /// Changes whenever one of the group's jobs may have ended, or data been deleted.
    pub fn milestones(&self, group: GroupId) -> watch::Receiver<()> {
        self.handle(group).milestones.subscribe()
    }

    fn send(&self, group: GroupId, request: Request) -> Result<()> {
        self.handle(group).queue.try_send(request).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                Error::unavailable("The group has too many requests waiting.")
            }
            mpsc::error::TrySendError::Closed(_) => stopping(),
        })
    }

    fn handle(&self, group: GroupId) -> Handle {
        let mut writers = self.0.writers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(handle) = writers.get(&group).filter(|handle| !handle.queue.is_closed()) {
            return handle.clone();
        }
        writers.retain(|_, handle| !handle.queue.is_closed());
        let (queue, inbox) = mpsc::channel(QUEUE_LENGTH);
        let handle = Handle { queue, milestones: watch::Sender::new(()) };
        self.0.tasks.spawn(Writer::new(self.clone(), group, handle.milestones.clone()).run(inbox));
        writers.insert(group, handle.clone());
        handle
    }
}

fn stopping() -> Error {
    Error::unavailable("The server is shutting down.")
}
