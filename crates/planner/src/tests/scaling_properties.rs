use proptest::prelude::*;
use serde_json::json;
use slackwater_model::{AllocationPolicy, ExecutorState, Origin};
use slackwater_records::{DrainCause, PoolMemory};

use super::{at, drained, id, launched, policy, seeded};
use crate::scaling::{Action, Drain, ExecutorView, Plan, Snapshot, plan};

const START_MS: u64 = 1_000_000;

prop_compose! {
    fn any_policy()(is_steady: bool, each in 1..5_u32, floor in 0..4_u32, above in 1..24_u32, spares in 0..3_u32)
        -> AllocationPolicy
    {
        policy(json!({
            "enabled": true, "preset": if is_steady { "steady" } else { "responsive" }, "spare_executors": spares,
            "executor_parallelism": each, "min_parallelism": (floor * each).saturating_sub(1),
            "max_parallelism": (floor * each + above).max(each),
        }))
    }
}

prop_compose! {
    fn any_executor()(kind in 0..10, slots in 1..5_u32, running in 0..12_u32, idle_ms in 0..600_000_u64, partitions in 0..9_u64)
        -> ExecutorView
    {
        let (running, live_partitions) = (running.saturating_sub(7).min(slots), partitions.saturating_sub(6));
        let idle = ExecutorView::idle(id(0), slots, at(START_MS - idle_ms));
        let view = ExecutorView { running, live_partitions, ..idle.clone() };
        let draining = |cause| ExecutorView {
            state: ExecutorState::Draining,
            drain: Some(Drain { cause, deadline: None }),
            last_copies: live_partitions,
            ..view.clone()
        };
        match kind {
            0 => ExecutorView { state: ExecutorState::Booting, ..idle },
            1 | 2 => ExecutorView { origin: Origin::External, ..view },
            3 => draining(DrainCause::Operator),
            4 => draining(DrainCause::Idle),
            _ => view,
        }
    }
}

prop_compose! {
    fn any_round()(mut executors in prop::collection::vec(any_executor(), 0..8), backlog in 0..60_u64, step_ms in 1..70_000_u64)
        -> (Snapshot, u64)
    {
        for (number, executor) in (1..).zip(&mut executors) {
            executor.id = id(number);
        }
        (Snapshot { executors, backlog: backlog.saturating_sub(30), moves_idle_data: step_ms % 4 > 0, ..Snapshot::default() }, step_ms)
    }
}

fn slots(snapshot: &Snapshot, is_counted: impl Fn(&ExecutorView) -> bool) -> u32 {
    snapshot.executors.iter().filter(|executor| is_counted(executor)).map(|executor| executor.slots).sum()
}

fn is_capacity(executor: &ExecutorView) -> bool {
    executor.state != ExecutorState::Draining
}

/// Checks `property` in every round of a trace, with the memory carried over.
fn in_every_round(
    policy: &AllocationPolicy,
    rounds: Vec<(Snapshot, u64)>,
    property: impl Fn(&Snapshot, &Plan),
) {
    let (mut memory, mut now_ms) = (PoolMemory::default(), START_MS);
    for (snapshot, step_ms) in rounds {
        now_ms += step_ms;
        let plan = plan(snapshot.clone(), memory, policy, at(now_ms));
        property(&snapshot, &plan);
        assert!(plan.look_again_at.is_none_or(|again| again > at(now_ms)));
        memory = plan.memory;
    }
}

fn any_trace() -> impl Strategy<Value = Vec<(Snapshot, u64)>> {
    prop::collection::vec(any_round(), 1..20)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn floor_and_cap_hold(policy in any_policy(), rounds in any_trace()) {
        in_every_round(&policy, rounds, |snapshot, plan| {
            let is_called_off = |e: &ExecutorView| {
                plan.actions.iter().any(|action| matches!(action, Action::CallOff { executor, .. } if *executor == e.id))
            };
            let (min, max, each) = (policy.min_parallelism, policy.max_parallelism.unwrap(), policy.executor_parallelism);
            let before = slots(snapshot, is_capacity);
            let grown = before + slots(snapshot, is_called_off) + launched(plan) * each;
            assert!(grown <= max.max(before), "grew from {before} to {grown}");
            assert!(grown >= min || grown + each > max, "left at {grown}");
            let staying = slots(snapshot, |e| e.state == ExecutorState::Active && !drained(plan).contains(&e.id));
            assert!(drained(plan).is_empty() || staying >= min, "shrank to {staying}");
        });
    }

    #[test]
    fn only_idle_launched_executors_are_chosen(policy in any_policy(), rounds in any_trace()) {
        in_every_round(&policy, rounds, |snapshot, plan| {
            for chosen in snapshot.executors.iter().filter(|executor| drained(plan).contains(&executor.id)) {
                assert_eq!((chosen.origin, chosen.state, chosen.running), (Origin::Launched, ExecutorState::Active, 0));
            }
        });
    }

    #[test]
    fn nothing_is_drained_in_a_round_with_demand(policy in any_policy(), rounds in any_trace()) {
        in_every_round(&policy, rounds, |snapshot, plan| {
            let running: u32 = snapshot.executors.iter().filter(|e| is_capacity(e)).map(|e| e.running).sum();
            let has_demand = u64::from(running) + snapshot.backlog > slots(snapshot, is_capacity).into();
            assert!(!has_demand || drained(plan).is_empty());
        });
    }

    #[test]
    fn no_task_or_last_copy_is_stopped_before_a_deadline(policy in any_policy(), rounds in any_trace()) {
        in_every_round(&policy, rounds, |snapshot, plan| {
            for action in &plan.actions {
                let Action::Stop { executor, .. } = action else { continue };
                let stopped = snapshot.executors.iter().find(|view| view.id == *executor).unwrap();
                assert_eq!((stopped.state, stopped.running, stopped.last_copies), (ExecutorState::Draining, 0, 0));
            }
        });
    }
}
