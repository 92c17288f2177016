//! A job as a person names it: by its id, by the start or the end of that, or by its name.

use slackwater_client::Client;
use slackwater_model::{Job, JobId, words::job_state};

use crate::{
    failure::{Exit, note},
    table::when,
};

const LISTED: u32 = 5;

#[derive(Clone)]
pub struct JobRef(String);

impl From<String> for JobRef {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl JobRef {
    /// For looking at it. Of several with the same name, it is the newest.
    pub async fn newest(&self, client: &Client) -> anyhow::Result<JobId> {
        self.find(client, true).await
    }

    /// For changing it, which must not hit another.
    pub async fn only(&self, client: &Client) -> anyhow::Result<JobId> {
        self.find(client, false).await
    }

    pub async fn newest_if_given(job: Option<&Self>, client: &Client) -> anyhow::Result<Option<JobId>> {
        match job {
            Some(job) => job.newest(client).await.map(Some),
            None => Ok(None),
        }
    }

    async fn find(&self, client: &Client, takes_newest: bool) -> anyhow::Result<JobId> {
        let text = &self.0;
        if let Ok(id) = text.parse() {
            return Ok(id);
        } else if text.is_empty() {
            return Err(Exit::Invalid.with("a job goes by its id or its name, and this one is empty"));
        }
        let page = client.api().list_jobs().known_as(text.as_str()).limit(LISTED).await?;
        match &page.items[..] {
            [] => Err(Exit::NotFound.with(format!(
                "No job is named {text}, or has an id that begins or ends with these four or more characters. `slackwater job list` shows those there are."
            ))),
            [only] => Ok(only.id),
            all @ [newest, ..] if takes_newest && all.iter().all(|job| job.name.as_ref() == Some(text)) => {
                note(format!("several jobs are named {text}; this is the newest, {}", newest.id));
                Ok(newest.id)
            }
            several => {
                let line = |job: &Job| format!("\n  {}  {}, submitted {}", job.id, job_state(job), when(job.created_at));
                let more = if page.next_cursor.is_some() { "\n  and older ones" } else { "" };
                let lines = String::from_iter(several.iter().map(line));
                Err(Exit::Invalid.with(format!("Several jobs go by {text}. Give the end of an id:{lines}{more}")))
            }
        }
    }
}
