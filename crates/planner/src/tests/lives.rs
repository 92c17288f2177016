//! Executors that wait in a queue before they start, and have a time limit once they have.

use serde_json::{Value, json};
use slackwater_model::{Duration, ExecutorId, ExecutorState, Registration};
use slackwater_records::{DrainCause, GoneReason};

use super::world::{Delivery, Machine, World};

const HOUR_MS: u64 = 3_600_000;

fn on_slurm(allocation: Value) -> World {
    let mut spec = json!({ "launcher": { "kind": "slurm", "time": "1h", "max_pending": 3 }, "dynamic_allocation": { "enabled": true } });
    allocation
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| spec["dynamic_allocation"][name] = value.clone());
    World::new(spec)
}

fn in_state(world: &World, state: ExecutorState) -> Vec<ExecutorId> {
    world.tables.executors.values().filter(|it| it.state == state).map(|it| it.id).collect()
}

/// Those that have been launched by then wait in the queue.
fn pass(world: &mut World, seconds: u64) -> Vec<ExecutorId> {
    world.pass(Duration::from_secs(seconds));
    let booting = in_state(world, ExecutorState::Booting);
    world.write(|ledger, _| booting.iter().for_each(|id| ledger.note_pending(*id, "waits")));
    booting
}

fn start(world: &mut World, id: ExecutorId) {
    start_with(world, id, HOUR_MS);
}

fn start_with(world: &mut World, id: ExecutorId, time_limit_ms: u64) {
    let (slots, capabilities) = (world.tables.executors[&id].slots, Some(vec!["resources".to_owned()]));
    let registration = Registration {
        group: "g".into(),
        slots,
        capabilities,
        time_limit_ms: Some(time_limit_ms),
        ..Default::default()
    };
    world.write(|ledger, _| ledger.register(&registration, Some(id))).unwrap();
    world.machines.insert(id, Machine::new());
    world.sync(id, Delivery::Whole);
}

fn job(count: u32, more: Value) -> Value {
    let mut stage = json!({ "name": "s", "command": ["true"], "count": count, "output": false });
    more.as_object().unwrap().iter().for_each(|(name, value)| stage[name] = value.clone());
    json!({ "stages": [stage] })
}

#[test]
fn a_successor_is_asked_for_as_early_as_its_forerunner_had_to_wait_and_takes_over_when_it_comes() {
    let mut world = on_slurm(json!({ "min_parallelism": 1, "max_parallelism": 1 }));
    let first = pass(&mut world, 1)[0];
    assert_eq!(pass(&mut world, 600), [first]);
    start(&mut world, first);

    // It drains after 45 minutes, and has waited for 10.
    assert_eq!(pass(&mut world, 34 * 60 + 50), []);
    let second = pass(&mut world, 20)[0];
    assert_eq!((pass(&mut world, 60), in_state(&world, ExecutorState::Active)), (vec![second], vec![first]));
    world.reload();
    start(&mut world, second);
    assert_eq!((pass(&mut world, 5), in_state(&world, ExecutorState::Active)), (vec![], vec![second]));
}

#[test]
fn one_that_is_too_old_for_every_waiting_task_makes_way_and_finishes_its_own() {
    for resources in [json!(null), json!({ "slots": 2 })] {
        let mut world = on_slurm(json!({ "max_parallelism": 4, "executor_parallelism": 4 }));
        world.submit(job(1, json!({})));
        let first = pass(&mut world, 1)[0];
        start(&mut world, first);
        pass(&mut world, 20 * 60);

        world.try_submit(job(1, json!({ "timeout": "40min", "resources": resources }))).unwrap();
        let second = pass(&mut world, 15)[0];
        assert_eq!(world.tables.executors[&first].drain_cause, Some(DrainCause::Leaving));
        start(&mut world, second);
        assert_eq!([first, second].map(|id| world.machines[&id].running.len()), [1, 1]);
    }
}

#[test]
fn only_so_many_wait_and_the_newest_are_cancelled_when_the_work_shrinks() {
    for (resources, needed) in [(json!(null), 1), (json!({ "slots": 3 }), 2)] {
        let mut world = on_slurm(json!({ "max_parallelism": 40, "executor_parallelism": 4 }));
        world.submit(job(2, json!({ "resources": resources })));
        let large = world.try_submit(job(100, json!({}))).unwrap();
        let pending = pass(&mut world, 10);
        assert_eq!((pending.len(), pass(&mut world, 3600)), (3, pending.clone()));

        world.write(|ledger, _| ledger.cancel_job(large, Duration::ZERO, "test")).unwrap();
        assert_eq!(pass(&mut world, 1), pending);
        assert_eq!(pass(&mut world, 60), pending[..needed]);
    }
}

#[test]
fn a_job_fails_if_even_a_new_executor_has_no_time_for_it() {
    let mut world = on_slurm(json!({ "max_parallelism": 4 }));
    let id = world.try_submit(job(1, json!({ "timeout": "45min" }))).unwrap();
    let first = pass(&mut world, 1)[0];
    start_with(&mut world, first, 48 * 60_000);
    let error = world.tables.jobs[&id].error.clone().unwrap();
    assert!(
        error.starts_with("stage s has a timeout of 45 min, but a new executor has only 44 min for a task"),
        "{error}"
    );
    assert_eq!(pass(&mut world, 600), []);
}

#[test]
fn after_a_failure_one_is_tried_and_the_rest_follow_once_the_queue_has_kept_it() {
    let mut world = on_slurm(json!({ "min_parallelism": 3, "max_parallelism": 3 }));
    let first = pass(&mut world, 1);
    world.write(|ledger, _| first.iter().for_each(|id| ledger.exited(*id, "was cancelled")));
    assert_eq!([5, 50, 20].map(|seconds| pass(&mut world, seconds).len()), [1, 1, 3]);
}

#[test]
fn one_whose_machine_no_longer_answers_has_left_the_queue_and_is_timed() {
    let mut world = on_slurm(json!({ "min_parallelism": 1, "max_parallelism": 1 }));
    let first = pass(&mut world, 1)[0];
    world.write(|ledger, _| ledger.note_out_of_touch(first));
    world.pass(Duration::from_secs(181));
    assert_eq!(world.tables.executors[&first].gone_reason, Some(GoneReason::BootTimeout));
}
