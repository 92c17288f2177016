use serde_json::json;
use slackwater_model::{AllocationPolicy, ExecutorState, StoreName};
use slackwater_records::{DrainCause, GoneReason, LaunchFailure, PoolMemory};

use super::{at, drained, id, launched, policy};
use crate::scaling::{Action, Drain, ExecutorView, Plan, Snapshot, StoreView, plan};

fn responsive() -> AllocationPolicy {
    policy(json!({ "enabled": true, "max_parallelism": 8 }))
}

fn idle(numbers: std::ops::RangeInclusive<u64>) -> Vec<ExecutorView> {
    numbers.map(|number| ExecutorView::idle(id(number), 1, at(0))).collect()
}

fn draining(cause: DrainCause, running: u32, last_copies: u64) -> ExecutorView {
    let drain = Some(Drain { cause, deadline: Some(at(1000)) });
    ExecutorView {
        state: ExecutorState::Draining,
        drain,
        running,
        last_copies,
        ..ExecutorView::idle(id(1), 1, at(0))
    }
}

fn round(executors: Vec<ExecutorView>, backlog: u64, memory: PoolMemory, now_ms: u64) -> Plan {
    plan(Snapshot { executors, backlog, ..Snapshot::default() }, memory, &responsive(), at(now_ms))
}

fn first_round(executors: Vec<ExecutorView>, backlog: u64, now_ms: u64) -> Plan {
    round(executors, backlog, PoolMemory::default(), now_ms)
}

#[test]
fn responsive_meets_lasting_demand_at_once() {
    let waiting = first_round(vec![], 20, 0);
    assert_eq!((launched(&waiting), waiting.look_again_at), (0, Some(at(100))));
    let grown = round(vec![], 20, waiting.memory, 100);
    assert_eq!(launched(&grown), 8);
    assert_eq!(grown.explanation, "0 slots for 20 tasks: launching 8 executors.");
}

#[test]
fn surplus_leaves_in_seconds_and_the_oldest_stays_as_a_spare() {
    let early = first_round(idle(1..=3), 0, 1999);
    assert_eq!((drained(&early), early.look_again_at), (vec![], Some(at(2000))));
    let due = first_round(idle(1..=3), 0, 2000);
    assert_eq!(drained(&due), [id(3), id(2)]);
    assert_eq!(
        due.executor_explanations[&id(1)],
        "Idle, and kept as a spare: it leaves after 1min without a task."
    );
    assert_eq!(drained(&round(idle(1..=1), 0, due.memory, 60_000)), [id(1)]);
}

#[test]
fn executors_that_fall_due_within_a_moment_leave_together_and_later_ones_are_not_waited_for() {
    let executors = || {
        Vec::from_iter(
            [(1, 0), (2, 0), (3, 40), (4, 251)].map(|(n, ms)| ExecutorView::idle(id(n), 1, at(ms))),
        )
    };
    let waiting = first_round(executors(), 0, 2000);
    assert_eq!((drained(&waiting), waiting.look_again_at), (vec![], Some(at(2040))));
    assert_eq!(drained(&first_round(executors(), 0, 2040)), [id(2), id(3)]);
}

#[test]
fn an_executor_is_not_surplus_while_a_task_is_ready_for_it() {
    assert_eq!(drained(&first_round(idle(1..=2), 2, 59_999)), []);
}

#[test]
fn surplus_waits_for_stages_to_come() {
    let snapshot = Snapshot { executors: idle(1..=2), has_stages_to_come: true, ..Snapshot::default() };
    let drained_at =
        |now_ms| drained(&plan(snapshot.clone(), PoolMemory::default(), &responsive(), at(now_ms)));
    assert_eq!((drained_at(59_999), drained_at(60_000)), (vec![], vec![id(2), id(1)]));
}

#[test]
fn an_idle_drain_is_called_off_in_preference_to_a_launch() {
    let memory = PoolMemory { demand_since: Some(at(0)), ..PoolMemory::default() };
    let plan = round(vec![draining(DrainCause::Idle, 0, 1)], 1, memory.clone(), 500);
    assert!(matches!(plan.actions[..], [Action::CallOff { .. }]), "{:?}", plan.actions);
    let plan = round(vec![draining(DrainCause::Operator, 0, 1)], 1, memory, 500);
    assert!(matches!(plan.actions[..], [Action::Launch { count: 1, .. }]), "{:?}", plan.actions);
}

