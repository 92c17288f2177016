//! Tasks of different sizes, and the pools that are launched for them.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};
use slackwater_model::*;

use super::{
    seeded,
    steps::{group, pools, shape},
    world::{Delivery, World},
};

pub fn with_pools(pools: Value) -> World {
    let mut spec = group(0);
    spec["pools"] = pools;
    World::new(spec)
}

fn job(count: u32, resources: Value) -> Value {
    json!({ "stages": [{ "name": "s", "command": ["true"], "count": count, "resources": resources }] })
}

/// An external executor.
fn join(world: &mut World, slots: u32, resources: Resources) -> ExecutorId {
    let (capabilities, resources) = (Some(vec!["resources".to_owned()]), Some(resources));
    let registration =
        Registration { group: "g".into(), slots, capabilities, resources, ..Default::default() };
    let (executor, _) = world.write(|ledger, _| ledger.register(&registration, None)).unwrap();
    world.machines.insert(executor, super::world::Machine::new());
    executor
}

impl World {
    /// Executors come and are given tasks, none of which ends.
    pub fn fill(&mut self) {
        for _ in 0..8 {
            self.pass(Duration::from_millis(600));
            self.launch_and_stop();
            self.alive().into_iter().for_each(|id| self.sync(id, Delivery::Whole));
        }
    }

    /// How many executors each pool has had.
    pub fn launches(&self) -> BTreeMap<&str, u64> {
        let mut launches = BTreeMap::new();
        for executor in self.tables.executors.values() {
            *launches.entry(executor.pool.as_deref().unwrap_or("default")).or_default() += 1;
        }
        launches
    }

