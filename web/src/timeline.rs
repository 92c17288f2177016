//! Bars that show how far a job is, and where its time went.

use askama::{Template, filters::HtmlSafe};
use slackwater_model::{AttemptOutcome, Duration, Job, Stage, Task, TaskCounts, TaskState, Time};

use crate::words::{self, percent};

#[derive(Template)]
#[template(path = "parts/bar.html")]
pub(crate) struct Bar {
    class: &'static str,
    segments: Vec<Segment>,
}

impl HtmlSafe for Bar {}

struct Segment {
    class: &'static str,
    x: String,
    width: String,
    text: String,
}

impl Bar {
    /// Parts of `total` side by side, each with its class and its name.
    pub fn of_parts(total: f64, parts: impl IntoIterator<Item = (&'static str, f64, String)>) -> Self {
        let mut before = 0.0;
        let segments =
            parts.into_iter().filter(|(_, amount, _)| *amount > 0.0).map(|(class, amount, text)| {
                let x = percent(before, total);
                before += amount;
                Segment { class, x, width: percent(amount, total), text }
            });
        Self { class: "progress", segments: segments.collect() }
    }

    pub fn of_tasks(tasks: &TaskCounts) -> Self {
        let part = |(state, amount): (TaskState, u32)| {
            (state.as_str(), f64::from(amount), format!("{} {state}", words::number(amount)))
        };
        Self::of_parts(tasks.total.into(), by_state(tasks).map(part))
    }

    pub fn description(&self) -> String {
        let texts: Vec<_> = self.segments.iter().map(|segment| segment.text.as_str()).collect();
        if texts.is_empty() { "nothing".to_owned() } else { texts.join(", ") }
    }
}

pub(crate) fn by_state(tasks: &TaskCounts) -> [(TaskState, u32); 5] {
    [
        (TaskState::Succeeded, tasks.succeeded),
        (TaskState::Failed, tasks.failed),
        (TaskState::Running, tasks.running),
        (TaskState::Queued, tasks.queued),
        (TaskState::Cancelled, tasks.cancelled),
    ]
}

/// A job's latest run, from its submission or retry to its end or to now.
pub(crate) struct Timeline {
    start: Time,
    end: Time,
}

impl Timeline {
    pub fn new(job: &Job, now: Time) -> Self {
        Self { start: job.retried_at.unwrap_or(job.created_at), end: job.finished_at.unwrap_or(now) }
    }

    pub fn length(&self) -> Duration {
        self.end.since(self.start)
    }

    pub fn of_stage(&self, stage: &Stage) -> Bar {
        let end = stage.finished_at.unwrap_or(self.end);
        let ready = stage.ready_at.unwrap_or(end);
        let started = stage.started_at.unwrap_or(end);
        self.bar([
            ("blocked", "waiting for input", self.start, ready),
            ("waiting", "waiting to start", ready, started),
            ("running", "running", started, end),
        ])
    }

    pub fn of_task(&self, task: &Task, stage: Option<&Stage>) -> Bar {
        let (mut spans, mut waits_from) = (Vec::new(), stage.and_then(|stage| stage.ready_at));
        for attempt in &task.attempts {
            let end = attempt.finished_at.unwrap_or(self.end);
            spans.extend(waits_from.map(|from| ("waiting", "waiting", from, attempt.started_at)));
            spans.push(match attempt.outcome {
                None | Some(AttemptOutcome::Succeeded) => ("running", "running", attempt.started_at, end),
                Some(_) => ("failed", "running in vain", attempt.started_at, end),
            });
            waits_from = Some(end);
        }
        if task.state == TaskState::Queued {
            spans.extend(waits_from.map(|from| ("waiting", "waiting", from, self.end)));
        }
        self.bar(spans)
    }

    fn bar(&self, spans: impl IntoIterator<Item = (&'static str, &'static str, Time, Time)>) -> Bar {
        let whole = self.length().as_millis() as f64;
        let spans = spans.into_iter().map(|(class, what, from, to)| (class, what, from.max(self.start), to));
        let segments = spans.filter(|(_, _, from, to)| from < to).map(|(class, what, from, to)| Segment {
            class,
            x: percent(from.since(self.start).as_millis() as f64, whole),
            // However short, it can be seen.
            width: percent((to.since(from).as_millis() as f64).max(whole / 200.0), whole),
            text: format!("{} {what}", words::span(to.since(from))),
        });
        Bar { class: "timeline", segments: segments.collect() }
    }
}
