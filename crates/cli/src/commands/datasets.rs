//! `slackwater dataset`.

use std::path::PathBuf;

use serde_json::json;
use slackwater_client::Client;
use slackwater_model::{
    Dataset, DatasetId, DatasetPatch, DatasetSpec, DatasetState, Duration, Hold, HoldId, HoldRequest,
    JobSpec, Lifetime, Part, PartList, Partition, limits, words,
};

use super::executors;
use crate::{
    failure::{Exit, note},
    job_ref::JobRef,
    session::{Listing, Session, Show, print_bytes},
    table::{self, Row, bytes, or_dash, when},
    upload,
};

pub const EXAMPLES: &str = "\
Examples:
  slackwater dataset list --group default
  slackwater dataset upload --id photos --ttl 7d *.jpg
  slackwater dataset read shuffle-42 7 > part-7
  slackwater dataset keep shuffle-42 --ttl 1d
  slackwater dataset release shuffle-42 --wait";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List datasets
    List {
        /// Only those of this group
        #[arg(long, short)]
        group: Option<String>,
        /// filling, complete, releasing or released [default: all but released]
        #[arg(long)]
        state: Option<DatasetState>,
        /// Only those that this job makes
        #[arg(long)]
        job: Option<JobRef>,
        /// Only those of which this executor holds a part
        #[arg(long)]
        executor: Option<String>,
        /// List the newest first [default: in the order of their ids]
        #[arg(long)]
        newest_first: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show a dataset
    #[command(alias = "show")]
    Get {
        dataset: DatasetId,
        /// Keep it up to date until it is released
        #[arg(long, short)]
        watch: bool,
    },
    /// List a dataset's partitions, and who holds each
    Partitions {
        dataset: DatasetId,
        #[command(flatten)]
        listing: Listing,
    },
    /// List the files or numbered parts of one partition
    Parts { dataset: DatasetId, index: u32 },
    /// Write a dataset's bytes to standard output, as they are
    Read {
        dataset: DatasetId,
        /// One partition [default: all of them, in order]
        index: Option<u32>,
        /// This part of it, and not its task's standard output
        #[arg(long, requires = "index", value_name = "NAME")]
        part: Option<String>,
    },
    /// Make a dataset of files, one partition for each in this order, and print its id
    Upload {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// The group whose jobs will read it. It must have a store
        #[arg(long, short, default_value = JobSpec::DEFAULT_GROUP)]
        group: String,
        /// With the id of an upload that was cut off, it finishes that [default: a new one]
        #[arg(long)]
        id: Option<DatasetId>,
        /// How long it stays [default: the group's reported_ttl]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<Lifetime>,
    },
    /// Change how long a dataset stays
    Keep {
        dataset: DatasetId,
        /// Counted from now, or `never` to let it stay until it is released
        #[arg(long, value_name = "DURATION")]
        ttl: Lifetime,
    },
    /// Release a dataset, or one partition of it
    Release {
        dataset: DatasetId,
        /// One partition [default: all of them]
        index: Option<u32>,
        /// Only these partitions, such as 0-99,101
        #[arg(long, conflicts_with_all = ["index", "wait"])]
        indexes: Option<slackwater_model::Indexes>,
        #[command(flatten)]
        terms: ReleaseTerms,
    },
    /// Call off a release that is pending
    Unrelease { dataset: DatasetId },
    /// Defer a dataset's release, and print the hold's id
    Hold {
        dataset: DatasetId,
        /// How long, from now
        #[arg(long, value_name = "DURATION")]
        ttl: Duration,
        /// Renew this hold instead of taking a new one
        #[arg(long, value_name = "HOLD")]
        renew: Option<HoldId>,
    },
    /// List a dataset's holds
    Holds {
        dataset: DatasetId,
        #[command(flatten)]
        listing: Listing,
    },
    /// End a hold
    Unhold {
        dataset: DatasetId,
        hold: HoldId,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct ReleaseTerms {
    /// Wait up to a minute until it is deleted everywhere, and fail if it is not
    #[arg(long)]
    wait: bool,
    /// Release it even though it is in use. Running jobs that need it fail
    #[arg(long)]
    pub force: bool,
    /// Only say what it would do
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
}

impl ReleaseTerms {
    pub fn longest_wait(&self) -> Option<Duration> {
        self.wait.then_some(limits::WAIT)
    }

    pub fn conclude(&self, is_gone: bool, is_in_use: bool) -> anyhow::Result<()> {
        let in_use = "it waits for a hold or a running job; `slackwater dataset holds` lists the holds, and --force waits for nothing";
        match (is_gone, self.wait) {
            (false, true) => {
                return Err(Exit::Conflict.with(format!(
                    "The release is stored, but {}.",
                    if is_in_use { in_use } else { "it is not done yet" }
                )));
            }
            (false, false) if is_in_use => note(in_use),
            _ => {}
        }
        Ok(())
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let (client, api) = (&session.client, session.client.api());
        match self {
            Self::List { group, state, job, executor, newest_first, listing } => {
                let executor = match executor {
                    Some(executor) => Some(executors::find(session, &executor).await?),
                    None => None,
                };
                session.note_unknown_groups(&group).await;
                let job = JobRef::newest_if_given(job.as_ref(), &session.client).await?;
                let list =
                    api.list_datasets().group(group.as_deref()).state(state).job(job).executor(executor);
                session.list(list.newest_first(newest_first.then_some(true)), listing).await
            }
            Self::Get { dataset, watch } => {
                session.watch(watch, async || session.ask(api.get_dataset(&dataset)).await).await
            }
            Self::Partitions { dataset, listing } => {
                session.list(api.list_partitions(&dataset), listing).await
            }
            Self::Parts { dataset, index } => {
                session.show(&session.ask(api.list_parts(&dataset, index)).await?)
            }
            Self::Read { dataset, index: Some(index), part: Some(name) } => {
                print_bytes(api.read_part(&dataset, index).name(name.as_str()).stream().await?).await
            }
            Self::Read { dataset, index, .. } => read(client, &dataset, index).await,
            Self::Upload { files, group, id, ttl } => {
                let mut spec = DatasetSpec::new(group, files.len() as u32);
                (spec.id, spec.ttl) = (Some(id.map_or_else(|| upload::new_id("upload-"), Ok)?), ttl);
                let id = upload::upload(client, &spec, &files).await?;
                session.say(&session.ask(api.get_dataset(&id)).await?, id.as_str())
            }
            Self::Keep { dataset, ttl } => {
                session.show(&session.ask(api.patch_dataset(&dataset, &DatasetPatch::new(ttl))).await?)
            }
            Self::Release { dataset, indexes: Some(indexes), terms, .. } => {
                let release = api.release_partitions(&dataset).indexes(&indexes).force(terms.force);
                if terms.dry_run {
                    session.foresee(release).await
                } else {
                    session.show(&session.ask(release).await?)
                }
            }
            Self::Release { dataset, index, terms: ReleaseTerms { dry_run: true, force, .. }, .. } => {
                match index {
                    Some(index) => session.foresee(api.release_partition(&dataset, index).force(force)).await,
                    None => session.foresee(api.release_dataset(&dataset).force(force)).await,
                }
            }
            Self::Release { dataset, index, terms, .. } => {
                let (wait, force) = (terms.longest_wait(), terms.force);
                let reply = match index {
                    Some(index) => {
                        session.reply(api.release_partition(&dataset, index).wait(wait).force(force)).await?
                    }
                    None => session.reply(api.release_dataset(&dataset).wait(wait).force(force)).await?,
                };
                session.show(&reply.body)?;
                terms.conclude(reply.status == 200, reply.body.release_pending)
            }
            Self::Unrelease { dataset } => session.show(&session.ask(api.call_off_release(&dataset)).await?),
            Self::Hold { dataset, ttl, renew } => {
                let hold = match renew {
                    Some(hold) => session.ask(api.renew_hold(&dataset, hold, &HoldRequest::new(ttl))).await?,
                    None => session.ask(api.take_hold(&dataset, &HoldRequest::new(ttl))).await?,
                };
                session.say(&hold, hold.id.to_string())
            }
            Self::Holds { dataset, listing } => session.list(api.list_holds(&dataset), listing).await,
            Self::Unhold { dataset, hold, dry_run: true } => {
                session.foresee(api.end_hold(&dataset, hold)).await
            }
            Self::Unhold { dataset, hold, .. } => {
                client.end_hold(&dataset, hold).await?;
                session.say(&json!({ "id": hold }), format!("Ended hold {hold}."))
            }
        }
    }
}

/// Those that exist of the `limit` partitions from `first` on, and maybe some later ones.
pub async fn partitions_from(
    client: &Client,
    dataset: &DatasetId,
    first: u32,
    limit: u32,
) -> slackwater_client::Result<Vec<Partition>> {
    let cursor = first.checked_sub(1).map(|before| before.to_string());
    Ok(client.api().list_partitions(dataset).limit(limit).cursor(cursor.as_deref()).await?.items)
}

/// Why a partition is not listed. The server words it best.
pub async fn why_missing(client: &Client, dataset: &DatasetId, index: u32) -> anyhow::Error {
    match client.api().read_partition(dataset, index).stream().await {
        Err(error) => error.into(),
        Ok(_) => Exit::Conflict.with(format!("Partition {index} was written just now. Try again.")),
    }
}

pub async fn read(client: &Client, id: &DatasetId, index: Option<u32>) -> anyhow::Result<()> {
    let dataset = client.dataset(id).await?;
    if index.is_none() && dataset.state == DatasetState::Filling {
        let (has, total) = (dataset.registered, dataset.total);
        return Err(Exit::Conflict
            .with(format!("Dataset {id} has {has} of its {total} partitions. Give the index of one.")));
    }
    let mut listed = Vec::new().into_iter();
    let all = if index.is_none() { 0..dataset.total } else { 0..0 };
    for wanted in all.chain(index) {
        if listed.as_slice().is_empty() {
            listed = partitions_from(client, id, wanted, limits::PAGE).await?.into_iter();
        }
        match listed.next().filter(|partition| partition.index == wanted) {
            Some(partition) => print_bytes(client.read_partition(id, partition)).await?,
            None => return Err(why_missing(client, id, wanted).await),
        }
    }
    match dataset.is_partial && index.is_none() {
        true => Err(Exit::Partial.with(format!("Dataset {id} was made from a partial result."))),
        false => Ok(()),
    }
}

fn state(dataset: &Dataset) -> String {
    let pending = if dataset.release_pending { ", release pending" } else { "" };
    format!("{}{pending}", words::dataset_state(dataset))
}

/// An older server only says when it expires.
fn goes(dataset: &Dataset) -> Option<String> {
    dataset.retention.map(|retention| words::goes(&retention, table::now())).or(dataset.expires_at.map(when))
}

impl Row for Dataset {
    const COLUMNS: &[&str] = &["ID", "GROUP", "STATE", ">PARTITIONS", ">SIZE", "EXPIRES", "JOB NAME"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.group.clone(),
            state(self),
            format!("{}/{}", self.registered, self.total),
            bytes(self.bytes),
            or_dash(goes(self)),
            or_dash(self.job_name.as_ref()),
        ]
    }
}

impl Show for Dataset {
    fn text(&self) -> String {
        table::fields([
            ("Dataset", Some(self.id.to_string())),
            ("Group", Some(self.group.clone())),
            (
                "Made by",
                self.stage.as_ref().zip(self.job).map(|(stage, job)| format!("stage {stage} of job {job}")),
            ),
            ("State", Some(state(self))),
            (
                "Has",
                Some(format!(
                    "{} of {}, {}",
                    self.registered,
                    words::count(self.total, "partition"),
                    bytes(self.bytes)
                )),
            ),
            (
                "Stored",
                (self.stored_partitions > 0).then(|| words::count(self.stored_partitions, "partition")),
            ),
            ("Expires", goes(self)),
            ("Why released", self.release_detail.clone()),
        ])
    }

    fn is_final(&self) -> bool {
        self.state == DatasetState::Released
    }
}

impl Row for Partition {
    const COLUMNS: &[&str] = &[">INDEX", ">BYTES", "EXECUTORS", "STORED", ">PARTS"];

    fn cells(&self) -> Vec<String> {
        let executors: Vec<_> = self.executors.iter().map(ToString::to_string).collect();
        vec![
            self.index.to_string(),
            self.bytes.to_string(),
            or_dash(Some(executors.join(",")).filter(|it| !it.is_empty())),
            if self.stored { "yes" } else { "no" }.to_owned(),
            self.parts.to_string(),
        ]
    }
}

impl Show for PartList {
    fn text(&self) -> String {
        table::of(&self.items)
    }
}

impl Row for Part {
    const COLUMNS: &[&str] = &[">BYTES", "NAME"];

    fn cells(&self) -> Vec<String> {
        vec![self.bytes.to_string(), self.name.clone()]
    }
}

impl Row for Hold {
    const COLUMNS: &[&str] = &["ID", "OWNER", "KIND", "EXPIRES"];

    fn cells(&self) -> Vec<String> {
        let kind = if self.is_read { "read" } else { "hold" };
        vec![self.id.to_string(), self.owner.clone(), kind.to_owned(), when(self.expires_at)]
    }
}
