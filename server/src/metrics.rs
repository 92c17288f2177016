//! What `/metrics` says. Counters and histograms are of this replica's own transactions and requests, so
//! they add up over replicas. A group's gauges are read from the database, and are the same on each.

use std::{sync::atomic::AtomicU64, time::Duration as StdDuration};

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};
use slackwater_model::{AttemptOutcome, Duration, Time};
use slackwater_records::{
    Changes, DrainCause, DrainOutcome, GoneReason, MetricEvent, ReleaseReason, StoreOperation, UsageSums,
};
use strum::VariantArray;

pub type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

const TASK_SECONDS: [f64; 12] =
    [0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];
/// The last ones are for requests that wait.
const CALL_SECONDS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

pub struct Metrics {
    registry: Registry,
    launches: Family<Labels, Counter>,
    launch_failures: Family<Labels, Counter>,
    drains: Family<Labels, Counter>,
    drain_outcomes: Family<Labels, Counter>,
    removals: Family<Labels, Counter>,
    attempts: Family<Labels, Counter>,
    releases: Family<Labels, Counter>,
    sent_ahead: Family<Labels, Counter>,
    taken_back: Family<Labels, Counter>,
    worker_tasks: Family<Labels, Counter>,
    partial_jobs: Family<Labels, Counter>,
    redefinitions: Family<Labels, Counter>,
    cpu: Family<Labels, Counter<f64, AtomicU64>>,
    /// Worked, paid and cost.
    usage: [Family<Labels, Counter<f64, AtomicU64>>; 3],
    consumed: Family<Labels, Counter>,
    written_to_store: Family<Labels, Counter>,
    store_failures: Family<Labels, Counter>,
    requests: Family<Labels, Counter>,
    sign_ons: Family<Labels, Counter>,
    webhook_tries: Family<Labels, Counter>,
    conflicts: Counter,
    passed_syncs: Counter,
    task_waits: Histograms,
    task_durations: Histograms,
    rounds: Histograms,
    request_durations: Histograms,
}

pub fn of_group(group: &str) -> Labels {
    vec![("group", group.to_owned())]
}

pub fn of_group_and(group: &str, name: &'static str, value: impl ToString) -> Labels {
    vec![("group", group.to_owned()), (name, value.to_string())]
}

