//! The spans of a job: its own, one for each attempt, and one for each dataset until its release.
//!
//! They have nothing that a viewer may not see, so no command, item or log.

use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState},
};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use slackwater_model::{AttemptOutcome, JobId, Time};
use slackwater_records::{Changes, ClosedAttempt, DatasetRecord, JobRecord, OpenAttempt, Trace};
use slackwater_store::TracedJob;

pub const JOB: &str = "job";

/// A span that still lacks what only its job's row says.
pub struct Ended {
    job: JobId,
    part: Part,
    id: u64,
    span: std::ops::Range<Time>,
    attributes: Vec<KeyValue>,
    error: Option<String>,
}

enum Part {
    Job,
    /// From a job's retry to its next end.
    Retry,
    Task {
        stage: u32,
    },
    Dataset {
        stage: String,
    },
}

fn text(name: &str, value: impl ToString) -> KeyValue {
    KeyValue::new(format!("slackwater.{name}"), value.to_string())
}

impl Ended {
    pub fn all_in(changes: &Changes, now: Time) -> impl Iterator<Item = Self> {
        let jobs = changes.jobs.iter().filter(move |job| job.finished_at == Some(now));
        let datasets = changes.datasets.iter().filter(move |dataset| dataset.released_at == Some(now));
        (jobs.map(move |job| Self::of_job(job, now)))
            .chain(datasets.filter_map(move |dataset| Self::of_dataset(dataset, now)))
            .chain(changes.closed.iter().filter_map(move |closed| Self::of_attempt(closed, now)))
    }

    fn of_job(job: &JobRecord, now: Time) -> Self {
        let mut attributes = vec![text("state", job.state), text("owner", job.owner())];
        attributes.extend(job.name.iter().map(|name| text("name", name)));
        attributes
            .extend(job.submitted.labels.iter().map(|(name, value)| text(&format!("label.{name}"), value)));
        let (part, id, start) = match job.retried_at {
            Some(retried_at) => (Part::Retry, rand::random(), retried_at),
            None => (Part::Job, Trace::span_of(job.id.0), job.created_at),
        };
        Self { job: job.id, part, id, span: start..now, attributes, error: job.error.clone() }
    }

    fn of_attempt(ClosedAttempt { attempt, outcome, error, .. }: &ClosedAttempt, now: Time) -> Option<Self> {
        let OpenAttempt { id, executor, task, started_at, .. } = *attempt;
        let has_failed = !matches!(outcome, AttemptOutcome::Succeeded | AttemptOutcome::Cancelled);
        (has_failed || task.index < Trace::TASKS_WITH_SPANS).then(|| Self {
            job: task.job,
            part: Part::Task { stage: task.stage },
            id: Trace::span_of(id.0),
            span: started_at..now,
            attributes: vec![
                KeyValue::new("slackwater.index", i64::from(task.index)),
                text("attempt", id),
                text("executor", executor),
                text("outcome", outcome),
            ],
            error: has_failed.then(|| error.clone().unwrap_or_else(|| outcome.to_string())),
        })
    }

    fn of_dataset(dataset: &DatasetRecord, now: Time) -> Option<Self> {
        Some(Self {
            job: dataset.job?,
            part: Part::Dataset { stage: dataset.stage.clone()? },
            id: rand::random(),
            span: dataset.created_at..now,
            attributes: vec![text("dataset", &dataset.id), text("release_reason", dataset.release_reason?)],
            error: None,
        })
    }

    pub fn job(&self) -> JobId {
        self.job
    }

    pub fn into_span(mut self, TracedJob { trace, group, stages }: &TracedJob) -> SpanData {
        let is_job = matches!(self.part, Part::Job);
        let name = match self.part {
            Part::Job => JOB.to_owned(),
            Part::Retry => "retry".to_owned(),
            Part::Task { stage } => format!("task {}", stages.get(stage as usize).map_or("", String::as_str)),
            Part::Dataset { stage } => format!("dataset {stage}"),
        };
        self.attributes.extend([text("job", self.job), text("group", group)]);
        let parent = if is_job { trace.parent } else { Some(self.job.0) };
        let (trace_id, id) = (TraceId::from_bytes(trace.id.into_bytes()), SpanId::from(self.id));
        SpanData {
            span_context: SpanContext::new(trace_id, id, TraceFlags::SAMPLED, false, TraceState::NONE),
            parent_span_id: parent.map_or(SpanId::INVALID, |parent| Trace::span_of(parent).into()),
            parent_span_is_remote: is_job && parent.is_some(),
            span_kind: if is_job { SpanKind::Server } else { SpanKind::Internal },
            name: name.into(),
            start_time: self.span.start.0.into(),
            end_time: self.span.end.0.into(),
            attributes: self.attributes,
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: self.error.map_or(Status::Unset, Status::error),
            instrumentation_scope: InstrumentationScope::builder("slackwater").build(),
        }
    }
}
