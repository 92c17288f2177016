//! The sync loop. It acts only on the answer to its newest sync, and repeats its news until a sync
//! that carried it has been answered.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    io,
    sync::Arc,
    time::Duration,
};

use anyhow::bail;
use slackwater_model::{
    Assignment, AttemptId, ExecutorId, FinishedAttempt, PartitionCopy, Registered, Source, SyncAnswer,
    SyncRequest, SyncState, limits,
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{
        Semaphore,
        mpsc::{UnboundedReceiver, UnboundedSender},
    },
    task::spawn_blocking,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Context, Options, hand_off, link::Retries, task};

const INVENTORY_EVERY: Duration = Duration::from_secs(60);
/// Each result may carry a log; this keeps a sync well under the server's limit.
const RESULTS_PER_SYNC: usize = 1000;
/// Beyond the time that a sync may park, a server gets a tenth of the heartbeat timeout to answer, within
/// these bounds. That leaves time to try another replica when one has frozen.
const SHORTEST_ALLOWANCE: Duration = Duration::from_secs(1);
const USUAL_ALLOWANCE: Duration = Duration::from_secs(3);
/// And one second more for this many entries, since an inventory takes time to send and to compare.
const ENTRIES_PER_SECOND: usize = 20_000;
/// So many time out before it doubles, so that a round of the replicas stays quick.
const TIMEOUTS_PER_DOUBLING: u32 = 3;
/// Enough to hide the latency of small partitions, without starving the tasks of disk.
const HAND_OFFS_AT_ONCE: usize = 4;

pub(crate) enum News {
    Finished(FinishedAttempt),
    Removed(PartitionCopy),
    Stored(PartitionCopy),
    CopyFailed(PartitionCopy),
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
    /// Likewise a hand-off, until its outcome has been.
    hand_offs: HashMap<PartitionCopy, CancellationToken>,
    downloads: Arc<Semaphore>,
    workers: TaskTracker,
    news: UnboundedSender<News>,
    finished: Vec<FinishedAttempt>,
    removed: Vec<PartitionCopy>,
    stored: Vec<PartitionCopy>,
    copy_failed: Vec<PartitionCopy>,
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
            hand_offs: HashMap::new(),
            downloads: Arc::new(Semaphore::new(HAND_OFFS_AT_ONCE)),
            workers: TaskTracker::new(),
            news,
            finished: Vec::new(),
            removed: Vec::new(),
            stored: Vec::new(),
            copy_failed: Vec::new(),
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
        self.attempts.values().chain(self.hand_offs.values()).for_each(CancellationToken::cancel);
        self.workers.close();
        self.workers.wait().await;
        ending
    }

    async fn sync_until_stopped(
        &mut self,
        inbox: &mut UnboundedReceiver<News>,
        signals: &mut Signals,
    ) -> anyhow::Result<()> {
        let (mut retries, mut pause, mut timeouts) = (None, None, 0);
        loop {
            if let Some(pause) = pause.take() {
                tokio::select! { () = sleep(pause) => {}, () = signals.next() => self.leave() }
            }
            while let Ok(news) = inbox.try_recv() {
                self.note(news);
            }
            // After a failure it does not park, so that it soon knows whether this server works.
            let wait = if retries.is_some() { Duration::ZERO } else { self.heartbeat_interval };
            let request = self.snapshot(wait).await?;
            let timeout =
                self.allowance(&request, timeouts) + if request.has_news() { Duration::ZERO } else { wait };
            let (client, sent_at) = (self.context.link.client(), Instant::now());
            let answer = tokio::select! {
                answer = client.sync(self.id, &request, timeout) => answer,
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
                    (retries, timeouts) = (None, 0);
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
                    timeouts += u32::from(sent_at.elapsed() >= timeout);
                    self.context.link.look_for_servers();
                    let new_spell = || Retries::new(self.heartbeat_interval / 2, self.options.give_up_after);
                    pause = Some(retries.get_or_insert_with(new_spell).pause_after(&error)?);
                }
            }
        }
    }

    /// It grows while syncs keep timing out, in case the server is merely slow. It stays within a third of
    /// the heartbeat timeout, or waiting for a frozen replica would be enough to expire.
    fn allowance(&self, request: &SyncRequest, timeouts: u32) -> Duration {
        let first = (self.heartbeat_interval * 6 / 10).clamp(SHORTEST_ALLOWANCE, USUAL_ALLOWANCE);
        let grown = first.saturating_mul(2_u32.saturating_pow(timeouts / TIMEOUTS_PER_DOUBLING));
        let for_its_size = Duration::from_secs((request.entries() / ENTRIES_PER_SECOND) as u64);
        grown.min((2 * self.heartbeat_interval).max(USUAL_ALLOWANCE)) + for_its_size
    }

    /// The first signal asks for a drain, and a second one for its end.
    fn leave(&mut self) {
        let time_left = if self.leave_by.is_none() {
            let within = self.options.leave_within;
            tracing::info!(
                "leaving within {within}, once tasks are done and data is handed off; a second signal gives both up"
            );
            within.to_std()
        } else {
            tracing::warn!(
                "leaving now: running tasks are interrupted, and data that only this executor has is lost"
            );
            Duration::ZERO
        };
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
            News::Stored(copy) => self.stored.push(copy),
            News::CopyFailed(copy) => self.copy_failed.push(copy),
        }
    }

    async fn snapshot(&mut self, wait: Duration) -> anyhow::Result<SyncRequest> {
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
            wait_ms: wait.as_millis() as u64,
            running: running.into_keys().collect(),
            finished,
            inventory,
            stored: self.stored.clone(),
            removed: self.removed.clone(),
            copy_failed: self.copy_failed.clone(),
            disk_free_bytes: self.context.shelf.free_bytes().ok(),
            leaving_in_ms: self
                .leave_by
                .map(|by| by.saturating_duration_since(Instant::now()).as_millis() as u64),
        })
    }

    fn acknowledge(&mut self, sent: &SyncRequest) {
        for finished in self.finished.drain(..sent.finished.len()) {
            self.attempts.remove(&finished.attempt);
        }
        self.removed.drain(..sent.removed.len());
        for copy in
            self.stored.drain(..sent.stored.len()).chain(self.copy_failed.drain(..sent.copy_failed.len()))
        {
            self.hand_offs.remove(&copy);
        }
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
        self.take_over(answer.copy);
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

    /// Fetches what is ordered, and gives up on what no longer is.
    fn take_over(&mut self, sources: Vec<Source>) {
        if sources.len() < limits::COPIES_PER_ANSWER {
            let ordered: HashSet<_> = sources.iter().map(Source::copy).collect();
            self.hand_offs
                .iter()
                .filter(|(copy, _)| !ordered.contains(copy))
                .for_each(|(_, cancel)| cancel.cancel());
        }
        for source in sources {
            let Entry::Vacant(entry) = self.hand_offs.entry(source.copy()) else { continue };
            let cancel = entry.insert(CancellationToken::new()).clone();
            let (context, news, downloads) =
                (self.context.clone(), self.news.clone(), self.downloads.clone());
            self.workers.spawn(async move {
                // Nobody listens once the executor is stopping.
                let _ = news.send(hand_off::receive(&context, source, &downloads, cancel).await);
            });
        }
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
