//! A group's writer: batches requests into transactions, and runs the group's rounds.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use slackwater_model::{
    DatasetState, Problem,
    records::{Changes, GroupId},
};
use slackwater_planner::Ledger;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{Dispatch, RETRY_PAUSE, parking::Parking, request::Request};
use crate::{
    error::{Error, Result},
    keeper::Launches,
};

/// Bounds a transaction, and so how long the group's lock is held.
const BATCH_LENGTH: usize = 500;

pub(super) struct Writer {
    dispatch: Dispatch,
    group: GroupId,
    /// The group as of the last commit seen here, with its revision. Good while that is the newest.
    known: Option<(Ledger, i64)>,
    round_at: Instant,
    parking: Parking,
    launches: Launches,
    milestones: watch::Sender<()>,
    is_failing: bool,
    is_over: bool,
}

impl Writer {
    pub fn new(dispatch: Dispatch, group: GroupId, milestones: watch::Sender<()>) -> Self {
        Self {
            launches: Launches::new(dispatch.clone(), dispatch.0.launchers.clone(), dispatch.0.server.host),
            dispatch,
            group,
            known: None,
            round_at: Instant::now(),
            parking: Parking::default(),
            milestones,
            is_failing: false,
            is_over: false,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Request>) {
        let (closing, stopped) = (self.dispatch.0.closing.clone(), self.dispatch.0.stopped.clone());
        while !(self.is_over && inbox.is_empty()) {
            let mut batch = Vec::new();
            let wake_at = self.parking.next_due().map_or(self.round_at, |due| due.min(self.round_at));
            tokio::select! {
                biased;
                () = stopped.cancelled() => return,
                _ = inbox.recv_many(&mut batch, BATCH_LENGTH) => {}
                () = sleep_until(wake_at) => {}
                () = closing.cancelled(), if !self.parking.is_empty() => {}
            }
            batch.retain(|request| self.needs_transaction(request));
            let may_have_orders = !batch.is_empty() || self.round_at <= Instant::now();
            if may_have_orders {
                self.commit(batch).await;
            }
            if let Some((ledger, _)) = &self.known {
                self.parking.answer(ledger, may_have_orders, closing.is_cancelled());
            }
        }
    }

    fn needs_transaction(&self, request: &Request) -> bool {
        let Request::Hint { revision, is_from_poll } = *request else { return true };
        // Catching up means loading the group, so it is only done at once when someone here waits.
        let is_awaited = !self.parking.is_empty() || self.milestones.receiver_count() > 0;
        self.known.as_ref().is_some_and(|(_, known)| *known < revision) && (is_from_poll || is_awaited)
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
                Request::Sync(sync) => self.parking.park(*sync),
                Request::Hint { .. } => {}
            }
        }
    }

    /// Whatever goes wrong in here leaves `known` empty, and the next transaction loads afresh.
    async fn transact(&mut self, batch: &mut [Request]) -> Result<()> {
        let (shared, known) = (self.dispatch.0.clone(), self.known.take());
        let Some(mut locked) = shared.store.lock_group(self.group).await? else {
            self.is_over = true;
            return Err(Problem::new(410, "executor_gone", "Its group no longer exists.").into());
        };
        let locked_at = Instant::now();
        let known = known.filter(|(_, revision)| *revision == locked.revision);
        let is_reloaded = known.is_none();
        let mut ledger = match known {
            Some((ledger, _)) => ledger,
            None => Ledger::load(locked.load().await?, shared.server),
        };

        ledger.begin(locked.now, rand::random());
        for request in batch.iter_mut() {
            request.apply(&mut ledger, &mut locked).await?;
        }
        let mut listening = self.parking.listening();
        listening.extend(batch.iter().filter_map(|request| match request {
            Request::Sync(sync) if matches!(sync.receipt, Some(Ok(_))) && !sync.reply.is_closed() => {
                Some((sync.executor, &sync.request))
            }
            _ => None,
        }));
        let changes = ledger.finish(&listening);

        let mut revision = locked.revision;
        match &changes {
            Some(changes) => revision = locked.commit(ledger.group(), changes).await?,
            None => locked.release().await?,
        }

        if is_reloaded || changes.as_ref().is_some_and(reaches_a_milestone) {
            self.milestones.send_replace(());
        }
        if is_reloaded || ledger.is_stirred() {
            self.launches.catch_up(&ledger);
        }
        if let Some(changes) = changes.filter(|_| ledger.is_stirred()) {
            shared.outbox.post(self.group, revision);
            self.note(&ledger, &changes);
        }
        // The extra millisecond makes up for rounding, so that the round is really due on waking.
        self.round_at =
            locked_at + ledger.group().next_round_at.since(ledger.now()).to_std() + Duration::from_millis(1);
        self.is_over = ledger.is_over();
        self.known = Some((ledger, revision));
        Ok(())
    }

    fn note(&mut self, ledger: &Ledger, changes: &Changes) {
        for gone in changes.executors.iter().filter(|executor| executor.gone_at.is_some()) {
            self.parking.forget(gone.id);
        }
        for event in &changes.events {
            let (executor, job) =
                (event.executor.map(tracing::field::display), event.job.map(tracing::field::display));
            // Messages quote names and errors from users, which must not be able to forge a log line.
            let message = event.message.replace(char::is_control, " ");
            tracing::info!(
                group = ledger.group().name,
                kind = event.kind,
                actor = event.actor,
                executor,
                job,
                "{message}"
            );
        }
    }
}

fn reaches_a_milestone(changes: &Changes) -> bool {
    changes.jobs.iter().any(|job| job.finished_at.is_some())
        || changes.datasets.iter().any(|dataset| dataset.state == DatasetState::Released)
        || changes.copies.values().any(Option::is_none)
}
