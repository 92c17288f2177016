//! The faults. Several go on at once, but one at a time to each part, and each heals by itself.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Mutex, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use nix::sys::signal::Signal;
use object_store::ObjectStoreExt;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use reqwest::Method;
use sqlx::{Connection, PgConnection};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    cluster::{Cluster, HEARTBEAT_TIMEOUT},
    workload::WIDEST_TASK,
};
use crate::harness::*;

/// Leaves executors time to reach a replica between two faults of its network.
const CALM_AFTER_NETWORK_FAULT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillReplica,
    FreezeReplica,
    RestartPostgres,
    CutDatabase,
    StallDatabase,
    DropSyncs,
    DelaySyncs,
    KillExecutor,
    FreezeExecutor,
    TerminateExecutor,
    Drain,
    ForceDrain,
    ChangeSpec,
    BrokenExecutor,
    WipeWorkDir,
    SetClockBack,
    CutStore,
    StallStore,
    DropStoreRequests,
    HarmObject,
}

#[rustfmt::skip]
const FAULTS: [Fault; 24] = {
    use Fault::*;
    [
        KillReplica, FreezeReplica, RestartPostgres, CutDatabase, StallDatabase, DropSyncs, DropSyncs, DelaySyncs,
        KillExecutor, FreezeExecutor, TerminateExecutor, Drain, Drain, ForceDrain, ChangeSpec,
        BrokenExecutor, BrokenExecutor, WipeWorkDir, SetClockBack,
        CutStore, StallStore, StallStore, DropStoreRequests, HarmObject,
    ]
};

impl Fault {
    /// What it must have to itself.
    fn part(self, replica: usize) -> Option<(&'static str, usize)> {
        match self {
            Self::KillReplica | Self::FreezeReplica => Some(("process", replica)),
            Self::CutDatabase | Self::StallDatabase => Some(("database link", replica)),
            Self::DropSyncs | Self::DelaySyncs => Some(("network", replica)),
            Self::RestartPostgres => Some(("postgres", 0)),
            Self::CutStore | Self::StallStore | Self::DropStoreRequests | Self::HarmObject => {
                Some(("store", 0))
            }
            Self::ChangeSpec => Some(("spec", 0)),
            _ => None,
        }
    }
}

/// Returns how many of each kind really struck, once all have healed.
pub async fn inject(cluster: &Cluster, mut random: StdRng, until: Instant) -> BTreeMap<Fault, usize> {
    let (busy, struck) = (Mutex::new(Vec::new()), Mutex::new(BTreeMap::new()));
    let faults = FuturesUnordered::new();
    let mut at = Instant::now() + Duration::from_secs(1);
    for number in 1.. {
        if at > until {
            break;
        }
        let (fault, replica) = (*FAULTS.choose(&mut random).unwrap(), random.random_range(0..2));
        let (busy, struck, own_random) = (&busy, &struck, StdRng::seed_from_u64(random.random()));
        faults.push(async move {
            sleep_until(at).await;
            let part = fault.part(replica);
            if part.is_some() && busy.lock().unwrap().contains(&part) {
                return;
            }
            busy.lock().unwrap().push(part);
            if strike(cluster, fault, replica, number, own_random).await.is_some() {
                *struck.lock().unwrap().entry(fault).or_default() += 1;
            }
            busy.lock().unwrap().retain(|other| *other != part);
        });
        at += Duration::from_millis(random.random_range(200..1800));
    }
    // The run begins with `always`.
    let store_when_idle = async {
        sleep((until - Instant::now()) / 2).await;
        let patch = json!({ "data": { "store_when": "idle" } });
        cluster.insist(Method::PATCH, "/groups/g", |request| request.json(&patch)).await.expect(200);
    };
    let fail_receiver = async {
        while Instant::now() < until {
            for (status, seconds) in [(503, 3), (204, 4)] {
                cluster.receiver.answer(status);
                sleep(Duration::from_secs(seconds)).await;
            }
        }
    };
    tokio::join!(faults.collect::<()>(), store_when_idle, fail_receiver);
    struck.into_inner().unwrap()
}

