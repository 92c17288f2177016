//! One TaskManager. Flink does not say what partitions it has, but they are files, in a folder that is its alone.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Context;
use async_trait::async_trait;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::Deserialize;
use slackwater_model::{DatasetId, EngineSpec};
use tokio::process::Command;

use super::{settings, unfinished_jobs};
use crate::{Progress, Seat, Sight, Worker, pages::Pages};

const DATASET_PREFIX: &str = "flink-";
/// A JobManager that has restarted lists a dataset only once its holders have reported it again.
const UNLISTED_FOR: Duration = Duration::from_secs(60);

pub async fn prepare(
    pages: Pages,
    engine: &EngineSpec,
    seat: &Seat,
) -> anyhow::Result<(Command, Box<dyn Worker>)> {
    let settings = settings(&pages).await?;
    let address = settings.get("jobmanager.rpc.address").context("Flink has no jobmanager.rpc.address")?;
    let port = settings.get("jobmanager.rpc.port").map_or("6123", String::as_str);
    let mut command = crate::command(engine, "taskmanager.sh");
    command
        .args([
            "start-foreground",
            &format!("-Djobmanager.rpc.address={address}"),
            &format!("-Djobmanager.rpc.port={port}"),
        ])
        .args([format!("-Dtaskmanager.host={}", seat.host), format!("-Dtaskmanager.bind-host={}", seat.ip)])
        .args(engine.args.iter().flatten())
        // The last value counts, and the drain relies on these.
        .arg(format!("-Dtaskmanager.resource-id={}", seat.executor))
        .arg(format!("-Dtaskmanager.numberOfTaskSlots={}", seat.slots))
        .arg(format!("-Dio.tmp.dirs={}", seat.folder.display()))
        .env("FLINK_LOG_DIR", &seat.folder)
        .env("FLINK_PID_DIR", &seat.folder);
    let files = format!("{}/flink-netty-shuffle-*/*", glob::Pattern::escape(&seat.folder.to_string_lossy()));
    let (id, cache) = (seat.executor.to_string(), Cache::default());
    Ok((command, Box::new(TaskManager { pages, id, files, cache })))
}

struct TaskManager {
    pages: Pages,
    id: String,
    /// A pattern.
    files: String,
    cache: Cache,
}

/// Flink names no holder of a dataset. A file that outlives every batch job that could have written it is of one.
#[derive(Default)]
struct Cache {
    lasting: HashSet<PathBuf>,
    /// Files, and the jobs that they must outlive.
    on_trial: (HashSet<PathBuf>, HashSet<String>),
    /// With when each was last listed.
    datasets: BTreeMap<DatasetId, Instant>,
    released: HashSet<DatasetId>,
}

impl TaskManager {
    fn files(&self) -> anyhow::Result<HashSet<PathBuf>> {
        Ok(glob::glob(&self.files)?.collect::<Result<_, _>>()?)
    }

    /// `None` if Flink does not know it.
    async fn busy_slots(&self) -> anyhow::Result<Option<u32>> {
        #[derive(Deserialize)]
        struct All {
            taskmanagers: Vec<One>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct One {
            id: String,
            slots_number: u32,
            free_slots: u32,
        }
        let All { taskmanagers } = self.pages.json("/taskmanagers").await?;
        let own = taskmanagers.into_iter().find(|one| one.id == self.id);
        Ok(own.map(|own| own.slots_number.saturating_sub(own.free_slots)))
    }

    async fn follow_datasets(&mut self, files: HashSet<PathBuf>) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct All {
            data_sets: Vec<One>,
        }
        #[derive(Deserialize)]
        struct One {
            id: String,
        }

        let cache = &mut self.cache;
        if files.is_empty() && cache.datasets.is_empty() {
            return Ok(());
        }
        let jobs = unfinished_jobs(&self.pages).await?.into_iter().filter(|job| !job.is_streaming());
        let jobs: HashSet<_> = jobs.map(|job| job.jid).collect();
        if cache.on_trial.1.is_disjoint(&jobs) {
            cache.lasting = std::mem::replace(&mut cache.on_trial, (files.clone(), jobs)).0;
        }
        let All { data_sets } = self.pages.json("/datasets").await?;
        let listed = data_sets.iter().filter_map(|one| format!("{DATASET_PREFIX}{}", one.id).parse().ok());
        let (listed, has_a_part): (HashSet<DatasetId>, _) =
            (listed.collect(), !cache.lasting.is_disjoint(&files));
        cache.datasets.extend(listed.iter().map(|id| (id.clone(), Instant::now())));
        cache.released.retain(|id| cache.datasets.contains_key(id));
        cache.datasets.retain(|id, listed_at| match cache.released.contains(id) {
            // Its files go first, but only Flink's list confirms a release.
            true => listed.contains(id),
            false => has_a_part && listed_at.elapsed() < UNLISTED_FOR,
        });
        Ok(())
    }
}

#[async_trait]
impl Worker for TaskManager {
    async fn look(&mut self) -> anyhow::Result<Option<Sight>> {
        let Some(busy_slots) = self.busy_slots().await? else { return Ok(None) };
        let files = self.files()?;
        let has_files = !files.is_empty();
        self.follow_datasets(files).await?;
        let datasets = Vec::from_iter(self.cache.datasets.keys().cloned());
        let why = match datasets.is_empty() {
            true => "it holds partitions that Flink may still need",
            false => "it holds a part of a cached dataset",
        };
        Ok(Some(Sight {
            busy_slots,
            kept_because: has_files.then(|| why.to_owned()),
            needs_peer: false,
            datasets,
        }))
    }

    /// Nothing tells Flink to leave a TaskManager alone. A frozen one can take no slot, so what is seen then stays true.
    async fn drain(&mut self, process: Pid, sight: &Sight, _: bool) -> anyhow::Result<Progress> {
        if sight.busy_slots > 0 || sight.kept_because.is_some() {
            let why = sight.kept_because.as_deref().unwrap_or("Flink is using its slots");
            return Ok(Progress::NotYet(why.to_owned()));
        }
        kill(process, Signal::SIGSTOP)?;
        let is_empty =
            self.busy_slots().await.and_then(|busy| Ok(busy == Some(0) && self.files()?.is_empty()));
        if matches!(is_empty, Ok(true)) {
            return Ok(Progress::Done);
        }
        kill(process, Signal::SIGCONT)?;
        is_empty.map(|_| Progress::NotYet("Flink has just given it work".to_owned()))
    }

    async fn release(&mut self, dataset: &DatasetId) -> anyhow::Result<()> {
        let Some(id) = dataset.as_str().strip_prefix(DATASET_PREFIX) else { return Ok(()) };
        self.pages.delete(&format!("/datasets/{id}")).await?;
        self.cache.released.insert(dataset.clone());
        Ok(())
    }
}
