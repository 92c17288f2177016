//! Random things that happen to a world.

use proptest::prelude::*;
use serde_json::{Value, json};
use slackwater_model::*;
use slackwater_records::*;

use super::world::{Delivery, World, checksum};
use crate::{Growth, Mend, RetryTerms};

/// Numbers choose among whatever exists by then.
#[derive(Clone, Debug)]
pub enum Step {
    Submit(usize, usize),
    /// An open stage gets so many items, and perhaps no more.
    Grow(usize, u32, bool),
    Sync(usize, Delivery),
    RepeatOldSync(usize, usize),
    Work(usize),
    Copy(usize),
    Report(usize, u32, u32),
    WorkOnObject(usize),
    Upload(u32, u32, bool),
    /// Everybody syncs, works and copies once.
    Progress,
    Pass(u64),
    Restart,
    AddExternal,
    Drain(usize),
    CallOff(usize),
    Leave(usize),
    ChangeLauncher(usize),
    Release(usize),
    ReleasePartition(usize, u32),
    Hold(usize, u64),
    Keep(usize, u64),
    CallOffRelease(usize),
    Cancel(usize),
    Retry(usize),
    SubmitTolerant(usize),
    /// A job with resources and a shuffle, for a group with [`pools`].
    SubmitShaped(usize),
    /// A retry of such a job that changes it.
    Mend(usize, u32),
    Fault(Fault, usize, usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    FailTask,
    FailCopy,
    LoseFile,
    Kill,
    Stop,
    ForceRelease,
    ForceReleasePartition,
    FailStore,
    LoseObject,
}

pub fn any_step() -> impl Strategy<Value = Step> {
    use Fault::*;
    let n = || 0..1000_usize;
    let delivery =
        prop::sample::select(vec![Delivery::Whole, Delivery::Whole, Delivery::AnswerLost, Delivery::Delayed]);
    let fault = prop::sample::select(vec![
        FailTask,
        FailTask,
        FailCopy,
        LoseFile,
        LoseFile,
        Kill,
        Stop,
        ForceRelease,
        ForceReleasePartition,
    ]);
    prop_oneof![
        4 => (n(), n()).prop_map(|(shape, input)| Step::Submit(shape, input)),
        4 => (n(), 0..6_u32, prop::bool::weighted(0.4)).prop_map(|(stage, more, is_last)| Step::Grow(stage, more, is_last)),
        14 => (n(), delivery).prop_map(|(executor, delivery)| Step::Sync(executor, delivery)),
        5 => (n(), n()).prop_map(|(executor, age)| Step::RepeatOldSync(executor, age % 3)),
        10 => n().prop_map(Step::Work),
        4 => n().prop_map(Step::Copy),
        4 => (n(), 0..4_u32, 0..3_u32).prop_map(|(executor, dataset, index)| Step::Report(executor, dataset, index)),
        14 => Just(Step::Progress),
        5 => (0..40_000_u64).prop_map(Step::Pass),
        2 => Just(Step::Restart),
        1 => Just(Step::AddExternal),
        2 => n().prop_map(Step::Drain),
        1 => n().prop_map(Step::CallOff),
        1 => prop_oneof![n().prop_map(Step::Leave), n().prop_map(Step::ChangeLauncher)],
        2 => n().prop_map(Step::Release),
        3 => (n(), 0..3_u32).prop_map(|(dataset, index)| Step::ReleasePartition(dataset, index)),
        3 => (n(), 1..60_u64).prop_map(|(dataset, seconds)| Step::Hold(dataset, seconds)),
        1 => (n(), 1..60_u64).prop_map(|(dataset, seconds)| Step::Keep(dataset, seconds)),
        1 => n().prop_map(Step::CallOffRelease),
        1 => n().prop_map(Step::Cancel),
        2 => n().prop_map(Step::Retry),
        8 => (fault, n(), n()).prop_map(|(fault, a, b)| Step::Fault(fault, a, b)),
    ]
}

/// For a group that has a store.
pub fn any_step_with_store() -> impl Strategy<Value = Step> {
    let fault = prop::sample::select(vec![Fault::FailStore, Fault::FailStore, Fault::LoseObject]);
    prop_oneof![
        30 => any_step(),
        3 => (0..1000_usize).prop_map(Step::WorkOnObject),
        2 => (0..4_u32, 0..3_u32, prop::bool::weighted(0.8)).prop_map(|(id, index, ends)| Step::Upload(id, index, ends)),
        2 => (fault, 0..1000_usize).prop_map(|(fault, number)| Step::Fault(fault, 0, number)),
    ]
}

pub fn any_step_with_mending() -> impl Strategy<Value = Step> {
    let n = || 0..1000_usize;
    prop_oneof![
        16 => any_step().prop_filter("it has jobs of its own", |step| !matches!(step, Step::Submit(..))),
        8 => Just(Step::Progress),
        1 => n().prop_map(Step::SubmitTolerant),
        3 => (n(), 0..1000_u32).prop_map(|(job, how)| Step::Mend(job, how)),
        3 => n().prop_map(|executor| Step::Fault(Fault::FailTask, executor, 0)),
    ]
}

pub fn any_step_with_shapes() -> impl Strategy<Value = Step> {
    prop_oneof![25 => any_step(), 5 => Just(Step::Progress), 1 => (0..1000_usize).prop_map(Step::SubmitShaped)]
}

pub fn pools() -> Value {
    let pool = |slots: u32, resources: Value| {
        let allocation = json!({
            "enabled": true, "max_parallelism": 2 * slots, "executor_parallelism": slots, "drain_timeout": "1d",
            "executor_idle_timeout": "30s",
        });
        json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation, "resources": resources })
    };
    json!({ "large": pool(4, json!({ "memory": "64GiB" })), "gpu": pool(3, json!({ "memory": "16GiB", "gpu": 2 })) })
}

