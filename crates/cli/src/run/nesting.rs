//! A run inside a task of the same group, which holds one slot while it waits for another.
//!
//! Such a run's job is named after the attempt that waits for it. That is how runs which cannot see each other
//! find out that together they hold every slot.

use std::{collections::HashSet, future::pending, time::Duration};

use slackwater_client::{Client, Result};
use slackwater_model::{AttemptId, Job, JobId, JobState, limits, text::clean_head};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const MARK: &str = ", for attempt ";

fn own_attempt() -> Option<AttemptId> {
    std::env::var("SLACKWATER_ATTEMPT").ok()?.parse().ok()
}

/// `None` unless this process is part of a task of `group`.
pub(super) async fn marked(client: &Client, group: &str, name: &str) -> Option<String> {
    let own = client.api().get_attempt(own_attempt()?).await.ok()?;
    let mark = format!("{MARK}{}", own.id);
    let is_same_group = client.job(own.job).await.ok()?.group == group;
    is_same_group.then(|| clean_head(name, limits::LABEL_BYTES - mark.len()) + &mark)
}

fn waiter(job: &Job) -> Option<AttemptId> {
    job.name.as_ref()?.rsplit_once(MARK)?.1.parse().ok()
}

/// Returns once the job can never start, and it falls to this run to give up its slot.
pub(super) async fn deadlock(client: &Client, job: &Job) {
    if waiter(job).is_none_or(|waiter| Some(waiter) != own_attempt()) {
        return pending().await;
    }
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        // Whoever writes the output reports an outage.
        if newest_of_deadlock(client, &job.group).await.is_ok_and(|newest| newest == Some(job.id)) {
            return;
        }
    }
}

async fn newest_of_deadlock(client: &Client, group: &str) -> Result<Option<JobId>> {
    let slots = client.group_status(group).await?.slots;
    if slots.busy < slots.active || slots.booting > 0 {
        return Ok(None);
    }
    let policy = client.group(group).await?.effective.dynamic_allocation;
    let with_one_more = slots.active + u64::from(policy.executor_parallelism);
    if policy.enabled && policy.max_parallelism.is_some_and(|most| with_one_more <= most.into()) {
        return Ok(None);
    }

    let running = client.api().list_jobs().group(group).state(JobState::Running).limit(limits::PAGE).await?;
    let nested: Vec<_> = running.items.iter().filter_map(|job| Some((job.id, waiter(job)?))).collect();
    let all = (slots.active + slots.draining) as usize;
    if nested.len() < all {
        return Ok(None);
    }
    // A job carries on after its run has been killed, and then nobody holds a slot for it.
    let (mut newest, mut waiters) = (None, HashSet::new());
    for (job, waiter) in nested {
        if client.api().get_attempt(waiter).await.is_ok_and(|attempt| attempt.is_open) {
            newest.get_or_insert(job);
            waiters.insert(waiter);
        }
    }
    Ok(newest.filter(|_| waiters.len() >= all))
}
