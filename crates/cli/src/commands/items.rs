//! `slackwater job add`.

use std::path::PathBuf;

use slackwater_model::NewItems;

use crate::{
    failure::{Exit, note},
    files::items::{Format, List, Portion},
    job_ref::JobRef,
    session::{Session, through_outage},
};

#[derive(clap::Args)]
pub struct Addition {
    job: JobRef,
    /// The items
    #[arg(required_unless_present_any = ["items", "close"], conflicts_with = "items")]
    item: Vec<String>,
    /// Read them from this file, one on each line; `-` is standard input
    #[arg(long, short = 'a', value_name = "FILE")]
    items: Option<PathBuf>,
    /// In that file they are separated by NUL, and taken exactly as they are
    #[arg(long, short = '0', requires = "items")]
    null: bool,
    /// The stage [default: the first that is open]
    #[arg(long)]
    stage: Option<String>,
    /// The index of the first item, which makes the command safe to repeat [default: the next]
    #[arg(long, value_name = "INDEX")]
    first_index: Option<u32>,
    /// These are its last items
    #[arg(long)]
    close: bool,
}

impl Addition {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let items = match &self.items {
            Some(path) => {
                let (_, items) =
                    List::open(path)?.read(if self.null { Format::Nul } else { Format::Lines })?;
                items.collect::<anyhow::Result<_>>()?
            }
            None => self.item,
        };
        let job = session.client.job(self.job.only(&session.client).await?).await?;
        let stage = match &self.stage {
            Some(name) => job.stages.iter().find(|stage| stage.name == *name),
            None => job.stages.iter().find(|stage| stage.is_open).or(job.stages.first()),
        };
        let stage = stage.ok_or_else(|| Exit::NotFound.with(format!("Job {} has no such stage.", job.id)))?;
        let (mut next, mut items) =
            (self.first_index.unwrap_or(stage.tasks.total), items.into_iter().peekable());
        loop {
            let mut portion = Portion::default();
            while let Some(item) = items.next_if(|_| !portion.is_full()) {
                portion.push(item);
            }
            let (count, is_last) = (portion.items.len() as u32, items.peek().is_none());
            let mut request = NewItems::new(next, portion.items, self.close && is_last);
            request.stage = Some(stage.name.clone());
            let add = async || session.ask(session.client.api().add_items(job.id, &request)).await;
            let job = through_outage(add, note).await?;
            if is_last {
                return session.show(&job);
            }
            next += count;
        }
    }
}
