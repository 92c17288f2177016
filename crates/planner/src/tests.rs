mod data_properties;
mod expiry;
mod flow;
mod forecasts;
mod launch_failures;
mod lives;
mod own_work;
mod recorded;
mod scaling_properties;
mod scaling_rules;
mod shapes;
mod simulation;
mod steps;
mod world;

use slackwater_model::{AllocationPolicy, AllocationSpec, Duration, ExecutorId, Time};

use crate::scaling::{Action, Plan};

fn at(millis: u64) -> Time {
    Time::EPOCH + Duration::from_millis(millis)
}

fn id(number: u64) -> ExecutorId {
    ExecutorId(uuid::Uuid::from_u128(number.into()))
}

fn policy(spec: serde_json::Value) -> AllocationPolicy {
    serde_json::from_value::<AllocationSpec>(spec).unwrap().effective()
}

fn launched(plan: &Plan) -> u32 {
    plan.actions.iter().map(|action| if let Action::Launch { count, .. } = action { *count } else { 0 }).sum()
}

fn drained(plan: &Plan) -> Vec<ExecutorId> {
    let drains = plan.actions.iter().filter_map(|action| match action {
        Action::Drain { executor, .. } => Some(*executor),
        _ => None,
    });
    drains.collect()
}

/// The same cases on every run, so that a failure can be repeated.
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7420);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
