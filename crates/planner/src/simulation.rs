//! Replaying a workload through the real ledger, in virtual time.
//!
//! Only the world around it is modelled: executors boot in a fixed time, tasks take what the workload
//! says, results move at a fixed speed, and syncs and stops take no time.

mod data;

use std::collections::{BTreeMap, BTreeSet};

pub use data::Results;
use slackwater_model::{
    AttemptId, Duration, ExecutorId, ExecutorState, FinishedAttempt, GroupSpec, JobId, JobSpec, Output,
    PackedJob, PackedStage, Problem, Registration, ReportedOutcome, StageSpec, SyncRequest, Time, limits,
    words,
};
use slackwater_records::{Changes, GroupId, GroupRecord, HostId, Records};
use uuid::Uuid;

use crate::{KEEPER, KnownDatasets, Ledger, Server, Submission};

const GROUP: &str = "simulated";
/// Nobody falls silent here, so there need be no heartbeats, and no rounds but those that are called for.
const SERVER: Server =
    Server { host: HostId(Uuid::nil()), heartbeat_timeout: Duration::from_millis(u64::MAX) };

/// Schedules repeat after a week, so tasks that have not started by then never will.
const STUCK_AFTER: Duration = Duration::from_mins(8 * 24 * 60);

/// A job of one stage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrival {
    /// From the start of the simulation.
    pub at: Duration,
    pub tasks: u32,
    /// How long its tasks take, in order, starting over if there are more tasks. Never empty.
    pub durations: Vec<Duration>,
    pub priority: i32,
    pub max_running: Option<u32>,
}

/// What a policy came to, from time zero until the last task had ended and the group had stopped shrinking.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Every slot from its launch to its stop.
    pub slot_ms: u64,
    pub work_ms: u64,
    pub launches: u64,
    pub stored_bytes: u64,
    /// Each task's time from its job's arrival to its start, shortest first.
    pub waits: Vec<Duration>,
    /// Each lasts until the next. The last is the end.
    pub levels: Vec<Level>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub from: Duration,
    /// Tasks that are running or waiting.
    pub load: u64,
    pub capacity: u64,
}

enum Event {
    Arrives(usize),
    Boots(ExecutorId),
    Finishes(ExecutorId, AttemptId),
    Stops(ExecutorId),
    Data(data::Event),
}

struct Simulation<'a> {
    workload: &'a [Arrival],
    start: Time,
    boot: Duration,
    results: Option<Results>,
    /// When each executor will have sent or received all that it has been told to.
    busy_until: BTreeMap<ExecutorId, Time>,
    ledger: Ledger,
    registration: Registration,
    agenda: BTreeMap<Time, Vec<Event>>,
    /// The executors that have been launched and have not stopped.
    paid_for: BTreeSet<ExecutorId>,
    /// Those of them that have registered, each always waiting for orders.
    listening: BTreeMap<ExecutorId, &'a SyncRequest>,
    poll: &'a SyncRequest,
    load: u64,
    outcome: Outcome,
}

/// Fails if the policy could not run the workload, or the ledger refuses a job.
/// Without `results`, tasks leave no data. Only schedules need a `start`.
pub fn simulate(
    workload: &[Arrival],
    mut spec: GroupSpec,
    boot: Duration,
    results: Option<Results>,
    start: Option<Time>,
) -> Result<Outcome, Problem> {
    // A workload has no owners.
    (spec.paused, spec.owners) = (None, None);
    if start.is_none() && spec.effective().all_pools().iter().any(|pool| !pool.schedules.is_empty()) {
        let fix = "need to know when the workload begins; give --start, such as 2027-01-04T00:00:00Z";
        return Err(Problem::invalid_field("dynamic_allocation.schedules", fix));
    }
    let start = start.unwrap_or(Time::EPOCH);
    let policy = spec.effective().dynamic_allocation;
    if !policy.enabled {
        let fix = "must be true; for a pool of a fixed size, make min_parallelism equal to max_parallelism";
        return Err(Problem::invalid_field("dynamic_allocation.enabled", fix));
    }
    if boot >= policy.boot_timeout {
        let fault =
            format!("is {}, so no executor that boots in {boot} would be waited for", policy.boot_timeout);
        return Err(Problem::invalid_field("dynamic_allocation.boot_timeout", fault));
    }
    let poll = SyncRequest::default();
    let mut simulation = Simulation {
        workload,
        start,
        boot,
        results,
        busy_until: BTreeMap::new(),
        ledger: Ledger::load(Records::new(GroupRecord::new(GroupId(0), GROUP, spec, start)), SERVER),
        registration: Registration {
            group: GROUP.to_owned(),
            slots: policy.executor_parallelism,
            data_url: results.map(|_| "http://simulated".to_owned()),
            capabilities: Some(vec![Registration::COPY.to_owned()]),
            ..Registration::default()
        },
        agenda: BTreeMap::new(),
        paid_for: BTreeSet::new(),
        listening: BTreeMap::new(),
        poll: &poll,
        load: 0,
        outcome: Outcome::default(),
    };
    for (position, arrival) in workload.iter().enumerate() {
        simulation.plan(start + arrival.at, Event::Arrives(position));
    }
    simulation.run()
}

