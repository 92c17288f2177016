//! Tasks a second, and the time to start one, beside two job queues on the same Postgres.

use std::time::{Duration, Instant};

use anyhow::Context;
use slackwater_model::{GroupSpec, JobSpec, LauncherSpec, Registration, Role, TokenSpec};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    peers::Peer,
    report::{Report, Target, millis, quantile},
};
use crate::{
    executor::{Pool, finish_and_tell, no_ops},
    server::Server,
};

pub const GROUP: &str = "queue";
pub const TASKS: u32 = 100_000;
/// As in the peers' scripts.
const PROBES: usize = 500;
const WARM_UP: usize = 20;
const PAUSE: Duration = Duration::from_millis(10);

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    let mut with_items = no_ops(GROUP, TASKS);
    (with_items.stages[0].count, with_items.stages[0].items) =
        (None, Some((0..TASKS).map(|number| number.to_string()).collect()));
    for _ in 0..report.runs {
        let peer = async |script, mode| {
            server.settle().await?;
            Peer::run("node", &[script, mode], &server.database_url).await
        };
        let wide = rate(&server, 4, 100, &no_ops(GROUP, TASKS)).await?;
        let with_items = rate(&server, 4, 100, &with_items).await?;
        let latencies = latencies(&server).await?;
        let boss = peer("pgboss.mjs", "100").await?;
        let narrow = rate(&server, 24, 1, &no_ops(GROUP, TASKS)).await?;
        let (graphile, batched) =
            (peer("graphile.mjs", "default").await?, peer("graphile.mjs", "batched").await?);

        report.compare(
            "4 x 100 slots against pg-boss, tasks/s",
            wide,
            boss.figure("drain_per_s"),
            Target::AtLeast(1.0),
        );
        report.compare(
            "24 x 1 slot against graphile-worker, tasks/s",
            narrow,
            graphile.figure("drain_per_s"),
            Target::AtLeast(3.0),
        );
        report.compare(
            "Submit to start against pg-boss, p50 ms",
            quantile(&latencies, 0.5),
            boss.figure("latency_p50_ms"),
            Target::AtMost(1.5),
        );
        report.compare(
            "Submit to start against pg-boss, p99 ms",
            quantile(&latencies, 0.99),
            boss.figure("latency_p99_ms"),
            Target::AtMost(1.0),
        );
        report.compare(
            "Submit to start against graphile-worker, p50 ms",
            quantile(&latencies, 0.5),
            graphile.figure("latency_p50_ms"),
            Target::AtMost(1.0),
        );
        report.compare(
            "4 x 100 slots with items against pg-boss, tasks/s",
            with_items,
            boss.figure("drain_per_s"),
            Target::None,
        );
        report.compare(
            "4 x 100 slots against graphile-worker batched, tasks/s",
            wide,
            batched.figure("drain_per_s"),
            Target::AtLeast(1.5),
        );
    }
    server.stop().await
}

/// Like the peers, it starts on a database that has settled, so that it does not pay for what ran before.
pub async fn rate(server: &Server, executors: usize, slots: u32, job: &JobSpec) -> anyhow::Result<f64> {
    let pool = Pool::start(&[&server.client], GROUP, executors, slots).await?;
    server.settle().await?;
    let rate = pool.rate_of(job).await?;
    pool.finish().await.map(|()| rate)
}

/// From just before the submit until a parked executor has the task. The token is one that must be looked up.
async fn latencies(server: &Server) -> anyhow::Result<Vec<f64>> {
    let admin = &server.client;
    admin.put_group("probe", &GroupSpec::new(LauncherSpec::External {})).await?;
    let token = TokenSpec::new("probe", Role::Client, vec!["probe".to_owned()]);
    let client = admin.with_token(admin.api().create_token(&token).await?.token);
    let (starts, mut started) = mpsc::unbounded_channel();
    let registration = Registration { group: "probe".to_owned(), slots: 1, ..Registration::default() };
    let tell = move |tasks: usize, _| _ = (tasks > 0).then(|| starts.send(Instant::now()));
    let executor = AbortOnDropHandle::new(tokio::spawn(finish_and_tell(admin.clone(), registration, tell)));
    sleep(50 * PAUSE).await;

    let (job, mut latencies) = (no_ops("probe", 1), Vec::new());
    for _ in 0..WARM_UP + PROBES {
        let submitted_at = Instant::now();
        client.submit(&job).await?;
        latencies.push(millis(started.recv().await.context("the executor has ended")? - submitted_at));
        sleep(PAUSE).await;
    }
    drop(executor);
    admin.delete_group("probe", true).await?;
    Ok(latencies.split_off(WARM_UP))
}
