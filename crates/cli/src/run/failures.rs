//! Saying which items failed, why and where.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use slackwater_client::Client;
use slackwater_model::{ExecutorId, JobId, Task, TaskState};

use crate::table::printable;

/// With more executors than this, the cause hardly lies with them.
const MOST_NAMED: usize = 5;

pub(super) struct FailedItem {
    pub index: u32,
    pub item: String,
    pub error: String,
    pub executor: Option<ExecutorId>,
}

pub(super) fn failure(task: &Task) -> Option<FailedItem> {
    let error = task
        .attempts
        .last()
        .and_then(|attempt| attempt.error.clone().or(attempt.outcome.map(|outcome| outcome.to_string())));
    (task.state == TaskState::Failed).then(|| FailedItem {
        index: task.index,
        item: task.item.clone().unwrap_or_else(|| task.index.to_string()),
        error: error.unwrap_or_default(),
        executor: task.attempts.last().map(|attempt| attempt.executor),
    })
}

/// All of a job's failed items. It writes the logs of those that are not `written` already.
pub(super) async fn with_unwritten_logs(
    client: &Client,
    job: JobId,
    written: &[FailedItem],
) -> slackwater_client::Result<Vec<FailedItem>> {
    let tasks = client.tasks(job, Some(TaskState::Failed)).await?;
    let unwritten = tasks.iter().filter(|task| written.iter().all(|other| other.index != task.index));
    for attempt in unwritten.filter_map(|task| task.attempts.last()) {
        // There is nowhere to report a failure to report.
        let _ = io::stderr().write_all(client.api().get_attempt_log(attempt.id).text().await?.as_bytes());
    }
    Ok(tasks.iter().filter_map(failure).collect())
}

/// A line for each item, and one for the executors if they are few.
pub(super) async fn list(client: &Client, failed: &[FailedItem]) -> String {
    let line = |failed: &FailedItem| format!("\n  {}: {}", printable(&failed.item), printable(&failed.error));
    let (mut lines, mut names) = (failed.iter().map(line).collect::<String>(), BTreeSet::new());
    let executors = BTreeSet::from_iter(failed.iter().filter_map(|failed| failed.executor));
    if (1..=MOST_NAMED).contains(&executors.len()) {
        for id in executors {
            let found = client.api().get_executor(id).await;
            names.insert(found.map_or_else(|_| id.to_string(), |executor| printable(&executor.name)));
        }
        lines += &format!("\nLast tried on: {}", Vec::from_iter(names).join(", "));
    }
    lines
}
