//! Random reports, releases, losses, hand-offs and repeated or late syncs, against a simple model.
//! The world checks promises 3 and 4 after every transaction; promise 5 is checked at the end.

use std::{cell::RefCell, collections::BTreeSet};

use proptest::{prelude::*, test_runner::TestRunner};
use slackwater_model::*;
use slackwater_records::MetricEvent;

use super::{
    seeded,
    steps::{Step, any_step, any_step_with_mending, any_step_with_shapes, any_step_with_store, group, pools},
    world::World,
};

impl World {
    /// Promise 5: everything ends. Executors are kept until last, so that their disks can be looked at.
    fn check_everything_ends(&mut self) {
        self.progress_until("every job has ended", |world| {
            world.tables.jobs.values().all(|job| job.state != JobState::Running)
        });
        self.reload();
        self.progress_until("all data is gone", |world| {
            let is_clean = world
                .alive()
                .iter()
                .all(|executor| world.machines[executor].disk.iter().all(|copy| copy.version.is_none()));
            is_clean
                && world
                    .tables
                    .datasets
                    .values()
                    .all(|dataset| dataset.job.is_none() || dataset.state == DatasetState::Released)
        });
        // Reported datasets stay until someone releases them.
        self.progress();
        for dataset in self.tables.datasets.keys().cloned().collect::<Vec<_>>() {
            self.write(|ledger, _| ledger.release_dataset(&dataset, false, "test"));
        }
        self.progress_until("every disk is empty", |world| {
            world.alive().iter().all(|id| world.machines[id].disk.is_empty())
        });
        let external = self.tables.executors.values().filter(|executor| executor.launched_by.is_none());
        for id in external.map(|executor| executor.id).collect::<Vec<_>>() {
            self.write(|ledger, _| ledger.drain(id, None, "test"));
        }
        self.progress_until("every executor is gone", |world| {
            world.tables.executors.values().all(|e| e.state == ExecutorState::Gone)
        });
        self.progress_until("every dataset is released", |world| {
            world.tables.datasets.values().all(|d| d.state == DatasetState::Released)
        });

        let tables = &self.tables;
        assert_eq!(
            [
                tables.attempts.len(),
                tables.copies.len(),
                tables.holds.len(),
                tables.released_partitions.len(),
                tables.objects.len(),
                self.bucket.len(),
            ],
            [0; 6]
        );
    }
}

/// Returns the kinds of event and the reasons for release that came up in any run.
fn run(store_when: Option<StoreWhen>, has_faults: bool, check: impl Fn(&World)) -> BTreeSet<String> {
    let (mut spec, mut step) = (group(0), any_step().boxed());
    if let Some(when) = store_when {
        (spec["data"]["store"], spec["data"]["store_when"]) = ("local".into(), when.as_str().into());
        step = any_step_with_store().boxed();
    }
    // With a store there are four runs.
    run_steps(&spec, step, if store_when.is_some() { 20 } else { 60 }, has_faults, check)
}

fn run_steps(
    spec: &serde_json::Value,
    step: BoxedStrategy<Step>,
    usual_cases: u32,
    has_faults: bool,
    check: impl Fn(&World),
) -> BTreeSet<String> {
    let cases = std::env::var("PROPTEST_CASES").map_or(usual_cases, |cases| cases.parse().unwrap());
    let seen = RefCell::new(BTreeSet::new());
    let outcome = TestRunner::new(seeded(cases)).run(&prop::collection::vec(step, 0..200), |steps| {
        let mut world = World::new(spec.clone());
        world.has_time_limits = has_faults;
        for step in steps.iter().filter(|step| has_faults || !matches!(step, Step::Fault(..))) {
            world.take(step);
        }
        world.check_everything_ends();
        check(&world);
        let reasons = world
            .tables
            .datasets
            .values()
            .filter_map(|dataset| dataset.release_reason)
            .map(|reason| reason.to_string());
        seen.borrow_mut().extend(world.tables.metrics.iter().filter_map(|metric| match metric {
            MetricEvent::SentAhead(_) => Some("sent_ahead".to_owned()),
            MetricEvent::Consumed => Some("partition_consumed".to_owned()),
            MetricEvent::TakenBack => Some("taken_back".to_owned()),
            _ => None,
        }));
        seen.borrow_mut()
            .extend(world.tables.events.iter().map(|event| event.kind.to_owned()).chain(reasons));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    seen.into_inner()
}

#[track_caller]
fn assert_came_up(seen: &BTreeSet<String>, expected: &[&str]) {
    assert_eq!(expected.iter().find(|kind| !seen.contains(**kind)), None, "the runs are too tame");
}

fn assert_nothing_was_lost(world: &World) {
    let mut events = world.tables.events.iter();
    let loss = events.find(|event| event.message.contains("was lost") || event.kind == "executor_lost");
    assert_eq!(loss.map(|event| &event.message), None);
}

#[test]
fn with_a_store_the_promises_about_data_hold() {
    for when in StoreWhen::ALL.iter().copied().map(Some) {
        let seen = run(when, false, assert_nothing_was_lost);
        assert_came_up(&seen, &["dataset_stored", "dataset_created", "hand_off_started", "expired"]);
        let seen = run(when, true, |_| ());
        assert_came_up(&seen, &["store_failed", "store_recovered", "corrupted", "job_retried"]);
    }
}

#[test]
fn without_faults_no_task_or_data_is_ever_lost() {
    let seen = run(None, false, assert_nothing_was_lost);
    assert_came_up(
        &seen,
        &[
            "hand_off_started",
            "drain_called_off",
            "release_deferred",
            "consumed",
            "expired",
            "incomplete",
            "stage_closed",
            "sent_ahead",
            "taken_back",
        ],
    );
}

#[test]
fn under_faults_the_promises_about_data_hold() {
    let seen = run(None, true, |_| ());
    assert_came_up(
        &seen,
        &[
            "hand_off_started",
            "hand_off_failed",
            "partitions_remade",
            "executor_lost",
            "job_retried",
            "corrupted",
            "stage_closed",
            "sent_ahead",
            "taken_back",
        ],
    );
}

/// The world checks that each result was made from just the partitions whose tasks succeeded in the end.
#[test]
fn a_job_that_tolerates_failures_and_is_mended_ends_with_the_right_result() {
    let seen = run_steps(&group(0), any_step_with_mending().boxed(), 60, true, |_| ());
    assert_came_up(
        &seen,
        &["stage_restarted", "tasks_skipped", "job_changed", "partitions_remade", "job_failed"],
    );
}

/// The world checks after every transaction that no executor has been given more than it has.
#[test]
fn with_shapes_pools_and_shuffles_the_promises_hold_and_every_task_finds_room() {
    let mut spec = group(0);
    spec["pools"] = pools();
    let all_found_room = |world: &World| {
        let mut errors = world.tables.jobs.values().filter_map(|job| job.error.as_ref());
        assert_eq!(errors.find(|error| error.contains(" needs ") && !error.contains("it needs")), None);
    };
    let seen = run_steps(&spec, any_step_with_shapes().boxed(), 10, false, |world| {
        assert_nothing_was_lost(world);
        all_found_room(world);
    });
    assert_came_up(&seen, &["hand_off_started", "partition_consumed", "job_succeeded"]);
    let seen = run_steps(&spec, any_step_with_shapes().boxed(), 10, true, all_found_room);
    assert_came_up(&seen, &["partitions_remade", "executor_lost", "job_retried"]);
}