/// Each fits one of [`pools`], or the group's own.
pub fn shape(number: usize) -> Value {
    let all = json!([
        {}, { "slots": 2 }, { "memory": "20GiB" }, { "memory": "3GiB" }, { "slots": 3 }, { "slots": 4, "memory": "1GiB" },
        { "memory": "40GiB" }, { "gpu": 1 }, { "gpu": 2, "slots": 2 }, { "gpu": 1, "memory": "10GiB" },
    ]);
    all[number % 10].clone()
}

fn shaped_job(number: usize) -> Value {
    let mut job = job(number, None);
    let stages = job["stages"].as_array_mut().unwrap();
    let last = stages.last_mut().unwrap();
    last["parts"] = json!(3);
    let inputs = json!([{ "stage": last["name"], "mode": "part" }]);
    stages.push(json!({ "name": "reduce", "command": ["true"], "inputs": inputs }));
    for (position, stage) in stages.iter_mut().enumerate() {
        stage["resources"] = shape(number / (position + 1));
    }
    job
}

pub fn group(launcher_version: usize) -> Value {
    json!({
        "launcher": { "kind": "local", "env": { "VERSION": launcher_version.to_string() } },
        "dynamic_allocation": { "enabled": true, "max_parallelism": 6, "executor_parallelism": 2, "drain_timeout": "1d", "executor_idle_timeout": "30s" },
        "data": { "result_ttl": "2min", "failed_result_ttl": "2min", "completion_timeout": "1min" },
    })
}

fn job(shape: usize, input: Option<DatasetId>) -> Value {
    let stage = |name: &str, inputs: Value| json!({ "name": name, "command": ["true"], "inputs": inputs, "max_attempts": 2 });
    let (each, all) = (|stage| json!({ "stage": stage, "mode": "each" }), |stage| json!({ "stage": stage }));
    let mut stages = match shape % 4 {
        0 => vec![stage("a", json!([]))],
        1 => vec![stage("a", json!([])), stage("b", json!([each("a")])), stage("c", json!([each("b")]))],
        2 => vec![
            stage("a", json!([])),
            stage("b", json!([each("a")])),
            stage("c", json!([all("b"), all("a")])),
        ],
        3 if shape % 8 == 7 => vec![
            stage("a", json!([])),
            stage("b", json!([each("a")])),
            stage("c", json!([each("b"), each("a")])),
            stage("d", json!([each("c"), all("b")])),
        ],
        _ => vec![
            stage("a", json!(Vec::from_iter(input.map(|id| json!({ "dataset": id }))))),
            stage("b", json!([each("a")])),
        ],
    };
    match shape % 7 {
        0 | 1 => {
            (stages[0]["open"], stages[0]["open_timeout"]) = (json!(true), json!("1min"));
            stages[0]["items"] = json!(vec![""; shape % 5]);
        }
        // Enough for some to be sent ahead.
        2 => stages[0]["count"] = json!(12),
        _ => stages[0]["count"] = json!(1 + shape % 5),
    }
    json!({ "stages": stages, "on_failure": if shape.is_multiple_of(3) { "continue" } else { "stop" } })
}

