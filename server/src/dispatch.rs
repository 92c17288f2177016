//! One writer per group: the only way in which a group's state changes.
//!
//! Requests queue in memory, and those that arrived during one transaction share the next. It runs
//! in the writer's own task, so a caller that hangs up cannot cancel it halfway.

mod clock;
mod data_checks;
mod gathering;
mod hints;
mod inbox;
mod launches;
mod milestones;
mod objects;
mod parking;
mod request;
mod transaction;
mod transfer;
mod writer;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use backon::Retryable;
use data_checks::DataChecker;
pub use milestones::{Milestone, Milestones, Topic};
pub use request::Answer;
use request::{Request, Sync, Write};
use slackwater_client::fetch::Fetcher;
use slackwater_model::{ExecutorId, JobId, Problem, SyncRequest};
use slackwater_planner::{Ledger, Server};
use slackwater_records::{GroupId, HostId};
use slackwater_store::Store;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use writer::Writer;

use crate::{
    chores::Background,
    error::{Error, Result},
    launchers::Launchers,
    metrics::Metrics,
    object_stores::ObjectStores,
    traces::Traces,
    traffic::Traffic,
};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Dispatch(Arc<Shared>);

struct Shared {
    store: Store,
    server: Server,
    launchers: Launchers,
    checker: DataChecker,
    object_stores: ObjectStores,
    /// For partitions on their way to a store.
    fetcher: Fetcher,
    writers: Mutex<HashMap<GroupId, Handle>>,
    outbox: hints::Outbox,
    /// Once cancelled, no sync parks.
    closing: CancellationToken,
    background: Background,
    /// Whether another replica is at work, and so wants to hear of changes.
    is_shared: AtomicBool,
    traffic: Traffic,
    metrics: Metrics,
    traces: Traces,
}

#[derive(Clone)]
struct Handle {
    queue: inbox::Queues,
    milestones: milestones::Announcer,
    head: watch::Receiver<Head>,
}

/// What a group's writer here last saw of it.
#[derive(Clone, Copy)]
struct Head {
    revision: i64,
    /// The replica that writes it.
    writer: Option<HostId>,
    has_backlog: bool,
}

/// Another replica, which writes a group.
pub struct OtherWriter {
    pub host: HostId,
    pub has_backlog: bool,
    head: watch::Receiver<Head>,
}

impl OtherWriter {
    pub async fn replaced(&mut self) {
        // It fails once the group is over, which comes to the same.
        _ = self.head.wait_for(|head| head.writer != Some(self.host)).await;
    }
}

impl Dispatch {
    pub fn start(
        store: Store,
        server: Server,
        launchers: Launchers,
        object_stores: ObjectStores,
        traces: Traces,
        closing: CancellationToken,
        background: Background,
    ) -> Self {
        let dispatch = Self(Arc::new(Shared {
            store,
            server,
            checker: DataChecker::new(launchers.signer.clone()),
            launchers,
            object_stores,
            fetcher: Fetcher::default(),
            writers: Mutex::default(),
            outbox: hints::Outbox::default(),
            closing,
            background: background.clone(),
            is_shared: AtomicBool::new(false),
            traffic: Traffic::new(),
            metrics: Metrics::new(),
            traces,
        }));
        background.repeat(hints::Poll(dispatch.clone()));
        background.repeat(hints::Listen(dispatch.clone(), None));
        background.repeat(hints::Announce(dispatch.clone()));
        dispatch
    }

    pub fn checker(&self) -> &DataChecker {
        &self.0.checker
    }

    pub fn launchers(&self) -> &Launchers {
        &self.0.launchers
    }

    pub fn object_stores(&self) -> &ObjectStores {
        &self.0.object_stores
    }

    pub fn traces(&self) -> &Traces {
        &self.0.traces
    }

    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub fn traffic(&self) -> &Traffic {
        &self.0.traffic
    }

    pub fn set_shared(&self, is_shared: bool) {
        self.0.is_shared.store(is_shared, Ordering::Relaxed);
    }

    fn is_shared(&self) -> bool {
        self.0.is_shared.load(Ordering::Relaxed)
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
        let write = move || {
            let fact = fact.clone();
            self.write(group, move |ledger| {
                fact(ledger);
                Ok(())
            })
        };
        // A refusal says that the group is gone, and the fact with it.
        let _ =
            write.retry(std::iter::repeat(RETRY_PAUSE)).when(|error| error.status().is_server_error()).await;
    }

    pub async fn stop_executors_of_revoked_tokens(&self, actor: &str) -> Result<()> {
        for (group, token) in self.0.store.revoked_tokens_in_use().await? {
            let actor = actor.to_owned();
            let stop = self.write(group, move |ledger| {
                ledger.token_revoked(token, &actor);
                Ok(())
            });
            stop.await?;
        }
        Ok(())
    }

    /// Applies a sync, and answers it when there is something to say or its wait is over.
    pub async fn sync(&self, group: GroupId, executor: ExecutorId, request: SyncRequest) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        self.send(
            group,
            Request::Sync(Box::new(Sync {
                executor,
                request,
                receipt: None,
                reply,
                arrived_at: Instant::now(),
            })),
        )?;
        answer.await.map_err(|_| stopping())?
    }

    pub fn writer_elsewhere(&self, group: GroupId) -> Option<OtherWriter> {
        let head = self.is_shared().then(|| self.handle(group).head)?;
        let Head { writer, has_backlog, .. } = *head.borrow();
        Some(OtherWriter { host: writer.filter(|writer| *writer != self.0.server.host)?, has_backlog, head })
    }

    pub fn milestones(&self, group: GroupId, topic: Topic) -> Milestones {
        self.handle(group).milestones.subscribe(topic)
    }

    fn send(&self, group: GroupId, request: Request) -> Result<()> {
        let handle = self.handle(group);
        // Every group is polled twice a second, and most have nothing new.
        if matches!(request, Request::Hint { revision, .. } if revision == handle.head.borrow().revision) {
            return Ok(());
        }
        handle.queue.send(request).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                Error::overloaded("The group has too many requests waiting.")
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
        let (queue, inbox) = inbox::channel();
        let (head_sender, head) = watch::channel(Head { revision: -1, writer: None, has_backlog: false });
        let handle = Handle { queue, milestones: milestones::Announcer::new(), head };
        self.0
            .background
            .tasks
            .spawn(Writer::new(self.clone(), group, handle.milestones.clone(), head_sender).run(inbox));
        writers.insert(group, handle.clone());
        handle
    }
}

fn stopping() -> Error {
    Error::unavailable("The server is shutting down.")
}
