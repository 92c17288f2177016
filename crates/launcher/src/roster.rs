//! Following executors where the only way is to ask for a list.
//!
//! One list serves all of them. It is asked for at an interval while there are any, and hardly ever while there are
//! none. A list that cannot be had proves nothing.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use slackwater_model::ExecutorId;
use tokio::{
    sync::{Notify, mpsc::UnboundedSender, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, News, Report};

/// After a launch, so that one which fails at once or has to wait says so soon.
const FIRST_LOOK_AFTER: Duration = Duration::from_secs(5);
/// A wait for a turn that is not worth reporting.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// With no executor, strays are looked for once in so many intervals.
const INTERVALS_AT_REST: u32 = 10;
/// So many lists in a row may lack an executor that none has had yet.
const MISSES_AT_FIRST: u32 = 2;

#[async_trait]
pub(crate) trait Source: Send + Sync {
    /// Every executor of which something is left.
    async fn look(&self) -> Result<HashMap<ExecutorId, News>, Error>;

    /// How one that is not listed has ended, unless that is for another server to say.
    fn ending(&self, executor: ExecutorId, was_listed: bool) -> Option<String>;
}

pub(crate) struct Roster {
    shared: Arc<Shared>,
    /// Nothing is asked until a launcher is used.
    looking: OnceLock<AbortOnDropHandle<()>>,
}

struct Shared {
    source: Arc<dyn Source>,
    every: Duration,
    reports: UnboundedSender<Report>,
    entries: Mutex<HashMap<ExecutorId, Entry>>,
    last_look: watch::Sender<Option<(Instant, Result<(), Error>)>>,
    wanted: Notify,
}

struct Entry {
    /// A list that was asked for before this says nothing of it.
    since: Instant,
    was_listed: bool,
    misses: u32,
    reported: Option<News>,
}

impl Entry {
    fn new() -> Self {
        Self { since: Instant::now(), was_listed: false, misses: 0, reported: None }
    }
}

impl Roster {
    /// The `known` are those that an earlier server has launched.
    pub fn new(
        source: Arc<dyn Source>,
        every: Duration,
        reports: UnboundedSender<Report>,
        known: Vec<ExecutorId>,
    ) -> Self {
        let entries = Mutex::new(known.into_iter().map(|executor| (executor, Entry::new())).collect());
        let shared = Shared {
            source,
            every,
            reports,
            entries,
            last_look: watch::Sender::new(None),
            wanted: Notify::new(),
        };
        Self { shared: Arc::new(shared), looking: OnceLock::new() }
    }

    fn start(&self) {
        self.looking.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(self.shared.clone().keep_looking())));
    }

    /// It has been launched, and so must be listed soon. The `news` hold until then.
    pub fn expect(&self, executor: ExecutorId, news: Option<News>) {
        let mut entries = self.shared.entries();
        let entry = entries.entry(executor).or_insert_with(Entry::new);
        if let Some(news) = news.filter(|_| entry.reported.is_none()) {
            self.shared.report(executor, entry, news);
        }
        self.start();
        self.shared.wanted.notify_one();
    }

    /// Launches take turns, and a long wait for one is no part of an executor's boot.
    pub async fn wait_for_turn<T>(&self, executor: ExecutorId, turn: impl Future<Output = T>) -> T {
        let mut turn = pin!(turn);
        if let Ok(turn) = timeout(SHORT_WAIT, &mut turn).await {
            return turn;
        }
        self.tell(executor, News::Pending("waits for earlier launches to finish".to_owned()));
        turn.await
    }

    /// Something that no list has said. The next list that has it says how things are.
    pub fn tell(&self, executor: ExecutorId, news: News) {
        let mut entries = self.shared.entries();
        self.shared.report(executor, entries.get_mut(&executor).unwrap_or(&mut Entry::new()), news);
    }

    pub fn forget(&self, executor: ExecutorId) {
        self.shared.entries().remove(&executor);
    }

    pub fn knows(&self, executor: ExecutorId) -> bool {
        self.shared.entries().contains_key(&executor)
    }

    pub fn is_empty(&self) -> bool {
        self.shared.entries().is_empty()
    }

    /// As of the last list, so calling this often costs nothing.
    pub async fn executors(&self) -> Result<Vec<ExecutorId>, Error> {
        self.start();
        let mut looks = self.shared.last_look.subscribe();
        let last = looks.wait_for(Option::is_some).await.ok().and_then(|last| last.clone());
        let Some((at, outcome)) = last else { return Ok(Vec::new()) };
        if at.elapsed() > self.shared.every * if outcome.is_ok() { INTERVALS_AT_REST } else { 1 }
            && self.is_empty()
        {
            self.shared.wanted.notify_one();
        }
        outcome.map(|()| self.shared.entries().keys().copied().collect())
    }
}

impl Shared {
    fn entries(&self) -> MutexGuard<'_, HashMap<ExecutorId, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn keep_looking(self: Arc<Self>) {
        loop {
            let asked_at = Instant::now();
            let outcome = self.source.look().await;
            let outcome =
                outcome.map(|listed| self.compare(listed, asked_at)).inspect_err(|error| self.doubt(error));
            self.last_look.send_replace(Some((Instant::now(), outcome)));
            let has_executors = !self.entries().is_empty();
            tokio::select! {
                () = sleep(self.every), if has_executors => {}
                () = self.wanted.notified() => sleep(self.every.min(FIRST_LOOK_AFTER)).await,
            }
        }
    }

    fn compare(&self, mut listed: HashMap<ExecutorId, News>, asked_at: Instant) {
        let mut entries = self.entries();
        for executor in listed.keys() {
            entries.entry(*executor).or_insert_with(Entry::new).was_listed = true;
        }
        entries.retain(|executor, entry| {
            if let Some(news) = listed.remove(executor) {
                self.report(*executor, entry, news);
                return true;
            }
            entry.misses += u32::from(entry.since <= asked_at);
            let has_ended = matches!(entry.reported, Some(News::Ended(_) | News::OutOfMemory(_)));
            if has_ended || entry.misses <= if entry.was_listed { 0 } else { MISSES_AT_FIRST } {
                return true;
            }
            let ending = self.source.ending(*executor, entry.was_listed);
            // It stays until it is stopped, which clears away what it has left.
            ending.map(|how| self.report(*executor, entry, News::Ended(how))).is_some()
        });
        entries.values_mut().filter(|entry| entry.was_listed).for_each(|entry| entry.misses = 0);
    }

    /// Those that wait say that nobody knows for how long.
    fn doubt(&self, error: &Error) {
        for (executor, entry) in self.entries().iter_mut() {
            if matches!(entry.reported, Some(News::Pending(_))) {
                self.report(
                    *executor,
                    entry,
                    News::Pending(format!("was waiting to start when last heard of, but {error}")),
                );
            }
        }
    }

    fn report(&self, executor: ExecutorId, entry: &mut Entry, news: News) {
        if entry.reported.replace(news.clone()).as_ref() != Some(&news) {
            // With nobody listening the server is shutting down, and the next one finds out by itself.
            let _ = self.reports.send(Report { executor, news });
        }
    }
}
