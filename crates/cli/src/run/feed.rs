//! Giving an open job its items as they come.

use std::{cell::Cell, thread, time::Duration};

use slackwater_client::Client;
use slackwater_model::{Job, JobId, NewItems};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout_at},
};

use super::progress::Progress;
use crate::{
    failure::Exit,
    files::items::{Items, Portion},
    session::through_outage,
};

/// Items that are submitted beyond those whose results are written. It bounds what an endless list can pile up.
const READ_AHEAD: u32 = 100_000;
/// Items that come within this of the first share a request. A list that ends within it needs no open stage.
const GATHER_FOR: Duration = Duration::from_millis(30);
/// Well within a stage's `open_timeout`.
const NEWS_EVERY: Duration = Duration::from_secs(60);
/// The Ctrl-C that ends our producer must be noticed before the end of its list is taken for the true one.
const SIGNAL_LAG: Duration = Duration::from_millis(20);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const IN_TRANSIT: usize = 1000;

pub(super) struct Feed {
    items: mpsc::Receiver<anyhow::Result<String>>,
    /// It came after items that are still to be sent.
    fault: Option<anyhow::Error>,
    /// The index of the next item.
    next: u32,
    pub has_ended: bool,
}

impl Feed {
    /// On a thread of its own, since reading cannot be interrupted.
    pub fn start(open: impl FnOnce() -> anyhow::Result<Items> + Send + 'static) -> std::io::Result<Self> {
        let (sender, items) = mpsc::channel(IN_TRANSIT);
        thread::Builder::new().spawn(move || {
            for item in open().unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))) {
                let is_last = item.is_err();
                if sender.blocking_send(item).is_err() || is_last {
                    return;
                }
            }
        })?;
        Ok(Self { items, fault: None, next: 0, has_ended: false })
    }

    /// The first of `items` has the index `next`.
    pub fn of(next: u32, items: Vec<String>) -> std::io::Result<Self> {
        Ok(Self { next, ..Self::start(move || Ok(Box::new(items.into_iter().map(Ok))))? })
    }

    /// Waits for the first items. Nothing has run yet, so a fault among them is an error at once.
    pub async fn first(&mut self) -> anyhow::Result<Vec<String>> {
        loop {
            let items = self.gather().await;
            self.fault.take().map_or(Ok(()), Err)?;
            if self.has_ended || !items.is_empty() {
                return Ok(items);
            }
        }
    }

    pub async fn rest(mut self) -> anyhow::Result<Vec<String>> {
        let mut all = Vec::new();
        while !self.has_ended {
            all.extend(self.first().await?);
        }
        Ok(all)
    }

    async fn gather(&mut self) -> Vec<String> {
        let (mut portion, mut until) = (Portion::default(), Instant::now() + NEWS_EVERY);
        while !portion.is_full() && self.fault.is_none() && !self.has_ended {
            match timeout_at(until, self.items.recv()).await {
                Ok(Some(Ok(item))) => portion.push(item),
                Ok(Some(Err(fault))) => self.fault = Some(fault),
                Ok(None) => self.has_ended = true,
                Err(_) => break,
            }
            if portion.items.len() == 1 {
                until = Instant::now() + GATHER_FOR;
            }
        }
        self.next += portion.items.len() as u32;
        portion.items
    }

    /// Sends the rest, and closes the stage. The list of a job that is resumed begins with what that has already.
    pub async fn send_all(
        mut self,
        client: &Client,
        job: &Job,
        written: &Cell<u32>,
        progress: &Progress,
    ) -> anyhow::Result<()> {
        let (known, mut sent_at) = (job.stages[0].tasks.total, Instant::now());
        while !self.has_ended {
            let is_far_ahead = |next: u32| next >= known.max(written.get() + READ_AHEAD);
            while is_far_ahead(self.next) && sent_at.elapsed() < NEWS_EVERY {
                sleep(LOOK_EVERY).await;
            }
            let first_index = self.next;
            let items = if is_far_ahead(self.next) { Vec::new() } else { self.gather().await };
            if self.has_ended && self.next < known {
                return Err(Exit::Invalid
                    .with("the run was cut off before the end of its list, and now lacks the rest"));
            } else if self.has_ended {
                sleep(SIGNAL_LAG).await;
            }
            send(client, job.id, &NewItems::new(first_index, items, self.has_ended), progress).await?;
            sent_at = Instant::now();
            self.fault.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

async fn send(client: &Client, job: JobId, items: &NewItems, progress: &Progress) -> anyhow::Result<()> {
    loop {
        let add = async || match client.api().add_items(job, items).await {
            Err(error) if error.code() == Some("job_ended") => Ok(false),
            added => Ok(added.map(|_| true)?),
        };
        if through_outage(add, |message| progress.note_outage(&message)).await? {
            return Ok(());
        }
        // After Ctrl-Z it is about to be taken up again. Otherwise the run is about to end.
        sleep(LOOK_EVERY).await;
    }
}

/// Lets what was sent run to its end. The stage stays open, so that the run can be resumed with a whole list.
pub(super) async fn cancel_once_idle(client: &Client, job: JobId) {
    let is_idle = |job: Job| job.stages[0].tasks.queued + job.stages[0].tasks.running == 0;
    // Whoever writes the output reports an outage, and notices the job's end.
    while !(client.job(job).await.is_ok_and(is_idle) && client.cancel(job).await.is_ok()) {
        sleep(LOOK_EVERY).await;
    }
}
