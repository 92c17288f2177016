//! The sync loop. It acts only on the answer to its newest sync, and repeats its news until a sync
//! that carried it has been answered.
//!
//! It uses the disk on its own thread: a task may have used up the threads that the machine allows.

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
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Context, Options, ahead::Attempt, engine::Engine, hand_off, link::Retries, news::News, slot};

/// While there are tasks ahead, results gather for this long. It is also how late a recall or a cancel may be heard.
const REPORT_EVERY: Duration = Duration::from_millis(100);
/// With every slot just filled there is nothing to hear, so a short task's result is waited for before a sync parks.
const PARK_AFTER: Duration = Duration::from_millis(20);
const INVENTORY_EVERY: Duration = Duration::from_secs(60);
/// Each result may carry a log; these keep a sync small enough to be answered in time.
const RESULTS_PER_SYNC: usize = 1000;
const LOG_BYTES_PER_SYNC: usize = 512 << 10;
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
/// A server drains an executor before its time limit. For one that is older or away, the executor asks for that itself
/// in the last of so many parts of its time.
const NOTICE_PARTS: u32 = 8;
const LONGEST_NOTICE: Duration = Duration::from_secs(60);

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
    slots: usize,
    seq: u64,
    answered_at: Instant,
    /// An attempt stays here until its result has been acknowledged, or it leaves without having begun.
    attempts: HashMap<AttemptId, CancellationToken>,
    /// Likewise a hand-off, until its outcome has been.
    hand_offs: HashMap<PartitionCopy, CancellationToken>,
    downloads: Arc<Semaphore>,
    workers: TaskTracker,
    news: UnboundedSender<News>,
    finished: Vec<FinishedAttempt>,
    returned: Vec<AttemptId>,
    removed: Vec<PartitionCopy>,
    stored: Vec<PartitionCopy>,
    copy_failed: Vec<PartitionCopy>,
    next_inventory_at: Instant,
    leave_by: Option<Instant>,
    has_had_signal: bool,
    /// Since when only another installation has answered.
    unknown_since: Option<Instant>,
    engine: Option<Engine>,
    worker_failure: Option<anyhow::Error>,
}

