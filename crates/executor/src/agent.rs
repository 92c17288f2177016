//! The sync loop. It acts only on the answer to its newest sync, and repeats its news until a sync
//! that carried it has been answered.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use anyhow::bail;
use slackwater_model::{
    Assignment, AttemptId, ExecutorId, FinishedAttempt, PartitionCopy, Registered, SyncAnswer, SyncRequest,
    SyncState,
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    task::spawn_blocking,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Context, Options, Retries, task};

const INVENTORY_EVERY: Duration = Duration::from_secs(60);
/// Each result may carry a log; this keeps a sync well under the server's limit.
const RESULTS_PER_SYNC: usize = 1000;
/// Beyond the time that a sync may park, a busy server gets this long to answer.
const ANSWER_ALLOWANCE: Duration = Duration::from_secs(10);

pub(crate) enum News {
    Finished(FinishedAttempt),
    Removed(PartitionCopy),
}

pub(crate) struct Signals([Signal; 2]);

impl Signals {
    pub fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

pub(crate) struct Agent {
    context: Arc<Context>,
    options: Options,
    id: ExecutorId,
    heartbeat_interval: Duration,
    seq: u64,
    /// An attempt stays here until its result has been acknowledged.
    attempts: HashMap<AttemptId, CancellationToken>,
    workers: TaskTracker,
    news: UnboundedSender<News>,
    finished: Vec<FinishedAttempt>,
    removed: Vec<PartitionCopy>,
    next_inventory_at: Instant,
    leave_by: Option<Instant>,
}

impl Agent {
    pub fn new(
        context: Arc<Context>,
        registered: &Registered,
        options: Options,
        news: UnboundedSender<News>,
    ) -> Self {
        Self {
            context,
            options,
            id: registered.id,
            heartbeat_interval: Duration::from_millis(registered.heartbeat_interval_ms),
            seq: 0,
            attempts: HashMap::new(),
            workers: TaskTracker::new(),
            news,
            finished: Vec::new(),
            removed: Vec::new(),
            next_inventory_at: Instant::now(),
            leave_by: None,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: UnboundedReceiver<News>,
        mut signals: Signals,
    ) -> anyhow::Result<()> {
        let ending = self.sync_until_stopped(&mut inbox, &mut signals).await;
        self.attempts.values().for_each(CancellationToken::cancel);
        self.workers.close();
        self.workers.wait().await;
        ending
    }

    async fn sync_until_stopped(
        &mut self,
        inbox: &mut UnboundedReceiver<News>,
        signals: &mut Signals,
    ) -> anyhow::Result<()> {
        let (mut retries, mut pause) = (None, None);
        loop {
            if let Some(pause) = pause.take() {
                tokio::select! { () = sleep(pause) => {}, () = signals.next() => self.leave() }
            }
            while let Ok(news) = inbox.try_recv() {
                self.note(news);
            }
            let request = self.snapshot().await?;
            let context = self.context.clone();
            let answer = tokio::select! {
                answer = context.client.sync(self.id, &request, self.heartbeat_interval + ANSWER_ALLOWANCE) => answer,
                // Only a parked sync is abandoned; otherwise steady news would never be acknowledged.
                Some(news) = inbox.recv(), if !request.has_news() => {
                    self.note(news);
                    continue;
                }
                () = signals.next() => {
                    self.leave();
                    continue;
                }
            };
            match answer {
                Ok(answer) if answer.state == SyncState::Stopping => return Ok(()),
                Ok(answer) => {
                    retries = None;
                    self.acknowledge(&request);
                    self.obey(answer).await?;
                }
                Err(error) if matches!(error.code(), Some("executor_gone" | "unauthorized")) => {
                    return if self.leave_by.is_some() {
                        Ok(())
                    } else {
                        bail!("the server no longer knows this executor")
                    };
                }
                Err(_) if self.may_leave_unheard() => return Ok(()),
                Err(error) => {
                    let new_spell = || Retries::new(self.heartbeat_interval / 2, self.options.give_up_after);
                    pause = Some(retries.get_or_insert_with(new_spell).pause_after(&error)?);
                }
            }
        }
    }

    /// The first signal asks for a drain, and a second one for its end.
    fn leave(&mut self) {
        let time_left =
            if self.leave_by.is_none() { self.options.leave_within.to_std() } else { Duration::ZERO };
        tracing::info!(?time_left, "leaving once its tasks and data allow; signal again to leave now");
        self.leave_by = Some(Instant::now() + time_left);
    }

    fn may_leave_unheard(&self) -> bool {
        let has_nothing = self.attempts.is_empty() && self.context.shelf.is_empty();
        self.leave_by.is_some_and(|deadline| has_nothing || deadline <= Instant::now())
    }

    fn note(&mut self, news: News) {
        match news {
            News::Finished(finished) => self.finished.push(finished),
            News::Removed(copy) => self.removed.push(copy),
        }
    }

    async fn snapshot(&mut self) -> anyhow::Result<SyncRequest> {
        self.seq += 1;
        let finished = self.finished[..self.finished.len().min(RESULTS_PER_SYNC)].to_vec();
        let mut running = self.attempts.clone();
        for finished in &finished {
            running.remove(&finished.attempt);
        }
        let shelf = self.context.shelf.clone();
        let inventory = match self.next_inventory_at <= Instant::now() {
            true => Some(spawn_blocking(move || shelf.inventory()).await?),
            false => None,
        };
        Ok(SyncRequest {
            seq: self.seq,
            wait_ms: self.heartbeat_interval.as_millis() as u64,
            running: running.into_keys().collect(),
            finished,
            inventory,
            removed: self.removed.clone(),
            disk_free_bytes: self.context.shelf.free_bytes().ok(),
            leaving_in_ms: self
                .leave_by
                .map(|by| by.saturating_duration_since(Instant::now()).as_millis() as u64),
            ..SyncRequest::default()
        })
    }

    fn acknowledge(&mut self, sent: &SyncRequest) {
        for finished in self.finished.drain(..sent.finished.len()) {
            self.attempts.remove(&finished.attempt);
        }
        self.removed.drain(..sent.removed.len());
        if sent.inventory.is_some() {
            self.next_inventory_at = Instant::now() + INVENTORY_EVERY;
        }
    }

    async fn obey(&mut self, answer: SyncAnswer) -> anyhow::Result<()> {
        answer
            .cancel
            .iter()
            .filter_map(|attempt| self.attempts.get(attempt))
            .for_each(CancellationToken::cancel);
        if !answer.delete.is_empty() {
            let shelf = self.context.shelf.clone();
            self.removed.extend(spawn_blocking(move || shelf.delete(answer.delete)).await?);
        }
        answer.start.into_iter().for_each(|assignment| self.start(assignment));
        for rejected in answer.rejected {
            tracing::warn!(
                dataset = rejected.dataset,
                index = rejected.index,
                reason = rejected.reason,
                "a copy was rejected"
            );
        }
        if answer.send_inventory {
            self.next_inventory_at = Instant::now();
        }
        Ok(())
    }

    fn start(&mut self, assignment: Assignment) {
        if self.attempts.contains_key(&assignment.attempt) {
            return;
        }
        let (context, news, cancel) = (self.context.clone(), self.news.clone(), CancellationToken::new());
        self.attempts.insert(assignment.attempt, cancel.clone());
        self.workers.spawn(async move {
            // Nobody listens once the executor is stopping.
            let _ = news.send(News::Finished(task::run(&context, assignment, cancel).await));
        });
    }
}