#[test]
fn a_deadline_forces_an_operators_drain_but_calls_off_the_keepers_with_a_last_copy() {
    let actions = |cause, now_ms| first_round(vec![draining(cause, 0, 1)], 0, now_ms).actions;
    assert_eq!(actions(DrainCause::Operator, 999), []);
    assert!(matches!(
        actions(DrainCause::Operator, 1000)[..],
        [Action::Stop { reason: GoneReason::DrainTimeout, .. }]
    ));
    assert!(matches!(actions(DrainCause::Idle, 1000)[..], [Action::CallOff { .. }]));
}

#[test]
fn outdated_executors_are_replaced_a_few_at_a_time_despite_demand() {
    let mut executors: Vec<_> =
        idle(1..=8).into_iter().map(|e| ExecutorView { is_outdated: true, running: 1, ..e }).collect();
    assert_eq!(drained(&first_round(executors.clone(), 50, 0)), [id(8), id(7)]);
    executors[0] = ExecutorView {
        drain: Some(Drain { cause: DrainCause::Replaced, deadline: None }),
        ..draining(DrainCause::Replaced, 1, 0)
    };
    assert_eq!(drained(&first_round(executors, 50, 0)), [id(8)]);
}

#[test]
fn replacing_waits_while_successors_boot_or_fail() {
    let outdated: Vec<_> =
        idle(1..=6).into_iter().map(|e| ExecutorView { is_outdated: true, running: 1, ..e }).collect();
    let beside_two = |state| {
        let successors = idle(7..=8).into_iter().map(|e| ExecutorView { state, ..e });
        drained(&first_round(outdated.iter().cloned().chain(successors).collect(), 50, 0)).len()
    };
    assert_eq!([ExecutorState::Booting, ExecutorState::Active].map(beside_two), [0, 2]);
    let launch_failure = Some(LaunchFailure { error: "no image".into(), in_a_row: 1, retry_at: at(2000) });
    assert_eq!(drained(&round(outdated, 50, PoolMemory { launch_failure, ..PoolMemory::default() }, 0)), []);
}

#[test]
fn a_lower_maximum_drains_only_the_excess() {
    let busy: Vec<_> = idle(1..=9).into_iter().map(|e| ExecutorView { running: 1, ..e }).collect();
    let plan = round(busy, 5, PoolMemory { must_fit_maximum: true, ..PoolMemory::default() }, 0);
    assert_eq!((drained(&plan), plan.memory.must_fit_maximum), (vec![id(9)], false));
}

#[test]
fn failing_launches_wait_and_then_try_one_executor() {
    let launch_failure = Some(LaunchFailure { error: "no".into(), in_a_row: 2, retry_at: at(2000) });
    let memory = PoolMemory { demand_since: Some(at(0)), launch_failure, ..PoolMemory::default() };
    let early = round(vec![], 8, memory.clone(), 1000);
    assert_eq!((launched(&early), early.look_again_at), (0, Some(at(2000))));
    assert_eq!(launched(&round(vec![], 8, memory, 2000)), 1);
}

#[test]
fn a_paused_group_does_not_even_fill_its_floor() {
    let policy = policy(json!({ "enabled": true, "min_parallelism": 2, "max_parallelism": 8 }));
    let plan =
        plan(Snapshot { is_paused: true, ..Snapshot::default() }, PoolMemory::default(), &policy, at(0));
    assert_eq!(plan.actions, []);
    assert!(plan.explanation.contains("paused"));
}

fn holders(live_bytes: &[u64]) -> Vec<ExecutorView> {
    let hold = |(view, bytes): (ExecutorView, &u64)| ExecutorView {
        live_bytes: *bytes,
        live_partitions: (*bytes).min(1),
        ..view
    };
    idle(1..=live_bytes.len() as u64).into_iter().zip(live_bytes).map(hold).collect()
}

fn with_hand_offs(executors: Vec<ExecutorView>, now_ms: u64) -> Plan {
    let snapshot = Snapshot { executors, moves_idle_data: true, ..Snapshot::default() };
    plan(snapshot, PoolMemory::default(), &responsive(), at(now_ms))
}

#[test]
fn empty_executors_go_first_and_the_largest_holder_takes_the_rest() {
    let plan = with_hand_offs(holders(&[5, 9, 0, 7]), 60_000);
    assert_eq!((drained(&plan), plan.receivers), (vec![id(3), id(4), id(1)], vec![id(2)]));
}

