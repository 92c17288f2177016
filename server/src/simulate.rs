//! `slackwater simulate`: what some policies would have made of a workload.

mod numbers;
mod picture;
mod recent;
mod workload;

use std::path::{Path, PathBuf};

use anyhow::Context;
use bytesize::ByteSize;
use serde::Serialize;
use slackwater_cli::{
    connection::Connection,
    failure::{Exit, note},
    files::{GroupFile, Input},
    print,
    table::{self, Row},
};
use slackwater_model::{DateOrTime, Duration, GroupSpec, limits, words};
use slackwater_planner::simulation::{Outcome, Results, simulate};

pub const EXAMPLES: &str = "\
Examples:
  slackwater simulate day.csv --policy now.yaml --policy cheaper.yaml --boot 10s --svg day.svg
  slackwater simulate --group default --range 6h --policy cheaper.yaml
  slackwater simulate day.csv --policy now.yaml --policy stored.yaml --result-size 50MB --read-after 4min

A workload:
  submit_seconds,tasks,task_seconds
  0,200,37
  45.5,1,5";

#[derive(clap::Args)]
pub struct Options {
    /// A CSV file with one job on each line, or - for standard input
    #[arg(required_unless_present = "group", conflicts_with = "group", requires = "policies")]
    workload: Option<PathBuf>,

    /// A group file, as `group apply` takes it. Give several to compare them [default: the settings of --group]
    #[arg(long = "policy", short, value_name = "FILE")]
    policies: Vec<PathBuf>,

    /// Replay what this group of a running server has done
    #[arg(long, short)]
    group: Option<String>,

    /// How far back to go in that group's jobs
    #[arg(long, default_value = "1d", value_name = "DURATION", requires = "group")]
    range: Duration,

    /// When the workload begins, for a policy with schedules, such as 2027-01-04T00:00:00Z [default: with --group, when it did]
    #[arg(long, value_name = "TIME")]
    start: Option<DateOrTime>,

    /// How long an executor takes from its launch until it can work
    #[arg(long, default_value = "10s", value_name = "DURATION")]
    boot: Duration,

    /// The size of each task's result, such as 50MB [default: tasks leave no data]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    result_size: Option<u64>,

    /// The time from a job's end until its result has been read, and is released
    #[arg(long, default_value = "1min", value_name = "DURATION", requires = "result_size")]
    read_after: Duration,

    /// What one executor moves in a second, to the store or to a peer
    #[arg(long, default_value = "50MiB", value_name = "SIZE", value_parser = size, requires = "result_size")]
    store_speed: u64,

    /// Draw load against capacity into this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Print a list in JSON
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Server, for --group")]
    connection: Connection,
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.0);
    bytes.filter(|bytes| (1..=limits::PARTITION_BYTES).contains(bytes)).ok_or_else(|| {
        format!("must be a size like 50MB or 2GiB, from 1 byte to {}", ByteSize(limits::PARTITION_BYTES))
    })
}

#[derive(Serialize)]
struct Summary {
    policy: String,
    slot_seconds: f64,
    work_seconds: f64,
    mean_wait_seconds: f64,
    p95_wait_seconds: f64,
    launches: u64,
    stored_bytes: u64,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut policies =
        options.policies.iter().map(|path| policy(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let (start, workload) = match (&options.group, &options.workload) {
        (Some(name), _) => {
            let client = options.connection.client()?;
            let group = client.group(name).await?;
            if policies.is_empty() {
                policies.push((group.name, group.spec));
            }
            let (start, workload) = recent::jobs(&client, name, options.range).await?;
            (Some(start), workload)
        }
        (None, file) => (None, workload::parse(&Input::read(file.as_deref().unwrap_or("-".as_ref()))?)?),
    };

    let data = options.result_size.map(|bytes| Results {
        bytes,
        read_after: options.read_after,
        speed: options.store_speed,
    });
    let mut results = Vec::new();
    for (name, spec) in policies {
        if spec.owners.is_some() {
            note(format!("{name}: its caps for owners are ignored, since a workload has no owners"));
        }
        let outcome =
            simulate(&workload, spec, options.boot, data, options.start.map(|given| given.0).or(start));
        let outcome = outcome.map_err(|problem| Exit::Invalid.with(format!("{name}: {problem}")))?;
        results.push((Summary::of(name, &outcome), outcome.levels));
    }
    if let Some(file) = &options.svg {
        std::fs::write(file, picture::draw(&results)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    let summaries: Vec<_> = results.into_iter().map(|(summary, _)| summary).collect();
    print(if options.json { serde_json::to_string_pretty(&summaries)? } else { table::of(&summaries) })
}

/// Which launcher it has makes no difference here, so it may be left out.
fn policy(path: &Path) -> anyhow::Result<(String, GroupSpec)> {
    let mut file = GroupFile::read(path)?;
    file.notes.iter().for_each(note);
    if let Some(fields) = file.document.value.as_object_mut() {
        fields.entry("launcher").or_insert(serde_json::json!({ "kind": "local" }));
    }
    Ok((path.display().to_string(), file.spec()?))
}

impl Summary {
    fn of(policy: String, outcome: &Outcome) -> Self {
        let (waits, seconds) = (&outcome.waits, |millis: u64| millis as f64 / 1000.0);
        let waited_ms: u128 = waits.iter().map(|wait| u128::from(wait.as_millis())).sum();
        let p95 = waits.get((waits.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default();
        Self {
            policy,
            slot_seconds: seconds(outcome.slot_ms),
            work_seconds: seconds(outcome.work_ms),
            mean_wait_seconds: seconds((waited_ms as f64 / waits.len().max(1) as f64).round() as u64),
            p95_wait_seconds: seconds(p95.as_millis()),
            launches: outcome.launches,
            stored_bytes: outcome.stored_bytes,
        }
    }

    fn paid_per_worked(&self) -> String {
        table::or_dash(
            (self.work_seconds > 0.0).then(|| format!("{:.2}", self.slot_seconds / self.work_seconds)),
        )
    }
}

impl Row for Summary {
    const COLUMNS: &[&str] = &[
        "POLICY",
        ">SLOT-SECONDS",
        ">WORKED",
        ">PAID/WORKED",
        ">MEAN WAIT",
        ">P95 WAIT",
        ">LAUNCHES",
        ">STORED",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.policy.clone(),
            words::number(self.slot_seconds.round()),
            words::number(self.work_seconds.round()),
            self.paid_per_worked(),
            format!("{:.1} s", self.mean_wait_seconds),
            format!("{:.1} s", self.p95_wait_seconds),
            words::number(self.launches),
            table::bytes(self.stored_bytes),
        ]
    }
}
