//! Lines grouped by key: beside Dask, under faults, and through four million parts.

use std::{path::Path, time::Instant};

use anyhow::{Context, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, sync},
};
use serde_json::json;
use slackwater_model::{Job, JobId, JobSpec, JobState};
use tokio::time::sleep;

use super::{
    peers::Peer,
    report::{Report, Target},
    shell::{LOOK_EVERY, seconds, shell, warm_group},
};
use crate::server::{Server, peak_megabytes};

const PARTS: u32 = 200;
const WIDE: u32 = 2000;
/// 200 files of 100,000 lines of 100 bytes, with a million keys.
const MAKE_LINES: &str = r#"mkdir in out && seq 0 199 | xargs -P 2 -I @ sh -c "awk 'BEGIN { srand(@ + 1)
    for (i = 0; i < 100000; i++) printf \"k%07d\tv%089d\n\", int(rand() * 1000000), @ * 100000 + i }' > in/@""#;
/// Each part is sorted, so merging them gives what `sort` does, and no key is in two.
const COMPARE: &str = r#"export LC_ALL=C; cmp <(sort -m --batch-size 200 out/*) <(sort -S 4G in/*) &&
    [ -z "$(for part in out/*; do cut -f1 $part | uniq; done | sort | uniq -d)" ]"#;

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    let dir = server.data_dir.path();
    seconds(&server, MAKE_LINES).await?;
    warm_group(&server, "two", 2, 1).await?;
    let job = shuffle("two", dir, PARTS, "cat in/$SLACKWATER_INDEX", "cat > out/$SLACKWATER_INDEX")?;
    for _ in 0..report.runs {
        seconds(&server, "rm -f out/* && sync").await?;
        let dask =
            Peer::run("venv/bin/python", &["dask_bench.py", "shuffle", &dir.to_string_lossy()], "").await?;
        seconds(&server, "rm -f out/* && sync").await?;
        let began_at = Instant::now();
        succeed(&server, server.client.submit(&job).await?.id).await?;
        let ours = began_at.elapsed().as_secs_f64();
        seconds(&server, "[ $(cat out/* | wc -c) = 2000000000 ]").await?;
        let what = "2 GB through 200 x 200 parts against Dask, s";
        report.compare(what, ours, dask.figure("seconds"), Target::AtMost(1.0));
    }
    sync();
    under_faults(report, &server).await?;
    server.stop().await
}

/// The commands run in `dir`.
fn shuffle(group: &str, dir: &Path, parts: u32, write: &str, read: &str) -> serde_json::Result<JobSpec> {
    let command = |script| json!(["sh", "-c", format!("cd \"$0\" && {script}"), dir]);
    let split = json!({ "name": "split", "command": command(write), "count": parts, "parts": parts, "partition_by": 1 });
    let gather = json!({ "name": "gather", "command": command(read), "inputs": [{ "stage": "split", "mode": "part" }] });
    serde_json::from_value(json!({ "group": group, "stages": [split, gather] }))
}

async fn succeed(server: &Server, id: JobId) -> anyhow::Result<Job> {
    let job = server.client.wait(id).await?;
    ensure!(job.state == JobState::Succeeded, "{job:?}");
    Ok(job)
}

/// One of four executors is killed when a quarter of the parts have been read, and another is drained at half.
async fn under_faults(report: &mut Report, server: &Server) -> anyhow::Result<()> {
    let (client, dir) = (&server.client, server.data_dir.path());
    warm_group(server, "four", 4, 1).await?;
    let executors = client.executors("four").await?;
    let job =
        shuffle("four", dir, PARTS, "cat in/$SLACKWATER_INDEX", "LC_ALL=C sort > out/$SLACKWATER_INDEX")?;
    seconds(server, "rm -f out/*").await?;
    let (began_at, id) = (Instant::now(), client.submit(&job).await?.id);
    let gathered = async |count: u32| loop {
        let job = client.job(id).await?;
        ensure!(job.finished_at.is_none(), "it ended before the fault: {job:?}");
        if job.stages[1].tasks.succeeded >= count {
            return Ok(());
        }
        sleep(LOOK_EVERY).await;
    };
    gathered(PARTS / 4).await?;
    let pid = std::fs::read_to_string(dir.join(format!("executors/{}/pid", executors[0].id)))?;
    kill(Pid::from_raw(pid.trim().parse()?), Signal::SIGKILL)?;
    gathered(PARTS / 2).await?;
    seconds(server, &format!("$SLACKWATER executor drain {} >/dev/null", executors[1].id)).await?;
    succeed(server, id).await?;
    report.note(
        "The same, sorted, with a kill and a drain, s",
        began_at.elapsed().as_secs_f64(),
        Target::None,
    );
    seconds(server, COMPARE).await.context("the result is not what `sort` gives").map(drop)
}

/// Each task writes 10,000 lines, so that nearly every part has some.
pub async fn wide(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    warm_group(&server, "two", 2, 1).await?;
    let job = shuffle("two", server.data_dir.path(), WIDE, "seq 10000", "wc -l")?;
    let began_at = Instant::now();
    let id = succeed(&server, server.client.submit(&job).await?.id).await?.id;
    report.note("2,000 x 2,000 parts, s", began_at.elapsed().as_secs_f64(), Target::None);
    let counts = shell(&server, &format!("$SLACKWATER job result {id}")).output().await?.stdout;
    let lines = str::from_utf8(&counts)?.lines().map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    ensure!(lines == WIDE * 10_000, "{lines} lines arrived");
    let peak = peak_megabytes(server.process.id())? as f64;
    report.note("Peak memory of the server meanwhile, MB", peak, Target::AtMost(300.0));
    server.stop().await
}
