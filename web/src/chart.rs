//! Charts of a group's history, and of usage. Lines stretch with the page, and text keeps its size.

use std::fmt::Write;

use askama::{Template, filters::HtmlSafe};
use slackwater_model::{Duration, History, HistoryPoint, Time, UsageAmounts, UsageReport};

use crate::words::{self, percent};

/// A large job's backlog would otherwise press the capacity flat against the axis.
const LOAD_SHOWN_OVER_CAPACITY: u64 = 3;
const TICK_SPACINGS_MINUTES: [u64; 12] =
    [1, 5, 15, 60, 120, 360, 2880, 10_080, 20_160, 43_200, 131_400, 525_600];
const MOST_TICKS: u64 = 5;

#[derive(Template)]
#[template(path = "parts/chart.html")]
pub(crate) struct Chart {
    class: &'static str,
    description: String,
    steps: usize,
    series: Vec<Series>,
    levels: Vec<Label>,
    times: Vec<Label>,
    launches: Vec<String>,
    removals: Vec<String>,
    /// What each step says on hover.
    readings: Vec<String>,
    /// The highest load, if it is off the chart.
    pub cut_off_load: Option<u64>,
}

impl HtmlSafe for Chart {}

#[derive(Template)]
#[template(path = "parts/sparkline.html")]
pub(crate) struct Sparkline {
    description: String,
    steps: usize,
    series: Vec<Series>,
    top: u64,
}

impl HtmlSafe for Sparkline {}

struct Series {
    class: &'static str,
    line: String,
}

struct Label {
    position: String,
    text: String,
}

impl Chart {
    pub fn of_load(history: &History) -> Self {
        let Sparkline { description, steps, series, top } = Sparkline::new(history);
        let load = peak(history, |point| point.load);
        let marks = |amount: fn(&HistoryPoint) -> u64| {
            let marked = history.points.iter().enumerate().filter(|(_, point)| amount(point) > 0);
            marked.map(|(step, _)| percent(step as f64 + 0.5, history.points.len() as f64)).collect()
        };
        Self {
            class: "chart",
            description,
            steps,
            series,
            levels: levels(top, words::number),
            times: times_of(history),
            launches: marks(|point| point.launched),
            removals: marks(|point| point.removed),
            readings: readings(history, describe_load),
            cut_off_load: (load > top).then_some(load),
        }
    }

    pub fn of_bytes(history: &History) -> Self {
        let bytes = peak(history, |point| point.bytes);
        let top = round_top(bytes, 1024);
        Self {
            class: "chart low",
            description: format!("Bytes held: at most {}", words::bytes(bytes)),
            steps: history.points.len(),
            series: vec![Series { class: "bytes", line: line(history, top, |point| point.bytes) }],
            levels: levels(top, |level| words::bytes(level).replace(".0 ", " ")),
            times: times_of(history),
            launches: Vec::new(),
            removals: Vec::new(),
            readings: readings(history, |point| words::bytes(point.bytes)),
            cut_off_load: None,
        }
    }

    pub fn of_usage(report: &UsageReport) -> Self {
        let (step, range) = (report.step.as_millis(), report.to.since(report.from).as_millis());
        let mut steps = vec![UsageAmounts::default(); range.div_ceil(step) as usize];
        for point in &report.points {
            steps[(point.at.since(report.from).as_millis() / step) as usize] = point.usage;
        }
        // In thousandths, since a small group uses less than a slot-hour in a step.
        let amounts = |hours: fn(&UsageAmounts) -> f64| {
            Vec::from_iter(steps.iter().map(|it| (hours(it) * 1000.0).round() as u64))
        };
        let (paid, worked) = (amounts(|it| it.paid_slot_hours), amounts(|it| it.worked_slot_hours));
        let top = round_top(paid.iter().chain(&worked).copied().max().unwrap_or(0), 10);
        let describe = |usage: &UsageAmounts| {
            let [worked, paid] =
                [usage.worked_slot_hours, usage.paid_slot_hours].map(|hours| words::hours(hours * 3600.0));
            format!("{worked} slot-hours worked of {paid} paid")
        };
        let starts = (0..).map(|position| report.from + Duration::from_millis(position * step));
        Self {
            class: "chart",
            description: format!("Usage over time: {}", describe(&report.total)),
            steps: steps.len(),
            series: vec![
                Series { class: "capacity", line: path(&paid, top) },
                Series { class: "load", line: path(&worked, top) },
            ],
            levels: levels(top, |level| (level as f64 / 1000.0).to_string()),
            times: times(report.from, Duration::from_millis(step * steps.len() as u64)),
            launches: Vec::new(),
            removals: Vec::new(),
            readings: starts
                .zip(&steps)
                .map(|(at, usage)| format!("{}\n{}", words::utc(at), describe(usage)))
                .collect(),
            cut_off_load: None,
        }
    }
}