impl Simulation<'_> {
    fn plan(&mut self, at: Time, event: Event) {
        self.agenda.entry(at).or_default().push(event);
    }

    fn run(mut self) -> Result<Outcome, Problem> {
        let (never, mut last_event_at) = (Time::EPOCH + SERVER.heartbeat_interval(), self.start);
        for transaction in 0_u64.. {
            let round_at = self.ledger.group().next_round_at;
            let now = self.agenda.keys().next().map_or(round_at, |at| round_at.min(*at));
            let is_over = self.agenda.is_empty() && (self.load == 0 || now > last_event_at + STUCK_AFTER);
            if now >= never || (is_over && self.ledger.next_scheduled_change().is_some_and(|at| at <= now)) {
                break;
            }
            // Ids sort by time and then by this, which leaves room for every id of one transaction.
            self.ledger.begin(now, transaction << 28);
            for event in self.agenda.remove(&now).unwrap_or_default() {
                self.apply(event)?;
                last_event_at = now;
            }
            if let Some(changes) = self.ledger.finish(self.listening.iter().map(|(id, sync)| (*id, *sync))) {
                self.react(&changes, now);
            }
            self.note_level(now.since(self.start));
        }
        if self.load > 0 {
            let (setting, fault) = match self.ledger.next_scheduled_change() {
                Some(_) => ("schedules", "leave too few slots for the work ever to end"),
                None => ("max_parallelism", "is so low that the work would take millennia"),
            };
            return Err(Problem::invalid_field(format!("dynamic_allocation.{setting}"), fault));
        }
        self.outcome.waits.sort_unstable();
        Ok(self.outcome)
    }

    fn apply(&mut self, event: Event) -> Result<(), Problem> {
        match event {
            Event::Arrives(position) => {
                let arrival = &self.workload[position];
                let mut stage = StageSpec::default();
                (stage.count, stage.output) = (Some(arrival.tasks), Some(self.results.is_some()));
                let mut spec = JobSpec::new(GROUP, vec![stage]);
                (spec.priority, spec.max_running) = (Some(arrival.priority), arrival.max_running);
                let id = JobId(Uuid::from_u128(position as u128));
                let job = PackedJob { spec, stages: vec![PackedStage::default()], fingerprints: Vec::new() };
                let submission = Submission { id, job, idempotency_key: None, trace: None };
                self.ledger.submit(&submission, KEEPER).map_err(|refusal| too_many_jobs(refusal, arrival))?;
                self.load += u64::from(arrival.tasks);
            }
            Event::Boots(executor) => {
                self.ledger.register(&self.registration, Some(executor))?;
                self.listening.insert(executor, self.poll);
            }
            Event::Finishes(executor, attempt) => {
                let output =
                    self.results.map(|results| Output { bytes: results.bytes, sha256: None, parts: None });
                let finished = vec![FinishedAttempt {
                    output,
                    ..FinishedAttempt::new(attempt, ReportedOutcome::Succeeded)
                }];
                self.ledger.sync(
                    executor,
                    &SyncRequest { finished, ..SyncRequest::default() },
                    &KnownDatasets::new(),
                )?;
                self.load -= 1;
            }
            Event::Stops(executor) => self.ledger.stopped(executor),
            Event::Data(event) => self.apply_to_data(event)?,
        }
        Ok(())
    }

    fn react(&mut self, changes: &Changes, now: Time) {
        if let Some(results) = self.results {
            self.react_to_data(results, changes, now);
        }
        for attempt in &changes.opened {
            let arrival = &self.workload[attempt.task.job.0.as_u128() as usize];
            let duration = arrival.durations[attempt.task.index as usize % arrival.durations.len()];
            self.outcome.work_ms += duration.as_millis();
            self.outcome.waits.push(now.since(self.start + arrival.at));
            self.plan(now + duration, Event::Finishes(attempt.executor, attempt.id));
        }
        for executor in &changes.executors {
            if executor.state == ExecutorState::Booting && self.paid_for.insert(executor.id) {
                self.outcome.launches += 1;
                self.plan(now + self.boot, Event::Boots(executor.id));
            } else if executor.state == ExecutorState::Stopping && self.paid_for.remove(&executor.id) {
                self.listening.remove(&executor.id);
                self.plan(now, Event::Stops(executor.id));
            }
        }
    }

    fn note_level(&mut self, from: Duration) {
        let level = Level {
            from,
            load: self.load,
            capacity: self.paid_for.len() as u64 * u64::from(self.registration.slots),
        };
        let last = self.outcome.levels.last().copied().unwrap_or_default();
        if (level.load, level.capacity) != (last.load, last.capacity) {
            self.outcome.slot_ms += last.capacity * (from.as_millis() - last.from.as_millis());
            self.outcome.levels.push(level);
        }
    }
}

/// The ledger's own words would name a group that the user has never heard of.
fn too_many_jobs(mut refusal: Problem, arrival: &Arrival) -> Problem {
    if refusal.code == "too_many_jobs" {
        refusal.detail = format!(
            "{} in, {} jobs are unfinished, which is the most that a group takes. Make one job of tasks that arrive \
             together, or raise max_parallelism.",
            arrival.at,
            words::number(limits::RUNNING_JOBS as f64)
        );
    }
    refusal
}
