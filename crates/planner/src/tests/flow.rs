//! Stages that read `each` partition of another.

use serde_json::{Value, json};
use slackwater_model::*;
use slackwater_records::Wait;

use super::{
    shapes::with_pools,
    steps::pools,
    world::{Delivery, World},
};

fn chain(count: u32, last: Value) -> Value {
    let reader =
        |name, of| json!({ "name": name, "command": ["true"], "inputs": [{ "stage": of, "mode": "each" }] });
    let mut stages =
        [json!({ "name": "a", "command": ["true"], "count": count }), reader("b", "a"), reader("c", "b")];
    stages[2]["resources"] = last;
    json!({ "stages": stages })
}

impl World {
    fn succeeded(&self, job: JobId) -> [u32; 3] {
        [0, 1, 2].map(|position| self.tables.stages[&(job, position)].progress.succeeded)
    }
}

#[test]
fn tasks_pass_a_slow_one_and_what_they_have_read_is_freed() {
    let mut world = with_pools(json!({}));
    let job = world.try_submit(chain(30, json!({}))).unwrap();
    world.fill();
    let (slow_one, slow) = world.machines.values_mut().next().unwrap().running.pop_first().unwrap();
    let executor = world.tables.attempts[&slow_one].executor;
    let mut most = 0;
    while world.succeeded(job) != [29; 3] {
        assert!(world.now < Time::EPOCH + Duration::from_secs(50), "{:?}", world.succeeded(job));
        for id in world.alive() {
            world.machines.get_mut(&id).unwrap().running.remove(&slow_one);
            world.work(id, false);
            world.sync(id, Delivery::Whole);
        }
        most = most.max(
            world.tables.live_copies().filter(|(key, _)| key.dataset != DatasetId::of_stage(job, 2)).count(),
        );
    }
    assert!(most <= 6, "{most} partitions lay between the stages, with 6 slots");
    world.reload();
    assert_eq!(world.tables.stages[&(job, 1)].progress.wait, Some(Wait::Partition { position: 0 }));

    world.machines.get_mut(&executor).unwrap().running.insert(slow_one, slow);
    world.progress_until("the job has ended", |world| world.state(job) == JobState::Succeeded);
}

#[test]
fn a_producer_waits_for_a_reader_that_cannot_keep_up() {
    let mut pools = pools();
    pools["gpu"]["dynamic_allocation"]["enabled"] = json!(false);
    let mut world = with_pools(pools);
    let job = world.try_submit(chain(1000, json!({ "gpu": 1 }))).unwrap();
    (0..50).for_each(|_| world.progress());
    let [a, b, c] = world.succeeded(job);
    assert!(a < 25 && b < 12 && c == 0, "{a} {b} {c}");
    assert_eq!(world.tables.stages[&(job, 0)].progress.wait, Some(Wait::Reader { position: 1 }));
}

#[test]
fn what_was_freed_is_made_again_when_its_reader_must_run_again() {
    let mut world = with_pools(json!({}));
    let job = world.try_submit(chain(20, json!({}))).unwrap();
    world.progress_until("half is done", |world| world.succeeded(job)[2] >= 10);
    assert!(world.tables.datasets[&DatasetId::of_stage(job, 0)].released >= 10);
    for executor in world.alive() {
        world.write(|ledger, _| ledger.stop_executor(executor, "test"));
    }
    world.progress_until("the job has ended", |world| world.state(job) != JobState::Running);
    assert_eq!(
        (world.state(job), world.tables.datasets[&DatasetId::of_stage(job, 2)].registered),
        (JobState::Succeeded, 20)
    );
}