fn tolerant_job(shape: usize) -> Value {
    let mut job = job(shape, None);
    let stages = job["stages"].as_array_mut().unwrap();
    let last = stages.last().unwrap()["name"].clone();
    stages.push(json!({ "name": "y", "command": ["true"], "count": 2, "inputs": [{ "stage": last }] }));
    stages.push(json!({ "name": "z", "command": ["true"], "inputs": [{ "stage": "y", "mode": "each" }] }));
    for (position, stage) in stages.iter_mut().enumerate() {
        (stage["tolerate"], stage["max_attempts"]) =
            ([json!(2), json!("60%")][(shape + position) % 2].clone(), json!(1));
    }
    job["name"] = json!("tolerant");
    job
}

pub fn pick<T>(choices: impl IntoIterator<Item = T>, number: usize) -> Option<T> {
    let mut choices = Vec::from_iter(choices);
    number.checked_rem(choices.len()).map(|position| choices.swap_remove(position))
}

impl World {
    pub fn live_dataset(&self, number: usize) -> Option<DatasetId> {
        pick(
            self.tables
                .datasets
                .values()
                .filter(|dataset| dataset.state.is_live())
                .map(|dataset| dataset.id.clone()),
            number,
        )
    }

    /// A step with nothing to act on does nothing, and a refusal is as good as any other outcome.
    pub fn take(&mut self, step: &Step) -> Option<()> {
        let (alive, jobs) = (self.alive(), Vec::from_iter(self.tables.jobs.keys().copied()));
        match *step {
            Step::Submit(shape, input) => self.submit(job(shape, self.live_dataset(input))),
            Step::Grow(stage, more, is_last) => self.write(|ledger, tables| {
                let open = tables.stages.values().filter(|it| it.position == 0 && it.progress.is_open);
                let stage = pick(open, stage)?;
                let first = stage.progress.total;
                let growth = Growth { job: stage.job, stage: 0, first, total: first + more, is_last };
                ledger.grow_stage(growth, "test").ok()
            })?,
            Step::Sync(executor, delivery) => self.sync(pick(alive, executor)?, delivery),
            Step::RepeatOldSync(executor, age) => {
                let executor = pick(alive, executor)?;
                drop(self.deliver(executor, &self.machines[&executor].sent.iter().rev().nth(age)?.clone()));
            }
            Step::Work(executor) => self.work(pick(alive, executor)?, false)?,
            Step::Copy(executor) => self.copy(pick(alive, executor)?, false)?,
            Step::Report(executor, number, index) => {
                let (dataset, total): (DatasetId, _) =
                    (format!("reported-{number}").parse().ok()?, 1 + number % 3);
                let sha256 = Some(checksum((&dataset, index % total)));
                let copy = PartitionCopy {
                    dataset: dataset.to_string(),
                    index: index % total,
                    total,
                    version: None,
                    bytes: Some(7),
                    sha256,
                };
                let machine = self.machines.get_mut(&pick(alive, executor)?)?;
                machine.store(copy.clone());
                machine.news.stored.push(copy);
            }
            Step::WorkOnObject(number) => self.work_on_object(number, false)?,
            Step::Upload(dataset, index, is_finished) => self.upload(dataset, index, is_finished)?,
            Step::Progress => self.progress(),
            Step::Pass(millis) => self.pass(Duration::from_millis(millis)),
            Step::Restart => self.reload(),
            Step::AddExternal => self.register(None, 1),
            Step::Drain(executor) => {
                self.write(|ledger, _| pick(alive, executor).map(|id| ledger.drain(id, None, "test")))?
            }
            Step::CallOff(executor) => {
                self.write(|ledger, _| ledger.call_off_drain(pick(alive, executor)?, "test").ok())?
            }
            Step::Leave(executor) => {
                self.machines.get_mut(&pick(alive, executor)?)?.news.leaving_in_ms = Some(86_400_000)
            }
            Step::ChangeLauncher(version) => self.write(|ledger, tables| {
                let mut spec = GroupSpec::read(group(version)).unwrap();
                spec.data.clone_from(&tables.group.spec.data);
                spec.pools.clone_from(&tables.group.spec.pools);
                ledger.replace_spec(spec, "test").ok()
            })?,
            Step::Release(dataset) => self.release(dataset, None, false)?,
            Step::ReleasePartition(dataset, index) => self.release(dataset, Some(index), false)?,
            Step::Hold(dataset, seconds) => {
                let (dataset, id) = (
                    self.live_dataset(dataset)?,
                    HoldId(uuid::Uuid::from_u128(self.now.0.as_nanosecond().cast_unsigned())),
                );
                self.write(|ledger, _| {
                    ledger.hold(&dataset, id, "test", Duration::from_secs(seconds), false)
                })
                .ok()?;
            }
            Step::Keep(dataset, seconds) => {
                let (dataset, ttl) =
                    (self.live_dataset(dataset)?, Lifetime::For(Duration::from_secs(seconds)));
                self.write(|ledger, _| ledger.set_ttl(&dataset, ttl, "test").ok())?
            }
            Step::CallOffRelease(dataset) => {
                let dataset = self.live_dataset(dataset)?;
                self.write(|ledger, _| ledger.call_off_releases(&[dataset], "test").ok())?
            }
            Step::Cancel(job) => self.write(|ledger, _| {
                let grace = slackwater_model::Duration::from_secs(job as u64 % 2);
                ledger.cancel_job(pick(jobs, job)?, grace, "test").ok()
            })?,
            Step::Retry(job) => self.write(|ledger, tables| {
                let id = pick(jobs, job)?;
                ledger.restore_jobs(tables.load_jobs(|job| job == id));
                let terms = RetryTerms {
                    while_running: job % 3 == 0,
                    remake_released: job % 5 == 0,
                    ..RetryTerms::default()
                };
                ledger.retry_job(id, &terms, "test").ok()
            })?,
            Step::SubmitShaped(shape) => self.submit(shaped_job(shape)),
            Step::SubmitTolerant(shape) => self.submit(tolerant_job(shape)),
            Step::Mend(job, how) => self.write(|ledger, tables| {
                let id = pick(jobs, job)?;
                ledger.restore_jobs(tables.load_jobs(|job| job == id));
                let stage = &tables.stages[&(id, how % 2)];
                let env = [("HOW".to_owned(), how.to_string())].into();
                let definition = StageDefinition { env, earlier: Vec::new(), ..(*stage.definition).clone() };
                let mend = Mend {
                    stage: stage.position,
                    definition: (how % 3 == 0).then_some(definition),
                    skip: Vec::from_iter(how.checked_rem(stage.progress.total).filter(|_| how % 5 == 0)),
                    skip_failed: how % 7 == 0,
                    run_skipped: how % 4 == 1,
                    max_running: (how % 11 < 2).then_some(how % 3),
                    only_timed_out: how % 13 == 0,
                    reopen: false,
                };
                let terms =
                    RetryTerms { while_running: job % 2 == 0, remake_released: false, mend: mend.into() };
                ledger.retry_job(id, &terms, "test").ok()
            })?,
            Step::Fault(fault, a, b) => self.suffer(fault, pick(alive, a)?, b)?,
        }
        Some(())
    }

