//! Every way that an executor with work of its own can stand, under each of the keeper's drains.

use slackwater_model::{AllocationSpec, Duration, ExecutorId, ExecutorState, OwnWork, Time};
use slackwater_records::{DrainCause, PoolMemory};
use uuid::Uuid;

use crate::scaling::{Action, Drain, ExecutorView, Snapshot, plan};

#[test]
fn the_keeper_stops_none_that_has_not_agreed_and_keeps_none_that_must_go() {
    let (now, mut stops, mut call_offs) = (Time::EPOCH + Duration::from_mins(60), 0, 0);
    let causes = [None, Some(DrainCause::Idle), Some(DrainCause::Replaced), Some(DrainCause::OverMaximum)];
    for (cause, bits) in causes.into_iter().flat_map(|cause| (0..512).map(move |bits| (cause, bits))) {
        let [
            is_busy,
            is_kept,
            is_draining,
            is_waiting,
            is_drain_final,
            is_overdue,
            is_stale,
            is_wanted,
            is_enabled,
        ] = std::array::from_fn(|bit| bits >> bit & 1 == 1);
        let work = OwnWork {
            busy_slots: is_busy.into(),
            kept_because: is_kept.then(|| "it holds data".to_owned()),
            not_yet: is_waiting.then(|| "it is flushing".to_owned()),
            is_draining,
            is_drain_final,
            needs_peer: false,
        };
        let executor = ExecutorView {
            state: if cause.is_some() { ExecutorState::Draining } else { ExecutorState::Active },
            drain: cause.map(|cause| Drain { cause, deadline: is_overdue.then_some(now) }),
            running: work.busy_slots,
            own_work: Some(work.clone()),
            ..ExecutorView::idle(ExecutorId(Uuid::nil()), 1, Time::EPOCH)
        };
        let snapshot = Snapshot {
            executors: vec![executor],
            is_demand_stale: is_stale,
            unmet_demand: is_wanted.into(),
            ..Snapshot::default()
        };
        let mut spec = AllocationSpec::default();
        (spec.enabled, spec.max_parallelism) = (Some(is_enabled), Some(4));
        for action in plan(snapshot, PoolMemory::default(), &spec.effective(), now).actions {
            let is_right = match action {
                Action::Stop { .. } => {
                    stops += 1;
                    work.may_stop() || (is_drain_final && is_overdue)
                }
                Action::CallOff { .. } => {
                    call_offs += 1;
                    !work.must_go()
                }
                Action::Drain { .. } => !(is_busy || is_kept || is_stale || is_wanted),
                Action::Launch { .. } => is_wanted,
            };
            assert!(is_right, "{action:?} under {cause:?} with {bits:09b}");
        }
    }
    assert!(stops > 0 && call_offs > 0);
}
