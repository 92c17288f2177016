//! How soon data is freed after its reader lets go, and what moving a large partition costs, with TLS and without.
//!
//! Real executor processes and the Rust client. Memory is read from `/proc`, so it needs Linux.

mod server;

use std::{
    fs,
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use serde_json::json;
use server::{Server, peak_megabytes};
use slackwater_model::{DrainRequest, ExecutorId, ExecutorState, JobId, JobSpec, JobState, StageSpec};

const RUNS: usize = 20;
/// The time that the kernel takes to find fresh pages varies more than TLS costs.
const LARGE_RUNS: usize = 11;
const LARGE_BYTES: u64 = 2 << 30;
const ENCRYPTED: &str = "encrypted";
const PLAIN: &str = "plain";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = Server::start().await?;
    let outcome = measure(&server).await;
    outcome.and(server.stop().await)
}

async fn measure(server: &Server) -> anyhow::Result<()> {
    let allocation = json!({ "enabled": true, "min_parallelism": 4, "max_parallelism": 4 });
    for (group, encryption) in [(ENCRYPTED, "on"), (PLAIN, "off")] {
        let launcher = json!({ "kind": "local", "env": { "SLACKWATER_ENCRYPTION": encryption } });
        let spec = serde_json::from_value(json!({ "launcher": launcher, "dynamic_allocation": allocation }))?;
        server.client.put_group(group, &spec).await?;
    }
    for ending in [Ending::Finished, Ending::Abandoned, Ending::Failed] {
        let mut times = Vec::new();
        for _ in 0..RUNS {
            times.push(time_to_free(server, ending).await?);
        }
        times.sort_unstable();
        println!(
            "{ending:?} stream, drop to files gone: median {:.0?}, longest {:.0?}",
            times[RUNS / 2],
            times[RUNS - 1]
        );
    }
    move_large_partitions(server).await
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Finished,
    Abandoned,
    Failed,
}

async fn run(server: &Server, group: &str, stages: Vec<StageSpec>) -> anyhow::Result<JobId> {
    let job = server.client.wait(server.client.submit(&JobSpec::new(group, stages)).await?.id).await?;
    ensure!(job.state == JobState::Succeeded, "{job:?}");
    Ok(job.id)
}

fn zeros(name: &str, bytes: u64, count: u32) -> StageSpec {
    let mut stage = StageSpec::new(name, ["head", "-c", &bytes.to_string(), "/dev/zero"]);
    stage.count = Some(count);
    stage
}

fn partition_files(server: &Server) -> Vec<PathBuf> {
    let inside = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let own_folders =
        inside(server.data_dir.path().join("executors")).flat_map(|home| inside(home.join("work")));
    own_folders.flat_map(|folder| inside(folder.join("partitions"))).collect()
}