pub fn seconds(duration: Duration) -> f64 {
    duration.to_std().as_secs_f64()
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("slackwater");
        let [
            launches,
            launch_failures,
            drains,
            drain_outcomes,
            removals,
            attempts,
            releases,
            sent_ahead,
            taken_back,
            worker_tasks,
            partial_jobs,
            redefinitions,
            consumed,
            written_to_store,
            store_failures,
            requests,
            sign_ons,
            webhook_tries,
        ] = [
            ("launches", "Executors that were launched"),
            ("launch_failures", "Launches that failed or got stuck"),
            ("drains_started", "Drains that began, by cause"),
            ("drains_ended", "Drains that ended, by outcome"),
            ("executors_removed", "Executors that were removed, by reason"),
            ("attempts", "Attempts that ended, by outcome"),
            ("dataset_releases", "Datasets whose release began, by reason"),
            ("tasks_sent_ahead", "Tasks that were sent to an executor before their turn"),
            ("tasks_taken_back", "Those of them that their executor gave back"),
            ("worker_attempts", "Attempts that were started for a warm worker"),
            ("partial_jobs", "Jobs that succeeded without some of their tasks"),
            ("stage_changes", "Definitions of stages that a retry changed"),
            ("partitions_consumed", "Partitions that were freed as soon as their readers had succeeded"),
            ("store_written_bytes", "The size of the objects that were confirmed in a store"),
            ("store_failures", "Calls to a store that failed, by operation"),
            ("http_requests", "Requests that were answered"),
            ("sign_ons", "Returns from the provider of sign-on, by outcome"),
            ("webhook_tries", "Tries to deliver an event, by outcome"),
        ]
        .map(|(name, help)| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        });
        let [cpu, usage @ ..] = [
            ("task_cpu_seconds", "The processor time of attempts that have ended"),
            ("worked_slot_seconds", "The time of attempts that have ended, times their slots"),
            ("paid_slot_seconds", "The time of executors, times their slots"),
            ("cost", "That time at its price_per_hour"),
        ]
        .map(|(name, help)| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            family
        });
        let [conflicts, passed_syncs] = [
            ("commit_conflicts", "Transactions without a lock that were out of date, and were run again"),
            ("syncs_passed_on", "Syncs that another replica answered, since it writes their group"),
        ]
        .map(|(name, help)| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        });
        let of_tasks: fn() -> Histogram = || Histogram::new(TASK_SECONDS);
        let of_calls: fn() -> Histogram = || Histogram::new(CALL_SECONDS);
        let [task_waits, task_durations, rounds, request_durations] = [
            ("task_wait_seconds", "Time from being ready to starting", of_tasks),
            ("task_duration_seconds", "Time that an attempt ran", of_tasks),
            ("round_duration_seconds", "Time that a transaction with a round took", of_calls),
            ("http_request_duration_seconds", "Time until an answer began", of_calls),
        ]
        .map(|(name, help, histogram)| {
            let family = Family::new_with_constructor(histogram);
            registry.register(name, help, family.clone());
            family
        });
        Self {
            registry,
            launches,
            launch_failures,
            drains,
            drain_outcomes,
            removals,
            attempts,
            releases,
            sent_ahead,
            taken_back,
            worker_tasks,
            partial_jobs,
            redefinitions,
            cpu,
            usage,
            consumed,
            written_to_store,
            store_failures,
            requests,
            sign_ons,
            webhook_tries,
            conflicts,
            passed_syncs,
            task_waits,
            task_durations,
            rounds,
            request_durations,
        }
    }

    /// Counts what a transaction has committed at `now`.
    pub fn note_changes(&self, group: &str, changes: &Changes, now: Time) {
        let waits = self.task_waits.get_or_create_owned(&of_group(group));
        for event in &changes.metrics {
            let (family, labels) = match *event {
                MetricEvent::Waited(wait) => {
                    waits.observe(seconds(wait));
                    continue;
                }
                MetricEvent::SentAhead(count) => {
                    self.sent_ahead.get_or_create(&of_group(group)).inc_by(count.into());
                    continue;
                }
                MetricEvent::Stored(bytes) => {
                    self.written_to_store.get_or_create(&of_group(group)).inc_by(bytes);
                    continue;
                }
                MetricEvent::StoreFailed(operation) => {
                    (&self.store_failures, of_group_and(group, "operation", operation))
                }
                MetricEvent::Computed(time) => {
                    self.cpu.get_or_create(&of_group(group)).inc_by(time.to_std().as_secs_f64());
                    continue;
                }
                MetricEvent::Consumed => (&self.consumed, of_group(group)),
                MetricEvent::TakenBack => (&self.taken_back, of_group(group)),
                MetricEvent::SucceededInPart => (&self.partial_jobs, of_group(group)),
                MetricEvent::GivenToWorker => (&self.worker_tasks, of_group(group)),
                MetricEvent::Redefined => (&self.redefinitions, of_group(group)),
                MetricEvent::Launched => (&self.launches, of_group(group)),
                MetricEvent::LaunchFailed => (&self.launch_failures, of_group(group)),
                MetricEvent::DrainStarted(cause) => (&self.drains, of_group_and(group, "cause", cause)),
                MetricEvent::DrainEnded(outcome) => {
                    (&self.drain_outcomes, of_group_and(group, "outcome", outcome))
                }
                MetricEvent::Removed(reason) => (&self.removals, of_group_and(group, "reason", reason)),
                MetricEvent::Released(reason) => (&self.releases, of_group_and(group, "reason", reason)),
            };
            family.get_or_create(&labels).inc();
        }
        let durations = self.task_durations.get_or_create_owned(&of_group(group));
        for alike in changes.closed.chunk_by(|a, b| a.outcome == b.outcome) {
            self.attempts
                .get_or_create(&of_group_and(group, "outcome", alike[0].outcome))
                .inc_by(alike.len() as u64);
            alike.iter().for_each(|closed| durations.observe(seconds(now.since(closed.attempt.started_at))));
        }
    }

    pub fn note_usage(&self, group: &str, UsageSums(sums): &UsageSums) {
        for sum in sums.values() {
            let amounts = [sum.worked as f64 / 1e6, sum.paid as f64 / 1e6, sum.cost.unwrap_or(0.0)];
            for (family, amount) in self.usage.iter().zip(amounts).filter(|(_, amount)| *amount > 0.0) {
                family.get_or_create(&of_group(group)).inc_by(amount);
            }
        }
    }

    pub fn note_sign_on(&self, is_let_in: bool) {
        self.sign_ons
            .get_or_create(&vec![("outcome", if is_let_in { "let_in" } else { "refused" }.to_owned())])
            .inc();
    }

    pub fn note_webhook_try(&self, is_delivered: bool) {
        let outcome = if is_delivered { "delivered" } else { "failed" };
        self.webhook_tries.get_or_create(&vec![("outcome", outcome.to_owned())]).inc();
    }

    pub fn note_round(&self, group: &str, duration: StdDuration) {
        self.rounds.get_or_create(&of_group(group)).observe(duration.as_secs_f64());
    }

    pub fn note_conflict(&self) {
        self.conflicts.inc();
    }

    pub fn note_passed_sync(&self) {
        self.passed_syncs.inc();
    }

    /// `route` is a pattern, so that no id becomes a label.
    pub fn note_request(&self, route: &str, method: &str, status: u16, duration: StdDuration) {
        let mut labels = vec![("route", route.to_owned()), ("method", method.to_owned())];
        self.request_durations.get_or_create(&labels).observe(duration.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }

    /// A counter that appeared with its first event would show no increase, and so raise no alert.
    pub fn start_at_zero(&self, group: &str) {
        fn each<T: ToString + Copy>(
            family: &Family<Labels, Counter>,
            group: &str,
            name: &'static str,
            values: &[T],
        ) {
            values.iter().for_each(|value| drop(family.get_or_create(&of_group_and(group, name, *value))));
        }
        [&self.launches, &self.launch_failures, &self.sent_ahead, &self.taken_back, &self.written_to_store]
            .into_iter()
            .chain([&self.partial_jobs, &self.redefinitions, &self.worker_tasks, &self.consumed])
            .for_each(|family| drop(family.get_or_create(&of_group(group))));
        self.usage.iter().chain([&self.cpu]).for_each(|family| drop(family.get_or_create(&of_group(group))));
        each(&self.drains, group, "cause", DrainCause::VARIANTS);
        each(&self.drain_outcomes, group, "outcome", DrainOutcome::VARIANTS);
        each(&self.removals, group, "reason", GoneReason::VARIANTS);
        each(&self.attempts, group, "outcome", AttemptOutcome::ALL);
        each(&self.store_failures, group, "operation", StoreOperation::VARIANTS);
        each(&self.releases, group, "reason", ReleaseReason::VARIANTS);
    }

    pub fn encode(&self, gauges: &Registry) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        [gauges, &self.registry]
            .into_iter()
            .try_for_each(|registry| prometheus_text::encode(&mut text, registry))?;
        Ok(text)
    }
}
