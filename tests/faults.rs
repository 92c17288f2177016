//! A seeded run of faults against real processes, after which the promises are checked from outside.
//!
//! The seed fixes which jobs and faults there are, but not how they interleave. `FAULT_SEEDS=1-20` and
//! `FAULT_SECONDS=60` make it long.

mod broken;
mod cluster;
mod injector;
mod verdict;
mod workload;

use std::time::Duration;

use cluster::Cluster;
use rand::{SeedableRng, rngs::StdRng};
use reqwest::Method;
use tokio::time::Instant;

use crate::harness::TestStore;

const USERS: u64 = 4;

fn setting(name: &str, default: &str) -> String {
    std::env::var(name).unwrap_or(default.to_owned())
}

/// Returns how many faults and tasks there were.
async fn run(seed: u64, length: Duration, store: TestStore) -> (usize, u64) {
    println!("seed {seed} begins; FAULT_SEEDS={seed} FAULT_SECONDS={} repeats it", length.as_secs());
    let random = |stream: u64| StdRng::seed_from_u64(seed << 8 | stream);
    let cluster = Cluster::start(seed, store).await;
    let until = Instant::now() + length;
    let users = (1..=USERS).map(|user| workload::work(&cluster, user, random(user), until));
    let work = async {
        tokio::join!(injector::inject(&cluster, random(0), until), futures_util::future::join_all(users))
    };
    let Ok((faults, jobs)) = tokio::time::timeout(length + Duration::from_secs(240), work).await else {
        let running = cluster.attempt(Method::GET, "/jobs?state=running", |request| request).await;
        let running = running.as_ref().map_or("the server does not answer", |reply| reply.text());
        panic!("seed {seed}, promise 5: the jobs did not end after every fault had healed: {running}")
    };
    let jobs: Vec<_> = jobs.into_iter().flatten().collect();
    let tasks = verdict::check(&cluster, &jobs).await;
    let [counts @ .., pushed] = verdict::coverage(&cluster).await;
    let [ahead, open, stored, pooled, shuffles] = counts;
    let coverage = format!(
        "{ahead} sent ahead, {open} open stages, {stored} objects from executors, {pooled} executors of the pool, {shuffles} shuffles, {pushed} tasks pushed"
    );
    assert!(!counts.contains(&0), "seed {seed} is too tame: {coverage}");
    println!(
        "seed {seed} passed: {} faults, {} jobs, {tasks} tasks, {coverage}; {faults:?}",
        faults.values().sum::<usize>(),
        jobs.len()
    );
    cluster.stop().await;
    (faults.values().sum(), tasks)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_under_random_faults() {
    run_seeds(async || TestStore::in_folder()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs tests/s3-server.sh install"]
async fn the_promises_hold_on_s3() {
    run_seeds(TestStore::on_s3).await;
}

async fn run_seeds(new_store: impl AsyncFn() -> TestStore) {
    let seeds = setting("FAULT_SEEDS", "1");
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let length = Duration::from_secs(setting("FAULT_SECONDS", "20").parse().unwrap());
    let (mut faults, mut tasks) = (0, 0);
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let own = run(seed, length, new_store().await).await;
        (faults, tasks) = (faults + own.0, tasks + own.1);
    }
    println!("in all: {faults} faults, {tasks} tasks");
    assert!(faults > 0 && tasks > 0);
}
