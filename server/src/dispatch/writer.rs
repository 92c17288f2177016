//! A group's writer: batches requests into transactions, and runs the group's rounds.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use slackwater_model::Problem;
use slackwater_planner::Ledger;
use slackwater_records::{Changes, GroupId, HostId};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{
    Dispatch, Head, RETRY_PAUSE,
    data_checks::DataChecks,
    gathering::Gathering,
    inbox::Inbox,
    launches::Launches,
    milestones::{Announcer, Milestone},
    objects::ObjectWork,
    parking::Parking,
    request::Request,
    transaction::{Known, Transaction},
};
use crate::error::{Error, Result};

/// A transaction without the lock that turns out to be stale costs a load, so it is only tried after this long
/// without news of another replica.
const ALONE_AFTER: Duration = Duration::from_secs(1);
/// Or after this many times as long as the last load took, so that a large group spends little of its time on them.
const ALONE_AFTER_LOADS: u32 = 50;
/// A follower pauses for so many times as long as catching up took, up to a limit.
const FOLLOW_AFTER_LOOKS: u32 = 20;
const FOLLOW_AFTER: Duration = Duration::from_millis(100);
/// Other replicas leave a round to the group's writer for this long. It is far less than counts as an outage.
const WRITERS_HEAD_START: Duration = Duration::from_millis(200);

pub(super) struct Writer {
    dispatch: Dispatch,
    group: GroupId,
    /// The group as of the last commit seen here. Good while that is the newest.
    known: Option<Known>,
    /// When it last had to catch up.
    news_at: Instant,
    load_took: Duration,
    /// Before this, it does not catch up merely for those who wait for a job.
    follow_from: Instant,
    /// The one that was last heard of from the database.
    hinted_revision: i64,
    round_at: Instant,
    gathered: Gathering,
    parking: Parking,
    launches: Launches,
    data_checks: DataChecks,
    objects: ObjectWork,
    milestones: Announcer,
    /// That of `known`.
    head: watch::Sender<Head>,
    /// Syncs were left in the queue when the last batch was taken.
    is_behind: bool,
    is_failing: bool,
    is_over: bool,
}

impl Writer {
    pub fn new(dispatch: Dispatch, group: GroupId, milestones: Announcer, head: watch::Sender<Head>) -> Self {
        Self {
            launches: Launches::new(dispatch.clone(), dispatch.0.launchers.clone(), dispatch.0.server.host),
            data_checks: DataChecks::new(dispatch.clone()),
            objects: ObjectWork::new(dispatch.clone()),
            dispatch,
            group,
            head,
            known: None,
            news_at: Instant::now(),
            load_took: Duration::ZERO,
            follow_from: Instant::now(),
            hinted_revision: 0,
            round_at: Instant::now(),
            gathered: Gathering::default(),
            parking: Parking::default(),
            milestones,
            is_behind: false,
            is_failing: false,
            is_over: false,
        }
    }

    pub async fn run(mut self, mut inbox: Inbox) {
        let (closing, stopped) =
            (self.dispatch.0.closing.clone(), self.dispatch.0.background.stopped.clone());
        while !(self.is_over && inbox.is_empty() && self.gathered.is_empty()) {
            let wake_at = [self.parking.next_due(), self.gathered.due_at()]
                .into_iter()
                .flatten()
                .fold(self.round_at, Instant::min);
            tokio::select! {
                biased;
                () = stopped.cancelled() => return,
                arrived = inbox.next_batch() => self.gather(arrived),
                () = sleep_until(wake_at) => {}
                () = closing.cancelled(), if !self.parking.is_empty() => {}
            }
            if self.gathered.due_at().unwrap_or(self.round_at).min(self.round_at) <= Instant::now() {
                let mut batch = self.gathered.take();
                self.is_behind = inbox.syncs() > 0;
                batch.retain_mut(Request::trim_if_abandoned);
                self.commit(batch).await;
            }
            if let Some(Known { ledger, .. }) = &self.known {
                let soon_back = self.parking.answer(ledger, closing.is_cancelled());
                if soon_back > 0 {
                    self.gathered.expect(soon_back + inbox.syncs(), Instant::now());
                }
            }
        }
    }

    fn gather(&mut self, mut arrived: Vec<Request>) {
        for request in &arrived {
            if let Request::Hint { revision, .. } = request {
                self.hinted_revision = *revision;
            }
        }
        arrived.retain_mut(|request| request.trim_if_abandoned() && self.needs_transaction(request));
        if self.is_known_before(self.hinted_revision) && self.milestones.has_listeners() {
            self.round_at = self.round_at.min(self.follow_from);
        }
        let current = self.known.as_ref().filter(|known| known.revision.number >= self.hinted_revision);
        self.gathered.add(arrived, current.map(|known| &known.ledger), Instant::now());
    }

