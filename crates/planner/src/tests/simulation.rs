use proptest::prelude::*;
use serde_json::{Value, json};
use slackwater_model::{Document, Duration, GroupSpec, Time};

use crate::simulation::{Arrival, Outcome, Results, simulate};

fn job(at_seconds: u64, tasks: u32, seconds: u64) -> Arrival {
    Arrival {
        at: Duration::from_secs(at_seconds),
        tasks,
        durations: vec![Duration::from_secs(seconds)],
        ..Arrival::default()
    }
}

fn run(workload: &[Arrival], mut allocation: Value) -> Outcome {
    allocation["enabled"] = json!(true);
    let spec = GroupSpec::read(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }))
        .unwrap();
    simulate(workload, spec, Duration::from_secs(10), None, None).unwrap()
}

#[test]
fn a_small_workload_comes_out_as_worked_by_hand() {
    // Two executors are launched at 100.1 s and are up at 110.1 s. Four tasks end at 115.1 s, and the fifth, on the
    // older executor, at 120.1 s. The younger is then the one spare, until the older falls idle and takes that place.
    let outcome = run(&[job(100, 5, 5)], json!({ "max_parallelism": 4, "executor_parallelism": 2 }));
    assert_eq!(outcome.waits, [10_100, 10_100, 10_100, 10_100, 15_100].map(Duration::from_millis));
    // Each is stopped in the round after that of its drain, 25 ms later.
    let (older_ms, younger_ms) = (180_125 - 100_100, 120_125 - 100_100);
    assert_eq!(
        (outcome.launches, outcome.work_ms, outcome.slot_ms),
        (2, 25_000, 2 * (older_ms + younger_ms))
    );
}

#[test]
fn a_fixed_pool_is_paid_for_from_the_start_and_honours_max_running() {
    let limited = Arrival { max_running: Some(1), ..job(20, 3, 10) };
    let outcome = run(&[limited], json!({ "min_parallelism": 4, "max_parallelism": 4 }));
    assert_eq!(outcome.waits, [0, 10, 20].map(Duration::from_secs));
    assert_eq!((outcome.launches, outcome.slot_ms), (4, 4 * 50_000));
}

#[test]
fn more_unfinished_jobs_than_a_group_takes_are_refused_with_what_to_do() {
    let policy = json!({ "enabled": true, "max_parallelism": 4 });
    let spec = GroupSpec::read(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": policy }));
    let refusal =
        simulate(&vec![job(7, 1, 5); 50_001], spec.unwrap(), Duration::ZERO, None, None).unwrap_err();
    assert!(refusal.detail.starts_with("7s in, 50,000 jobs are unfinished"), "{refusal}");
}

proptest! {
    #![proptest_config(super::seeded(48))]

    #[test]
    fn every_task_runs_once_within_the_maximum_and_the_group_returns_to_its_floor(
        jobs in prop::collection::vec((0..600_u64, 1..40_u32, 0..90_u64), 1..12),
        preset in prop::sample::select(vec!["responsive", "steady"]),
        (floor, slots) in (0..3_u32, 1..5_u32),
    ) {
        let workload: Vec<_> = jobs.iter().map(|&(at, tasks, seconds)| job(at, tasks, seconds)).collect();
        let policy = json!({ "preset": preset, "min_parallelism": floor * slots, "max_parallelism": 16, "executor_parallelism": slots });
        let outcome = run(&workload, policy);
        prop_assert_eq!(outcome.waits.len() as u32, jobs.iter().map(|job| job.1).sum::<u32>());
        prop_assert_eq!(outcome.work_ms, jobs.iter().map(|job| u64::from(job.1) * job.2 * 1000).sum::<u64>());
        prop_assert!(outcome.slot_ms >= outcome.work_ms && outcome.levels.iter().all(|level| level.capacity <= 16));
        let end = outcome.levels.last().unwrap();
        prop_assert_eq!((end.load, end.capacity), (0, u64::from(floor * slots)));
    }
}

#[test]
fn a_store_saves_the_time_until_a_result_is_read_unless_uploading_takes_longer_than_the_result_lives() {
    let cost = |data: Value, bytes| {
        let allocation = json!({ "enabled": true, "max_parallelism": 2, "spare_executors": 0 });
        let spec = json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation, "data": data });
        let results = Results { bytes, read_after: Duration::from_secs(200), speed: 50 << 20 };
        let outcome = simulate(
            &[job(0, 2, 5)],
            GroupSpec::read(spec).unwrap(),
            Duration::from_secs(10),
            Some(results),
            None,
        );
        outcome.map(|outcome| (outcome.slot_ms / 1000, outcome.stored_bytes)).unwrap()
    };
    // Each boots for 10 s, works for 5 s and is idle for 2 s. Then one hands off for 2 s, and the other waits.
    assert_eq!(cost(json!({}), 100 << 20), (19 + 215, 0));
    // Each uploads for 2 s.
    assert_eq!(cost(json!({ "store": "s" }), 100 << 20), (2 * 19, 200 << 20));
    // Each would upload for half an hour, and so waits out the 100 s.
    assert_eq!(cost(json!({ "store": "s", "result_ttl": "100s" }), 100 << 30), (2 * 115, 0));
}

fn run_scheduled(workload: &[Arrival], window: Value, start: Option<&str>) -> Result<Outcome, String> {
    let allocation =
        json!({ "enabled": true, "max_parallelism": 4, "spare_executors": 0, "schedules": [window] });
    let spec = GroupSpec::read(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }));
    let start = start.map(|start| Time(start.parse().unwrap()));
    simulate(workload, spec.unwrap(), Duration::from_secs(10), None, start).map_err(|problem| problem.detail)
}

#[test]
fn executors_are_ready_when_a_window_opens_on_both_sides_of_both_changes_of_daylight_saving() {
    let window =
        json!({ "from": "08:00", "to": "09:00", "time_zone": "America/New_York", "min_parallelism": 2 });
    // Each job comes at 08:00 on the wall, and the last one at noon.
    for (start, hours) in [("2027-03-13T00:00Z", [13, 36, 40]), ("2027-11-06T00:00Z", [12, 37, 41])] {
        let workload = hours.map(|hour| job(hour * 3600, 2, 5));
        let outcome = run_scheduled(&workload, window.clone(), Some(start)).unwrap();
        assert_eq!(outcome.waits, [0, 0, 0, 0, 10_100, 10_100].map(Duration::from_millis));
        // Twice from three minutes before the window until its end, and once for a boot, a task and two idle seconds.
        assert_eq!((outcome.launches, outcome.slot_ms / 1000), (6, 2 * (2 * 3780 + 17)));
    }
}

#[test]
fn a_cap_of_zero_lets_running_tasks_finish_and_holds_the_rest_until_it_is_lifted() {
    let mut window = json!({ "from": "01:00", "to": "02:00", "time_zone": "UTC", "max_parallelism": 0 });
    let (workload, start) = ([job(3000, 1, 900), job(3700, 1, 5)], Some("2027-01-04T00:00Z"));
    let outcome = run_scheduled(&workload, window.clone(), start).unwrap();
    assert_eq!(
        (outcome.waits, outcome.work_ms),
        ([10_100, 3_510_000].map(Duration::from_millis).into(), 905_000)
    );

    assert!(run_scheduled(&workload, window.clone(), None).unwrap_err().contains("give --start"));
    window["to"] = json!("01:00");
    assert!(run_scheduled(&workload, window, start).unwrap_err().contains("schedules: leave too few"));
}
