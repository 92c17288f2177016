use serde_json::json;
use slackwater_model::{Duration, Registration, limits};

use super::world::World;
use crate::Ledger;

/// How many of `executors` that never sync are left after five minutes, in which each transaction hears `news`.
fn survivors(executors: usize, news: impl Fn(&mut Ledger)) -> usize {
    let mut world = World::new(json!({ "launcher": { "kind": "external" } }));
    (0..executors).for_each(|_| world.register(None, 1));
    for _second in 0..300 {
        world.now = world.now + Duration::from_millis(900);
        world.write(|ledger, _| news(ledger));
    }
    world.tables.executors.values().filter(|executor| executor.state.is_serving()).count()
}

#[test]
fn executors_that_fall_silent_together_with_everyone_else_are_waited_for_up_to_an_hour() {
    let silence = |seconds| move |ledger: &mut Ledger| ledger.note_no_requests(Duration::from_secs(seconds));
    assert_eq!([0, 60, 3600].map(|seconds| survivors(2, silence(seconds))), [0, 2, 0]);
    assert_eq!(survivors(1, silence(60)), 0);
}

#[test]
fn silence_is_not_excused_on_a_node_that_has_stopped_answering() {
    let first_is = |states: &'static [bool]| {
        move |ledger: &mut Ledger| {
            let first = ledger.executors().filter(|e| e.state.is_serving()).map(|e| e.id).min();
            if let Some(first) =
                first.filter(|_| ledger.executors().filter(|e| e.state.is_serving()).count() == 3)
            {
                for is_out_of_touch in states {
                    if *is_out_of_touch {
                        ledger.note_out_of_touch(first)
                    } else {
                        ledger.note_started(first)
                    }
                }
            }
            ledger.note_no_requests(Duration::from_mins(1));
        }
    };
    assert_eq!([survivors(3, first_is(&[true])), survivors(3, first_is(&[true, false]))], [2, 3]);
}

#[test]
fn nobody_expires_while_syncs_wait_in_the_queue() {
    assert_eq!(survivors(1, Ledger::note_backlog_of_syncs), 1);
}

#[test]
fn a_group_takes_only_so_many_external_executors() {
    let mut ledger =
        World::new(json!({ "launcher": { "kind": "external" } })).write(|ledger, _| ledger.clone());
    let registration = Registration { group: "g".into(), slots: 1, ..Default::default() };
    let mut outcomes = (0..=limits::EXECUTORS).map(|_| ledger.register(&registration, None));
    assert_eq!(
        outcomes.position(|outcome| outcome.is_err_and(|problem| problem.status == 429)),
        Some(10_000)
    );
}
