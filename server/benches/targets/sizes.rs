//! The very large and the very small: a day simulated, a million tasks, a long history, and nothing to do.

use std::{
    process::Command,
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::{Value, json, value::to_raw_value};
use slackwater_model::{GroupSpec, LauncherSpec, Registration};
use tokio::{task::JoinSet, time::sleep};

use super::{
    queue::{GROUP, TASKS, rate},
    report::{Report, Target, millis, quantile},
};
use crate::{
    executor::{finish_and_tell, no_ops},
    server::{Server, peak_megabytes},
};

const MILLION: u32 = 1_000_000;
const HISTORY_ROWS: i64 = 5_000_000;
const IDLE_FOR: Duration = Duration::from_secs(60);

pub fn simulate(report: &mut Report) -> anyhow::Result<()> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slackwater"));
    command.args(["simulate", "facebook-2009.csv", "--policy", "responsive.yaml", "--boot", "10s", "--json"]);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../benchmarks"));
    for _ in 0..report.runs {
        let started_at = Instant::now();
        let results: Value = serde_json::from_slice(&command.output()?.stdout)?;
        let figure = |name: &str| results[0][name].as_f64().context("it has no such figure");
        report.note("A day simulated in, s", started_at.elapsed().as_secs_f64(), Target::AtMost(2.0));
        report.note(
            "A day, paid for each second worked",
            figure("slot_seconds")? / figure("work_seconds")?,
            Target::AtMost(1.5),
        );
        report.note("A day, mean wait s", figure("mean_wait_seconds")?, Target::AtMost(19.5));
    }
    Ok(())
}

/// Meanwhile four executors work through another job of that group as fast as they can.
pub async fn million(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    let client = &server.client;
    client.put_group("large", &GroupSpec::new(LauncherSpec::External {})).await?;
    let by_count = json!(no_ops("large", MILLION));
    let mut by_items = by_count.clone();
    by_items["stages"][0]["count"] = Value::Null;
    by_items["stages"][0]["items"] =
        (0..MILLION).map(|number| format!("/data/events/2026/part-{number:07}.parquet")).collect();
    let bodies = [("count", 1.0, to_raw_value(&by_count)?), ("items", 10.0, to_raw_value(&by_items)?)];

    let ((syncs, synced), mut executors) = (mpsc::channel(), JoinSet::new());
    for _ in 0..report.runs {
        for (kind, most_seconds, body) in &bodies {
            let other = client.submit(&no_ops("large", 10 * MILLION)).await?;
            for _ in 0..4 {
                let (registration, syncs) = (
                    Registration { group: "large".to_owned(), slots: 10, ..Registration::default() },
                    syncs.clone(),
                );
                executors.spawn(finish_and_tell(client.clone(), registration, move |_, took| {
                    _ = syncs.send(millis(took))
                }));
            }
            sleep(Duration::from_millis(500)).await;
            synced.try_iter().for_each(drop);

            let started_at = Instant::now();
            let job = client.api().submit_job(body).await?;
            let seconds = started_at.elapsed().as_secs_f64();
            sleep(Duration::from_millis(500)).await;
            let longest = quantile(&Vec::from_iter(synced.try_iter()), 1.0);
            ensure!(client.cancel(job.id).await?.stages[0].tasks.succeeded > 0, "none of it has run");
            client.cancel(other.id).await?;
            executors.shutdown().await;
            report.note(
                &format!("A million tasks by {kind}, accepted in s"),
                seconds,
                Target::AtMost(*most_seconds),
            );
            report.note(
                &format!("A million tasks by {kind}, longest other sync ms"),
                longest,
                Target::AtMost(250.0),
            );
        }
    }
    server.stop().await
}

/// A server that ages, in turn with a new one for each comparison. All of its history is made by running tasks.
pub async fn history(report: &mut Report) -> anyhow::Result<()> {
    let (old, usual_job) = (Server::start().await?, no_ops(GROUP, TASKS));
    let afresh = async || {
        old.settle().await?;
        let server = Server::start().await?;
        rate(&server, 4, 100, &no_ops(GROUP, TASKS / 5)).await?;
        let warm = rate(&server, 4, 100, &usual_job).await?;
        server.stop().await.map(|()| Some(warm))
    };
    let rows = async || {
        anyhow::Ok(
            sqlx::query_scalar::<_, i64>("SELECT count(*) FROM closed_attempts")
                .fetch_one(&mut old.database().await?)
                .await?,
        )
    };
    while rows().await? < HISTORY_ROWS {
        let usual = afresh().await?;
        report.compare(
            "Ten times the tasks against the usual, tasks/s",
            rate(&old, 4, 100, &no_ops(GROUP, 10 * TASKS)).await?,
            usual,
            Target::AtLeast(0.8),
        );
    }
    for _ in 0..report.runs {
        let usual = afresh().await?;
        report.compare(
            "Five million rows of history against none, tasks/s",
            rate(&old, 4, 100, &usual_job).await?,
            usual,
            Target::AtLeast(0.8),
        );
    }
    old.stop().await
}

pub async fn idle(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    let allocation = json!({ "enabled": true, "max_parallelism": 8 });
    let spec =
        serde_json::from_value(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }))?;
    for number in 0..500 {
        server.client.put_group(&format!("g{number}"), &spec).await?;
    }
    sleep(IDLE_FOR / 10).await;
    let before = server.processor_seconds()?;
    sleep(IDLE_FOR).await;
    let load = (server.processor_seconds()? - before) / IDLE_FOR.as_secs_f64();
    report.note("Idle with 500 groups, server's % of a core", load * 100.0, Target::AtMost(2.0));
    report.note(
        "Idle with 500 groups, server's peak MB",
        peak_megabytes(server.process.id())? as f64,
        Target::AtMost(50.0),
    );
    server.stop().await
}
