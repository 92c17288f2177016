//! The page of usage.

use askama::Template;
use slackwater_model::{Duration, UsageBy, UsageReport, UsageRow};

use crate::{Address, Frame, chart::Chart, frame::Link, words};

/// The rest are in the CSV.
const ROWS: usize = 200;

#[derive(Template)]
#[template(path = "usage.html")]
pub struct UsagePage {
    pub frame: Frame,
    pub groups: Vec<String>,
    pub report: UsageReport,
}

impl UsagePage {
    fn tabs(&self) -> Vec<Link> {
        self.frame.tabs("by", [("", "by group"), ("owner", "by owner"), ("label", "by label")])
    }

    fn days(&self) -> [String; 2] {
        [self.report.from, self.report.to - Duration::from_millis(1)]
            .map(|time| time.0.strftime("%F").to_string())
    }

    fn rows(&self) -> &[UsageRow] {
        &self.report.items[..self.report.items.len().min(ROWS)]
    }

    fn rows_left_out(&self) -> u64 {
        self.report.omitted + (self.report.items.len() - self.rows().len()) as u64
    }

    fn step(&self) -> &'static str {
        match self.report.step.as_millis() / 3_600_000 {
            1 => "hour",
            24 => "day",
            _ => "week",
        }
    }

    fn chart(&self) -> Chart {
        Chart::of_usage(&self.report)
    }

    fn jobs_of(&self, key: &str) -> Address {
        Address::new("/jobs", "")
            .with("group", self.frame.here.get("group"))
            .with(self.report.by.as_str(), key)
    }
}

fn hours(hours: &f64) -> String {
    words::hours(hours * 3600.0)
}
