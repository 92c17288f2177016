//! `slackwater executor`, all but `start`.

use std::cmp::Reverse;

use slackwater_model::{
    DatasetId, DrainForecast, Duration, Executor, ExecutorId, ExecutorState, JointDrain, JointDrainRequest,
    Page, limits, words,
};

use crate::{
    Common,
    answer::Answer,
    failure::{Exit, note},
    session::{Listing, Session, Show, WATCH_EVERY, through_outage},
    table::{self, Row, bytes, or_dash, when},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List executors, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show an executor, and why it is there or went
    #[command(alias = "show")]
    Get {
        /// Its name or id
        executor: String,
        /// Keep it up to date until it is gone
        #[arg(long, short)]
        watch: bool,
    },
    /// Let executors finish their tasks and hand over their data, then stop them
    Drain {
        /// Their names or ids
        #[arg(required_unless_present = "host", conflicts_with = "host")]
        executors: Vec<String>,
        /// Drain every executor on this machine
        #[arg(long)]
        host: Option<String>,
        /// When to force it [default: the group's drain_timeout]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Duration>,
        /// Only say what would be interrupted, moved or lost
        #[arg(long)]
        dry_run: bool,
        /// Wait until they are gone, and fail unless each drain ran its course
        #[arg(long, conflicts_with = "dry_run")]
        wait: bool,
    },
    /// Call off a drain
    Undrain {
        /// Its name or id
        executor: String,
    },
    /// Stop an executor now. Its tasks run elsewhere, and what only it holds is lost
    Stop {
        /// Its name or id
        executor: String,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Default, clap::Args)]
pub struct Filter {
    /// Only those of this group
    #[arg(long, short)]
    group: Option<String>,
    /// booting, active, draining, stopping or gone [default: all but gone]
    #[arg(long)]
    state: Option<ExecutorState>,
    /// Only those on this machine
    #[arg(long)]
    host: Option<String>,
    /// Only those that hold a part of this dataset
    #[arg(long)]
    dataset: Option<DatasetId>,
}

impl Command {
    pub const EXAMPLES: &str = "\
Examples:
  slackwater executor list --group default --watch
  slackwater executor drain --host node-7 --dry-run
  slackwater executor start --group big --slots 8";

    pub async fn run(self, common: &Common) -> anyhow::Result<()> {
        let session = &common.open()?;
        let api = session.client.api();
        match self {
            Self::List { filter, listing } => {
                session.note_unknown_groups(&filter.group).await;
                session.watch(listing.watch, async || list(session, &filter, listing.limit).await).await
            }
            Self::Get { executor, watch } => {
                let id = find(session, &executor).await?;
                session.watch(watch, async || get(session, id).await).await
            }
            Self::Drain { executors, host, timeout, dry_run, wait } => {
                let mut ids = Vec::new();
                for executor in &executors {
                    ids.push(find(session, executor).await?);
                }
                let mut terms = JointDrainRequest::default();
                (terms.executors, terms.host, terms.timeout) = (host.is_none().then_some(ids), host, timeout);
                let drain = session.ask(api.drain_together(&terms).dry_run(dry_run)).await?;
                session.say(
                    &drain,
                    format!("{}\n{}", table::of(&drain.executors), table::printable(&drain.summary)),
                )?;
                if wait { wait_for(session, &drain).await } else { Ok(()) }
            }
            Self::Undrain { executor } => {
                let id = find(session, &executor).await?;
                session.show(&session.ask(api.call_off_drain(id)).await?)
            }
            Self::Stop { executor, dry_run } => {
                let stop = api.stop_executor(find(session, &executor).await?);
                if dry_run { session.foresee(stop).await } else { session.show(&session.ask(stop).await?) }
            }
        }
    }
}

/// A state at a time, since a week of executors that are gone may lie between the others.
async fn list(session: &Session, filter: &Filter, limit: u32) -> anyhow::Result<Page<Answer<Executor>>> {
    let list = session.client.api().list_executors().group(filter.group.as_deref());
    let list = list.host(filter.host.as_deref()).dataset(filter.dataset.as_ref());
    let mut all = Page { items: Vec::new(), next_cursor: None };
    if filter.state.is_none() {
        // A newer server's states cannot be asked for by name, so they are looked for among the newest.
        all.items = session.pages(&list, limits::PAGE).await?.items;
        all.items.retain(|executor| matches!(executor.state, ExecutorState::Unknown(_)));
    }
    let is_wanted =
        |state: &&ExecutorState| filter.state.map_or(**state != ExecutorState::Gone, |only| only == **state);
    for state in ExecutorState::ALL.iter().filter(is_wanted) {
        let page = session.pages(&list.clone().state(*state), limit).await?;
        // One that has moved on meanwhile is listed as it is now.
        all.items.retain(|earlier| {
            page.items.binary_search_by_key(&Reverse(earlier.id), |e| Reverse(e.id)).is_err()
        });
        all.items.extend(page.items);
        all.next_cursor = all.next_cursor.or(page.next_cursor);
    }
    all.items.sort_by_key(|executor| Reverse(executor.id));
    if limit > 0 && (all.next_cursor.is_some() || all.items.len() > limit as usize) {
        all.items.truncate(limit as usize);
        all.next_cursor = all.items.last().map(|last| last.id.to_string());
    }
    Ok(all)
}

