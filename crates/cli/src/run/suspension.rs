//! Ctrl-Z. A job cannot be paused, so it is cancelled with ample grace, and retried when the run is continued.
//!
//! Running items finish and results are kept meanwhile. A run that is never continued leaves a job that
//! `--resume` takes up.

use std::{
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use signal_hook::consts::{SIGCONT, SIGTSTP};
use slackwater_client::Client;
use slackwater_model::{Duration, Job, JobId, JobState};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::timeout,
};

use super::{output::Output, progress::Progress};
use crate::session::through_outage;

const GRACE: Duration = Duration::from_mins(365 * 24 * 60);
/// The shell gives no prompt until the run has stopped.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

pub(super) struct Suspension {
    stops: Signal,
    is_continued: Arc<AtomicBool>,
}

impl Suspension {
    pub fn new() -> io::Result<Self> {
        let is_continued = Arc::<AtomicBool>::default();
        signal_hook::flag::register(SIGCONT, is_continued.clone())?;
        Ok(Self { stops: signal(SignalKind::from_raw(SIGTSTP))?, is_continued })
    }

    /// [`Output::write_all`], through any number of stops.
    pub async fn write_all(
        &mut self,
        output: &mut Output<'_>,
        client: &Client,
        id: JobId,
        progress: &Progress,
    ) -> anyhow::Result<Job> {
        loop {
            let (mut writing, mut has_stopped) = (pin!(output.write_all()), false);
            let job = loop {
                tokio::select! {
                    biased;
                    _ = self.stops.recv() => {}
                    job = &mut writing => break job?,
                }
                self.stop(client, id, progress).await?;
                has_stopped = true;
            };
            // It may have been asked for before the retry.
            if !(has_stopped && job.state == JobState::Cancelled) {
                return Ok(job);
            }
        }
    }

    async fn stop(&self, client: &Client, id: JobId, progress: &Progress) -> anyhow::Result<()> {
        self.is_continued.store(false, Ordering::Relaxed);
        let had_ended = match timeout(PATIENCE, client.api().cancel_job(id).grace(GRACE)).await {
            Ok(Ok(_)) => false,
            Ok(Err(error)) if error.code() == Some("job_ended") => true,
            _ => {
                progress.note("the server could not be told, so items may go on starting");
                false
            }
        };
        // A script around the run stops at once, so its `fg` may have come already.
        if !self.is_continued.load(Ordering::Relaxed) {
            signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
        }
        if had_ended {
            return Ok(());
        }
        // A job whose last items have finished meanwhile has ended as it would have.
        let carry_on = async || {
            let job = client.job(id).await?;
            if job.finished_at.is_some() && job.state != JobState::Cancelled {
                return Ok(());
            }
            match client.retry(id).await {
                Err(error) if error.code() != Some("nothing_to_retry") => Err(error.into()),
                _ => Ok(()),
            }
        };
        through_outage(carry_on, |message| progress.note_outage(&message)).await
    }
}