    fn needs_transaction(&self, request: &Request) -> bool {
        let Request::Hint { revision, is_from_poll } = *request else { return true };
        // Catching up costs as much as writing did, so it is only done at once when an executor here waits.
        self.is_known_before(revision)
            && (is_from_poll || !self.parking.is_empty() || !self.gathered.is_empty())
    }

    fn is_known_before(&self, revision: i64) -> bool {
        self.known.as_ref().is_some_and(|known| known.revision.number < revision)
    }

    /// A batch that is refused is split, so that one bad request fails alone.
    async fn commit(&mut self, batch: Vec<Request>) {
        let (mut batches, mut may_repeat) = (vec![batch], true);
        while let Some(mut batch) = batches.pop() {
            let outcome = AssertUnwindSafe(self.transact(&mut batch)).catch_unwind().await;
            match outcome.unwrap_or_else(|_| Err(Error::bug("a transaction panicked"))) {
                Ok(()) => self.conclude(batch),
                // Another group took a key first. Applied again, the request sees that and says so itself.
                Err(error) if error.0.code == "concurrent_change" && std::mem::take(&mut may_repeat) => {
                    batches.push(batch)
                }
                Err(error) if batch.len() > 1 && error.0.status != 503 => {
                    batches.push(batch.split_off(batch.len() / 2));
                    batches.push(batch);
                }
                // It fails alone. A transaction follows at once, so that parked syncs have a ledger to be answered from.
                Err(error) if error.0.status != 503 && !batch.is_empty() && !self.is_over => {
                    self.round_at = Instant::now();
                    batch.into_iter().for_each(|request| request.fail(error.clone()));
                }
                Err(error) => {
                    if error.0.status == 503 && !std::mem::replace(&mut self.is_failing, true) {
                        tracing::warn!(group_id = %self.group, "the database is unavailable; retrying");
                    }
                    self.round_at = Instant::now() + RETRY_PAUSE;
                    self.parking.fail_all(&Error::unavailable("The group could not be read."));
                    batch.into_iter().for_each(|request| request.fail(error.clone()));
                }
            }
        }
    }

    fn conclude(&mut self, batch: Vec<Request>) {
        if std::mem::take(&mut self.is_failing) {
            tracing::info!(group_id = %self.group, "the database is back");
        }
        for request in batch {
            match request {
                Request::Write { write, .. } => write.conclude(Ok(())),
                Request::Sync(sync) => self.parking.park(*sync, self.gathered.patience()),
                Request::Hint { .. } => {}
            }
        }
    }

    /// The five steps of docs/architecture.md. Whatever goes wrong leaves `known` empty, and the next one loads afresh.
    async fn transact(&mut self, batch: &mut [Request]) -> Result<()> {
        let (store, is_shared) = (self.dispatch.0.store.clone(), self.dispatch.is_shared());
        let is_idle =
            self.parking.is_empty() && batch.iter().all(|request| matches!(request, Request::Hint { .. }));
        if is_shared && is_idle && self.only_follow().await? {
            return Ok(());
        }
        loop {
            let (began_at, before) = (Instant::now(), self.known.as_ref().map(|known| known.revision));
            let skips_lock = self.may_skip_lock(batch, is_shared);
            let mut transaction = self.begin(skips_lock, is_shared).await?;
            if before.is_none() {
                self.load_took = began_at.elapsed().min(ALONE_AFTER);
            }
            let is_news = before != Some(transaction.follows);
            for request in batch.iter_mut() {
                request.apply(&mut transaction).await?;
            }
            let changes = self.decide(&mut transaction.ledger, batch);
            let Some(known) = transaction.save(&store, changes.as_ref(), is_shared).await? else {
                self.dispatch.metrics().note_conflict();
                continue;
            };
            if is_news {
                self.act_on_news(&known.ledger);
            }
            if let Some(changes) = &changes {
                self.gathered.note_transaction(began_at.elapsed());
                self.act_on(&known, changes, began_at);
            }
            self.keep(known);
            return Ok(());
        }
    }

    /// While nobody here needs anything of a group that another replica writes, it is only kept up with.
    async fn only_follow(&mut self) -> Result<bool> {
        let host = self.dispatch.0.server.host;
        let Some(known) = self.known.take_if(|known| !is_writer(host, &known.ledger)) else {
            return Ok(false);
        };
        let (before, began_at) = (known.revision, Instant::now());
        let Some(known) = known.catch_up(&self.dispatch.0.store, self.dispatch.0.server).await? else {
            return Ok(false);
        };
        self.follow_from = Instant::now() + (began_at.elapsed() * FOLLOW_AFTER_LOOKS).min(FOLLOW_AFTER);
        if known.revision != before {
            self.act_on_news(&known.ledger);
        }
        self.keep(known);
        Ok(self.round_at > Instant::now())
    }

