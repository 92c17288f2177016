//! Slackwater beside its peers, and at the sizes that it is meant for. `scripts/benchmark` runs it.

mod executor;
mod server;
mod targets {
    pub mod backlog;
    pub mod burst;
    pub mod commands;
    pub mod delay;
    pub mod parked;
    pub mod peers;
    pub mod pipeline;
    pub mod queue;
    pub mod replicas;
    pub mod report;
    pub mod shell;
    pub mod shuffle;
    pub mod sizes;
    pub mod stores;
}

use anyhow::ensure;
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use targets::{
    backlog, burst, commands, delay, parked, pipeline, queue, replicas, report::Report, shuffle, sizes,
    stores,
};

const PARTS: [&str; 17] = [
    "queue", "replicas", "delay", "backlog", "burst", "commands", "long", "streams", "simulate", "parked",
    "million", "history", "idle", "stores", "pipeline", "shuffle", "wide",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    ensure!(wanted.iter().all(|part| PARTS.contains(&&**part)), "the parts are {}", PARTS.join(", "));
    let (_, most_files) = getrlimit(RLIMIT_NOFILE)?;
    setrlimit(RLIMIT_NOFILE, most_files.min(65_536), most_files)?;

    let mut report = Report::new(std::env::var("RUNS").map_or(Ok(5), |runs| runs.parse())?);
    for part in PARTS.into_iter().filter(|part| wanted.is_empty() || wanted.iter().any(|name| name == part)) {
        match part {
            "queue" => queue::measure(&mut report).await,
            "replicas" => replicas::measure(&mut report).await,
            "delay" => delay::measure(&mut report).await,
            "backlog" => backlog::measure(&mut report).await,
            "burst" => burst::measure(&mut report).await,
            "commands" => commands::beside_xargs(&mut report).await,
            "long" => commands::long_list(&mut report).await,
            "streams" => commands::streams(&mut report).await,
            "simulate" => sizes::simulate(&mut report),
            "parked" => parked::measure(&mut report).await,
            "stores" => stores::measure(&mut report).await,
            "pipeline" => pipeline::measure(&mut report).await,
            "shuffle" => shuffle::measure(&mut report).await,
            "wide" => shuffle::wide(&mut report).await,
            "million" => sizes::million(&mut report).await,
            "history" => sizes::history(&mut report).await,
            _ => sizes::idle(&mut report).await,
        }?;
    }
    report.print()
}
