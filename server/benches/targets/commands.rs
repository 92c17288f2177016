//! `slackwater run` as a shell sees it: beside xargs and its like, on a very long list, and on a slow one.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use slackwater_model::{ExecutorState, JobSpec, StageSpec};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    time::sleep,
};

use super::{
    burst,
    peers::Peer,
    report::{Report, Target, millis},
    shell::{LOOK_EVERY, seconds, shell, warm_group},
};
use crate::server::{Server, peak_megabytes};

pub async fn beside_xargs(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    warm_group(&server, "two", 1, 2).await?;
    warm_group(&server, "sixteen", 1, 16).await?;
    server.client.put_group("burst", &burst::group()?).await?;
    for _ in 0..report.runs {
        let xargs = seconds(&server, "seq 5000 | xargs -n 1 -P 2 echo >out").await?;
        let parallel = seconds(&server, "seq 5000 | parallel -k -j 2 echo | cmp - <(seq 5000)").await?;
        let hyperqueue = Peer::run("venv/bin/python", &["hyperqueue_bench.py", "5000", "2"], "").await?;
        let ours = seconds(&server, "seq 5000 | $SLACKWATER run -g two -- echo | cmp - <(seq 5000)").await?;
        for (peer, theirs, most) in [
            ("xargs", Some(xargs), 1.75),
            ("GNU parallel", Some(parallel), 1.0),
            ("HyperQueue", hyperqueue.figure("seconds"), 1.0),
        ] {
            report.compare(
                &format!("5,000 echos on 2 slots against {peer}, s"),
                ours,
                theirs,
                Target::AtMost(most),
            );
        }

        let sleeps = "seq 2000 | sed s/.*/0.05/";
        let xargs = seconds(&server, &format!("{sleeps} | xargs -n 1 -P 16 sleep")).await?;
        let ours = seconds(&server, &format!("{sleeps} | $SLACKWATER run -g sixteen -- sleep")).await?;
        report.compare(
            "2,000 sleeps of 50 ms on 16 slots against xargs, s",
            ours,
            Some(xargs),
            Target::AtMost(1.08),
        );

        let (list, command) = (format!("seq {}", burst::TASKS), format!("sh -c '{}' >out", burst::SCRIPT));
        let xargs = seconds(&server, &format!("{list} | xargs -n 1 -P 8 {command}")).await?;
        let ours = seconds(&server, &format!("{list} | $SLACKWATER run -g burst -- {command}")).await?;
        report.compare("Burst from zero against xargs, s", ours, Some(xargs), Target::AtMost(1.07));
        let job = server
            .client
            .api()
            .list_jobs()
            .group("burst")
            .up_to(1)
            .await?
            .items
            .pop()
            .context("it is gone")?;
        let makespan = job.finished_at.context("it still runs")?.since(job.created_at).to_std().as_secs_f64();
        report.compare(
            "The same from its submit to its last result, s",
            makespan,
            Some(xargs),
            Target::AtMost(1.07),
        );
        while server.client.executors("burst").await?.iter().any(|it| it.state != ExecutorState::Gone) {
            sleep(LOOK_EVERY).await;
        }
    }
    server.stop().await
}

pub async fn long_list(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    warm_group(&server, "two", 1, 2).await?;
    let (mut peaks, mut rates) = ([0; 3], Vec::new());
    for count in [100_000, 1_000_000] {
        let script = format!(
            "seq {count} | (echo $BASHPID >pid; exec $SLACKWATER run -g two -- echo) | cmp - <(seq {count})"
        );
        let took = tokio::select! {
            took = seconds(&server, &script) => took?,
            failure = watch_memory(&server, &mut peaks) => return failure,
        };
        rates.push(f64::from(count) / took);
    }
    report.compare(
        "Echos a second, a million against 100,000",
        rates[1],
        Some(rates[0]),
        Target::AtLeast(0.8),
    );
    for (process, peak) in ["run", "the server", "the executor"].into_iter().zip(peaks) {
        report.note(&format!("Peak memory of {process} meanwhile, MB"), peak as f64, Target::AtMost(150.0));
    }
    server.stop().await
}

/// It only returns for a failure.
async fn watch_memory(server: &Server, peaks: &mut [u64; 3]) -> anyhow::Result<()> {
    let (dir, executor) =
        (server.data_dir.path(), server.client.executors("two").await?.pop().context("it has none")?);
    let pid_in = |name: &str| fs::read_to_string(dir.join(name)).ok()?.trim().parse().ok();
    loop {
        sleep(Duration::from_millis(500)).await;
        let pids =
            [pid_in("pid"), Some(server.process.id()), pid_in(&format!("executors/{}/pid", executor.id))];
        for (peak, pid) in peaks.iter_mut().zip(pids) {
            *peak = pid.and_then(|pid| peak_megabytes(pid).ok()).unwrap_or(0).max(*peak);
        }
    }
}

pub async fn streams(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    warm_group(&server, "two", 1, 2).await?;
    for _ in 0..report.runs {
        report.note(
            "A slow list's first line to its result, ms",
            first_result(&server).await?,
            Target::AtMost(300.0),
        );
        report.note("A line of a log to `job log -f`, ms", log_line(&server).await?, Target::AtMost(1000.0));
    }
    server.stop().await
}

/// The line is there at once, so this includes the start of `run`.
async fn first_result(server: &Server) -> anyhow::Result<f64> {
    let began = Instant::now();
    let mut run = shell(server, "$SLACKWATER run -g two -- echo")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut list, results) = run.stdin.take().zip(run.stdout.take()).context("it has no pipes")?;
    list.write_all(b"first\n").await?;
    let mut results = BufReader::new(results).lines();
    ensure!(results.next_line().await?.as_deref() == Some("first"), "its result is wrong");
    let took = began.elapsed();
    drop(list);
    ensure!(run.wait().await?.success(), "it failed");
    Ok(millis(took))
}

/// The longest of five lines, each of which says when it was written.
async fn log_line(server: &Server) -> anyhow::Result<f64> {
    let stage = StageSpec::new("s", ["sh", "-c", "for _ in 1 2 3 4 5; do date +%s.%N >&2; sleep 0.7; done"]);
    let job = server.client.submit(&JobSpec::new("two", vec![stage])).await?;
    let mut follower =
        shell(server, &format!("$SLACKWATER job log -f {} 0", job.id)).stdout(Stdio::piped()).spawn()?;
    let (mut lines, mut delays) =
        (BufReader::new(follower.stdout.take().context("it has no pipe")?).lines(), Vec::new());
    while let Some(line) = lines.next_line().await? {
        delays.push(std::time::UNIX_EPOCH.elapsed()?.as_secs_f64() - line.parse::<f64>()?);
    }
    ensure!(follower.wait().await?.success() && delays.len() == 5, "it showed {} lines", delays.len());
    Ok(delays.into_iter().fold(0.0, f64::max) * 1000.0)
}
