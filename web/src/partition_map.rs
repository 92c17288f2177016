//! Which executor or store has which partitions of a dataset: one row each, with the indexes from left to right.

use std::{collections::BTreeMap, ops::Range};

use askama::{Template, filters::HtmlSafe};
use slackwater_records::{CopyState, Holder, PartitionRelease, Placement};

use crate::words;

/// About one for each pixel.
pub const PARTITIONS_PER_MAP: u32 = 1000;
/// Up to this many are drawn apart from each other.
const SEPARATE_CELLS: usize = 128;
const ROWS: usize = 50;

pub(crate) struct PartitionMap<'a> {
    pub all: Strip,
    pub stored: Strip,
    pub rows: Vec<Row<'a>>,
    pub hidden_rows: usize,
}

pub(crate) struct Row<'a> {
    pub holder: &'a Holder,
    pub strip: Strip,
}

#[derive(Template)]
#[template(path = "parts/strip.html")]
pub(crate) struct Strip {
    width: usize,
    description: String,
    runs: Vec<Run>,
}

impl HtmlSafe for Strip {}

struct Run {
    class: &'static str,
    x: u32,
    width: f64,
    text: String,
}

impl<'a> PartitionMap<'a> {
    pub fn new(placement: &'a Placement, indexes: &Range<u32>) -> Self {
        let mut all: BTreeMap<_, _> = indexes.clone().map(|index| (index, "missing")).collect();
        let copies = placement.holders.iter().flat_map(|holder| &holder.copies);
        all.extend(copies.filter(|(_, state)| *state == CopyState::Held).map(|(index, ..)| (*index, "held")));
        let stored = Vec::from_iter(placement.stored.iter().map(|index| (*index, "held")));
        all.extend(stored.iter().copied());
        let released = placement.released.iter().filter(|(_, release)| *release == PartitionRelease::Done);
        all.extend(released.map(|(index, _)| (*index, "released")));

        let row = |holder: &'a Holder| {
            let cells = holder.copies.iter().map(|(index, state)| match state {
                CopyState::Held => (*index, "held"),
                CopyState::Incoming => (*index, "incoming"),
                CopyState::Deleting => (*index, "released"),
            });
            Row { holder, strip: Strip::new(cells.collect(), indexes) }
        };
        Self {
            all: Strip::new(all.into_iter().collect(), indexes),
            stored: Strip::new(stored, indexes),
            rows: placement.holders.iter().take(ROWS).map(row).collect(),
            hidden_rows: placement.holders.len().saturating_sub(ROWS),
        }
    }
}

impl Strip {
    /// `cells` are indexes in order, each with its state.
    fn new(cells: Vec<(u32, &'static str)>, indexes: &Range<u32>) -> Self {
        let are_separate = indexes.len() <= SEPARATE_CELLS;
        let gap = if are_separate { (indexes.len() as f64 / 300.0).min(0.25) } else { 0.0 };
        let runs = cells.chunk_by(|a, b| !are_separate && a.0 + 1 == b.0 && a.1 == b.1).map(|run| {
            let ((first, state), last) = (run[0], run[run.len() - 1].0);
            let which = if first == last {
                format!("Partition {first}")
            } else {
                format!("Partitions {first} to {last}")
            };
            Run {
                class: state,
                x: first - indexes.start,
                width: run.len() as f64 - gap,
                text: format!("{which}: {state}"),
            }
        });
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        cells.iter().for_each(|(_, state)| *counts.entry(state).or_default() += 1);
        let counts: Vec<_> =
            counts.iter().map(|(state, count)| format!("{} {state}", words::number(count))).collect();
        let description = if counts.is_empty() { "none of these".to_owned() } else { counts.join(", ") };
        Self { width: indexes.len(), description, runs: runs.collect() }
    }
}