    /// Whether a transaction without the lock is likely to stand.
    fn may_skip_lock(&self, batch: &[Request], is_shared: bool) -> bool {
        let Some(Known { ledger, revision, clock }) = &self.known else { return false };
        let is_quiet = self.news_at.elapsed() > ALONE_AFTER.max(self.load_took * ALONE_AFTER_LOADS);
        let is_alone = !is_shared || (is_writer(self.dispatch.0.server.host, ledger) && is_quiet);
        let is_likely_current = is_alone && revision.number >= self.hinted_revision && clock.is_fresh();
        is_likely_current
            && self.dispatch.0.store.can_commit_without_lock()
            && !batch.iter().any(|request| request.needs_history(ledger))
    }

    async fn begin(&mut self, skips_lock: bool, is_shared: bool) -> Result<Transaction> {
        let (store, server) = (&self.dispatch.0.store, self.dispatch.0.server);
        match self.known.take() {
            Some(known) if skips_lock => Ok(Transaction::without_lock(known)),
            known => {
                Transaction::with_lock(store, server, self.group, known, is_shared).await?.ok_or_else(|| {
                    self.is_over = true;
                    Problem::new(410, "executor_gone", "Its group no longer exists.").into()
                })
            }
        }
    }

    /// Gives tasks to the syncs that wait, and runs a round if one is due.
    fn decide(&self, ledger: &mut Ledger, batch: &[Request]) -> Option<Changes> {
        if self.is_behind {
            ledger.note_backlog_of_syncs();
        }
        ledger.note_no_requests(self.dispatch.traffic().silence_anywhere());
        ledger.finish(self.parking.listening().chain(batch.iter().filter_map(Request::listening)))
    }

    /// After changes that were not made here, and so are not known one by one.
    fn act_on_news(&mut self, ledger: &Ledger) {
        self.news_at = Instant::now();
        self.parking.touch_all();
        self.parking.forget_those_not_in(ledger);
        self.launches.catch_up(ledger);
        self.objects.catch_up(ledger);
        self.milestones.announce(|_| Some(Milestone::Unknown));
    }

    fn act_on(&mut self, Known { ledger, revision, .. }: &Known, changes: &Changes, began_at: Instant) {
        let (shared, name) = (self.dispatch.0.clone(), &ledger.group().name);
        self.parking.touch(changes);
        self.milestones.announce(|topic| Milestone::reached_by(changes, topic));
        // An executor does not change its state without one.
        if !changes.events.is_empty() {
            self.launches.catch_up(ledger);
        }
        if ledger.group().last_round_at == Some(ledger.now()) {
            shared.metrics.note_round(name, began_at.elapsed());
            self.data_checks.catch_up(ledger);
            self.objects.catch_up(ledger);
        }
        shared.metrics.note_usage(name, &changes.usage);
        shared.traces.note_changes(changes, ledger.now());
        if changes.needs_round {
            if self.dispatch.is_shared() {
                shared.outbox.post(self.group, revision.number);
            }
            shared.metrics.note_changes(name, changes, ledger.now());
            log_events(name, changes);
        }
    }

    fn keep(&mut self, known: Known) {
        let (group, server) = (known.ledger.group(), self.dispatch.0.server);
        let is_follower = self.dispatch.is_shared() && !is_writer(server.host, &known.ledger);
        let head_start = if is_follower {
            WRITERS_HEAD_START.min(server.heartbeat_interval().to_std() / 4)
        } else {
            Duration::ZERO
        };
        self.round_at = known.clock.instant_of(group.next_round_at) + head_start;
        self.is_over = known.ledger.is_over();
        self.head.send_replace(Head {
            revision: known.revision.number,
            writer: group.writer.map(|(host, _)| host),
            has_backlog: group.backlog > 0,
        });
        self.known = Some(known);
    }
}

fn is_writer(host: HostId, ledger: &Ledger) -> bool {
    ledger.group().writer.is_some_and(|(writer, _)| writer == host)
}

fn log_events(group: &str, changes: &Changes) {
    for event in &changes.events {
        let (executor, job) =
            (event.executor.map(tracing::field::display), event.job.map(tracing::field::display));
        // Messages quote names and errors from users, which must not be able to forge a log line.
        let message = event.message.replace(char::is_control, " ");
        tracing::info!(group, kind = event.kind, actor = event.actor, executor, job, "{message}");
    }
}
