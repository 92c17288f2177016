//! Users who submit jobs whose right result is known, read it after a while, and release it.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng};
use reqwest::{
    Method,
    header::{AUTHORIZATION, HeaderMap},
};
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;
use crate::harness::*;

/// In slots.
pub const WIDEST_TASK: u32 = 3;
/// A result may be in many objects of a store that is slow on purpose, so it can take longer than other requests.
const READ_TIMEOUT: Duration = Duration::from_secs(90);

/// A job whose submission was acknowledged.
pub struct Submitted {
    pub name: String,
    pub path: String,
    /// The state in which its user last saw it end.
    pub state: &'static str,
    pub has_output: bool,
    /// One of its tasks is skipped, and its last stage runs again.
    pub is_mended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// One stage, whose tasks each print which attempt they are.
    Signed,
    /// The same, but its items come in portions, each of which is sent twice.
    Streamed,
    /// The same again, by warm workers.
    Served,
    /// Three stages that pass their input on and add a line.
    Pipeline,
    /// Wide tasks, whose files are read by tasks on a GPU, whose lines are shuffled to tasks that need memory.
    Shuffled,
    /// One stage that prints a dataset, which its user has uploaded.
    Uploaded,
    /// A reduce over tasks of which some fail. It is read, retried with changes, and read again.
    Mended,
    WithoutOutput,
    Cancelled,
}

pub async fn work(cluster: &Cluster, user: u64, mut random: StdRng, until: Instant) -> Vec<Submitted> {
    let token = format!("Bearer {}", cluster.owners[user as usize - 1]);
    let (own, mut jobs) = (HeaderMap::from_iter([(AUTHORIZATION, token.parse().unwrap())]), Vec::new());
    while Instant::now() < until {
        use Shape::*;
        let shape = [
            Signed,
            Streamed,
            Served,
            Pipeline,
            Pipeline,
            WithoutOutput,
            WithoutOutput,
            Cancelled,
            Uploaded,
            Mended,
            Shuffled,
            Shuffled,
        ][match (user, jobs.len()) {
            (2, 0) => 2,
            (1, 0) => 9,
            (3, 0) => 10,
            _ => random.random_range(0..12),
        }];
        // Tasks are sent ahead in all but the smallest.
        let count = random.random_range(match shape {
            WithoutOutput => 300..900,
            Streamed | Served | Cancelled => 100..300,
            Signed | Pipeline | Mended => 20..100,
            Shuffled => 10..50,
            Uploaded => 2..6,
        });
        let name = format!("{user}-{}", jobs.len());
        if shape == Uploaded {
            upload(cluster, &name, count).await;
        }
        let job = json!({ "group": "g", "name": name, "stages": stages(cluster, shape, &name, count) });
        let submitted = cluster
            .insist(Method::POST, "/jobs", |request| {
                request.headers(own.clone()).header("idempotency-key", &name).json(&job)
            })
            .await;
        let path = format!("/jobs/{}", text(&submitted.expect(201)["id"]));
        let mut job = Submitted {
            name,
            path,
            state: "succeeded",
            has_output: shape != WithoutOutput,
            is_mended: shape == Mended,
        };

        let pause = Duration::from_millis(random.random_range(0..2500));
        if shape == Shape::Cancelled {
            sleep(pause / 4).await;
            if post(cluster, &job, "cancel").await.status == 200 {
                job.state = "cancelled";
            }
        }
        if matches!(shape, Streamed | Served) {
            feed(cluster, &job, count, &mut random).await;
        }
        wait(cluster, &job).await;
        if shape == Mended {
            read(cluster, &job, shape, count).await;
            mend(cluster, &job, count).await;
        }
        if matches!(shape, Signed | Streamed | Served | Pipeline | Shuffled | Uploaded | Mended) {
            // Meanwhile the group may shrink under the unread result.
            sleep(pause).await;
            if Instant::now() >= until {
                wait_for_zero(cluster).await;
            }
            read(cluster, &job, shape, count).await;
        }
        cluster.insist(Method::DELETE, &format!("{}/data", job.path), |request| request).await.expect(202);
        if shape == Uploaded {
            cluster.insist(Method::DELETE, &format!("/datasets/{}", job.name), |request| request).await;
        }
        jobs.push(job);
        // Now and then the group has nothing to do.
        sleep(pause / 2).await;
    }
    jobs
}

