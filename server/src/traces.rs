//! Traces over OTLP. A job's spans are made from what has been committed, by whichever replica did that.

mod spans;

use std::{collections::HashMap, env, time::Duration};

use anyhow::Context as _;
use opentelemetry::{
    Context,
    propagation::TextMapPropagator,
    trace::{SpanKind, TraceContextExt, TraceId},
};
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{
    Resource,
    propagation::TraceContextPropagator,
    trace::{Config, SamplingDecision, ShouldSample, SpanExporter as _},
};
use slackwater_model::Time;
use slackwater_records::{Changes, Trace};
use slackwater_store::Store;
use spans::Ended;
use tokio::sync::mpsc;
use uuid::Uuid;

use crate::chores::{Background, Chore};

/// Beyond so many spans that wait, further ones are dropped, so that a slow collector holds up nothing.
const QUEUED: usize = 20_000;
const BATCH: usize = 512;
/// So that spans which end together travel together.
const PAUSE: Duration = Duration::from_millis(200);

pub struct Traces(Option<Exporting>);

struct Exporting {
    queue: mpsc::Sender<Ended>,
    sampler: Box<dyn ShouldSample>,
}

impl Traces {
    /// Off unless OpenTelemetry's variables name an endpoint.
    pub fn start(store: &Store, background: &Background) -> anyhow::Result<Self> {
        let setting = |name: &str| env::var(format!("OTEL_{name}")).unwrap_or_default().trim().to_lowercase();
        let of_exporter = |name: &str| {
            let own = setting(&format!("EXPORTER_OTLP_TRACES_{name}"));
            if own.is_empty() { setting(&format!("EXPORTER_OTLP_{name}")) } else { own }
        };
        if of_exporter("ENDPOINT").is_empty()
            || setting("SDK_DISABLED") == "true"
            || setting("TRACES_EXPORTER") == "none"
        {
            return Ok(Self(None));
        }
        // No refusal, since a cluster may give these variables to every pod.
        if !["", "http/protobuf"].contains(&of_exporter("PROTOCOL").as_str()) {
            tracing::warn!(
                "traces are off, since they can only be sent with OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
            );
            return Ok(Self(None));
        }
        let mut exporter = SpanExporter::builder()
            .with_http()
            .build()
            .context("cannot use the OTEL_EXPORTER_OTLP variables")?;
        let is_named =
            !setting("SERVICE_NAME").is_empty() || setting("RESOURCE_ATTRIBUTES").contains("service.name=");
        let resource = Resource::builder();
        exporter.set_resource(
            &if is_named { resource } else { resource.with_service_name("slackwater") }.build(),
        );
        let (queue, ended) = mpsc::channel(QUEUED);
        background.repeat(Export { store: store.clone(), exporter, ended, batch: Vec::new() });
        Ok(Self(Some(Exporting { queue, sampler: Config::default().sampler })))
    }

    /// `None` if the job is part of no trace.
    pub fn for_new_job(&self, traceparent: Option<String>) -> Option<Trace> {
        let headers: HashMap<_, _> =
            traceparent.into_iter().map(|value| ("traceparent".to_owned(), value)).collect();
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
        let given = Some(context.span().span_context().clone()).filter(|span| span.is_valid());
        let id = given.as_ref().map_or_else(|| TraceId::from_bytes(rand::random()), |span| span.trace_id());
        let is_exported = self.0.as_ref().is_some_and(|Exporting { sampler, .. }| {
            let verdict = sampler.should_sample(Some(&context), id, spans::JOB, &SpanKind::Server, &[], &[]);
            verdict.decision == SamplingDecision::RecordAndSample
        });
        (is_exported || given.is_some()).then(|| Trace {
            id: Uuid::from_bytes(id.to_bytes()),
            parent: given
                .as_ref()
                .map(|span| Uuid::from_u64_pair(0, u64::from_be_bytes(span.span_id().to_bytes()))),
            is_sampled: is_exported || given.is_some_and(|span| span.is_sampled()),
            is_exported,
        })
    }

    pub fn note_changes(&self, changes: &Changes, now: Time) {
        if let Some(Exporting { queue, .. }) = &self.0 {
            // It only fails when the queue is full.
            _ = Ended::all_in(changes, now).try_for_each(|ended| queue.try_send(ended).map_err(drop));
        }
    }
}

struct Export {
    store: Store,
    exporter: SpanExporter,
    ended: mpsc::Receiver<Ended>,
    /// It stays while the database is away.
    batch: Vec<Ended>,
}

impl Chore for Export {
    const NAME: &str = "exporting traces";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        if self.batch.is_empty() {
            self.ended.recv_many(&mut self.batch, BATCH).await;
        }
        let jobs = self.store.traced_jobs(&Vec::from_iter(self.batch.iter().map(Ended::job))).await?;
        let spans =
            self.batch.drain(..).filter_map(|ended| jobs.get(&ended.job()).map(|job| ended.into_span(job)));
        let spans = Vec::from_iter(spans);
        if !spans.is_empty() {
            self.exporter.export(spans).await?;
        }
        Ok(if self.ended.len() < BATCH { PAUSE } else { Duration::ZERO })
    }
}
