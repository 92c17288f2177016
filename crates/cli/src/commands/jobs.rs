//! `slackwater job`.

mod display;
mod ending;
mod folder;
pub(crate) mod mending;
mod result;
mod submit;

use ending::show_end;
use slackwater_client::api::Content;
use slackwater_model::{DatasetPatch, DatasetState, Duration, JobPatch, JobState, Lifetime};

use super::{datasets::ReleaseTerms, tasks};
use crate::{
    job_ref::JobRef,
    session::{Listing, Session, print_bytes},
};

pub const EXAMPLES: &str = "\
Examples:
  job=$(slackwater job submit counts.yaml)
  slackwater job get $job --watch
  slackwater job tasks $job --state failed
  slackwater job result $job --wait --release > counts.txt
  slackwater job retry $job --timeout 1h --skip broken.csv

A job goes by its id, by four or more characters from the start or the end of that, or by its name.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a job from JSON, YAML or TOML, and print its id
    #[command(after_help = submit::EXAMPLES)]
    Submit(submit::Options),
    /// List jobs, newest first
    List {
        /// Only those of this group
        #[arg(long, short)]
        group: Option<String>,
        /// running, succeeded, failed or cancelled
        #[arg(long)]
        state: Option<JobState>,
        /// Only those whose name contains this, in any letter case
        #[arg(long, value_name = "TEXT")]
        name: Option<String>,
        /// Only those with this label
        #[arg(long, value_name = "NAME[=VALUE]")]
        label: Option<String>,
        /// Only those that this person or token submitted
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Show a job and the progress of its stages
    #[command(alias = "show")]
    Get {
        job: JobRef,
        /// Keep it up to date until it has ended
        #[arg(long, short)]
        watch: bool,
        /// Print it as it was submitted, and by whom, as JSON that `job submit` takes
        #[arg(long, conflicts_with = "watch")]
        spec: bool,
    },
    /// Add items to an open stage, or close it
    Add(super::items::Addition),
    /// Print a job's whole definition, as JSON that `job submit` takes
    Spec {
        job: JobRef,
        /// As it was after so many changes by retries
        #[arg(long, value_name = "NUMBER")]
        definition: Option<u32>,
    },
    /// Show the memory and processor time that a job's attempts have used
    Usage { job: JobRef },
    /// Wait for a job's end, and fail unless it succeeds
    Wait { job: JobRef },
    #[command(flatten)]
    Tasks(tasks::Command),
    /// Cancel a job. What it has finished is kept for a retry
    Cancel {
        job: JobRef,
        /// Start no more tasks, and give the running ones this long to finish
        #[arg(long, value_name = "DURATION")]
        grace: Option<Duration>,
        /// Only say what it would do
        #[arg(long)]
        dry_run: bool,
    },
    /// Run again what failed, never ran or has lost its output
    #[command(after_help = mending::EXAMPLES)]
    Retry(mending::Retry),
    /// Change a running job's turn
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        job: JobRef,
        /// Tasks of a job with a higher one start first
        #[arg(long, group = "change", allow_negative_numbers = true, value_name = "NUMBER")]
        priority: Option<i32>,
        /// Run at most this many of its tasks at a time; 0 for any number
        #[arg(long, short, group = "change", value_name = "COUNT")]
        jobs: Option<u32>,
    },
    /// Write a job's result to standard output: as it is, or with --json a line for each item
    Result(result::Options),
    /// Change how long a job's data stays
    Keep {
        job: JobRef,
        /// Counted from now or from the job's end, or `never` to let it stay until it is released
        #[arg(long, value_name = "DURATION")]
        ttl: Lifetime,
    },
    /// Call off the pending release of a job's data
    Unrelease { job: JobRef },
    /// Release a job's data. The job stays listed
    Release {
        job: JobRef,
        /// Only this stage's output
        #[arg(long)]
        stage: Option<String>,
        #[command(flatten)]
        terms: ReleaseTerms,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> anyhow::Result<()> {
        let (client, api) = (&session.client, session.client.api());
        match self {
            Self::Submit(options) => options.run(session).await,
            Self::List { group, state, name, label, owner, listing } => {
                session.note_unknown_groups(&group).await;
                let list = api.list_jobs().group(group.as_deref()).state(state).name(name.as_deref());
                session.list(list.label(label.as_deref()).owner(owner.as_deref()), listing).await
            }
            Self::Get { job, spec: true, .. } => print_spec(session, &job, None).await,
            Self::Get { job, watch, .. } => {
                let job = job.newest(client).await?;
                session.watch(watch, async || session.ask(api.get_job(job)).await).await
            }
            Self::Usage { job } => {
                session.show(&session.ask(api.get_job_usage(job.newest(client).await?)).await?)
            }
            Self::Wait { job } => show_end(session, job.newest(client).await?).await,
            Self::Tasks(command) => command.run(session).await,
            Self::Spec { job, definition } => print_spec(session, &job, definition).await,
            Self::Cancel { job, grace, dry_run } => {
                let cancel = api.cancel_job(job.only(client).await?).grace(grace);
                if dry_run {
                    session.foresee(cancel).await
                } else {
                    session.show(&session.ask(cancel).await?)
                }
            }
            Self::Add(addition) => addition.run(session).await,
            Self::Retry(retry) => retry.run(session).await,
            Self::Set { job, priority, jobs } => {
                let mut patch = JobPatch::default();
                (patch.priority, patch.max_running) = (priority, jobs);
                session.show(&session.ask(api.patch_job(job.only(client).await?, &patch)).await?)
            }
            Self::Result(options) => options.run(session).await,
            Self::Keep { job, ttl } => {
                let keep = api.patch_job_data(job.only(client).await?, &DatasetPatch::new(ttl));
                session.show(&session.ask(keep).await?)
            }
            Self::Unrelease { job } => {
                session.show(&session.ask(api.call_off_job_release(job.only(client).await?)).await?)
            }
            Self::Release { job, stage, terms } => {
                let job = job.only(client).await?;
                let release = api.release_job_data(job).stage(stage.as_deref());
                if terms.dry_run {
                    return session.foresee(release.force(terms.force)).await;
                }
                let datasets = session.ask(release.wait(terms.longest_wait()).force(terms.force)).await?;
                crate::run::spool::remove(job);
                session.show(&datasets)?;
                let all = || datasets.items.iter();
                terms.conclude(
                    all().all(|it| it.state == DatasetState::Released),
                    all().any(|it| it.release_pending),
                )
            }
        }
    }
}

async fn print_spec(session: &Session, job: &JobRef, number: Option<u32>) -> anyhow::Result<()> {
    let spec = session.client.api().get_job_spec(job.newest(&session.client).await?).definition(number);
    print_bytes(spec.read_as::<Content>().stream().await?).await
}
