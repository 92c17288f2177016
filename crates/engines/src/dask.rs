//! What a Dask scheduler wants, and one of its workers. A safe drain needs Python, which `dask/preload.py` has.

use std::{os::fd::OwnedFd, time::Duration};

use anyhow::{Context, bail};
use async_trait::async_trait;
use nix::unistd::Pid;
use serde::Deserialize;
use slackwater_model::EngineSpec;
use slackwater_records::Observation;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::UnixStream,
    process::Command,
    time::timeout,
};

use crate::{Progress, Seat, Sight, Worker, pages::Pages};

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn observe(pages: &Pages) -> anyhow::Result<Observation> {
    #[derive(Deserialize)]
    struct Counts {
        tasks: u32,
        waiting: u32,
        released: u32,
        erred: u32,
        memory: u32,
        processing: u32,
        unrunnable: u32,
    }
    let counts: Counts = pages.json("/json/counts.json").await?;
    // Queued tasks have no count of their own. `memory` counts each copy, so this may be too few.
    let others = [counts.waiting, counts.released, counts.erred, counts.memory];
    let ready = others.into_iter().fold(counts.tasks, u32::saturating_sub);
    Ok(Observation {
        slots: ready.max(counts.processing.saturating_add(counts.unrunnable)),
        ..Observation::default()
    })
}

pub async fn prepare(
    pages: &Pages,
    engine: &EngineSpec,
    seat: &Seat,
) -> anyhow::Result<(Command, Box<dyn Worker>)> {
    // `/json/identity.json` has it too, but fails while a worker's metrics have a key that is no string.
    let page = pages.text("/info/main/workers.html").await?;
    let address = page.split_once("> Scheduler ").and_then(|(_, rest)| rest.split_whitespace().next());
    let address = address.context("its page of workers does not have the scheduler's address")?;
    let preload = seat.folder.join("slackwater_preload.py");
    std::fs::write(&preload, include_str!("dask/preload.py"))?;
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;

    let mut command = crate::command(engine, "dask");
    command
        .args(["worker", "--host", &seat.host, "--no-dashboard", "--dashboard-address"])
        .arg(std::net::SocketAddr::new(seat.ip, 0).to_string())
        .arg("--local-directory")
        .arg(&seat.folder)
        .args(engine.args.iter().flatten())
        .args(["--name", &seat.executor.to_string(), "--nthreads", &seat.slots.to_string()])
        .args(["--nworkers", "1", "--no-nanny", "--preload"])
        .arg(preload)
        .args(["--", address])
        .stdin(OwnedFd::from(theirs));
    let channel = BufReader::new(UnixStream::from_std(ours)?).lines();
    Ok((command, Box::new(DaskWorker { channel, asked: 0, is_stuck: false })))
}

struct DaskWorker {
    /// Its standard input. A question is a number and a word, and the answer is JSON with that number.
    channel: Lines<BufReader<UnixStream>>,
    asked: u64,
    /// Dask has paused it for its memory, and that is not going to end.
    is_stuck: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    number: u64,
    error: Option<String>,
    is_known: bool,
    is_stuck: bool,
    busy_slots: u32,
    kept_because: Option<String>,
    needs_peer: bool,
    not_yet: Option<String>,
}

impl DaskWorker {
    async fn ask(&mut self, word: &str) -> anyhow::Result<Answer> {
        self.asked += 1;
        let exchange = async {
            self.channel.get_mut().write_all(format!("{} {word}\n", self.asked).as_bytes()).await?;
            loop {
                let line = self.channel.next_line().await?.context("the worker has hung up")?;
                match serde_json::from_str(&line)? {
                    // It came after its time.
                    Answer { number, .. } if number != self.asked => {}
                    Answer { error: Some(error), .. } => bail!(error),
                    answer => return Ok(answer),
                }
            }
        };
        timeout(PATIENCE, exchange).await.ok().context("the worker or its scheduler does not answer")?
    }
}

#[async_trait]
impl Worker for DaskWorker {
    async fn look(&mut self) -> anyhow::Result<Option<Sight>> {
        let Answer { is_known, is_stuck, busy_slots, kept_because, needs_peer, .. } =
            self.ask("look").await?;
        if is_stuck && !std::mem::replace(&mut self.is_stuck, true) {
            tracing::warn!(
                "the worker is leaving, since it stays paused for its memory with nothing running"
            );
        }
        Ok(is_known.then_some(Sight { busy_slots, kept_because, needs_peer, datasets: Vec::new() }))
    }

    async fn drain(&mut self, _: Pid, _: &Sight, _: bool) -> anyhow::Result<Progress> {
        Ok(self.ask("drain").await?.not_yet.map_or(Progress::Done, Progress::NotYet))
    }

    async fn resume(&mut self) -> anyhow::Result<()> {
        self.ask("resume").await.map(drop)
    }

    fn is_drain_final(&self) -> bool {
        self.is_stuck
    }
}
