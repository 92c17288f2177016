//! Ten thousand executors that hold a million partitions and wait for work.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use slackwater_client::Client;
use slackwater_model::{
    AttemptId, Checksum, ExecutorState, GroupSpec, LauncherSpec, PartitionCopy, Registration, SyncRequest,
};
use tokio::{
    sync::Semaphore,
    task::JoinSet,
    time::{Instant, sleep},
};
use uuid::Uuid;

use super::report::{Report, Target, millis, quantile};
use crate::server::{Server, TOKEN, peak_megabytes};

const GROUPS: u32 = 10;
const EXECUTORS_EACH: u32 = 1000;
/// Every executor has this many partitions of each of this many datasets of its group.
const SHARE: u32 = 10;
const DATASETS_EACH: u32 = 10;
const JOINING_AT_ONCE: usize = 16;
/// As often as the bundled executor sends one.
const INVENTORY_EVERY: Duration = Duration::from_secs(60);
const SECONDS: u64 = 300;

/// How much later than asked for each sync was answered, in milliseconds, and whether it had an inventory.
type Delays = Arc<Mutex<Vec<(f64, bool)>>>;

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    let server = Server::start().await?;
    let (client, delays, joining) =
        (&server.client, Delays::default(), Arc::new(Semaphore::new(JOINING_AT_ONCE)));
    let mut executors = JoinSet::new();
    for group in 0..GROUPS {
        client.put_group(&format!("g{group}"), &GroupSpec::new(LauncherSpec::External {})).await?;
    }
    for number in 0..GROUPS * EXECUTORS_EACH {
        let turn = joining.clone().acquire_owned().await?;
        executors.spawn(park(client.clone(), number, delays.clone(), turn));
    }
    drop(joining.acquire_many(JOINING_AT_ONCE as u32).await?);

    let (rounds_before, processor_before) = (rounds(&server).await?, server.processor_seconds()?);
    delays.lock().unwrap_or_else(PoisonError::into_inner).clear();
    let seconds = std::env::var("PARKED_SECONDS").map_or(Ok(SECONDS), |seconds| seconds.parse())?;
    sleep(Duration::from_secs(seconds)).await;
    let delays = delays.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let (rounds_after, megabytes) = (rounds(&server).await?, peak_megabytes(server.process.id())?);
    let load = (server.processor_seconds()? - processor_before) / seconds as f64;

    let mut all = Vec::new();
    for group in 0..GROUPS {
        all.extend(client.executors(&format!("g{group}")).await?);
    }
    let lost = all.iter().filter(|executor| executor.state != ExecutorState::Active).count();
    executors.try_join_next().filter(|_| lost == 0).map_or(Ok(()), |ended| ended?)?;
    ensure!(
        lost > 0 || all.iter().map(|executor| executor.partitions).sum::<u64>() == 1_000_000,
        "partitions are missing"
    );

    let of = |is_wanted: fn(bool) -> bool| {
        Vec::from_iter(delays.iter().filter(|(_, kind)| is_wanted(*kind)).map(|(delay, _)| *delay))
    };
    let added: Vec<_> = rounds_after
        .iter()
        .zip(rounds_before)
        .map(|((bound, after), (_, before))| (*bound, after - before))
        .collect();
    let all_rounds = added.last().context("there are no rounds")?.1;
    let longest = added
        .iter()
        .find(|(_, rounds)| *rounds == all_rounds)
        .map_or(f64::INFINITY, |(bound, _)| bound * 1000.0);
    report.note("Parked, executors lost", lost as f64, Target::AtMost(0.0));
    report.note("Parked, syncs", delays.len() as f64, Target::None);
    report.note(
        "Parked, any sync beyond its wait, p99 ms",
        quantile(&of(|_| true), 0.99),
        Target::AtMost(100.0),
    );
    report.note(
        "Parked, a sync with an inventory in all, p99 ms",
        quantile(&of(|has_inventory| has_inventory), 0.99),
        Target::AtMost(100.0),
    );
    report.note("Parked, rounds", all_rounds, Target::None);
    report.note("Parked, every round within ms", longest, Target::AtMost(100.0));
    report.note("Parked, server's peak MB", megabytes as f64, Target::AtMost(300.0));
    report.note("Parked, server's % of a core", load * 100.0, Target::None);
    executors.shutdown().await;
    server.stop().await
}

/// `turn` is given up once its partitions are known.
async fn park(client: Client, number: u32, delays: Delays, turn: impl Send) -> anyhow::Result<()> {
    let (group, place) = (format!("g{}", number % GROUPS), number / GROUPS);
    let data_url = Some("http://127.0.0.1:9".to_owned());
    let me = client
        .register(&Registration { group: group.clone(), slots: 4, data_url, ..Registration::default() })
        .await?;
    let copy = |own: u32| PartitionCopy {
        dataset: format!("shuffle-{group}-{}", own / SHARE),
        index: place * SHARE + own % SHARE,
        total: EXECUTORS_EACH * SHARE,
        version: Some(AttemptId(Uuid::from_u128(own.into()))),
        bytes: Some(1 << 20),
        sha256: Some(Checksum([own as u8; 32])),
    };
    let (client, mut turn, mut inventory_at) = (client.with_token(me.token), Some(turn), Instant::now());
    let mut request = SyncRequest { disk_free_bytes: Some(1 << 40), ..SyncRequest::default() };
    loop {
        let until_inventory = inventory_at.saturating_duration_since(Instant::now()).as_millis() as u64;
        request.seq += 1;
        request.wait_ms = until_inventory.min(me.heartbeat_interval_ms);
        request.inventory = (until_inventory == 0).then(|| (0..SHARE * DATASETS_EACH).map(copy).collect());
        let sent_at = Instant::now();
        let answer = client.sync(me.id, &request, Duration::from_secs(30)).await?;
        ensure!(answer.rejected.is_empty() && answer.delete.is_empty(), "{answer:?}");
        let delay = millis(sent_at.elapsed()) - request.wait_ms as f64;
        delays.lock().unwrap_or_else(PoisonError::into_inner).push((delay, request.inventory.is_some()));
        if request.inventory.take().is_some() {
            // Real executors start at all times, so their minutes do not begin together.
            let spread = turn.take().map(|_| INVENTORY_EVERY.mul_f64(rand::random()));
            inventory_at = Instant::now() + spread.unwrap_or(INVENTORY_EVERY);
        }
    }
}

/// The server's own histogram: for each bound in seconds, the rounds that have taken no longer.
async fn rounds(server: &Server) -> anyhow::Result<Vec<(f64, f64)>> {
    let request =
        slackwater_client::http_builder(false).no_proxy().build()?.get(format!("{}/metrics", server.url));
    let metrics = request.bearer_auth(TOKEN).send().await?.error_for_status()?.text().await?;
    let mut buckets: Vec<(f64, f64)> = Vec::new();
    for line in metrics.lines().filter(|line| line.starts_with("slackwater_round_duration_seconds_bucket")) {
        let bound = line
            .split("le=\"")
            .nth(1)
            .and_then(|rest| rest.split('"').next())
            .context("it has no bound")?
            .parse()?;
        let rounds: f64 = line.rsplit(' ').next().context("it has no count")?.parse()?;
        match buckets.iter_mut().find(|(known, _)| *known == bound) {
            Some((_, sum)) => *sum += rounds,
            None => buckets.push((bound, rounds)),
        }
    }
    Ok(buckets)
}
