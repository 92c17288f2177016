//! Checking the promises once every fault has healed and every result has been released.

use std::{collections::BTreeSet, sync::atomic::Ordering, time::Duration};

use tokio::time::{Instant, sleep};

use super::{cluster::Cluster, workload::Submitted};
use crate::harness::*;

/// Covers the holds of reads whose server was killed, and a sweep.
const SETTLES_WITHIN: Duration = Duration::from_secs(120);

const LIVE_ROWS: &str = "
    SELECT 'executor ' || id || ' is ' || state FROM executors WHERE state <> 'gone'
    UNION ALL SELECT 'dataset ' || id || ' is ' || state FROM datasets WHERE state <> 'released'
    UNION ALL SELECT 'job ' || id || ' is running' FROM jobs WHERE state = 'running'
    UNION ALL SELECT 'attempt ' || id || ' is open' FROM open_attempts
    UNION ALL SELECT 'a copy of ' || dataset_id FROM copies
    UNION ALL SELECT 'an object of ' || dataset_id FROM objects
    UNION ALL SELECT 'a piece of ' || dataset_id FROM pieces
    UNION ALL SELECT 'a hold on ' || dataset_id FROM holds";

/// How many tasks were sent ahead, how many stages were open, how many objects came from executors, how many
/// executors the pool had, how many shuffles there were, and how many tasks' output was pushed.
pub async fn coverage(cluster: &Cluster) -> [u64; 6] {
    let counts = "SELECT count(*)::text FROM sent_ahead UNION ALL SELECT count(news_at)::text FROM stages
        UNION ALL SELECT count(*)::text FROM stored_objects UNION ALL SELECT count(pool)::text FROM executors
        UNION ALL SELECT count(parts)::text FROM datasets
        UNION ALL SELECT count(*)::text FROM attempts JOIN executors ON executors.id = executor_id
            WHERE data_url IS NULL AND outcome = 'succeeded'";
    let counts = query(&cluster.database_url, counts).await;
    [0, 1, 2, 3, 4, 5].map(|row| counts[row].parse().unwrap())
}

/// Returns how many tasks succeeded.
pub async fn check(cluster: &Cluster, jobs: &[Submitted]) -> u64 {
    check_that_everything_ends(cluster).await;
    check_that_the_bucket_is_empty(cluster).await;
    let api = &cluster.replicas[0].api;
    until("it has replaced its broken connections", async || {
        futures_util::future::join_all((0..20).map(|_| api.get("/jobs")))
            .await
            .iter()
            .all(|reply| reply.status == 200)
    })
    .await;
    check_spec(cluster, &api.read("/groups/g").await);
    let mut listed: Vec<_> =
        api.list("/jobs").await.iter().map(|job| format!("{} {}", job["name"], job["state"])).collect();
    let mut acknowledged: Vec<_> = jobs.iter().map(|job| format!("{:?} {:?}", job.name, job.state)).collect();
    listed.sort();
    acknowledged.sort();
    cluster
        .promise(1, listed == acknowledged, || format!("the jobs are {listed:?}, and not {acknowledged:?}"));

    let executors = api.list("/executors").await;
    let harmed = cluster.harmed.lock().unwrap().clone();
    let (harmed, unharmed): (Vec<_>, Vec<_>) = executors.iter().partition(|executor| {
        // A time limit does not wait for an outage to end.
        let ran_out =
            executor["ends_at"].is_string() && !matches!(text(&executor["gone_reason"]), "idle" | "drained");
        ran_out
            || harmed.contains(text(&executor["id"]))
            || text(&executor["name"]).starts_with(super::broken::NAME)
    });
    check_that_nobody_was_wronged(cluster, &unharmed, &api.list("/events?kind=dataset_released").await);
    let mut tasks = 0;
    for job in jobs {
        tasks +=
            check_tasks(cluster, job, &api.list(&format!("{}/tasks?limit=1000", job.path)).await, &harmed);
    }

    check_usage(cluster, api).await;
    check_deliveries(cluster, api).await;
    let miscounts = query(&cluster.database_url, RECOUNT).await;
    cluster.promise(2, miscounts.is_empty(), || format!("{miscounts:?}"));
    for replica in &cluster.replicas {
        for log in replica.processes.lock().unwrap().iter().map(Process::stderr) {
            assert!(!log.contains("ERROR") && !log.contains("panicked"), "seed {}: {log}", cluster.seed);
        }
    }
    tasks
}

async fn check_usage(cluster: &Cluster, api: &Api) {
    let over_cap = query(&cluster.database_url, "SELECT slots::text FROM over_cap").await;
    assert_eq!(over_cap, [""; 0], "seed {}: an owner has passed its cap", cluster.seed);
    let of_attempts = "
        SELECT submitted_by || ' ' || sum(coalesce((resources ->> 'slots')::integer, 1)
            * greatest(0, extract(epoch FROM closed.finished_at - closed.started_at))) / 3600
        FROM closed_attempts AS closed JOIN jobs ON jobs.id = closed.job_id
        JOIN stages ON (stages.job_id, position) = (closed.job_id, stage) GROUP BY submitted_by";
    let rows = api.read("/usage?by=owner&to=9999-01-01&from=2020-01-01").await["items"].take();
    for sum in query(&cluster.database_url, of_attempts).await {
        let (owner, right) = sum.split_once(' ').unwrap();
        let row = rows.as_array().unwrap().iter().find(|row| row["key"] == owner);
        let counted = row.and_then(|row| row["usage"]["worked_slot_hours"].as_f64()).unwrap_or(0.0);
        let is_right = (counted - right.parse::<f64>().unwrap()).abs() < 1e-9;
        cluster.promise(2, is_right, || format!("{owner} has used {right} slot-hours, and not {counted}"));
    }
}

