//! Datasets, one dataset, and the parts of one partition.

use std::ops::Range;

use askama::Template;
use slackwater_model::{Dataset, DatasetId, DatasetState, Event, Hold, Page, Part, RetentionRule};
use slackwater_records::{PartitionRelease, Placement};

use crate::{Frame, filters::Filters, partition_map::PartitionMap, timeline::Bar, words};

/// Held and released partitions among all that it should have.
fn completeness(dataset: &Dataset) -> Bar {
    let part =
        |class, amount: u32, what| (class, f64::from(amount), format!("{} {what}", words::number(amount)));
    let parts = [part("held", dataset.registered, "held"), part("cancelled", dataset.released, "released")];
    Bar::of_parts(dataset.total.into(), parts)
}

#[derive(Template)]
#[template(path = "datasets.html")]
pub struct DatasetsPage {
    pub frame: Frame,
    pub groups: Vec<String>,
    pub datasets: Page<Dataset>,
}

impl DatasetsPage {
    fn filter_bar(&self) -> Filters<'_> {
        Filters::new(
            &self.frame,
            &self.groups,
            "not released",
            DatasetState::ALL.iter().map(|state| state.as_str()),
        )
    }
}

#[derive(Template)]
#[template(path = "dataset.html")]
pub struct DatasetPage {
    pub frame: Frame,
    pub dataset: Dataset,
    /// The partitions that `placement` covers.
    pub indexes: Range<u32>,
    pub placement: Placement,
    pub holds: Page<Hold>,
    pub events: Vec<Event>,
}

impl DatasetPage {
    fn rule(&self) -> Option<RetentionRule> {
        self.dataset.retention.map(|retention| retention.rule)
    }

    fn can_call_off(&self) -> bool {
        let mut partitions = self.placement.released.iter();
        self.rule() == Some(RetentionRule::Requested)
            || partitions.any(|(_, it)| *it == PartitionRelease::Pending)
    }

    fn can_extend(&self) -> bool {
        self.rule() != Some(RetentionRule::Requested)
    }

    fn next_cursor(&self) -> Option<String> {
        (self.indexes.end < self.dataset.total).then(|| self.indexes.end.to_string())
    }
}

#[derive(Template)]
#[template(path = "partition.html")]
pub struct PartitionPage {
    pub frame: Frame,
    pub dataset: DatasetId,
    pub index: u32,
    pub parts: Page<Part>,
}
