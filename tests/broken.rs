//! Executors that are up, and wrong.

mod data;
mod one_of_four;
mod protocol;
mod retries;

use crate::harness::*;

/// An address at which nothing listens.
const CLOSED_PORT: &str = "http://127.0.0.1:9";

/// Waits until the executor has a problem, and returns it.
async fn problem_of(app: &TestApp, executor: &str) -> String {
    eventually("it has a problem", async || app.read(executor).await["problem"].as_str().map(str::to_owned))
        .await
}

/// Every attempt of a job.
async fn attempts_of(app: &TestApp, job: &str) -> Vec<Value> {
    let tasks = app.list(&format!("{job}/tasks?limit=1000")).await;
    tasks.iter().flat_map(|task| task["attempts"].as_array().unwrap().clone()).collect()
}
