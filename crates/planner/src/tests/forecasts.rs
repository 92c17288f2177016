//! Over random states, an action does what its dry run said, and tasks wait for what they are said to.
//! What happened is read from the tables, and from how the world goes on.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use proptest::{prelude::*, test_runner::TestRunner};
use slackwater_model::*;
use slackwater_records::*;

use super::{
    seeded,
    steps::{any_step, group, pick},
    world::{Delivery, World},
};
use crate::{Act, RetryTerms};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

struct Seen {
    partitions: BTreeMap<PartitionKey, u64>,
    attempts: Vec<OpenAttempt>,
    /// The running and queued tasks of each running job.
    unfinished: BTreeMap<JobId, u32>,
    stopped: usize,
}

impl World {
    fn seen(&self) -> Seen {
        let (tables, mut unfinished) = (&self.tables, BTreeMap::new());
        for StageRecord { job, progress: it, .. } in tables.stages.values() {
            if tables.jobs[job].state == JobState::Running {
                let left =
                    if it.is_blocked { it.running } else { it.total - it.succeeded - it.failed - it.skipped };
                *unfinished.entry(*job).or_default() += left;
            }
        }
        let by_hand = [Some(GoneReason::Stopped), Some(GoneReason::GroupDeleted)];
        Seen {
            partitions: tables.live_copies().map(|(key, content)| (key.partition(), content.bytes)).collect(),
            attempts: tables.attempts.values().copied().collect(),
            unfinished,
            stopped: tables.executors.values().filter(|it| by_hand.contains(&it.gone_reason)).count(),
        }
    }

    fn any_act(&self, kind: usize, number: usize) -> Option<Act> {
        let (force, dataset) = (number.is_multiple_of(3), || self.live_dataset(number));
        let busy = self.tables.executors.values().filter(|it| it.usage != Usage::default()).map(|it| it.id);
        let jobs =
            |is_running| self.tables.jobs.values().filter(move |job| job.finished_at.is_none() == is_running);
        Some(match kind {
            0 => Act::Stop(pick(busy, number)?),
            1 => Act::Drain { executor: pick(busy, number)?, timeout: Some(DRAIN_TIMEOUT) },
            2 => Act::Retry(pick(jobs(false), number)?.id, RetryTerms::default()),
            3 => Act::Cancel { job: pick(jobs(true), number)?.id, grace: Duration::ZERO },
            4 => Act::Release { datasets: vec![dataset()?], force },
            5 => Act::ReleasePartitions { dataset: dataset()?, indexes: vec![0], force },
            6 => {
                let HoldRecord { dataset, hold } = pick(self.tables.holds.values(), number)?;
                Act::EndHold { dataset: dataset.clone(), hold: hold.id }
            }
            _ => Act::DeleteGroup { force: !number.is_multiple_of(4) },
        })
    }

    /// Returns the forecast, or `None` if both it and the action were refused.
    fn check_act(&mut self, act: &Act) -> Option<Forecast> {
        let before = self.seen();
        self.forced.extend(self.tables.datasets.keys().cloned());
        let (forecast, outcome) = self.write(|ledger, tables| {
            if let Act::Retry(id, _) = act {
                ledger.restore_jobs(tables.load_jobs(|job| job == *id));
            }
            (ledger.forecast(act), ledger.act(act, "test"))
        });
        assert_eq!(forecast.as_ref().err(), outcome.as_ref().err());
        let (forecast, after) = (forecast.ok()?, self.seen());

        let lost =
            Vec::from_iter(before.partitions.iter().filter(|(key, _)| !after.partitions.contains_key(key)));
        let lost = DataAmount {
            partitions: lost.len() as u64,
            bytes: lost.iter().map(|(_, bytes)| **bytes).sum(),
            datasets: BTreeSet::from_iter(lost.iter().map(|((id, _), _)| id)).len() as u64,
        };
        assert_eq!(forecast.lost_now, lost, "{act:?}");
        let ended =
            Vec::from_iter(before.unfinished.iter().filter(|(job, _)| !after.unfinished.contains_key(job)));
        let cancelled = ended.iter().map(|(_, tasks)| u64::from(**tasks)).sum();
        assert_eq!(
            (forecast.ended_jobs, forecast.cancelled_tasks),
            (ended.len() as u64, cancelled),
            "{act:?}"
        );
        assert_eq!(forecast.stopped_executors, (after.stopped - before.stopped) as u64, "{act:?}");
        let interrupted = before.attempts.iter().filter(|it| match act {
            Act::Drain { executor, .. } => it.executor == *executor,
            _ => !after.attempts.contains(it) && after.unfinished.contains_key(&it.task.job),
        });
        assert_eq!(forecast.interrupted_tasks, interrupted.count() as u64, "{act:?}");
        let added = after
            .unfinished
            .iter()
            .map(|(job, now)| now.saturating_sub(*before.unfinished.get(job).unwrap_or(&0)));
        assert_eq!(forecast.rerun_tasks, u64::from(added.sum::<u32>()), "{act:?}");
        Some(forecast)
    }

    /// Whether the rest of a forecast can be checked: no loss or result is on its way to the server.
    fn has_no_surprise(&self) -> bool {
        self.machines.values().all(|it| it.is_alive && it.vanished.is_empty() && !it.news.has_news())
            && self.machines.values().all(|it| it.news.leaving_in_ms.is_none() && !it.owes_inventory)
    }