impl Sparkline {
    pub fn new(history: &History) -> Self {
        let (load, capacity) = (peak(history, |point| point.load), peak(history, |point| point.capacity));
        let shown = if capacity == 0 { load } else { load.min(capacity * LOAD_SHOWN_OVER_CAPACITY) };
        let top = round_top(shown.max(capacity), 10);
        let (tasks, slots) = (words::count(load, "task"), words::count(capacity, "slot"));
        Self {
            description: format!("Load against capacity: at most {tasks} and {slots}"),
            steps: history.points.len(),
            series: vec![
                Series { class: "capacity", line: line(history, top, |point| point.capacity) },
                Series { class: "load", line: line(history, top, |point| point.load) },
            ],
            top,
        }
    }
}

fn peak(history: &History, value: fn(&HistoryPoint) -> u64) -> u64 {
    history.points.iter().map(value).max().unwrap_or(0)
}

/// The lowest round number that is at least `peak`, and whose half is whole too.
fn round_top(peak: u64, base: u64) -> u64 {
    let factors: &[u64] =
        if base == 10 { &[2, 4, 6, 8, 10, 12, 16] } else { &[2, 4, 8, 16, 32, 64, 128, 256, 512, 1024] };
    let units = std::iter::successors(Some(1_u64), |unit| unit.checked_mul(base));
    let tops = units.flat_map(|unit| factors.iter().map(move |factor| factor.saturating_mul(unit)));
    tops.filter(|top| *top >= peak).min().unwrap_or(peak)
}

fn line(history: &History, top: u64, value: fn(&HistoryPoint) -> u64) -> String {
    path(&Vec::from_iter(history.points.iter().map(value)), top)
}

/// Steps in a box that is one wide for each value and 100 high.
fn path(values: &[u64], top: u64) -> String {
    let (mut path, mut step) = (String::new(), 0);
    for run in values.chunk_by(|a, b| top.min(*a) == top.min(*b)) {
        let y = 100.0 - 100.0 * run[0].min(top) as f64 / top as f64;
        let start = if step == 0 { "M0 " } else { "V" };
        step += run.len();
        // Writing to a string cannot fail.
        let _ = write!(path, "{start}{y:.1}H{step}");
    }
    path
}

fn levels(top: u64, spell: fn(u64) -> String) -> Vec<Label> {
    let label = |level| Label { position: percent((top - level) as f64, top as f64), text: spell(level) };
    [0, top / 2, top].map(label).into()
}

fn times_of(history: &History) -> Vec<Label> {
    let range = Duration::from_millis(history.step.as_millis() * history.points.len() as u64);
    history.points.first().map(|point| times(point.at, range)).unwrap_or_default()
}

fn times(first: Time, range: Duration) -> Vec<Label> {
    let mut spacings = TICK_SPACINGS_MINUTES.map(Duration::from_mins).into_iter();
    let spacing = spacings.find(|spacing| range / MOST_TICKS <= *spacing).unwrap_or(range);
    let format = match spacing.as_millis() / 86_400_000 {
        0 => "%H:%M",
        1..=30 => "%b %-d",
        _ => "%b %Y",
    };
    let ticks = std::iter::successors(Some(first.floor(spacing) + spacing), |at| Some(*at + spacing));
    let label = |at: Time| Label {
        position: percent(at.since(first).as_millis() as f64, range.as_millis() as f64),
        text: at.0.strftime(format).to_string(),
    };
    ticks.take_while(|at| *at < first + range).map(label).collect()
}

fn readings(history: &History, describe: fn(&HistoryPoint) -> String) -> Vec<String> {
    history.points.iter().map(|point| format!("{}\n{}", words::utc(point.at), describe(point))).collect()
}

fn describe_load(point: &HistoryPoint) -> String {
    let levels = format!("{} on {}", words::count(point.load, "task"), words::count(point.capacity, "slot"));
    let changes = [(point.launched, "launched"), (point.removed, "removed")].into_iter();
    let changes = changes.filter(|(executors, _)| *executors > 0);
    changes.fold(levels, |text, (executors, how)| {
        format!("{text}\n{} {how}", words::count(executors, "executor"))
    })
}

#[cfg(test)]
mod tests {
    use super::round_top;

    #[test]
    fn an_axis_ends_at_a_round_number_just_above_the_peak() {
        assert_eq!(
            [0, 3, 16, 17, 95, 130, 1001].map(|peak| round_top(peak, 10)),
            [2, 4, 16, 20, 100, 160, 1200]
        );
        assert_eq!([0, 1000, 1025, 3 << 20].map(|peak| round_top(peak, 1024)), [2, 1024, 2048, 4 << 20]);
    }
}