    pub fn state(&self, job: JobId) -> JobState {
        self.tables.jobs[&job].state
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn demand_and_launches_agree_for_mixed_shapes(jobs in prop::collection::vec((0..10_usize, 1..9_u32), 1..6)) {
        let (mut spec, mut pools) = (group(0), pools());
        spec["resources"] = json!({ "memory": "32GiB" });
        pools["own"] = spec.clone();
        for pool in pools.as_object_mut().unwrap().values_mut() {
            let pool = pool.as_object_mut().unwrap();
            pool["dynamic_allocation"]["max_parallelism"] = json!(1000);
            pool.remove("data");
        }
        let mut world = World::new(json!({ "launcher": { "kind": "external" }, "pools": pools }));
        // By pool: the executors if no two shapes shared one, and the sum of each resource.
        let mut expected = BTreeMap::<String, (u64, BTreeMap<String, u64>)>::new();
        let all = world.tables.group.spec.effective().pools;
        let has = |pool: &PoolSettings| pool.resources.clone().with("slots", pool.dynamic_allocation.executor_parallelism.into());
        for (number, count) in &jobs {
            world.try_submit(job(*count, shape(*number))).unwrap();
            let need: Resources = serde_json::from_value(shape(*number)).unwrap();
            let need = need.clone().with("slots", need.slots().into());
            let each = |pool: &PoolSettings| need.iter().map(|(name, amount)| has(pool).get(name) / amount).min().unwrap();
            let pool = all.iter().find(|pool| each(pool) > 0).unwrap();
            let (most, sums) = expected.entry(pool.name.clone()).or_default();
            *most += u64::from(*count).div_ceil(each(pool));
            need.iter().for_each(|(name, amount)| *sums.entry(name.to_owned()).or_default() += amount * u64::from(*count));
        }
        world.fill();

        assert_eq!(world.tables.attempts.len() as u32, jobs.iter().map(|(_, count)| count).sum::<u32>());
        let launches = world.launches();
        assert!(launches.keys().eq(expected.keys()), "{launches:?}");
        for (pool, (most, sums)) in all.iter().filter_map(|pool| Some((pool, expected.get(&pool.name)?))) {
            let fewest = sums.iter().map(|(name, sum)| sum.div_ceil(has(pool).get(name))).max().unwrap();
            assert!((fewest..=*most).contains(&launches[&*pool.name]), "{launches:?} for {expected:?}");
        }
    }
}

#[test]
fn a_stream_of_small_tasks_never_starves_a_large_one() {
    // Each pair shares a pool.
    for (small, large) in [(0, 1), (3, 2), (7, 8), (9, 8), (4, 5), (5, 6)] {
        for are_own_jobs in [false, true] {
            let mut world = with_pools(pools());
            world.submit(job(if are_own_jobs { 8 } else { 100_000 }, shape(small)));
            world.fill();
            let id = world.try_submit(job(2, shape(large))).unwrap();
            world.fill();
            // One task ends at a time, so no executor is ever empty unless room is kept.
            let ends = (0..40).any(|_| {
                for executor in world.alive() {
                    if are_own_jobs {
                        world.submit(job(1, shape(small)));
                    }
                    world.work(executor, false);
                    world.sync(executor, Delivery::Whole);
                }
                world.state(id) == JobState::Succeeded
            });
            assert!(ends, "{} starved behind {}", shape(large), shape(small));
        }
    }
}

#[test]
fn a_task_that_waits_for_a_gpu_keeps_only_its_own_slot_free() {
    let mut world = World::new(json!({ "launcher": { "kind": "external" } }));
    let executor = join(&mut world, 8, Resources::new().with("gpu", 1));
    for job in [job(5, json!({ "gpu": 1 })), job(1, json!({ "gpu": 1 })), job(20, json!({}))] {
        world.submit(job);
        world.sync(executor, Delivery::Whole);
    }
    assert_eq!(world.tables.attempts.len(), 7);
}

#[test]
fn local_executors_share_the_memory_of_their_machine() {
    let mut world = with_pools(json!({}));
    world.submit(job(3, json!({ "memory": "20GiB" })));
    world.fill();
    assert_eq!((world.tables.attempts.len(), world.launches()["default"]), (1, 1));
    let explanation = &world.tables.group.explanation;
    assert_eq!(explanation, "2 slots for 3 tasks: a launch would not add the resources for 2 tasks.");
}

#[test]
fn a_stage_that_cannot_fit_is_refused_or_fails_once_that_is_known() {
    let mut world = with_pools(json!({ "gpu": pools()["gpu"] }));
    for (resources, short) in [
        (json!({ "gpus": 1 }), "needs 1 gpus, and no executor of group g has any"),
        (json!({ "gpu": 3 }), "needs 3 gpu, and no executor of group g has more than 2 gpu"),
        (
            json!({ "slots": 4 }),
            "needs 4 slots, and no executor of group g has more than 3 slots (executor_parallelism)",
        ),
        (
            json!({ "gpu": 1, "memory": "17GiB" }),
            "needs 17.0 GiB of memory, 1 gpu, and no executor of group g has all of that",
        ),
    ] {
        let fault = world.try_submit(job(1, resources)).unwrap_err().errors.remove(0);
        assert_eq!((&*fault.field, &*fault.message), ("stages[0].resources", short));
    }
    // Only a launch shows how much memory the machine has.
    let large = world.try_submit(job(1, json!({ "memory": "33GiB" }))).unwrap();
    world.fill();
    let error =
        "stage s needs 33.0 GiB of memory, and no executor of group g has more than 32.0 GiB of memory";
    assert_eq!(world.tables.jobs[&large].error.as_deref(), Some(error));
    assert!(world.try_submit(job(1, json!({ "memory": "33GiB" }))).is_err());

    let orphan = world.try_submit(job(1, json!({ "gpu": 1 }))).unwrap();
    world.write(|ledger, _| ledger.replace_spec(GroupSpec::read(group(0)).unwrap(), "test")).unwrap();
    assert_eq!(world.state(orphan), JobState::Failed);
}

#[test]
fn a_stage_that_only_an_external_executor_fitted_waits_for_another_when_that_one_leaves() {
    let mut world = with_pools(json!({}));
    let large = join(&mut world, 4, Resources::new());
    let id = world.try_submit(job(2, json!({ "slots": 3 }))).unwrap();
    world.machines.remove(&large);
    world.write(|ledger, _| ledger.exited(large, "was killed"));
    world.fill();
    assert_eq!((world.state(id), world.alive()), (JobState::Running, vec![]));

    join(&mut world, 4, Resources::new());
    world.progress_until("the job has ended", |world| world.state(id) == JobState::Succeeded);
}

#[test]
fn when_a_busy_pool_is_removed_its_running_tasks_finish_and_a_job_with_more_fails() {
    let mut world = with_pools(pools());
    let short = world.try_submit(job(1, json!({ "gpu": 1 }))).unwrap();
    let long = world.try_submit(job(50, json!({ "gpu": 1 }))).unwrap();
    world.fill();
    world.write(|ledger, _| ledger.replace_spec(GroupSpec::read(group(0)).unwrap(), "test")).unwrap();
    world.progress_until("both have ended", |world| {
        ![short, long].map(|id| world.state(id)).contains(&JobState::Running)
    });
    assert_eq!(world.state(short), JobState::Succeeded);
    let error = world.tables.jobs[&long].error.as_deref();
    assert_eq!(error, Some("stage s needs 1 gpu, and no executor of group g has any"));
}

#[test]
fn a_pool_that_has_shown_too_little_memory_is_not_launched_again_to_find_out() {
    let mut world = with_pools(pools());
    let id = world.try_submit(job(200, json!({ "memory": "40GiB" }))).unwrap();
    world.fill();
    let launches = world.launches()["default"];
    for _ in 0..4 {
        world.pass(Duration::from_secs(20));
        world.fill();
    }
    assert!(world.tables.executors.values().all(|it| it.pool.is_some() || it.gone_at.is_some()));
    world.progress_until("the job has ended", |world| world.state(id) == JobState::Succeeded);
    assert_eq!(launches, 1);
    assert_eq!(world.tables.executors.values().filter(|it| it.pool.is_none()).count(), 1);
}

#[test]
fn the_next_pool_is_used_while_launches_fail_and_left_when_they_work_again() {
    let mut paid = pools()["large"].clone();
    paid["resources"].take();
    let mut world = with_pools(json!({ "paid": paid }));
    world.submit(job(1000, json!({})));
    for _ in 0..10 {
        world.pass(Duration::from_millis(300));
        let booting = world.tables.executors.values().filter(|it| it.state == ExecutorState::Booting);
        for id in Vec::from_iter(booting.filter(|it| it.pool.is_none()).map(|it| it.id)) {
            world.write(|ledger, _| ledger.launch_failed(id, "no spot capacity"));
        }
        world.launch_and_stop();
        world.alive().into_iter().for_each(|id| world.sync(id, Delivery::Whole));
    }
    let in_paid = |world: &World| {
        world.tables.executors.values().filter(|it| it.pool.is_some() && it.gone_at.is_none()).count()
    };
    assert_eq!((in_paid(&world), world.tables.attempts.len()), (2, 8));

    world.progress_until("the paid pool is empty", |world| in_paid(world) == 0);
    assert_eq!((world.launches()["paid"], world.tables.attempts.len()), (2, 6));
}

#[test]
fn a_scarce_pool_hands_its_result_to_a_cheap_executor_that_is_launched_for_that() {
    let mut world = with_pools(pools());
    let mut spec = job(4, json!({ "gpu": 1 }));
    spec["result_ttl"] = json!("never");
    let id = world.try_submit(spec).unwrap();
    world.progress_until("the job has ended", |world| world.state(id) == JobState::Succeeded);
    assert_eq!(world.launches(), [("gpu", 2)].into());

    world.progress_until("the pool is empty", |world| {
        world.tables.executors.values().all(|it| it.pool.is_none() || it.gone_at.is_some())
    });
    assert_eq!(
        (world.launches(), world.tables.live_copies().count()),
        ([("default", 1), ("gpu", 2)].into(), 4)
    );
}

#[test]
fn a_full_pool_sends_nothing_to_a_scarcer_one_and_a_removed_pool_is_drained() {
    let mut world = with_pools(pools());
    world.submit(job(1, json!({ "gpu": 1 })));
    world.submit(job(10_000, json!({})));
    world.fill();
    assert_eq!((world.launches(), world.tables.attempts.len()), ([("default", 3), ("gpu", 1)].into(), 7));

    world.progress();
    world.write(|ledger, _| ledger.replace_spec(GroupSpec::read(group(0)).unwrap(), "test")).unwrap();
    world.progress_until("its executor is gone", |world| {
        world.tables.executors.values().any(|it| it.pool.is_some() && it.gone_at.is_some())
    });
}
