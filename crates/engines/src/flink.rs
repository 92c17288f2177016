//! What a Flink session cluster wants. It has no route for that, so it is worked out from its jobs.

mod task_manager;

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::Deserialize;
use slackwater_records::Observation;
pub use task_manager::prepare;

use crate::{pages::Pages, require_version};

const START_UP_TIME: &str = "resourcemanager.standalone.start-up-time";
const SHUFFLE_MODE: &str = "execution.batch-shuffle-mode";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    jid: String,
    state: String,
    job_type: Option<String>,
    scheduler_type: Option<String>,
    tasks: HashMap<String, u32>,
}

impl Job {
    fn is_streaming(&self) -> bool {
        self.job_type.as_deref() == Some("STREAMING")
    }
}

async fn unfinished_jobs(pages: &Pages) -> anyhow::Result<Vec<Job>> {
    #[derive(Deserialize)]
    struct Overview {
        jobs: Vec<Job>,
    }
    let Overview { mut jobs } = pages.json("/jobs/overview").await?;
    jobs.retain(|job| !matches!(job.state.as_str(), "FINISHED" | "FAILED" | "CANCELED"));
    Ok(jobs)
}

async fn settings(pages: &Pages) -> anyhow::Result<HashMap<String, String>> {
    #[derive(Deserialize)]
    struct Setting {
        key: String,
        value: String,
    }
    let settings: Vec<Setting> = pages.json("/jobmanager/config").await?;
    Ok(settings.into_iter().map(|Setting { key, value }| (key, value)).collect())
}

pub async fn observe(pages: &Pages) -> anyhow::Result<Observation> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "flink-version")]
        version: String,
    }
    let Config { version } = pages.json("/config").await?;
    require_version(&version, 2)?;
    let jobs = unfinished_jobs(pages).await?;
    let slots = try_join_all(jobs.iter().map(|job| slots_of(pages, job))).await?;
    Ok(Observation {
        slots: slots.into_iter().fold(0, u32::saturating_add),
        engine_version: Some(version),
        unsafe_settings: unsafe_settings(&settings(pages).await?),
    })
}

/// A batch job runs what is ready in whatever slots there are. A streaming job needs all of its own at once.
async fn slots_of(pages: &Pages, job: &Job) -> anyhow::Result<u32> {
    #[derive(Deserialize)]
    struct Details {
        vertices: Vec<Vertex>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Vertex {
        id: String,
        slot_sharing_group_id: String,
        parallelism: i64,
    }

    if !job.is_streaming() || job.state == "INITIALIZING" {
        let ready = ["scheduled", "deploying", "initializing", "running"].map(|state| job.tasks.get(state));
        return Ok(ready.into_iter().flatten().copied().fold(0, u32::saturating_add));
    }
    let Details { vertices } = pages.json(&format!("/jobs/{}", job.jid)).await?;
    // That scheduler shows the parallelism that it has made do with.
    let wishes = match job.scheduler_type.as_deref() {
        Some("Adaptive") => pages.json(&format!("/jobs/{}/resource-requirements", job.jid)).await?,
        _ => serde_json::Value::Null,
    };
    let mut groups = HashMap::<_, u32>::new();
    for vertex in vertices {
        let wanted = wishes[&vertex.id]["parallelism"]["upperBound"].as_i64().unwrap_or(vertex.parallelism);
        let widest = groups.entry(vertex.slot_sharing_group_id).or_default();
        *widest = u32::try_from(wanted).unwrap_or(1).max(*widest);
    }
    Ok(groups.into_values().fold(0, u32::saturating_add))
}

fn unsafe_settings(settings: &HashMap<String, String>) -> Vec<String> {
    let is_zero = |time: &String| time.trim_end_matches(char::is_alphabetic).trim().parse() == Ok(0_u64);
    let mut found = Vec::new();
    if !settings.get(START_UP_TIME).is_some_and(is_zero) {
        found.push(format!(
            "Once Flink has started up, it fails a streaming job that has to wait for a TaskManager. Set `{START_UP_TIME}: 0` for the JobManager."
        ));
    }
    if settings.get(SHUFFLE_MODE).is_some_and(|mode| mode.to_uppercase().contains("HYBRID")) {
        found.push(format!(
            "The data of a hybrid shuffle cannot be seen, so a TaskManager may be stopped with it. Set `{SHUFFLE_MODE}: ALL_EXCHANGES_BLOCKING`."
        ));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_start_up_time_of_zero_and_a_visible_shuffle_are_safe() {
        let found = |time: &str, mode: &str| {
            unsafe_settings(
                &[(START_UP_TIME, time), (SHUFFLE_MODE, mode)].map(|(a, b)| (a.into(), b.into())).into(),
            )
        };
        assert_eq!(["0", "0 ms", "0s", "10 min", "-1"].map(|time| found(time, "").len()), [0, 0, 0, 1, 1]);
        assert!(
            matches!(&found("0", "all_exchanges_hybrid_full")[..], [only] if only.contains(SHUFFLE_MODE))
        );
        assert!(matches!(&unsafe_settings(&HashMap::new())[..], [only] if only.contains(START_UP_TIME)));
    }
}
