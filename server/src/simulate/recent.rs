//! A workload from what a live group has run.

use futures_util::{StreamExt, TryStreamExt, stream};
use slackwater_cli::{cursor_before, failure::Exit, table::now};
use slackwater_client::Client;
use slackwater_model::{Attempt, Duration, Job, Stage, Task, TaskState, Time, limits};
use slackwater_planner::simulation::Arrival;

const STAGES_AT_ONCE: usize = 8;
const SAMPLED_PARTS: u32 = 20;

/// Each stage arrives when it was ready, with those of its tasks that ran to an end. Time starts with the first, whose time is returned too.
pub(super) async fn jobs(
    client: &Client,
    group: &str,
    range: Duration,
) -> anyhow::Result<(Time, Vec<Arrival>)> {
    let (since, mut jobs, mut cursor) = (now() - range, Vec::new(), None::<String>);
    loop {
        let page =
            client.api().list_jobs().group(group).limit(limits::PAGE).cursor(cursor.as_deref()).await?;
        cursor = page.next_cursor.filter(|_| page.items.iter().all(|job| job.created_at >= since));
        jobs.extend(page.items.into_iter().filter(|job| job.created_at >= since));
        if cursor.is_none() {
            break;
        }
    }

    let stages = jobs.iter().rev().flat_map(|job| (0..job.stages.len()).map(move |position| (job, position)));
    let runs = stream::iter(stages).map(async |(job, position)| {
        anyhow::Ok(runs(job, &job.stages[position], &sample(client, job, position).await?))
    });
    let runs: Vec<_> = runs.buffered(STAGES_AT_ONCE).try_concat().await?;
    let start = runs.iter().map(|(at, _)| *at).min().ok_or_else(|| {
        Exit::NotFound.with(format!(
            "Group {group} has finished no task of a job of the last {range}. Try a longer --range."
        ))
    })?;
    Ok((start, runs.into_iter().map(|(at, arrival)| Arrival { at: at.since(start), ..arrival }).collect()))
}

/// The tasks of a stage that ran to an end. Of a large one, some from all over it stand for the rest.
async fn sample(client: &Client, job: &Job, position: usize) -> anyhow::Result<Vec<Task>> {
    let Stage { name, tasks: counts, .. } = &job.stages[position];
    let ended = counts.succeeded + counts.failed;
    let parts = if ended > limits::PAGE { SAMPLED_PARTS } else { 1 };
    let mut sample = Vec::new();
    for (state, count) in [(TaskState::Succeeded, counts.succeeded), (TaskState::Failed, counts.failed)] {
        let share = u64::from(count) * u64::from(limits::PAGE) / u64::from(ended.max(limits::PAGE));
        let (length, mut first) = ((share as u32).div_ceil(parts), 0);
        for part in (0..parts).filter(|_| length > 0) {
            first = first.max(ended * part / parts);
            let list = client.api().list_tasks(job.id).stage(name.as_str()).state(state).limit(length);
            let items = list.cursor(cursor_before(position, first).as_deref()).await?.items;
            let Some(last) = items.last() else { break };
            first = last.index + 1;
            sample.extend(items);
        }
    }
    sample.sort_by_key(|task| task.index);
    Ok(sample)
}

/// What ran before the stage was last made ready by a retry, and what ran since, each with the time that it began.
fn runs(job: &Job, stage: &Stage, sample: &[Task]) -> Vec<(Time, Arrival)> {
    let is_earlier = |attempt: &Attempt| stage.ready_at.is_none_or(|ready_at| attempt.started_at < ready_at);
    let first_start = sample.iter().flat_map(|task| &task.attempts).map(|attempt| attempt.started_at).min();
    let run = |(at, earlier): (Option<Time>, bool)| {
        let duration = |task: &Task| {
            let attempts = task.attempts.iter().filter(|attempt| is_earlier(attempt) == earlier);
            let spans = attempts.filter_map(|attempt| Some(attempt.finished_at?.since(attempt.started_at)));
            spans.map(Duration::as_millis).reduce(|sum, span| sum + span).map(Duration::from_millis)
        };
        let durations: Vec<_> = sample.iter().filter_map(duration).collect();
        let ended = u64::from(stage.tasks.succeeded + stage.tasks.failed);
        let tasks = (ended * durations.len() as u64).checked_div(sample.len() as u64)? as u32;
        let arrival = Arrival {
            tasks,
            durations,
            priority: job.priority,
            max_running: job.max_running,
            ..Arrival::default()
        };
        at.zip((tasks > 0).then_some(arrival))
    };
    [(first_start, true), (stage.ready_at, false)].into_iter().filter_map(run).collect()
}
