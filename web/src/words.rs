//! Numbers, times and names as a page shows them.

use std::{borrow::Borrow, fmt::Display};

pub use slackwater_model::words::*;
use slackwater_model::{JobId, JobSpec, Time};

pub fn bytes(bytes: impl Borrow<u64>) -> String {
    bytesize::ByteSize(*bytes.borrow()).to_string()
}

pub fn utc(time: impl Borrow<Time>) -> String {
    time.borrow().0.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Three digits that matter, so that a few seconds do not show as nothing.
pub fn hours(seconds: impl Borrow<f64>) -> String {
    match seconds.borrow() / 3600.0 {
        0.0 => "0".to_owned(),
        hours if hours < 0.0001 => "under 0.0001".to_owned(),
        hours if hours >= 100.0 => number(hours.round()),
        hours => format!("{hours:.*}", (2.0 - hours.log10().floor()).min(4.0) as usize),
    }
}

/// A job's name, or else the random end of its id.
pub fn job_label(id: &JobId, name: &Option<String>) -> String {
    let name = name.clone().filter(|name| !name.trim().is_empty());
    name.unwrap_or_else(|| format!("job {:08x}", id.0.as_u128() & 0xffff_ffff))
}

/// The group to name in a command that is offered.
pub fn example_group(groups: &[String]) -> &str {
    let default = groups.iter().find(|group| *group == JobSpec::DEFAULT_GROUP);
    default.or(groups.first()).map_or(JobSpec::DEFAULT_GROUP, String::as_str)
}

/// Without its middle if it is long, since the end of a path or a command says as much as its start.
pub fn shortened(text: &str, most_characters: usize) -> String {
    let mut starts = text.char_indices().map(|(at, _)| at);
    match (starts.nth(most_characters / 3), starts.nth_back(most_characters * 2 / 3)) {
        (Some(head), Some(tail)) => format!("{}…{}", &text[..head], &text[tail..]),
        _ => text.to_owned(),
    }
}

/// `timed_out` as `timed out`.
pub fn spaced(name: impl Display) -> String {
    name.to_string().replace('_', " ")
}

pub fn capitalize(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Why a dataset went, for a place that has named it already.
pub fn without_own_id(detail: &str, dataset: impl Display) -> String {
    detail.replace(&format!(" of dataset {dataset}"), "")
}

/// A share of a figure's width or height, as an attribute takes it.
pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_keep_three_digits() {
        assert_eq!(
            [0.0, 0.1, 9.0, 900.0, 45_000.0, 9e6].map(hours),
            ["0", "under 0.0001", "0.0025", "0.250", "12.5", "2,500"]
        );
    }
}