/// The clock may have been set back, which must put off no delivery.
async fn check_deliveries(cluster: &Cluster, api: &Api) {
    let ids = |events: Vec<Value>| BTreeSet::from_iter(events.iter().map(|event| event["id"].as_i64()));
    let (made, deadline) =
        (ids(api.list("/events?group=g&limit=1000").await), Instant::now() + SETTLES_WITHIN);
    while let Some(lost) = made.difference(&ids(cluster.receiver.events())).next() {
        cluster.promise(1, Instant::now() < deadline, || format!("event {lost:?} was never delivered"));
        sleep(Duration::from_millis(250)).await;
    }
    assert_eq!(
        ids(cluster.receiver.events()).len(),
        cluster.receiver.events().len(),
        "a repeat had another id"
    );
}

pub fn check_spec(cluster: &Cluster, group: &Value) {
    let stored = group["spec"]["data"]["completion_timeout"]
        .as_str()
        .map_or(0, |days| days.trim_end_matches('d').parse().unwrap());
    let acknowledged = cluster.acknowledged_change.load(Ordering::Relaxed);
    cluster.promise(1, stored >= acknowledged, || {
        format!("change {acknowledged} of the spec was undone to {stored}")
    });
}

async fn check_that_everything_ends(cluster: &Cluster) {
    let deadline = Instant::now() + SETTLES_WITHIN;
    loop {
        let mut left = query(&cluster.database_url, LIVE_ROWS).await;
        for dir in cluster.executor_dirs() {
            left.extend(
                processes_mentioning(&dir)
                    .into_iter()
                    .filter(|pid| is_alive(*pid))
                    .map(|pid| format!("process {pid}")),
            );
            left.extend(
                std::fs::read_dir(dir).unwrap().flatten().map(|home| home.path().display().to_string()),
            );
        }
        if left.is_empty() {
            return;
        }
        cluster.promise(5, Instant::now() < deadline, || format!("this is left: {left:?}"));
        sleep(Duration::from_millis(250)).await;
    }
}

/// A write that was cut off may have arrived after its deletion. A server sweeps when it starts.
async fn check_that_the_bucket_is_empty(cluster: &Cluster) {
    println!("seed {}: left to the sweep: {:?}", cluster.seed, cluster.store.contents().await);
    cluster.replicas[1].with_process(Process::kill);
    cluster.replicas[1].start().await;
    let deadline = Instant::now() + SETTLES_WITHIN;
    while let left @ [_, ..] = &cluster.store.contents().await[..] {
        cluster.promise(5, Instant::now() < deadline, || format!("this is left in the store: {left:?}"));
        sleep(Duration::from_millis(250)).await;
    }
}

fn check_that_nobody_was_wronged(cluster: &Cluster, unharmed: &[&Value], releases: &[Value]) {
    let harmed = cluster.harmed_datasets.lock().unwrap();
    for event in releases.iter().filter(|event| text(&event["message"]).contains("its object in store")) {
        cluster.promise(3, harmed.contains(text(&event["dataset"])), || {
            format!("an object that nothing was done to was lost: {}", event["message"])
        });
    }
    for executor in unharmed {
        let reason = text(&executor["gone_reason"]);
        let is_lost = matches!(reason, "heartbeat_expired" | "exited" | "drain_timeout" | "boot_timeout");
        cluster.promise(6, !is_lost, || format!("an executor that nothing was done to was lost: {executor}"));
        let blame = format!("was lost: executor {} ", text(&executor["name"]));
        let loss = releases.iter().find(|event| text(&event["message"]).contains(&blame));
        cluster.promise(3, loss.is_none(), || {
            format!("data went with an executor that nothing was done to: {}", loss.unwrap()["message"])
        });
    }
}

fn check_tasks(cluster: &Cluster, job: &Submitted, tasks: &[Value], harmed: &[&Value]) -> u64 {
    let runs = std::fs::read_to_string(cluster.dir().join("runs").join(&job.name)).unwrap_or_default();
    let runs: BTreeSet<_> = runs.lines().collect();
    let harmed: BTreeSet<_> = harmed.iter().map(|executor| text(&executor["id"])).collect();
    let mut succeeded = 0;
    for task in tasks {
        let attempts = task["attempts"].as_array().unwrap();
        let counted: Vec<_> = attempts.iter().filter(|attempt| attempt["outcome"] == "succeeded").collect();
        cluster.promise(
            2,
            !counted.is_empty() || job.state == "cancelled" || (job.is_mended && task["index"] == 5),
            || format!("job {} succeeded without {task}", job.name),
        );
        // Only lost output is made again, and a task without output has none to lose.
        cluster.promise(
            2,
            counted.len() <= 1
                || (job.is_mended && task["stage"] == "b")
                || (job.has_output && !harmed.is_empty()),
            || format!("counted twice: {task}"),
        );
        for attempt in counted.iter() {
            let run = format!("{} {} {}", text(&task["stage"]), task["index"], text(&attempt["id"]));
            cluster.promise(2, runs.contains(run.as_str()), || {
                format!("an attempt was counted that never ran to its end: {attempt}")
            });
        }
        for attempt in attempts.iter().filter(|attempt| !harmed.contains(text(&attempt["executor"]))) {
            let is_cut_short = attempt["outcome"] == "interrupted" || attempt["outcome"] == "lost";
            cluster.promise(3, !is_cut_short, || {
                format!("a task was cut short on an executor that nothing was done to: {attempt}")
            });
        }
        succeeded += u64::from(!counted.is_empty());
    }
    succeeded
}
