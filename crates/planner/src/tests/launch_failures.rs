use serde_json::json;
use slackwater_model::Duration;

use super::world::World;

#[test]
fn executors_that_crash_just_after_registering_are_launched_ever_more_slowly() {
    let allocation = json!({ "enabled": true, "min_parallelism": 1, "max_parallelism": 1 });
    let mut world = World::new(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }));
    for _second in 0..40 {
        world.pass(Duration::from_secs(1));
        world.launch_and_stop();
        for executor in world.alive() {
            world.write(|ledger, _| ledger.exited(executor, "exited with code 1"));
        }
    }
    // At once, and then after 1, 2, 4, 8 and 16 seconds.
    assert_eq!(world.tables.executors.len(), 6);
}

#[test]
fn what_a_server_that_is_away_was_to_launch_is_launched_by_another() {
    let allocation = json!({ "enabled": true, "min_parallelism": 2, "max_parallelism": 2 });
    let mut world = World::new(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }));
    world.pass(Duration::from_secs(1));
    let (first, host) =
        world.tables.executors.values().map(|it| (it.id, it.launched_by.unwrap())).next().unwrap();
    world.register(Some(first), 1);
    world.write(|ledger, _| ledger.host_is_away(host));
    world.pass(Duration::from_secs(1));
    let states: Vec<_> = world.tables.executors.values().map(|executor| executor.state.as_str()).collect();
    assert_eq!(states, ["active", "gone", "booting"]);
}