    fn suffer(&mut self, fault: Fault, executor: ExecutorId, number: usize) -> Option<()> {
        let machine = self.machines.get_mut(&executor)?;
        match fault {
            Fault::FailTask => self.work(executor, true)?,
            Fault::FailCopy => self.copy(executor, true)?,
            Fault::LoseFile => {
                let lost = machine.disk.remove(number.checked_rem(machine.disk.len())?);
                machine.vanished.insert((lost.dataset.clone(), lost.index));
                machine.news.removed.extend(number.is_multiple_of(2).then_some(lost));
            }
            Fault::FailStore => self.work_on_object(number, true)?,
            Fault::LoseObject => self.lose_object(number)?,
            Fault::Kill => machine.is_alive = false,
            Fault::Stop => self.write(|ledger, _| ledger.stop_executor(executor, "test")),
            Fault::ForceRelease => self.release(number, None, true)?,
            Fault::ForceReleasePartition => self.release(number, Some(number as u32 % 3), true)?,
        }
        Some(())
    }

    fn release(&mut self, dataset: usize, index: Option<u32>, force: bool) -> Option<()> {
        let dataset = self.live_dataset(dataset)?;
        self.forced.extend(force.then(|| dataset.clone()));
        self.write(|ledger, _| match index {
            Some(index) => drop(ledger.release_partitions(&dataset, &[index], force, "test")),
            None => ledger.release_dataset(&dataset, force, "test"),
        });
        Some(())
    }

