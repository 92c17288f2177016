use std::path::{Path, PathBuf};

use serde::Deserialize;
use slackwater_model::{ExecutorState, Origin};
use slackwater_records::{DrainCause, PoolMemory};

use super::{at, drained, id, launched, policy};
use crate::scaling::{Drain, ExecutorView, Snapshot, plan};

#[derive(Deserialize)]
struct Trace {
    policy: serde_json::Value,
    rounds: Vec<RecordedRound>,
}

#[derive(Deserialize)]
struct RecordedRound {
    now_ms: u64,
    booting_slots: u32,
    backlog: u64,
    executors: Vec<(u64, Kind, u32, u32, u64)>,
    launch: u32,
    drain: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Launched,
    External,
    Draining,
}

fn snapshot(round: &RecordedRound) -> Snapshot {
    let view = |&(number, kind, slots, running, last_busy_ms): &(u64, Kind, u32, u32, u64)| {
        let view = ExecutorView { running, ..ExecutorView::idle(id(number), slots, at(last_busy_ms)) };
        match kind {
            Kind::Launched => view,
            Kind::External => ExecutorView { origin: Origin::External, ..view },
            Kind::Draining => {
                let drain = Some(Drain { cause: DrainCause::Operator, deadline: None });
                ExecutorView { state: ExecutorState::Draining, drain, ..view }
            }
        }
    };
    let booting = ExecutorView::idle(id(u64::MAX), round.booting_slots, at(round.now_ms));
    let booting =
        (round.booting_slots > 0).then_some(ExecutorView { state: ExecutorState::Booting, ..booting });
    let executors = round.executors.iter().map(view).chain(booting).collect();
    Snapshot { executors, backlog: round.backlog, ..Snapshot::default() }
}

/// Cargo runs tests in the crate's folder, but people give paths from the workspace's.
fn recording() -> PathBuf {
    let crate_root = Path::new(env!("CARGO_MANIFEST_DIR"));
    match std::env::var_os("RECORDED_ROUNDS").map(PathBuf::from) {
        Some(path) if path.exists() => path,
        Some(path) => crate_root.join("../..").join(path),
        None => crate_root.join("src/tests/fixtures/steady-rounds.jsonl"),
    }
}

#[test]
fn recorded_rounds() {
    let path = recording();
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let mut rounds = 0;
    for (line, json) in
        (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, l)| !l.trim().is_empty())
    {
        let mut trace: Trace =
            serde_json::from_str(json).unwrap_or_else(|error| panic!("line {line}: {error}"));
        trace.policy["preset"] = "steady".into();
        let policy = policy(trace.policy);
        let mut memory = PoolMemory::default();
        for (number, round) in (1..).zip(&trace.rounds) {
            let plan = plan(snapshot(round), memory, &policy, at(round.now_ms));
            let recorded = (round.launch, Vec::from_iter(round.drain.map(id)));
            assert_eq!((launched(&plan), drained(&plan)), recorded, "line {line}, round {number}");
            memory = plan.memory;
            rounds += 1;
        }
    }
    assert!(rounds > 0, "{} has no rounds", path.display());
    println!("{rounds} rounds match");
}