/// It answers as a signed task does, and notes that it has in the file `$1`.
const WORKER: &str = r#"set -e; [ -z "$IS_BROKEN" ]
while read -r task <&3; do
    a=${task#*\"attempt\":\"}; a=${a%%\"*}; i=${task#*\"item\":\"}; i=${i%%\"*}
    [ $i != 7 ] || sleep 0.7
    printf '%s output %s\n%s\n' $a $((${#i} + ${#a} + 2)) "$i $a" >&4
    echo a $i $a >> "$1"
    echo $a done >&4
done"#;

fn stages(cluster: &Cluster, shape: Shape, name: &str, count: u32) -> Value {
    // Last of all it notes that it ran to its end. A few are slow, so that drains meet them.
    let runs = cluster.dir().join("runs").join(name);
    let stage = |stage: &str, script: &str, inputs: Value| {
        let note = format!("echo {stage} {{index}} $SLACKWATER_ATTEMPT >> {}", runs.display());
        let script =
            format!("set -e; [ -z \"$IS_BROKEN\" ]; [ {{index}} != 7 ] || sleep 0.7; {script}; {note}");
        json!({ "name": stage, "command": ["sh", "-c", script], "inputs": inputs, "max_attempts": 30, "output": shape != Shape::WithoutOutput })
    };
    let (script, later) = match shape {
        Shape::Pipeline => (
            format!("echo {name} {{index}}"),
            vec![
                stage("b", "cat; seq {index}00", json!([{ "stage": "a", "mode": "each" }])),
                stage("c", "cat; echo end", json!([{ "stage": "b", "mode": "all" }])),
            ],
        ),
        Shape::Mended => (
            "[ {index} != 5 ]; [ {index} != 3 ] || [ -n \"$MENDED\" ]; echo {index} $SLACKWATER_ATTEMPT ${MENDED:-0}".to_owned(),
            vec![stage("b", "cat; echo $SLACKWATER_MISSING missing", json!([{ "stage": "a" }]))],
        ),
        Shape::Shuffled => {
            let mut on_gpu = stage("b", "[ -n \"$SLACKWATER_RESOURCE_GPU\" ]; cat $SLACKWATER_INPUTS/*/lines", json!([{ "stage": "a", "mode": "each" }]));
            (on_gpu["resources"], on_gpu["parts"], on_gpu["partition_by"]) = (json!({ "gpu": 1 }), json!(9), json!(1));
            let mut count = stage("c", "sort -n | uniq -c | sed 's/^ *//'", json!([{ "stage": "b", "mode": "part" }]));
            count["resources"] = json!({ "memory": "256MiB" });
            ("seq {index}00 > $SLACKWATER_OUTPUTS/lines".to_owned(), vec![on_gpu, count])
        }
        Shape::Uploaded => ("cat".to_owned(), Vec::new()),
        _ => ("echo $SLACKWATER_ITEM $SLACKWATER_ATTEMPT".to_owned(), Vec::new()),
    };
    let mut first = stage("a", &script, json!([]));
    match shape {
        Shape::Streamed => first["open"] = json!(true),
        Shape::Served => {
            (first["open"], first["worker"]) = (json!(true), json!(true));
            first["command"] = json!(["sh", "-c", WORKER, "sh", runs]);
        }
        Shape::Uploaded => first["inputs"] = json!([{ "dataset": name, "mode": "each" }]),
        _ => first["items"] = (0..count).map(|item| item.to_string()).collect(),
    }
    if shape == Shape::Shuffled {
        first["resources"] = json!({ "slots": WIDEST_TASK });
    }
    if shape == Shape::Mended {
        // A broken executor may fail any number.
        (first["tolerate"], first["max_attempts"]) = (json!("100%"), json!(1));
    }
    [first].into_iter().chain(later).collect()
}

fn uploaded_bytes(name: &str, index: u32) -> String {
    format!("{name} {index}\n").repeat(1000)
}

async fn upload(cluster: &Cluster, name: &str, count: u32) {
    let spec = json!({ "group": "g", "id": name, "total": count });
    cluster.insist(Method::POST, "/datasets", |request| request.json(&spec)).await;
    for index in 0..count {
        let path = format!("/datasets/{name}/partitions/{index}");
        let reply =
            cluster.insist(Method::PUT, &path, |request| request.body(uploaded_bytes(name, index))).await;
        cluster.promise(1, reply.status == 200, || format!("{path} was refused: {}", reply.text()));
    }
}

async fn feed(cluster: &Cluster, job: &Submitted, count: u32, random: &mut StdRng) {
    let (path, mut first) = (format!("{}/items", job.path), 0);
    while first < count {
        let end = count.min(first + random.random_range(1..120));
        let items = Vec::from_iter((first..end).map(|item| item.to_string()));
        let portion = json!({ "first_index": first, "items": items, "close": end == count });
        for _ in 0..2 {
            let reply = cluster.insist(Method::POST, &path, |request| request.json(&portion)).await;
            cluster.promise(
                1,
                reply.status == 200 && reply.expect(200)["stages"][0]["tasks"]["total"] == end,
                || format!("job {} should have {end} items: {}", job.name, reply.text()),
            );
        }
        first = end;
        sleep(Duration::from_millis(random.random_range(0..400))).await;
    }
}

async fn mend(cluster: &Cluster, job: &Submitted, count: u32) {
    let changes =
        json!({ "stage": "a", "env": { "MENDED": "1" }, "max_attempts": 30, "tolerate": 0, "skip": ["5"] });
    let path = format!("{}/retry?while_running=true", job.path);
    // The second finds nothing to change. The first may have met a retry that arrived late.
    for _ in 0..2 {
        cluster.insist(Method::POST, &path, |request| request.json(&changes)).await;
        wait(cluster, job).await;
    }
    let stage = cluster.get(&job.path).await.expect(200)["stages"][0].take();
    let is_mended =
        stage["definition"] == 1 && stage["skipped"] == 1 && stage["tasks"]["succeeded"] == count - 1;
    cluster.promise(1, is_mended, || format!("job {} was not mended: {stage}", job.name));
}

async fn post(cluster: &Cluster, job: &Submitted, action: &str) -> Reply {
    cluster.insist(Method::POST, &format!("{}/{action}", job.path), |request| request).await
}

async fn wait(cluster: &Cluster, job: &Submitted) {
    loop {
        let reply = cluster.get(&format!("{}?wait=3s", job.path)).await;
        cluster.promise(1, reply.status == 200, || format!("the acknowledged job {} is not there", job.name));
        let seen = reply.expect(200);
        if seen["state"] != "running" {
            return cluster.promise(2, seen["state"] == job.state, || {
                format!("a job should have {}: {seen}", job.state)
            });
        }
    }
}

/// So that the last results are read from the store alone.
async fn wait_for_zero(cluster: &Cluster) {
    while cluster.get("/groups/g/status").await.expect(200)["slots"]["active"] != 0 {
        sleep(Duration::from_millis(250)).await;
    }
}

/// Reads until it has a whole result. If that is lost, which the verdict must find a reason for, it retries the job.
async fn read(cluster: &Cluster, job: &Submitted, shape: Shape, count: u32) {
    let ended_at = async || cluster.get(&job.path).await.expect(200)["finished_at"].take();
    let (result, tasks) = loop {
        let (before, path) = (ended_at().await, format!("{}/result", job.path));
        let reply = cluster.insist(Method::GET, &path, |request| request.timeout(READ_TIMEOUT)).await;
        if reply.status == 200 {
            let tasks =
                cluster.get(&format!("{}/tasks?limit=1000&stage=a", job.path)).await.expect(200)["items"]
                    .take();
            if !before.is_null() && ended_at().await == before {
                break (reply, tasks);
            }
            continue;
        }
        // A broken executor that had no working peer keeps the result until it is stopped.
        if reply.expect(reply.status)["code"] == "not_served" && reply.text().contains(super::broken::NAME) {
            sleep(Duration::from_millis(250)).await;
        } else if reply.expect(reply.status)["code"] != "job_running" {
            let detail = reply.expect(reply.status)["code"].take();
            cluster.promise(1, detail == "partition_lost", || {
                format!("job {} has no result: {}", job.name, reply.text())
            });
            post(cluster, job, "retry").await;
        }
        // A retry that had no answer may have arrived late, and set the job running again.
        wait(cluster, job).await;
    };
    let winners = tasks.as_array().unwrap().iter().filter(|task| task["state"] == "succeeded").map(|task| {
        task["attempts"]
            .as_array()
            .unwrap()
            .iter()
            .rfind(|attempt| attempt["outcome"] == "succeeded")
            .unwrap()
    });
    let right: String = match shape {
        Shape::Pipeline => {
            let part = |index: u32| {
                (1..=index * 100)
                    .fold(format!("{} {index}\n", job.name), |text, line| text + &format!("{line}\n"))
            };
            (0..count).map(part).chain(["end\n".to_owned()]).collect()
        }
        Shape::Shuffled => {
            let mut lines = Vec::from_iter(1..=(count - 1) * 100);
            lines.sort_by_key(|line| crc32fast::hash(line.to_string().as_bytes()) % 9);
            lines.into_iter().map(|line| format!("{} {line}\n", count - line.div_ceil(100))).collect()
        }
        Shape::Uploaded => (0..count).map(|index| uploaded_bytes(&job.name, index)).collect(),
        Shape::Mended => {
            cluster.promise(4, result.header("slackwater-partial") == "true", || {
                format!("job {} is not marked", job.name)
            });
            let lines = Vec::from_iter(
                winners.map(|won| format!("{} {} {}\n", won["index"], text(&won["id"]), won["definition"])),
            );
            format!("{}{} missing\n", lines.concat(), count as usize - lines.len())
        }
        _ => winners.map(|won| format!("{} {}\n", won["index"], text(&won["id"]))).collect(),
    };
    cluster.promise(4, result.text() == right, || {
        format!("job {} gave {} bytes that are not the right {}", job.name, result.body.len(), right.len())
    });
}
