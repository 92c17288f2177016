//! `slackwater run`: a job of one stage, followed from its submission to its last byte.
//!
//! A run that is killed can be taken up again, since what it knows is in its job and its spool.

pub(crate) mod command;
mod ending;
pub(crate) mod environment;
mod failures;
mod feed;
mod interrupts;
mod nesting;
mod options;
mod output;
mod progress;
mod result_files;
mod resume;
mod sink;
pub(crate) mod spool;
mod start;
mod suspension;
mod transfer;

use std::{cell::Cell, future::pending, time::Duration};

use ending::Ending;
use interrupts::Interrupts;
pub use options::{EXAMPLES, Options};
use output::Output;
use progress::Progress;
use spool::Spool;
use suspension::Suspension;
use tokio::time::timeout;

use crate::{
    failure::{Exit, explain, is_closed_pipe, note},
    session::Session,
};

/// The Ctrl-C that ends the reader of our pipe reaches us at the same time, but is noticed later.
const SIGNAL_LAG: Duration = Duration::from_millis(100);

impl Options {
    pub async fn run(mut self, session: &Session) -> anyhow::Result<()> {
        let (client, is_server_local) = (&session.client, session.is_server_local);
        if session.is_json && self.output.is_some() {
            return Err(
                Exit::Invalid.with("--json writes every result to standard output, so leave out --output")
            );
        }
        let ((job, feed), spool, mut interrupts, mut suspension) = match &self.resume {
            Some(job) => {
                let job = job.only(client).await?;
                let spool = Spool::of(job, is_server_local);
                (
                    resume::resume(client, &self, job, &spool).await?,
                    spool,
                    Interrupts::new()?,
                    Suspension::new()?,
                )
            }
            None => {
                let Some(beginning) = start::prepare(client, &self, is_server_local).await? else {
                    let what = if self.skip_existing { "items without a result" } else { "items" };
                    note(format!("there are no {what}, so nothing was run"));
                    return Ok(());
                };
                // From here on Ctrl-C waits for the job's id, so that it never leaves a job that nobody knows of.
                let (interrupts, mut meanwhile) = (Interrupts::new()?, Interrupts::new()?);
                let suspension = Suspension::new()?;
                let second_interrupt = async {
                    meanwhile.next().await;
                    meanwhile.next().await;
                };
                let (job, feed) = tokio::select! {
                    started = start::submit(client, beginning) => started?,
                    () = second_interrupt => interrupts.die("interrupted; `slackwater job list` shows whether the job was submitted"),
                };
                let spool = Spool::of(job.id, is_server_local);
                ((job, feed), spool, interrupts, suspension)
            }
        };
        let is_own = start::is_a_run(&job);
        self.keep |= !is_own;
        let (id, progress, written_count) = (job.id, Progress::new(&job), Cell::new(0));
        let mut output = Output::new(session, &self, &job, spool, progress.clone(), &written_count)?;
        let mut list_fault = None;
        let feeding = async {
            if let Some(feed) = feed
                && let Err(fault) = feed.send_all(client, &job, &written_count, &progress).await
            {
                list_fault = Some(fault);
                feed::cancel_once_idle(client, id).await;
            }
            pending().await
        };
        let written = tokio::select! {
            biased;
            () = interrupts.next() => None,
            written = suspension.write_all(&mut output, client, id, &progress) => Some(written),
            () = feeding => None,
            () = nesting::deadlock(client, &job) => return Ending { client, options: &self, job: id, is_own, failed: &[] }.give_way().await,
            never = progress.follow(client, job.clone()) => match never {},
        };
        progress.finish();
        let ending = Ending { client, options: &self, job: id, is_own, failed: &output.failed };
        match written {
            Some(Ok(job)) => ending.conclude(&job, list_fault).await,
            Some(Err(error)) if !is_closed_pipe(&error) => {
                let (exit, why) = explain(&error);
                Err(exit.with(format!(
                    "{why}\nThe output is not whole. To carry on: {}",
                    self.to_resume(id, false)
                )))
            }
            Some(Err(_)) if timeout(SIGNAL_LAG, interrupts.next()).await.is_err() => ending.abandon().await,
            _ => {
                let outcome = ending.interrupt(&mut interrupts).await;
                interrupts.die(&outcome)
            }
        }
    }
}
