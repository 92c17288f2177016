//! Users who submit jobs whose right result is known, read it after a while, and release it.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng};
use reqwest::Method;
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;
use crate::harness::*;

/// A job whose submission was acknowledged.
pub struct Submitted {
    pub name: String,
    pub path: String,
    /// The state in which its user last saw it end.
    pub state: &'static str,
    pub has_output: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// One stage, whose tasks each print which attempt they are.
    Signed,
    /// Three stages that pass their input on and add a line.
    Pipeline,
    WithoutOutput,
    Cancelled,
}

pub async fn work(cluster: &Cluster, user: u64, mut random: StdRng, until: Instant) -> Vec<Submitted> {
    let mut jobs = Vec::new();
    while Instant::now() < until {
        use Shape::*;
        let shape = [Signed, Signed, Pipeline, Pipeline, WithoutOutput, WithoutOutput, Cancelled]
            [random.random_range(0..7)];
        let count =
            if shape == WithoutOutput { random.random_range(300..900) } else { random.random_range(20..100) };
        let name = format!("{user}-{}", jobs.len());
        let job = json!({ "group": "g", "name": name, "stages": stages(cluster, shape, &name, count) });
        let submitted = cluster
            .insist(Method::POST, "/jobs", |request| request.header("idempotency-key", &name).json(&job))
            .await;
        let path = format!("/jobs/{}", text(&submitted.expect(201)["id"]));
        let mut job = Submitted { name, path, state: "succeeded", has_output: shape != WithoutOutput };

        let pause = Duration::from_millis(random.random_range(0..2500));
        if shape == Shape::Cancelled {
            sleep(pause / 4).await;
            if post(cluster, &job, "cancel").await.status == 200 {
                job.state = "cancelled";
            }
        }
        wait(cluster, &job).await;
        if matches!(shape, Shape::Signed | Shape::Pipeline) {
            // Meanwhile the group may shrink under the unread result.
            sleep(pause).await;
            read(cluster, &job, shape, count).await;
        }
        cluster.insist(Method::DELETE, &format!("{}/data", job.path), |request| request).await.expect(202);
        jobs.push(job);
        // Now and then the group has nothing to do.
        sleep(pause / 2).await;
    }
    jobs
}

fn stages(cluster: &Cluster, shape: Shape, name: &str, count: u32) -> Value {
    // Last of all it notes that it ran to its end. A few are slow, so that drains meet them.
    let runs = cluster.dir().join("runs").join(name);
    let stage = |stage: &str, script: &str, inputs: Value| {
        let note = format!("echo {stage} {{index}} $SLACKWATER_ATTEMPT >> {}", runs.display());
        let script = format!("set -e; [ {{index}} != 7 ] || sleep 0.7; {script}; {note}");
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
        _ => ("echo {index} $SLACKWATER_ATTEMPT".to_owned(), Vec::new()),
    };
    let mut first = stage("a", &script, json!([]));
    first["items"] = (0..count).map(|item| item.to_string()).collect();
    [first].into_iter().chain(later).collect()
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

/// Reads until it has a whole result. If that is lost, which the verdict must find a reason for, it retries the job.
async fn read(cluster: &Cluster, job: &Submitted, shape: Shape, count: u32) {
    let result = loop {
        let reply = cluster.get(&format!("{}/result", job.path)).await;
        if reply.status == 200 {
            break reply;
        }
        // A retry that had no answer may have arrived late, and set the job running again.
        if reply.expect(reply.status)["code"] != "job_running" {
            let detail = reply.expect(reply.status)["code"].take();
            cluster.promise(1, detail == "partition_lost", || {
                format!("job {} has no result: {}", job.name, reply.text())
            });
            post(cluster, job, "retry").await;
        }
        wait(cluster, job).await;
    };
    let right: String = match shape {
        Shape::Pipeline => {
            let part = |index: u32| {
                (1..=index * 100)
                    .fold(format!("{} {index}\n", job.name), |text, line| text + &format!("{line}\n"))
            };
            (0..count).map(part).chain(["end\n".to_owned()]).collect()
        }
        _ => {
            let tasks =
                cluster.get(&format!("{}/tasks?limit=1000", job.path)).await.expect(200)["items"].take();
            let winner = |task: &Value| {
                let won = task["attempts"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .rfind(|attempt| attempt["outcome"] == "succeeded");
                format!("{} {}\n", task["index"], text(&won.unwrap()["id"]))
            };
            tasks.as_array().unwrap().iter().map(winner).collect()
        }
    };
    cluster.promise(4, result.text() == right, || {
        format!("job {} gave {} bytes that are not the right {}", job.name, result.body.len(), right.len())
    });
}
