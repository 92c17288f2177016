//! `slackwater job submit`.

use std::path::PathBuf;

use serde_json::json;
use slackwater_model::{Job, JobSpec, LauncherSpec, PoolSettings};

use super::ending::{end_of, require_whole_success};
use crate::{
    answer::Answer,
    failure::Exit,
    files::JobFile,
    labels::{self, Labels},
    session::Session,
    stage_files,
};

pub const EXAMPLES: &str = r#"Examples:
  slackwater job submit counts.yaml --wait
  slackwater job submit counts.yaml --set month=2026-11

A job in YAML:
  params: {month: 2026-12}
  stages:
    - {name: count, command: [wc, -l, "{item}"], items: {glob: "logs/{params.month}/*.log"}}
    - {name: rank, command: [sort, -rn], inputs: [{stage: count}]}"#;

#[derive(clap::Args)]
pub struct Options {
    /// The file, or - for standard input
    file: PathBuf,
    /// The group to run in, whatever the file says
    #[arg(long, short)]
    group: Option<String>,
    /// Give one of the file's `params` another value. Those of a list are separated by commas
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    labels: Labels,
    /// Submitting the same job with the same key again returns the first one
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Wait for its end, and fail unless it succeeds
    #[arg(long)]
    wait: bool,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let job = self.submit(session).await?;
        // The id comes at once, so that it is known however the wait ends.
        if !(self.wait && session.is_json) {
            session.say(&job, job.id.to_string())?;
        }
        if !self.wait {
            return Ok(());
        }
        let job = end_of(session, job.id).await?;
        if session.is_json {
            session.show(&job)?;
        }
        require_whole_success(&job)
    }

    async fn submit(&self, session: &Session) -> anyhow::Result<Answer<Job>> {
        let JobFile { mut document, folder, files } = JobFile::read(&self.file, &self.set)?;
        if let Some((fields, group)) = document.value.as_object_mut().zip(self.group.as_ref()) {
            fields.insert("group".to_owned(), json!(group));
        }
        for (name, value) in self.labels.given().into_iter().flatten() {
            let labels = document.value.as_object_mut().map(|job| job.entry("labels").or_insert(json!({})));
            // Any other shape is refused by the server.
            labels
                .filter(|it| it.is_object() || it.is_null())
                .into_iter()
                .for_each(|it| it[&name] = json!(value));
        }
        let key = self.idempotency_key.as_deref();
        if key.is_some_and(|key| key.contains(char::is_control)) {
            return Err(Exit::Invalid.with("--idempotency-key must be one line of text"));
        }
        let group = document.value["group"].as_str().unwrap_or(JobSpec::DEFAULT_GROUP).to_owned();
        for (position, paths) in files {
            let sent = stage_files::send(&session.client, &group, &folder, &paths).await?;
            document.value["stages"][position]["files"] = json!(sent);
        }
        let submit = session.client.api().submit_job(&document.value).idempotency_key(key);
        let submit = submit
            .path(own_path(session, &group).await.as_deref())
            .traceparent(labels::traceparent().as_deref());
        session.ask(submit).await.map_err(|error| document.blame(error))
    }
}

/// Where it means the same to the tasks, and the group has none of its own. The submission says why a group is not there.
async fn own_path(session: &Session, group: &str) -> Option<String> {
    let path = std::env::var("PATH").ok().filter(|_| session.is_server_local)?;
    let has_none = |pool: &PoolSettings| matches!(&pool.launcher, LauncherSpec::Local { env, .. } if env.iter().all(|env| !env.contains_key("PATH")));
    session.client.group(group).await.ok()?.effective.all_pools().iter().all(has_none).then_some(path)
}
