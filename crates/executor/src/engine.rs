//! Supervises the one worker of an executor whose group has an engine.

mod process;

use std::time::Duration;

use anyhow::{Context, bail};
use slackwater_engines::{Progress, Seat, Sight, Worker, pause_after};
use slackwater_model::{DatasetId, EngineSpec, OwnWork, PartitionCopy};
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use self::process::Process;
use crate::news::News;

/// A worker that the engine answers about but does not know for this long is of no use to it.
const JOIN_WITHIN: Duration = Duration::from_secs(180);
const DRAIN_STEP: Duration = Duration::from_millis(100);
/// A worker that has been removed from its engine may exit before it has said so.
const EXIT_WITHIN: Duration = Duration::from_millis(500);

/// What the sync loop has of it. Dropping this kills the worker.
pub(crate) struct Engine {
    pub report: Report,
    wish: watch::Sender<Wish>,
    task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Report {
    pub work: OwnWork,
    pub datasets: Vec<DatasetId>,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Wish {
    pub is_draining: bool,
    pub is_urgent: bool,
    pub releases: Vec<DatasetId>,
}

impl Engine {
    pub fn start(spec: EngineSpec, seat: Seat, news: UnboundedSender<News>) -> Self {
        let (wish, wishes) = watch::channel(Wish::default());
        let mut report = Report::default();
        report.work.kept_because = Some("its worker is starting".to_owned());
        let mut supervisor = Supervisor {
            spec,
            wishes,
            news,
            report: report.clone(),
            known_at: Instant::now(),
            has_joined: false,
        };
        let task = tokio::spawn(async move {
            if let Err(error) = supervisor.run(&seat).await {
                // Nobody listens once the executor is stopping.
                let _ = supervisor.news.send(News::WorkerFailed(error));
            }
        });
        Self { report, wish, task: AbortOnDropHandle::new(task) }
    }

    pub fn wish(&self, change: impl FnOnce(&mut Wish)) {
        self.wish.send_if_modified(|wish| {
            let before = wish.clone();
            change(wish);
            *wish != before
        });
    }

    /// Each is one partition to Slackwater, of which every possible holder has a copy.
    pub fn inventory(&self) -> impl Iterator<Item = PartitionCopy> {
        let copy = |id: &DatasetId| PartitionCopy {
            dataset: id.to_string(),
            index: 0,
            total: 1,
            version: None,
            bytes: Some(0),
            sha256: None,
        };
        self.report.datasets.iter().map(copy)
    }

    pub async fn close(self) {
        self.task.abort();
        // An error says that it was aborted.
        let _ = self.task.await;
    }
}

struct Supervisor {
    spec: EngineSpec,
    wishes: watch::Receiver<Wish>,
    news: UnboundedSender<News>,
    report: Report,
    /// When the engine last knew the worker, or could not be asked.
    known_at: Instant,
    has_joined: bool,
}

impl Supervisor {
    async fn run(&mut self, seat: &Seat) -> anyhow::Result<()> {
        let engine = self.spec.kind.title();
        let prepared = slackwater_engines::prepare(&self.spec, seat).await;
        let (command, mut worker) = prepared.with_context(|| format!("cannot start a worker of {engine}"))?;
        let mut process = Process::start(command)?;
        loop {
            let (wish, began_at) = (self.wishes.borrow_and_update().clone(), Instant::now());
            let step = self.step(&mut *worker, &process, &wish).await;
            let mut report = match step {
                Ok(None) => break,
                Ok(Some(report)) => report,
                Err(error) => {
                    if timeout(EXIT_WITHIN, process.until_exit())
                        .await
                        .is_ok_and(|is_clean| is_clean && wish.is_draining)
                    {
                        break;
                    }
                    self.in_doubt(&error)
                }
            };
            (report.work.is_draining, report.work.is_drain_final) =
                (wish.is_draining || report.work.is_draining, worker.is_drain_final());
            self.publish(report);
            if self.known_at.elapsed() > JOIN_WITHIN {
                bail!("{engine} has not known the worker for {} seconds", JOIN_WITHIN.as_secs());
            }
            let pause = if wish.is_draining {
                DRAIN_STEP.max(began_at.elapsed())
            } else {
                pause_after(began_at.elapsed())
            };
            tokio::select! {
                biased;
                _ = process.until_exit() => bail!("the worker of {engine} {}", process.ending().await),
                _ = self.wishes.changed() => {}
                () = sleep(pause) => {}
            }
        }
        process.kill().await;
        let mut gone = Report::default();
        gone.work.is_draining = true;
        self.publish(gone);
        Ok(())
    }

    /// `None` once the worker may be ended.
    async fn step(
        &mut self,
        worker: &mut dyn Worker,
        process: &Process,
        wish: &Wish,
    ) -> anyhow::Result<Option<Report>> {
        if self.report.work.is_draining && !wish.is_draining {
            worker.resume().await?;
        }
        for dataset in wish.releases.iter().filter(|id| self.report.datasets.contains(id)) {
            worker.release(dataset).await?;
        }
        let mut work = OwnWork::default();
        let Some(sight) = worker.look().await? else {
            let why = if self.has_joined {
                "its worker has yet to join the engine again"
            } else {
                "its worker is starting"
            };
            work.kept_because = Some(why.to_owned());
            return Ok(Some(Report { work, datasets: self.report.datasets.clone() }));
        };
        (self.known_at, self.has_joined) = (Instant::now(), true);
        if wish.is_draining || worker.is_drain_final() {
            match worker.drain(process.id(), &sight, wish.is_urgent).await? {
                Progress::Done => return Ok(None),
                Progress::NotYet(why) => work.not_yet = Some(why),
            }
        }
        let Sight { busy_slots, kept_because, needs_peer, datasets } = sight;
        (work.busy_slots, work.kept_because, work.needs_peer) = (busy_slots, kept_because, needs_peer);
        Ok(Some(Report { work, datasets }))
    }

    /// What was last seen stands, and keeps the worker.
    fn in_doubt(&mut self, error: &anyhow::Error) -> Report {
        // Its very first task may be what keeps it from answering.
        self.known_at = Instant::now();
        let doubt =
            if self.has_joined { "nobody can say what it holds" } else { "its worker has yet to answer" };
        let mut report = self.report.clone();
        report.work.kept_because = Some(format!("{doubt}: {error:#}"));
        report
    }

    fn publish(&mut self, report: Report) {
        if report != self.report {
            self.report = report.clone();
            // Nobody listens once the executor is stopping.
            let _ = self.news.send(News::Worker(report));
        }
    }
}