    /// Finishes one task. Its output depends on what it really read, and its size on the attempt.
    pub fn work(&mut self, executor: ExecutorId, fails: bool) -> Option<()> {
        let (attempt, start) = self.machines.get_mut(&executor)?.running.pop_first()?;
        let inputs: Result<Vec<_>, _> = self
            .tables
            .inputs_of(start.task)
            .iter()
            .map(|(dataset, index)| self.read(dataset, *index))
            .collect();
        let machine = self.machines.get_mut(&executor)?;
        let finished = match inputs {
            _ if fails => FinishedAttempt::new(attempt, ReportedOutcome::Failed),
            Err(lost_input) => {
                FinishedAttempt { lost_input, ..FinishedAttempt::new(attempt, ReportedOutcome::InputLost) }
            }
            Ok(inputs) => {
                let parts =
                    start.definition.split.as_ref().map(|split| PartLayout::new(0, 0, split.parts, 0));
                let bytes = u64::from(checksum(attempt).0[0]) + parts.map_or(0, PartLayout::index_bytes);
                let sha256 = Some(checksum((start.task, inputs)));
                let (dataset, total) = (start.definition.dataset.as_ref()?.to_string(), start.total);
                machine.store(PartitionCopy {
                    dataset,
                    index: start.task.index,
                    total,
                    version: Some(attempt),
                    bytes: Some(bytes),
                    sha256,
                });
                machine.pass_slot_on(attempt, start.task);
                FinishedAttempt {
                    output: Some(Output { bytes, sha256, parts }),
                    ran_ms: Some(1),
                    ..FinishedAttempt::new(attempt, ReportedOutcome::Succeeded)
                }
            }
        };
        machine.news.finished.push(finished);
        Some(())
    }

    pub fn copy(&mut self, executor: ExecutorId, fails: bool) -> Option<()> {
        let Location { key, total, content: Content { version, bytes, sha256, .. }, .. } =
            self.machines.get_mut(&executor)?.to_copy.pop()?;
        let copy = PartitionCopy {
            dataset: key.dataset.to_string(),
            index: key.index,
            total,
            version,
            bytes: Some(bytes),
            sha256,
        };
        let (works, machine) = (!fails && self.has(key.executor, &copy), self.machines.get_mut(&executor)?);
        if works {
            machine.store(copy.clone());
        }
        if works { &mut machine.news.stored } else { &mut machine.news.copy_failed }.push(copy);
        Some(())
    }

    pub fn progress(&mut self) {
        self.pass(Duration::from_millis(150));
        self.launch_and_stop();
        self.work_on_object(0, false);
        for executor in self.alive() {
            self.work(executor, false);
            while self.copy(executor, false).is_some() {}
            self.sync(executor, Delivery::Whole);
        }
    }

    pub fn progress_until(&mut self, what: &str, is_so: impl Fn(&Self) -> bool) {
        for round in 0..400 {
            if is_so(self) {
                return;
            }
            self.machines.values_mut().for_each(|machine| machine.owes_inventory |= round % 10 == 0);
            self.progress();
            self.pass(Duration::from_millis(round * 20));
        }
        panic!("it never came about that {what}: {}", self.tables.group.explanation);
    }
}