async fn get(session: &Session, id: ExecutorId) -> anyhow::Result<Answer<Executor>> {
    session.ask(session.client.api().get_executor(id)).await
}

pub(crate) async fn find(session: &Session, name_or_id: &str) -> anyhow::Result<ExecutorId> {
    if let Ok(id) = name_or_id.parse() {
        return Ok(id);
    }
    let mut named = list(session, &Filter::default(), 0).await?.items;
    named.retain(|executor| executor.name == name_or_id);
    match &named[..] {
        [only] => Ok(only.id),
        [] => Err(Exit::NotFound.with(format!(
            "No executor is named {name_or_id}. `slackwater executor list` shows those there are; one that is gone goes by its id."
        ))),
        several => {
            let ids: Vec<_> = several.iter().map(|executor| executor.id.to_string()).collect();
            Err(Exit::Invalid.with(format!("Several executors are named {name_or_id}. Give an id: {}", ids.join(", "))))
        }
    }
}

async fn wait_for(session: &Session, drain: &JointDrain) -> anyhow::Result<()> {
    let mut faults = Vec::new();
    for forecast in &drain.executors {
        let executor = loop {
            let executor = through_outage(async || get(session, forecast.id).await, note).await?;
            if matches!(executor.state, ExecutorState::Gone | ExecutorState::Active) {
                break executor;
            }
            tokio::time::sleep(WATCH_EVERY / 5).await;
        };
        match executor.gone_reason.as_deref() {
            Some("drained" | "idle" | "replaced" | "over_maximum") => {}
            Some(_) => faults.push(format!("{}: {}", executor.name, executor.explanation)),
            None => faults.push(format!("{}: Its drain was called off.", executor.name)),
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Exit::Failed.with(faults.join("\n"))) }
}

impl Row for Executor {
    const COLUMNS: &[&str] =
        &["ID", "NAME", "GROUP", "HOST", "STATE", ">BUSY", ">PARTITIONS", ">ON DISK", "STARTED"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.name.clone(),
            self.pool.as_ref().map_or(self.group.clone(), |pool| format!("{}/{pool}", self.group)),
            or_dash(self.host.as_ref()),
            format!("{}{}", self.state, if self.problem.is_some() { " (problem)" } else { "" }),
            format!("{}/{}", self.busy_slots(), self.slots),
            self.partitions.to_string(),
            bytes(self.bytes),
            when(self.created_at),
        ]
    }
}

impl Show for Executor {
    fn text(&self) -> String {
        table::fields([
            ("Executor", Some(format!("{} ({})", self.name, self.id))),
            ("Group", Some(self.group.clone())),
            ("Pool", self.pool.clone()),
            ("Host", self.host.clone()),
            ("Origin", Some(self.origin.to_string())),
            ("State", Some(self.state.to_string())),
            ("Busy", Some(format!("{} of {}", self.busy_slots(), words::count(self.slots, "slot")))),
            ("Has", self.resources.as_ref().map(ToString::to_string)),
            ("In use", self.used.as_ref().map(ToString::to_string)),
            ("Holds", Some(format!("{}, {}", words::count(self.partitions, "partition"), bytes(self.bytes)))),
            (
                "Transfers",
                self.heartbeat_at
                    .map(|_| if self.is_encrypted { "encrypted" } else { "not encrypted" }.to_owned()),
            ),
            ("Went idle", self.idle_since.map(when)),
            ("Time runs out", self.ends_at.filter(|_| self.gone_reason.is_none()).map(when)),
            ("Drain forced", self.drain_deadline.map(when)),
            ("Why", Some(self.explanation.clone())),
        ])
    }

    fn is_final(&self) -> bool {
        self.state == ExecutorState::Gone
    }
}

impl Row for DrainForecast {
    const COLUMNS: &[&str] = &["NAME", "GROUP", ">RUNNING", ">TO MOVE", ">TO LOSE"];

    fn cells(&self) -> Vec<String> {
        let data = |partitions, size| format!("{}, {}", words::count(partitions, "partition"), bytes(size));
        vec![
            self.name.clone(),
            self.group.clone(),
            self.interrupted_tasks.to_string(),
            data(self.moved_partitions, self.moved_bytes),
            data(self.lost_partitions, self.lost_bytes),
        ]
    }
}