#[test]
fn a_holder_stays_unless_its_peers_have_room_for_all_of_it() {
    let mut executors = holders(&[9, 5, 5]);
    executors.iter_mut().for_each(|executor| executor.room_bytes = Some(0));
    executors[0].room_bytes = Some(7);
    let plan = with_hand_offs(executors, 60_000);
    assert_eq!(drained(&plan), [id(3)]);
    assert!(plan.executor_explanations[&id(2)].ends_with("has room for them."));
}

#[test]
fn data_that_is_dear_to_move_keeps_its_executor_for_the_full_idle_timeout() {
    let drained_at = |now_ms| drained(&with_hand_offs(holders(&[2 << 30, 1 << 30, 1]), now_ms));
    assert_eq!((drained_at(2000), drained_at(60_000)), (vec![id(3)], vec![id(3), id(2)]));
}

#[test]
fn stranded_data_gets_one_peer_launched_and_no_more() {
    let stranded = ExecutorView { unplaced_bytes: Some(5), ..draining(DrainCause::Operator, 0, 1) };
    assert_eq!(launched(&with_hand_offs(vec![stranded.clone()], 0)), 1);
    let small = |number| ExecutorView {
        room_bytes: Some(3),
        live_partitions: 1,
        ..ExecutorView::idle(id(number), 1, at(0))
    };
    assert_eq!(
        launched(&with_hand_offs(vec![stranded.clone(), small(2), small(3)], 0)),
        1,
        "it may be one partition"
    );
    let cannot_copy = ExecutorView { room_bytes: None, ..ExecutorView::idle(id(2), 1, at(0)) };
    let stranded =
        ExecutorView { drain: Some(Drain { cause: DrainCause::Replaced, deadline: None }), ..stranded };
    assert_eq!(with_hand_offs(vec![stranded, cannot_copy], 600_000).actions, []);
}

#[test]
fn an_idle_holder_stays_hands_off_or_stores_and_says_why() {
    let decide = |live_bytes, expires_ms: Option<u64>, has_busy_peer: bool, fails| {
        let data_expires_at = expires_ms.map(at);
        let holder = ExecutorView {
            live_partitions: 3,
            live_bytes,
            data_expires_at,
            ..ExecutorView::idle(id(2), 1, at(0))
        };
        let peer = has_busy_peer.then(|| ExecutorView { running: 1, ..ExecutorView::idle(id(1), 1, at(0)) });
        let store = Some(StoreView { name: StoreName::LOCAL, speed: 100_000_000, fails });
        let executors = peer.into_iter().chain([holder]).collect();
        let snapshot = Snapshot { executors, store, moves_idle_data: true, ..Snapshot::default() };
        let mut plan = plan(snapshot, PoolMemory::default(), &responsive(), at(60_000));
        (drained(&plan).len(), plan.to_store.len(), plan.executor_explanations.remove(&id(2)).unwrap())
    };
    let stores = "Idle, and no peer that stays can take its data: it leaves once store local has 3 partitions (1.0 KiB).";
    assert_eq!(decide(1024, Some(70_000), false, false), (0, 1, stores.to_owned()));
    assert_eq!(decide(1024, None, true, false).0, 1);
    assert_eq!(decide(100 << 30, None, false, false).1, 1);
    for has_busy_peer in [false, true] {
        let (drains, uploads, why) = decide(100 << 30, Some(70_000), has_busy_peer, false);
        assert!(
            (drains, uploads) == (0, 0) && why.ends_with("before 100.0 GiB could be in store local."),
            "{why}"
        );
    }
    let waits = "Idle, but it keeps 3 partitions (1.0 KiB) while store local fails.";
    assert_eq!(decide(1024, None, false, true), (0, 1, waits.to_owned()));
}

#[test]
fn an_executor_that_was_due_with_the_last_ones_leaves_as_soon_as_its_data_is_stored() {
    let store = Some(StoreView { name: StoreName::LOCAL, speed: 1, fails: false });
    let executors = [(1, 59_000), (2, 0), (3, 1), (4, 500)]
        .map(|(number, busy_ms)| ExecutorView::idle(id(number), 1, at(busy_ms)));
    let memory = PoolMemory { last_scale_down_at: Some(at(2001)), ..PoolMemory::default() };
    let plan = plan(
        Snapshot { executors: executors.into(), store, ..Snapshot::default() },
        memory,
        &responsive(),
        at(2600),
    );
    assert_eq!((drained(&plan), plan.look_again_at), (vec![id(2), id(3)], Some(at(3001))));
}
