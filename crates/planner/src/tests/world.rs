//! A simple model of everything around a ledger: its database, executors with disks, and an object store.

mod bucket;
mod machine;
mod tables;

use std::collections::{BTreeMap, BTreeSet};

pub use machine::{Machine, checksum};
use serde_json::{Value, json};
use slackwater_model::*;
use slackwater_records::*;
pub use tables::Tables;

use super::at;
use crate::{KnownDatasets, Ledger, Orders, Receipt, Server, Submission};

const SERVER: Server = Server { host: HostId(uuid::Uuid::nil()), heartbeat_timeout: Duration::from_secs(60) };

/// The local executors whose pool gives them no share all see this.
pub const MACHINE_MEMORY: u64 = 32 << 30;

/// How a sync fares on its way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    Whole,
    AnswerLost,
    /// It may still turn up later.
    Delayed,
}

pub struct World {
    ledger: Ledger,
    /// Another replica's, which only ever hears of changes through the journal.
    follower: Ledger,
    pub tables: Tables,
    pub machines: BTreeMap<ExecutorId, Machine>,
    /// What each object really has, by index.
    pub bucket: BTreeMap<ObjectId, BTreeMap<u32, Content>>,
    pub now: Time,
    transactions: u64,
    /// Datasets that a test has released by force, which no hold defers.
    pub forced: BTreeSet<DatasetId>,
    /// Whether some of the executors that register have one.
    pub has_time_limits: bool,
}

impl World {
    pub fn new(spec: Value) -> Self {
        let tables = Tables::new(GroupSpec::read(spec).unwrap(), at(0));
        let ledger = Ledger::load(tables.load(), SERVER);
        Self {
            follower: ledger.clone(),
            ledger,
            tables,
            machines: BTreeMap::new(),
            bucket: BTreeMap::new(),
            now: at(0),
            transactions: 0,
            forced: BTreeSet::new(),
            has_time_limits: false,
        }
    }

    pub fn write<T>(&mut self, change: impl FnOnce(&mut Ledger, &Tables) -> T) -> T {
        self.transact(None, change)
    }

    fn transact<T>(
        &mut self,
        listening: Option<(ExecutorId, &SyncRequest)>,
        change: impl FnOnce(&mut Ledger, &Tables) -> T,
    ) -> T {
        self.transactions += 1;
        self.now = self.now + Duration::from_millis(10);
        self.ledger.begin(self.now, self.transactions.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let outcome = change(&mut self.ledger, &self.tables);
        if let Some(changes) = self.ledger.finish(listening.into_iter()) {
            self.check_holds_are_kept(&changes);
            let before: Vec<_> =
                self.tables.live_copies().map(|(key, content)| (key.clone(), content)).collect();
            self.tables.save(self.ledger.group(), &changes);
            self.check_nothing_was_stopped_too_soon(&changes, &before);
            self.check_results_are_stored(&changes);
            self.check_nobody_has_too_much();
            self.check_inputs_were_there(&changes);
            self.follow(&changes);
        }
        self.check_the_records_are_true();
        self.check_the_bucket_is_as_recorded();
        outcome
    }

    fn follow(&mut self, changes: &Changes) {
        let entry = serde_json::to_vec(&(self.ledger.group(), changes)).unwrap();
        let (group, read) = serde_json::from_slice(&entry).unwrap();
        self.follower = self.follower.clone().replay(group, read).unwrap_or_else(|| {
            assert!(changes.events.iter().any(|event| event.kind == "job_retried"));
            Ledger::load(self.tables.load(), SERVER)
        });
    }

    /// Time passes with the group being served. Executors that are alive keep syncing.
    pub fn pass(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.now = end.min(self.ledger.group().next_round_at.max(self.now + Duration::from_millis(200)));
            self.write(|_, _| ());
            let is_due = |id: &ExecutorId| {
                self.tables.executors[id]
                    .heartbeat_at
                    .is_some_and(|at| self.now.since(at) > SERVER.heartbeat_interval())
            };
            for id in self.alive().into_iter().filter(is_due).collect::<Vec<_>>() {
                self.sync(id, Delivery::Whole);
            }
        }
    }

    /// What a restart of the server comes to. A replica that has followed it must know the same.
    pub fn reload(&mut self) {
        let loaded = Ledger::load(self.tables.load(), SERVER);
        assert_eq!(loaded.clone().lasting_state(self.now), self.follower.clone().lasting_state(self.now));
        assert_eq!(
            loaded.clone().lasting_state(self.now),
            std::mem::replace(&mut self.ledger, loaded).lasting_state(self.now)
        );
    }

    pub fn alive(&self) -> Vec<ExecutorId> {
        self.machines.iter().filter(|(_, machine)| machine.is_alive).map(|(id, _)| *id).collect()
    }