/// `None` if it found nothing to strike.
async fn strike(
    cluster: &Cluster,
    fault: Fault,
    replica: usize,
    number: u64,
    mut random: StdRng,
) -> Option<()> {
    let replica = &cluster.replicas[replica];
    let share: f64 = random.random_range(0.05..1.0);
    let up_to = |seconds: f64| sleep(Duration::from_secs_f64(seconds * share));
    let spell = async |proxy: &Proxy, weather, seconds| {
        proxy.set(weather);
        up_to(seconds).await;
        proxy.set(Weather::Clear);
    };
    match fault {
        Fault::KillReplica => {
            replica.with_process(Process::kill);
            up_to(4.0).await;
            replica.start().await;
        }
        Fault::FreezeReplica => {
            replica.with_process(|process| process.signal(Signal::SIGSTOP));
            up_to(7.0).await;
            replica.with_process(|process| process.signal(Signal::SIGCONT));
        }
        Fault::RestartPostgres => {
            let pid_file =
                std::fs::read_to_string(cluster.dir().join("postgres/data/postmaster.pid")).ok()?;
            signal_own(cluster, pid_file.lines().next()?.parse().ok()?, Signal::SIGKILL)?;
            sleep(Duration::from_secs(5)).await;
        }
        Fault::CutDatabase => spell(&replica.back, Weather::Cut, 3.0).await,
        Fault::StallDatabase => spell(&replica.back, Weather::Stalled, 6.0).await,
        Fault::DropSyncs | Fault::DelaySyncs => {
            let weather = if fault == Fault::DropSyncs {
                Weather::Lossy(0.4)
            } else {
                Weather::Slow(Duration::from_millis(1500))
            };
            spell(&replica.front, weather, 2.5).await;
            sleep(CALM_AFTER_NETWORK_FAULT).await;
        }
        Fault::KillExecutor => signal_own(cluster, harm(cluster, &mut random)?.1, Signal::SIGKILL)?,
        Fault::TerminateExecutor => signal_own(cluster, harm(cluster, &mut random)?.1, Signal::SIGTERM)?,
        Fault::FreezeExecutor => {
            let pid = harm(cluster, &mut random)?.1;
            signal_own(cluster, pid, Signal::SIGSTOP)?;
            up_to(1.4 * HEARTBEAT_TIMEOUT.as_secs_f64()).await;
            signal_own(cluster, pid, Signal::SIGCONT);
        }
        Fault::Drain | Fault::ForceDrain => {
            let active = cluster.get("/executors?state=active").await.expect(200)["items"].take();
            let id = text(&active.as_array()?.choose(&mut random)?["id"]);
            let timeout = (fault == Fault::ForceDrain).then_some("50ms");
            cluster.harmed.lock().unwrap().extend(timeout.map(|_| id.to_owned()));
            let body = json!({ "timeout": timeout });
            cluster
                .insist(Method::POST, &format!("/executors/{id}/drain"), |request| request.json(&body))
                .await
                .expect(202);
        }
        Fault::ChangeSpec => change_spec(cluster, number, &mut random).await?,
        Fault::BrokenExecutor => {
            super::broken::run_for(cluster, number, Duration::from_secs_f64(2.0 + 8.0 * share), &mut random)
                .await?
        }
        Fault::WipeWorkDir => std::fs::remove_dir_all(harm(cluster, &mut random)?.0.join("work")).ok()?,
        Fault::CutStore | Fault::StallStore | Fault::DropStoreRequests => {
            cluster.store.set(match fault {
                Fault::CutStore => Weather::Cut,
                Fault::StallStore => Weather::Stalled,
                _ => Weather::Lossy(0.3),
            });
            up_to(8.0).await;
            cluster.heal_store();
        }
        Fault::HarmObject => harm_object(cluster, &mut random).await?,
        Fault::SetClockBack => {
            let step = "SELECT setval('clock_offset_ms', last_value - 600000) FROM clock_offset_ms";
            sqlx::raw_sql(step)
                .execute(&mut PgConnection::connect(&cluster.database_url).await.ok()?)
                .await
                .ok()?;
        }
    }
    Some(())
}

/// Picks an executor's home and process, and notes that whatever becomes of it is the run's doing.
fn harm(cluster: &Cluster, random: &mut StdRng) -> Option<(PathBuf, u32)> {
    let homes = cluster.executor_dirs().into_iter().flat_map(|dir| std::fs::read_dir(dir).unwrap());
    let homes: Vec<_> = homes.flatten().collect();
    let home = homes.choose(random)?;
    let pid = std::fs::read_to_string(home.path().join("pid")).ok()?.parse().ok()?;
    cluster.harmed.lock().unwrap().insert(home.file_name().into_string().unwrap());
    Some((home.path(), pid))
}

/// Deletes an object of a job's output, or puts other bytes in its place.
async fn harm_object(cluster: &Cluster, random: &mut StdRng) -> Option<()> {
    let mut objects = cluster.store.objects().await;
    objects.retain(|key| key.filename().is_some_and(|name| name.starts_with("sw-")));
    let (key, client) = (objects.choose(random)?, &cluster.store.client);
    cluster.harmed_datasets.lock().unwrap().insert(key.filename()?.rsplit_once('.')?.0.to_owned());
    match random.random() {
        true => client.delete(key).await.ok(),
        false => client
            .put(key, vec![b'?'; client.head(key).await.ok()?.size as usize].into())
            .await
            .ok()
            .map(drop),
    }
}

/// Only if the id still names a process of this run.
fn signal_own(cluster: &Cluster, pid: u32, signal: Signal) -> Option<()> {
    let is_own = processes_mentioning(cluster.dir()).contains(&pid);
    is_own.then(|| nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.cast_signed()), signal).ok())?
}

/// Each change carries its number in a setting that nothing here depends on.
async fn change_spec(cluster: &Cluster, number: u64, random: &mut StdRng) -> Option<()> {
    // With smaller executors the widest tasks would rightly fail, or wait for an external one.
    let slots = random.random_range(WIDEST_TASK..=WIDEST_TASK + 2);
    let allocation = json!({ "max_parallelism": random.random_range(8..=20), "executor_parallelism": slots });
    let launcher = json!({ "env": { "GENERATION": random.random_range(0..2).to_string() } });
    let (on_idle, store_when) = (["hand_off", "hold"].choose(random), ["idle", "always"].choose(random));
    let data =
        json!({ "completion_timeout": format!("{number}d"), "on_idle": on_idle, "store_when": store_when });
    let patch = json!({ "dynamic_allocation": allocation, "launcher": launcher, "data": data });
    let read = cluster.get("/groups/g").await;
    super::verdict::check_spec(cluster, &read.expect(200));
    // With this, one that was stuck in a frozen replica cannot land on top of a later one.
    let reply = cluster.attempt(Method::PATCH, "/groups/g", |request| {
        request.header("if-match", read.header("etag")).json(&patch)
    });
    reply.await.filter(|reply| reply.status == 200)?;
    cluster.acknowledged_change.store(number, Ordering::Relaxed);
    Some(())
}