impl Agent {
    pub fn new(
        context: Arc<Context>,
        registered: &Registered,
        slots: u32,
        options: Options,
        news: UnboundedSender<News>,
        engine: Option<Engine>,
    ) -> Self {
        Self {
            context,
            options,
            id: registered.id,
            heartbeat_interval: Duration::from_millis(registered.heartbeat_interval_ms),
            slots: slots as usize,
            seq: 0,
            answered_at: Instant::now(),
            attempts: HashMap::new(),
            hand_offs: HashMap::new(),
            downloads: Arc::new(Semaphore::new(HAND_OFFS_AT_ONCE)),
            workers: TaskTracker::new(),
            news,
            finished: Vec::new(),
            returned: Vec::new(),
            removed: Vec::new(),
            stored: Vec::new(),
            copy_failed: Vec::new(),
            next_inventory_at: Instant::now(),
            leave_by: None,
            has_had_signal: false,
            unknown_since: None,
            engine,
            worker_failure: None,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: UnboundedReceiver<News>,
        mut signals: Signals,
        ends_at: Option<Instant>,
    ) -> anyhow::Result<()> {
        let ending = self.sync_until_stopped(&mut inbox, &mut signals, ends_at).await;
        self.attempts.values().chain(self.hand_offs.values()).for_each(CancellationToken::cancel);
        if let Some(engine) = self.engine {
            engine.close().await;
        }
        self.workers.close();
        self.workers.wait().await;
        tokio::join!(self.context.workers.close(), self.context.minders.close());
        ending
    }

    async fn sync_until_stopped(
        &mut self,
        inbox: &mut UnboundedReceiver<News>,
        signals: &mut Signals,
        ends_at: Option<Instant>,
    ) -> anyhow::Result<()> {
        let (mut retries, mut pause, mut timeouts) = (None, None, 0);
        let notice =
            (self.options.time_limit.unwrap_or_default().to_std() / NOTICE_PARTS).min(LONGEST_NOTICE);
        loop {
            if let Some(end) = ends_at.filter(|end| *end <= Instant::now() + notice) {
                self.leave_by(end);
            }
            self.context.workers.end_those_left_idle();
            tokio::select! {
                () = self.wait_for_next_sync(pause.take(), inbox) => {}
                () = signals.next() => self.leave(),
            }
            self.context.ahead.note_sync();
            while let Ok(news) = inbox.try_recv() {
                self.note(news);
            }
            self.worker_failure.take().map_or(Ok(()), Err)?;
            // After a failure it does not park, so that it soon knows whether this server works.
            let wait = if retries.is_some() { Duration::ZERO } else { self.heartbeat_interval };
            let request = Arc::new(self.snapshot(wait));
            let timeout =
                self.allowance(&request, timeouts) + if request.has_news() { Duration::ZERO } else { wait };
            let (client, sent_at) = (self.context.link.client(), Instant::now());
            let (id, sent) = (self.id, request.clone());
            let mut sync = Box::pin(async move { client.sync(id, &sent, timeout).await });
            let answer = tokio::select! {
                answer = &mut sync => answer,
                // Only a parked sync is abandoned; otherwise steady news would never be acknowledged.
                Some(news) = inbox.recv(), if !request.has_news() => {
                    // The next one makes the server answer it, which keeps its connection for later.
                    tokio::spawn(sync);
                    self.note(news);
                    continue;
                }
                () = signals.next() => {
                    self.leave();
                    continue;
                }
            };
            match answer {
                Ok(answer) if answer.state == SyncState::Stopping => {
                    tracing::info!("the server has told this executor to stop");
                    return Ok(());
                }
                Ok(mut answer) => {
                    (retries, timeouts, self.unknown_since) = (None, 0, None);
                    self.acknowledge(&request);
                    self.direct_engine(&mut answer, &request);
                    self.obey(answer, &request.queued);
                }
                Err(error) if self.is_ended_by(&error) => {
                    return if self.leave_by.is_some() {
                        Ok(())
                    } else {
                        bail!("the server has ended this executor: {error}")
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

    async fn wait_for_next_sync(&mut self, pause: Option<Duration>, inbox: &mut UnboundedReceiver<News>) {
        let (queued, has_news) = (self.context.ahead.len(), !self.finished.is_empty() || !inbox.is_empty());
        let has_duty = !(self.returned.is_empty() && self.removed.is_empty())
            || self.next_inventory_at <= Instant::now();
        if let Some(pause) = pause {
            sleep(pause).await;
        } else if queued > 0 && self.attempts.len() > queued && self.returned.is_empty() {
            tokio::select! {
                () = sleep_until(self.answered_at + REPORT_EVERY) => {}
                () = self.context.ahead.until_urgent() => {}
            }
        } else if self.attempts.len() >= self.slots + queued && !has_news && !has_duty {
            tokio::select! {
                () = sleep_until(self.answered_at + PARK_AFTER) => {}
                Some(news) = inbox.recv() => self.note(news),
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
        let time_left = if !std::mem::replace(&mut self.has_had_signal, true) {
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
        self.leave_by(Instant::now() + time_left);
    }

    fn leave_by(&mut self, deadline: Instant) {
        self.leave_by = Some(self.leave_by.map_or(deadline, |earlier| earlier.min(deadline)));
        // It cannot wait for a server that may be away.
        self.engine
            .iter()
            .for_each(|engine| engine.wish(|wish| (wish.is_draining, wish.is_urgent) = (true, true)));
    }

    /// An executor's token never expires, so a server that refuses it is of another installation.
    fn is_ended_by(&mut self, error: &slackwater_client::Error) -> bool {
        if error.code() != Some("unauthorized") {
            return error.code() == Some("executor_gone");
        }
        let patience = self.options.keep_data_for;
        let since = self.unknown_since.get_or_insert_with(|| {
            tracing::warn!("the server is of another installation; keeping tasks and data for {patience}");
            Instant::now()
        });
        since.elapsed() >= patience.to_std()
    }

    fn may_leave_unheard(&self) -> bool {
        let has_nothing = self.attempts.is_empty()
            && self.context.partitions.is_empty()
            && self.engine.as_ref().is_none_or(|engine| engine.report.work.may_stop());
        self.leave_by.is_some_and(|deadline| has_nothing || deadline <= Instant::now())
    }

    fn note(&mut self, news: News) {
        match news {
            News::Finished(finished) => self.finished.push(*finished),
            News::Removed(copy) => self.removed.push(copy),
            News::Stored(copy) => self.stored.push(copy),
            News::CopyFailed(copy) => self.copy_failed.push(copy),
            News::WorkerFailed(error) => self.worker_failure = Some(error),
            News::Worker(report) => {
                let Some(engine) = &mut self.engine else { return };
                if report.datasets != engine.report.datasets {
                    self.next_inventory_at = Instant::now();
                }
                engine.report = report;
            }
        }
    }

    fn snapshot(&mut self, wait: Duration) -> SyncRequest {
        self.seq += 1;
        let mut log_bytes = 0;
        let fits = |finished: &&FinishedAttempt| {
            log_bytes += finished.log.as_ref().map_or(0, String::len);
            log_bytes += finished.failed_output.as_ref().map_or(0, |output| output.base64.len());
            log_bytes <= LOG_BYTES_PER_SYNC
        };
        let finished: Vec<_> =
            self.finished.iter().take(RESULTS_PER_SYNC).take_while(fits).cloned().collect();
        let (queued, mut running) =
            (self.context.ahead.ids(), HashSet::<_>::from_iter(self.attempts.keys().copied()));
        for attempt in finished.iter().map(|finished| &finished.attempt).chain(&queued) {
            running.remove(attempt);
        }
        if self.context.work_dir.take_news_of_mending() {
            self.next_inventory_at = Instant::now();
        }
        let inventory = (self.next_inventory_at <= Instant::now()).then(|| {
            let mut held = self.context.partitions.inventory();
            held.extend(self.engine.iter().flat_map(Engine::inventory));
            held
        });
        SyncRequest {
            seq: self.seq,
            wait_ms: wait.as_millis() as u64,
            running: running.into_iter().collect(),
            queued,
            returned: self.returned.clone(),
            own_work: self.engine.as_ref().map(|engine| engine.report.work.clone()),
            finished,
            inventory,
            stored: self.stored.clone(),
            removed: self.removed.clone(),
            copy_failed: self.copy_failed.clone(),
            disk_free_bytes: self.context.partitions.free_bytes().ok(),
            leaving_in_ms: self
                .leave_by
                .map(|by| by.saturating_duration_since(Instant::now()).as_millis() as u64),
        }
    }

    fn acknowledge(&mut self, sent: &SyncRequest) {
        for finished in self.finished.drain(..sent.finished.len()) {
            self.attempts.remove(&finished.attempt);
            self.context.logs.forget(&finished.attempt);
        }
        self.answered_at = Instant::now();
        self.returned.drain(..sent.returned.len());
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

    fn direct_engine(&self, answer: &mut SyncAnswer, request: &SyncRequest) {
        let Some(engine) = &self.engine else { return };
        let (deletions, is_leaving) = (std::mem::take(&mut answer.delete), self.leave_by.is_some());
        engine.wish(|wish| {
            wish.is_draining = is_leaving || answer.state == SyncState::Draining;
            wish.is_urgent = is_leaving || answer.is_drain_urgent;
            // The answer to an inventory also names what Slackwater has only written off, and the engine may
            // still use. A release is ordered again in the next one.
            if request.inventory.is_none() {
                wish.releases = deletions.iter().filter_map(|copy| copy.dataset.parse().ok()).collect();
            }
        });
    }

    /// `queued` is what the sync that it answers has listed so.
    fn obey(&mut self, answer: SyncAnswer, queued: &[AttemptId]) {
        // What cannot be mended fails the tasks that need it, with its cause.
        let _ = self.context.work_dir.mend();
        self.context.files.forget_idle();
        for attempt in answer.cancel {
            self.drop_unless_begun(attempt);
            self.attempts.get(&attempt).into_iter().for_each(CancellationToken::cancel);
        }
        for attempt in answer.recall {
            self.drop_unless_begun(attempt);
            self.returned.extend((!self.attempts.contains_key(&attempt)).then_some(attempt));
        }
        self.removed.extend(self.context.partitions.delete(answer.delete));
        let ahead = answer.ahead.into_iter().filter_map(|assignment| self.accept(assignment, true)).collect();
        self.context.ahead.refill(ahead);
        answer.start.into_iter().for_each(|assignment| self.start(assignment, queued));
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

    fn drop_unless_begun(&mut self, attempt: AttemptId) {
        if self.context.ahead.remove(attempt).is_some() {
            self.attempts.remove(&attempt);
        }
    }

    /// `None` if it has come before.
    fn accept(&mut self, assignment: Assignment, was_sent_ahead: bool) -> Option<Attempt> {
        let Entry::Vacant(entry) = self.attempts.entry(assignment.attempt) else { return None };
        Some(Attempt { assignment, cancel: entry.insert(CancellationToken::new()).clone(), was_sent_ahead })
    }

    fn start(&mut self, assignment: Assignment, queued: &[AttemptId]) {
        let (ahead, Assignment { attempt, job, stage, .. }) = (&self.context.ahead, &assignment);
        let first = match queued.contains(attempt) {
            // The order is for a slot. If another slot has taken this attempt meanwhile, the next has its turn.
            true => ahead.remove(*attempt).or_else(|| ahead.next_of(*job, stage)),
            false => self.accept(assignment, false),
        };
        if let Some(first) = first {
            self.workers.spawn(slot::work(self.context.clone(), first, self.news.clone()));
        }
    }
}