    pub fn register(&mut self, launched: Option<ExecutorId>, slots: u32) {
        let capabilities = [Registration::COPY, "resources", "parts", "ahead"].map(String::from);
        // Every third is of an older release, unless a pool counts on it.
        let known = match self.transactions.is_multiple_of(3) {
            true if launched.is_some() && self.tables.group.spec.pools.is_some() => 3,
            true => 1,
            false => 4,
        };
        let declared = launched
            .and_then(|id| self.ledger.executor(id))
            .map(|it| self.ledger.pool_of(it).resources.clone());
        let declared = declared.unwrap_or_default();
        let memory = if declared.memory() > 0 { declared.memory() } else { MACHINE_MEMORY };
        let registration = Registration {
            group: "g".into(),
            slots,
            data_url: Some("http://a".into()),
            capabilities: Some(capabilities[..known].to_vec()),
            resources: (known > 1).then(|| declared.with("memory", memory)),
            time_limit_ms: (self.has_time_limits && self.transactions.is_multiple_of(5)).then_some(120_000),
            ..Default::default()
        };
        if let Ok((id, _)) = self.write(|ledger, _| ledger.register(&registration, launched)) {
            self.machines.insert(id, Machine::new());
        }
    }

    /// Does what a launcher would.
    pub fn launch_and_stop(&mut self) {
        for executor in self
            .ledger
            .executors()
            .filter(|executor| executor.launched_by.is_some())
            .cloned()
            .collect::<Vec<_>>()
        {
            if executor.state == ExecutorState::Booting {
                self.register(Some(executor.id), executor.slots);
            } else if executor.state == ExecutorState::Stopping {
                self.machines.remove(&executor.id);
                self.write(|ledger, _| ledger.stopped(executor.id));
            }
        }
    }

    /// One that reads a dataset may be refused.
    pub fn submit(&mut self, job: Value) {
        drop(self.try_submit(job));
    }

    pub fn try_submit(&mut self, mut job: Value) -> Result<JobId, Problem> {
        job["group"] = json!("g");
        let id = JobId(uuid::Uuid::from_u128(self.transactions.into()));
        let job = PackedJob::read(&job.to_string(), &mut TreeSize::of_body(), false).unwrap().unwrap();
        let submission = Submission { id, job, idempotency_key: None, trace: None };
        self.write(|ledger, _| ledger.submit(&submission, "test")).map(|()| id)
    }

    pub fn sync(&mut self, id: ExecutorId, delivery: Delivery) {
        let Some(request) = self.machines.get_mut(&id).map(Machine::snapshot) else { return };
        if delivery == Delivery::Delayed {
            return;
        }
        match self.deliver(id, &request) {
            _ if delivery == Delivery::AnswerLost => {}
            Ok((orders, _)) if orders.state == SyncState::Stopping => {
                self.machines.remove(&id);
                self.write(|ledger, _| ledger.told_to_stop(id));
            }
            Ok((orders, receipt)) => self.machines.get_mut(&id).unwrap().obey(&request, orders, receipt),
            Err(problem) => {
                assert_eq!(problem.code, "executor_gone");
                self.machines.remove(&id);
            }
        }
    }

    pub fn deliver(&mut self, id: ExecutorId, request: &SyncRequest) -> Result<(Orders, Receipt), Problem> {
        let receipt = self.transact(Some((id, request)), |ledger, tables| {
            let known = ledger
                .unknown_datasets(request)
                .into_iter()
                .filter(|dataset| tables.datasets.contains_key(dataset));
            ledger.sync(
                id,
                request,
                &known.map(|dataset| (dataset, ledger.group().id)).collect::<KnownDatasets>(),
            )
        })?;
        Ok((self.ledger.orders(id, request)?, receipt))
    }

    /// Reads as a reader does: from where the tables say, and only the version that they name.
    pub fn read(&self, dataset: &DatasetId, index: u32) -> Result<Checksum, Option<PartitionCopy>> {
        if let Some(piece) = self.tables.stored(dataset, index) {
            return Ok(self.bucket[&piece.object][&index].sha256.unwrap());
        }
        let (key, content) = self
            .tables
            .live_copies()
            .find(|(key, _)| (&key.dataset, key.index) == (dataset, index))
            .ok_or(None)?;
        let Content { version, bytes, sha256, .. } = content;
        let wanted = PartitionCopy {
            dataset: dataset.to_string(),
            index,
            total: self.tables.datasets[dataset].total,
            version,
            bytes: Some(bytes),
            sha256,
        };
        if self.has(key.executor, &wanted) { Ok(sha256.unwrap()) } else { Err(Some(wanted)) }
    }

    pub fn has(&self, executor: ExecutorId, copy: &PartitionCopy) -> bool {
        // An open dataset's total has grown since its first partitions were written.
        let is_it = |own: &PartitionCopy| *own == PartitionCopy { total: own.total, ..copy.clone() };
        self.machines.get(&executor).is_some_and(|machine| machine.is_alive && machine.disk.iter().any(is_it))
    }

