//! A burst from zero executors and back, with real processes, beside Dask's adaptive cluster.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use serde_json::json;
use slackwater_model::{ExecutorState, GroupSpec, JobSpec, JobState, StageSpec};
use tokio::time::sleep;

use super::{
    peers::Peer,
    report::{Report, Target},
};
use crate::server::Server;

pub const TASKS: u32 = 64;
/// A line with the time of its start, and a mebibyte.
pub const SCRIPT: &str = "date +%s.%N; sleep 0.5; head -c 1048576 /dev/urandom";
const HOLD: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub fn group() -> serde_json::Result<GroupSpec> {
    let allocation = json!({ "enabled": true, "max_parallelism": 8, "spare_executors": 0 });
    serde_json::from_value(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }))
}

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    let with_store = json!({ "data": { "store": "local" } });
    let impatient =
        json!({ "data": { "store": "local" }, "dynamic_allocation": { "surplus_idle_timeout": "250ms" } });
    let ways = [
        ("no spare", json!({}), 0.8),
        ("a store", with_store, 0.45),
        ("a store and 250ms of idleness", impatient, 0.45),
    ];
    for _ in 0..report.runs {
        let dask = Peer::run("venv/bin/python", &["dask_bench.py", "adaptive"], "").await?;
        for (way, patch, most_paid) in &ways {
            server.client.put_group("burst", &group()?).await?;
            server.client.api().patch_group("burst", patch).await?;
            let (mut lives, homes) = (HashMap::new(), server.data_dir.path().join("executors"));
            let [first_start, makespan, to_zero] = tokio::select! {
                times = burst(&server, &homes) => times?,
                () = watch(&homes, &mut lives) => unreachable!("it watches for ever"),
            };
            let paid = lives.values().map(|(first, last)| (*last - *first).as_secs_f64()).sum();
            for (what, ours, theirs, most) in [
                ("first start, s", first_start, "first_start_s", 0.15),
                ("makespan, s", makespan, "makespan_s", 0.65),
                ("executor-seconds", paid, "worker_s_total", *most_paid),
                ("release to zero, s", to_zero, "release_to_zero_s", 0.5),
            ] {
                let what = format!("Burst with {way} against Dask, {what}");
                report.compare(&what, ours, dask.figure(theirs), Target::AtMost(most));
            }
        }
    }
    server.stop().await
}

async fn burst(server: &Server, homes: &Path) -> anyhow::Result<[f64; 3]> {
    let (client, mut stage) = (&server.client, StageSpec::new("burst", ["sh", "-c", SCRIPT]));
    stage.count = Some(TASKS);
    let (submitted_at, epoch_seconds) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64());
    let job = client.wait(client.submit(&JobSpec::new("burst", vec![stage])).await?.id).await?;
    let makespan = submitted_at.elapsed();
    ensure!(job.state == JobState::Succeeded, "{job:?}");

    sleep(HOLD).await;
    let mut result = client.result(job.id).await?;
    let bytes = (&mut result).try_collect::<Vec<_>>().await?.concat();
    let mut first_start = f64::MAX;
    for output in bytes.chunks(bytes.len() / TASKS as usize) {
        let line = output.split(|byte| *byte == b'\n').next().context("it is empty")?;
        first_start = first_start.min(str::from_utf8(line)?.parse()?);
    }

    let released_at = Instant::now();
    result.close().await?;
    while !living(homes).is_empty()
        || client.executors("burst").await?.iter().any(|executor| executor.state != ExecutorState::Gone)
    {
        sleep(LOOK_EVERY).await;
    }
    Ok([first_start - epoch_seconds, makespan.as_secs_f64(), released_at.elapsed().as_secs_f64()])
}

/// Notes when each executor's process is first and last seen, as the script for Dask does.
async fn watch(homes: &Path, lives: &mut HashMap<u32, (Instant, Instant)>) {
    loop {
        let now = Instant::now();
        living(homes).into_iter().for_each(|pid| lives.entry(pid).or_insert((now, now)).1 = now);
        sleep(LOOK_EVERY).await;
    }
}

pub fn living(homes: &Path) -> Vec<u32> {
    let pids = fs::read_dir(homes)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|home| fs::read_to_string(home.path().join("pid")).ok()?.parse().ok());
    pids.filter(|pid| {
        fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    })
    .collect()
}
