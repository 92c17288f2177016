//! Three stages with stragglers, beside the first release, in which a stage waits for the whole of the one before.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::json;
use slackwater_model::{JobSpec, JobState};
use tokio::time::sleep;

use super::{
    report::{Report, Target},
    shell::{shell, warm_group},
};
use crate::server::{PROGRAM, Server};

const ITEMS: u32 = 1000;
const BYTES: u32 = 256 << 10;

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let release = std::env::var_os("SLACKWATER_RELEASE").context("SLACKWATER_RELEASE names no program")?;
    // Tasks are as short as two cores can start them without becoming what is measured.
    for (slots, seconds) in [(64, 0.3), (16, 0.075)] {
        let job = job(seconds)?;
        for _ in 0..report.runs {
            let theirs = run(Path::new(&release), slots, &job).await?;
            let ours = run(Path::new(PROGRAM), slots, &job).await?;
            let what = format!("Three stages on {slots} slots against the first release");
            report.compare(&format!("{what}, s"), ours.0, Some(theirs.0), Target::AtMost(0.7));
            report.compare(&format!("{what}, peak MB of disk"), ours.1, Some(theirs.1), Target::AtMost(0.2));
        }
    }
    Ok(())
}

/// Every hundredth task is 50 times as slow, for other items in each stage.
fn job(seconds: f64) -> serde_json::Result<JobSpec> {
    let stage = |name: &str, slow: u32, work: &str, input: Option<&str>| {
        let script = format!(
            "{work}; [ $((SLACKWATER_INDEX % 100)) != {slow} ] || exec sleep {}; exec sleep {seconds}",
            50.0 * seconds
        );
        let mut stage = json!({ "name": name, "command": ["sh", "-c", script] });
        match input {
            Some(input) => stage["inputs"] = json!([{ "stage": input, "mode": "each" }]),
            None => stage["count"] = json!(ITEMS),
        }
        stage
    };
    let stages = [
        stage("make", 17, &format!("head -c {BYTES} /dev/zero"), None),
        stage("pass", 50, "cat", Some("make")),
        stage("count", 83, "wc -c", Some("pass")),
    ];
    serde_json::from_value(json!({ "group": "g", "stages": stages }))
}

/// Returns its seconds, and the most megabytes that the executor's folder held.
async fn run(program: &Path, slots: u32, spec: &JobSpec) -> anyhow::Result<(f64, f64)> {
    let server = Server::start_behind(program, |url| Ok(url.to_owned())).await?;
    warm_group(&server, "g", 1, slots).await?;
    let (began_at, mut peak) = (Instant::now(), 0.0);
    let id = server.client.submit(spec).await?.id;
    let job = tokio::select! {
        job = server.client.wait(id) => job?,
        Err(error) = watch_disk(&server, &mut peak) => return Err(error),
    };
    let seconds = began_at.elapsed().as_secs_f64();
    ensure!(job.state == JobState::Succeeded, "{job:?}");
    let result = shell(&server, &format!("$SLACKWATER job result {id}")).output().await?.stdout;
    ensure!(result == format!("{BYTES}\n").repeat(ITEMS as usize).as_bytes(), "its result is wrong");
    server.stop().await.map(|()| (seconds, peak))
}

async fn watch_disk(server: &Server, peak: &mut f64) -> anyhow::Result<()> {
    loop {
        sleep(Duration::from_millis(250)).await;
        // Its status is not looked at, since files go while it counts.
        let counted = shell(server, "du -s -B1 executors | cut -f1").output().await?.stdout;
        *peak = peak.max(str::from_utf8(&counted)?.trim().parse::<f64>()? / 1e6);
    }
}