    /// Promise 3: the keeper interrupts no task, and removes no last copy of live data.
    fn check_nothing_was_stopped_too_soon(&self, changes: &Changes, before: &[(CopyKey, Content)]) {
        use GoneReason::{Drained, Idle, OverMaximum, Replaced};
        let gently = changes
            .executors
            .iter()
            .filter(|e| matches!(e.gone_reason, Some(Idle | Drained | Replaced | OverMaximum)));
        for stopped in gently {
            let is_interrupted = |closed: &ClosedAttempt| {
                closed.attempt.executor == stopped.id
                    && closed.outcome == AttemptOutcome::Interrupted
                    && closed.error.is_some()
            };
            assert!(!changes.closed.iter().any(is_interrupted));
            for (key, _) in before
                .iter()
                .filter(|(key, content)| key.executor == stopped.id && self.is_on_disk(key, *content))
            {
                let dataset = &self.tables.datasets[&key.dataset];
                let is_kept = self
                    .tables
                    .live_copies()
                    .any(|(other, _)| (&other.dataset, other.index) == (&key.dataset, key.index));
                let is_released = self.tables.is_released(&key.dataset, key.index)
                    || dataset
                        .release_detail
                        .as_ref()
                        .is_some_and(|why| !why.contains(&format!("{} was removed", stopped.name)));
                let is_kept = is_kept || self.tables.stored(&key.dataset, key.index).is_some();
                assert!(is_kept || is_released, "{} took the last copy {key:?} with it", stopped.name);
            }
        }
    }

    fn check_nobody_has_too_much(&self) {
        let mut used = BTreeMap::<(Option<ExecutorId>, &str), u64>::new();
        for attempt in self.tables.attempts.values() {
            let definition = self.tables.stages[&(attempt.task.job, attempt.task.stage)]
                .definition
                .as_of(attempt.definition);
            let (executor, need) = (&self.tables.executors[&attempt.executor], &definition.resources);
            assert!(definition.needs().all(|capability| executor.can(capability)));
            for (name, amount) in
                need.counted().chain([("slots", need.slots().into()), ("memory", need.memory())])
            {
                let is_shared = name == "memory" && executor.pool.is_none() && !executor.is_external();
                let sum = used.entry(((!is_shared).then_some(executor.id), name)).or_default();
                *sum += amount;
                let has = if name == "slots" { executor.slots.into() } else { executor.resources.get(name) };
                assert!(amount == 0 || *sum <= has, "{} was given {sum} of its {has} {name}", executor.name);
            }
        }
    }

    fn check_inputs_were_there(&self, changes: &Changes) {
        for attempt in &changes.opened {
            for (dataset, index) in self.tables.inputs_of(attempt.task) {
                let is_held =
                    self.tables.live_copies().any(|(key, _)| (&key.dataset, key.index) == (&dataset, index));
                assert!(
                    is_held || self.tables.stored(&dataset, index).is_some(),
                    "{attempt:?} lacks {dataset} {index}"
                );
            }
        }
    }

    fn check_holds_are_kept(&self, changes: &Changes) {
        for dataset in changes
            .datasets
            .iter()
            .filter(|dataset| !dataset.state.is_live() && !self.forced.contains(&dataset.id))
        {
            let is_held = self
                .tables
                .holds
                .values()
                .any(|held| held.dataset == dataset.id && held.hold.expires_at > self.now);
            let is_beyond_help =
                dataset.release_reason == Some(ReleaseReason::Corrupted) || dataset.registered == 0;
            assert!(!is_held || is_beyond_help, "{dataset:?} was released under a hold");
        }
    }

    fn is_on_disk(&self, key: &CopyKey, content: Content) -> bool {
        let is_it = |copy: &PartitionCopy| {
            (copy.dataset.as_str(), copy.index, copy.version, copy.bytes)
                == (key.dataset.as_str(), key.index, content.version, Some(content.bytes))
        };
        self.machines.get(&key.executor).is_some_and(|machine| machine.disk.iter().any(is_it))
    }

    /// Promise 4: what is offered to readers is what one attempt that counted wrote, and is really there.
    fn check_the_records_are_true(&self) {
        for (key, content) in self.tables.live_copies() {
            let is_damaged = self.machines.get(&key.executor).is_some_and(|machine| {
                !machine.is_alive || machine.vanished.contains(&(key.dataset.to_string(), key.index))
            });
            assert!(is_damaged || self.is_on_disk(key, content), "{key:?} is offered, but was deleted");
            let is_known = |job: &JobId| {
                !self.tables.may_be_partial(*job) || self.tables.jobs[job].state == JobState::Succeeded
            };
            if let Some(job) = self.tables.datasets[&key.dataset].job.filter(is_known) {
                let task = self.tables.succeeded[&content.version.unwrap()];
                assert_eq!(
                    (task.job, task.index, content.sha256),
                    (job, key.index, Some(self.tables.right_output(task)))
                );
            }
        }
        for dataset in self.tables.datasets.values().filter(|dataset| dataset.state == DatasetState::Complete)
        {
            let offered = self
                .tables
                .live_copies()
                .filter(|(key, _)| key.dataset == dataset.id)
                .map(|(key, _)| key.index)
                .chain((0..dataset.total).filter(|index| self.tables.stored(&dataset.id, *index).is_some()));
            assert_eq!(
                offered.collect::<BTreeSet<_>>().len() as u32 + dataset.released,
                dataset.total,
                "{dataset:?}"
            );
        }
    }
}