    fn check_retry(&mut self, job: JobId, forecast: &Forecast) {
        let runs =
            |world: &Self| world.tables.succeeded.values().filter(|task| task.job == job).count() as u64;
        let before = runs(self);
        self.progress_until("the retry has ended", |world| world.tables.jobs[&job].finished_at.is_some());
        if self.tables.jobs[&job].state == JobState::Succeeded {
            assert_eq!(runs(self) - before, forecast.rerun_tasks);
        }
    }

    /// Tasks stand still, so that the deadline finds the data that the forecast saw.
    fn check_drain(&mut self, executor: ExecutorId, forecast: &Forecast) -> bool {
        for _ in 0..50 {
            self.launch_and_stop();
            for id in self.alive() {
                while self.copy(id, false).is_some() {}
                self.sync(id, Delivery::Whole);
            }
            self.pass(DRAIN_TIMEOUT / 40);
        }
        let record = &self.tables.executors[&executor];
        assert!(record.gone_reason.is_some());
        let lost = record
            .explanation
            .split_once("losing ")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        assert!(
            lost.unwrap_or(0) <= forecast.lost_later.partitions,
            "{} after {forecast:?}",
            record.explanation
        );
        lost > Some(0)
    }

    fn check_pending_release(&mut self, id: &DatasetId, forecast: &Forecast) {
        let dataset = &self.tables.datasets[id];
        let holds = self.tables.holds.values().filter(|held| held.dataset == *id).count() as u64;
        assert_eq!(dataset.release_reason, Some(ReleaseReason::Requested));
        assert_eq!(forecast.blocking_holds, holds);
        assert!(forecast.blocking_holds + forecast.blocking_jobs > 0);
        let most = RefCell::new(0);
        self.progress_until("it is released", |world| {
            most.replace_with(|most| world.tables.datasets[id].registered.max(*most));
            !world.tables.datasets[id].state.is_live()
        });
        assert!(u64::from(most.into_inner()) <= forecast.lost_later.partitions);
    }

    /// Returns the reasons that came up.
    fn check_waits(&self) -> Vec<WaitReason> {
        let (tables, seen) = (&self.tables, self.seen());
        let by_reason = tables.group.memory.queue.by_reason(false, false);
        let queued = u64::from(seen.unfinished.values().sum::<u32>()) - seen.attempts.len() as u64;
        assert_eq!(by_reason.iter().map(|it| it.tasks).sum::<u64>(), queued);
        let waits = tables.stages.values().filter_map(|stage| stage.progress.wait);
        let waits = Vec::from_iter(waits.filter(|wait| *wait != Wait::Items));
        assert_eq!(waits.is_empty(), queued == 0);
        let wants_a_slot = waits.iter().any(|wait| matches!(wait, Wait::Slot | Wait::SlotElsewhere));
        assert_eq!(wants_a_slot, tables.group.backlog + tables.group.memory.queue.ahead > 0, "{waits:?}");
        by_reason.iter().map(|it| it.reason).collect()
    }
}

#[test]
fn an_action_does_what_its_dry_run_said() {
    let cases = std::env::var("PROPTEST_CASES").map_or(400, |cases| cases.parse().unwrap());
    let came_up = RefCell::new(BTreeSet::new());
    let note = |what: &'static str, is_so: bool| came_up.borrow_mut().extend(is_so.then_some(what));
    // Few drains strand data, so there are more of them.
    let kind = prop_oneof![6 => 0..8_usize, 1 => Just(1)];
    let input = (prop::collection::vec(any_step(), 0..70), kind, 0..1000_usize);
    let outcome = TestRunner::new(seeded(cases)).run(&input, |(steps, kind, number)| {
        let mut world = World::new(group(0));
        steps.iter().for_each(|step| _ = world.take(step));
        let mut spec = group(0);
        spec["dynamic_allocation"]["enabled"] = (kind != 1 || number % 2 == 0).into();
        world.write(|ledger, _| ledger.replace_spec(GroupSpec::read(spec).unwrap(), "test").unwrap());
        world.alive().into_iter().for_each(|id| world.sync(id, Delivery::Whole));
        world.pass(Duration::from_millis(200));
        world.check_waits().into_iter().for_each(|reason| note(reason.as_str(), true));

        let (Some(act), is_foreseeable) = (world.any_act(kind, number), world.has_no_surprise()) else {
            return Ok(());
        };
        let Some(forecast) = world.check_act(&act) else {
            note("refused", true);
            return Ok(());
        };
        note("interrupted", forecast.interrupted_tasks > 0);
        note("lost", forecast.lost_now.partitions > 0);
        note("moved", forecast.moved.partitions > 0);
        note("remade", matches!(act, Act::Stop(_)) && forecast.rerun_tasks > 0);
        note("failed", matches!(act, Act::Release { .. }) && forecast.ended_jobs > 0);
        match act {
            Act::Retry(job, _) if is_foreseeable => {
                world.check_retry(job, &forecast);
                note("retried", true);
            }
            Act::Drain { executor, .. } if is_foreseeable => {
                note("stranded", world.check_drain(executor, &forecast))
            }
            Act::Release { datasets, .. } if forecast.lost_later.partitions > 0 => {
                world.check_pending_release(&datasets[0], &forecast);
                note("held", forecast.blocking_holds > 0);
            }
            _ => {}
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let expected = [
        "refused",
        "interrupted",
        "lost",
        "moved",
        "remade",
        "failed",
        "retried",
        "stranded",
        "held",
        "slot",
        "input",
    ];
    assert_eq!(
        Vec::from_iter(expected.iter().filter(|it| !came_up.borrow().contains(*it))),
        [&""; 0],
        "too tame"
    );
}