async fn time_to_free(server: &Server, ending: Ending) -> anyhow::Result<Duration> {
    // A failure releases the result by itself, so it is the first stage that shows the guard at work then.
    let job = run(server, ENCRYPTED, vec![zeros("beside", 1 << 10, 4), zeros("result", 4 << 20, 16)]).await?;
    let mut stream = server.client.result(job).await?;
    stream.try_next().await?;
    if ending == Ending::Failed {
        let files = partition_files(server);
        fs::remove_file(
            files
                .iter()
                .find(|file| file.to_string_lossy().contains("-1@15@"))
                .context("no last partition")?,
        )?;
    }
    if ending != Ending::Abandoned {
        let read = (&mut stream).try_for_each(async |_| Ok(())).await;
        ensure!(read.is_err() == (ending == Ending::Failed), "{read:?}");
    }
    ensure!(!partition_files(server).is_empty(), "the data went too soon");

    let dropped_at = Instant::now();
    drop(stream);
    while !partition_files(server).is_empty() {
        ensure!(dropped_at.elapsed() < Duration::from_secs(60), "the data was not freed");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(dropped_at.elapsed())
}

/// Each round also times plain tools on the same file, which is in the page cache.
async fn move_large_partitions(server: &Server) -> anyhow::Result<()> {
    let time = |script: &str| {
        let started_at = Instant::now();
        let status = Command::new("sh").args(["-c", script]).current_dir(server.data_dir.path()).status()?;
        ensure!(status.success(), "this failed: {script}");
        Ok(started_at.elapsed())
    };
    time(&format!("head -c {LARGE_BYTES} /dev/zero >large && sync large"))?;
    let mut rounds = Vec::new();
    for round in 0..LARGE_RUNS {
        let (copied, hashed) =
            (time("cp --sparse=never --reflink=never large copy")?, time("openssl dgst -sha256 large >sum")?);
        time("rm copy")?;
        // They take turns to go first, since the second finds the pages that the first has freed.
        let mut times = [[Duration::ZERO; 3]; 2];
        for side in [round % 2, 1 - round % 2] {
            times[side] = move_a_large_partition(server, [ENCRYPTED, PLAIN][side]).await?;
        }
        let [[written, moved, read], [_, moved_plain, read_plain]] = times;
        rounds.push([copied, hashed, written, moved, moved_plain, read, read_plain]);
    }
    let steps = [
        "cp",
        "openssl dgst -sha256",
        "written",
        "handed off",
        "the same without TLS",
        "read",
        "the same without TLS",
    ];
    for (position, what) in steps.iter().enumerate() {
        let mut times = Vec::from_iter(rounds.iter().map(|round| round[position]));
        times.sort_unstable();
        println!("2 GiB, {what}: median {:.2?} of {times:.2?}", times[LARGE_RUNS / 2]);
    }
    Ok(())
}

async fn move_a_large_partition(server: &Server, group: &str) -> anyhow::Result<[Duration; 3]> {
    let (file, started_at) = (server.data_dir.path().join("large"), Instant::now());
    let job = run(server, group, vec![StageSpec::new("large", ["cat", &file.to_string_lossy()])]).await?;
    let written_at = Instant::now();
    let holder = large_holder(server, group).await?;

    // Its peak is read until the copy is safe, so that serving the hand-off counts.
    let (pid, mut writer_peak) = (pid_of(server, holder)?, 0);
    server.client.api().drain_executor(holder, &DrainRequest::default()).await?;
    let receiver = loop {
        writer_peak = peak_megabytes(pid).unwrap_or(writer_peak);
        match large_holder(server, group).await {
            Ok(receiver) => break receiver,
            Err(error) if written_at.elapsed() > Duration::from_secs(120) => return Err(error),
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    };
    let moved_at = Instant::now();
    ensure!(receiver != holder, "it was not moved");
    ensure!(server.client.api().get_executor(holder).await?.is_encrypted == (group == ENCRYPTED));

    let mut stream = server.client.result(job).await?;
    let bytes = (&mut stream).try_fold(0, async |bytes, chunk| Ok(bytes + chunk.len() as u64)).await?;
    ensure!(bytes == LARGE_BYTES, "read {bytes} bytes");
    let times = [written_at - started_at, moved_at - written_at, moved_at.elapsed()];
    let [receiver, own, client] =
        [pid_of(server, receiver)?, server.process.id(), std::process::id()].map(peak_megabytes);
    println!(
        "Peak resident MB: writer {writer_peak}, receiver {}, server {}, client {}",
        receiver?, own?, client?
    );
    stream.close().await?;
    while !partition_files(server).is_empty() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(times)
}

async fn large_holder(server: &Server, group: &str) -> anyhow::Result<ExecutorId> {
    let mut executors = server.client.executors(group).await?.into_iter();
    Ok(executors
        .find(|e| e.bytes == LARGE_BYTES && e.state == ExecutorState::Active)
        .context("nobody holds it")?
        .id)
}

fn pid_of(server: &Server, executor: ExecutorId) -> anyhow::Result<u32> {
    Ok(fs::read_to_string(server.data_dir.path().join(format!("executors/{executor}/pid")))?.parse()?)
}
