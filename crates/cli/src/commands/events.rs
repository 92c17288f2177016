//! `slackwater events`.

use std::collections::BTreeSet;

use slackwater_model::{DatasetId, Event, limits, words};

use super::executors;
use crate::{
    failure::note,
    job_ref::JobRef,
    session::{Listing, Session, WATCH_EVERY, print, through_outage},
    table::{Row, or_dash, printable},
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater events --group default --limit 20
  slackwater events --kind job_failed --watch";

#[derive(clap::Args)]
pub struct Options {
    /// Only those of this group
    #[arg(long, short)]
    group: Option<String>,
    /// Only those of one kind, such as scaled_up or job_failed
    #[arg(long)]
    kind: Option<String>,
    /// Only those about this executor
    #[arg(long)]
    executor: Option<String>,
    /// Only those about this job
    #[arg(long)]
    job: Option<JobRef>,
    /// Only those about this dataset
    #[arg(long)]
    dataset: Option<DatasetId>,
    #[command(flatten)]
    listing: Listing,
}

impl Options {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        session.note_unknown_groups(&self.group).await;
        let executor = match &self.executor {
            Some(executor) => Some(executors::find(session, executor).await?),
            None => None,
        };
        let list = session.client.api().list_events().group(self.group.as_deref()).kind(self.kind.as_deref());
        let job = JobRef::newest_if_given(self.job.as_ref(), &session.client).await?;
        let list = list.executor(executor).job(job).dataset(self.dataset.as_ref());
        if !self.listing.watch {
            return session.list(list, self.listing).await;
        }

        // Oldest first, as a log is followed. Across groups a lower id may commit later, hence the set.
        let mut page = session.pages(&list, self.listing.limit).await?;
        let oldest = page.items.last().map_or(0, |event| event.id);
        let mut shown = BTreeSet::new();
        loop {
            for event in
                page.items.iter().rev().filter(|event| event.id >= oldest && !shown.contains(&event.id))
            {
                print(if session.is_json {
                    serde_json::to_string(event)?
                } else {
                    printable(&event.cells().join("  "))
                })?;
            }
            shown = page.items.iter().map(|event| event.id).collect();
            tokio::time::sleep(WATCH_EVERY).await;
            page = through_outage(async || session.pages(&list, limits::PAGE).await, note).await?;
            if page.next_cursor.is_some()
                && page.items.last().is_some_and(|event| Some(&event.id) > shown.last())
            {
                note("events came too fast, and some are left out");
            }
        }
    }
}

impl Row for Event {
    const COLUMNS: &[&str] = &["AT", "GROUP", "KIND", "ACTOR", "MESSAGE"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.at.to_string(),
            or_dash(self.group.as_ref()),
            self.kind.clone(),
            self.actor.clone(),
            words::without_log_path(&self.message).to_owned(),
        ]
    }
}
