//! Telling an executor that fails its tasks from tasks that fail anywhere.
//!
//! Failures in a row make it doubted, which only holds it back while a peer does better. Once others have
//! completed what it failed, it is set aside. Either way it is tried with one task now and then, each time
//! after as long as it has been failing, and one success clears it.

use slackwater_model::{AttemptOutcome, Duration, ExecutorId, Time, text};
use slackwater_records::{ClosedAttempt, ExecutorRecord, Failures, NewEvent, OpenAttempt};

use super::Fleet;
use crate::facts::{Fact, Facts, KEEPER};

const PAUSES_IN_DOUBT: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(1));
pub(super) const PAUSES_SET_ASIDE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_mins(15));
/// An attempt that has run for twice as long as any failed one, and this much more, is going well.
const GOING_WELL_MARGIN: Duration = Duration::from_secs(5);
/// It is part of a sentence.
pub(super) const CAUSE_BYTES: usize = 300;

/// In the order in which executors are offered a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is set aside, and due for a trial. That comes first, or a group that is never full would never hold it.
    OnTrial,
    Good,
    Doubted,
    SetAside,
}

impl Standing {
    pub fn of<'a>(
        record: &ExecutorRecord,
        mut attempts: impl Iterator<Item = &'a OpenAttempt>,
        now: Time,
    ) -> Self {
        let Some(failures) = record.health.failures.as_ref().filter(|failures| failures.are_many()) else {
            return Self::Good;
        };
        let enough = Duration::from_millis(2 * failures.longest.as_millis() + GOING_WELL_MARGIN.as_millis());
        let is_going_well =
            |open: &OpenAttempt| open.started_at >= failures.since && now > open.charged_from + enough;
        match failures.are_its_own_fault() {
            _ if attempts.any(is_going_well) => Self::Good,
            true if now >= failures.next_trial_at => Self::OnTrial,
            true => Self::SetAside,
            false => Self::Doubted,
        }
    }
}

impl Fleet {
    /// `id` has just been given a task, which is its trial if one was due.
    pub fn note_start(&mut self, id: ExecutorId) {
        let (now, record) = (self.now, self.edit(id));
        record.has_worked = true;
        if let Some(failures) =
            record.health.failures.as_mut().filter(|it| it.are_many() && it.next_trial_at <= now)
        {
            let (shortest, longest) =
                if failures.are_its_own_fault() { PAUSES_SET_ASIDE } else { PAUSES_IN_DOUBT };
            failures.next_trial_at = now + now.since(failures.since).clamp(shortest, longest);
        }
    }

    /// A success clears its executor, and counts against those on which the task has failed.
    pub fn note_end(&mut self, ClosedAttempt { attempt, outcome, .. }: &ClosedAttempt) -> Facts {
        let mut facts = Facts::none();
        let (now, record) = (self.now, self.edit(attempt.executor));
        record.last_busy_at = Some(now);
        if *outcome != AttemptOutcome::Succeeded {
            return facts;
        }
        if record.health.failures.is_some() {
            facts += self.change_failures(attempt.executor, |failures| *failures = None);
        }
        for other in attempt.tries.failed_on.iter() {
            facts += self.change_failures(other, |failures| {
                failures
                    .iter_mut()
                    .for_each(|it| it.completed_elsewhere = it.completed_elsewhere.saturating_add(1));
            });
        }
        facts
    }

    pub fn note_failure(&mut self, id: ExecutorId, ran_for: Duration, error: &str) -> Facts {
        let now = self.now;
        self.change_failures(id, |failures| {
            let failures = failures.get_or_insert_with(|| Failures {
                since: now,
                count: 0,
                completed_elsewhere: 0,
                longest: Duration::ZERO,
                last_error: String::new(),
                next_trial_at: now,
            });
            let were_many = failures.are_many();
            failures.count = failures.count.saturating_add(1);
            failures.longest = failures.longest.max(ran_for);
            failures.last_error = text::clean_head(error, CAUSE_BYTES);
            if failures.are_many() && !were_many {
                failures.next_trial_at = now + PAUSES_IN_DOUBT.0;
            }
        })
    }

    fn change_failures(&mut self, id: ExecutorId, change: impl FnOnce(&mut Option<Failures>)) -> Facts {
        if self.get(id).is_none_or(|record| !record.state.is_serving()) {
            return Facts::none();
        }
        let (now, health) = (self.now, &mut self.edit(id).health);
        let kept_failing = health.keeps_failing();
        change(&mut health.failures);
        if health.keeps_failing() == kept_failing {
            return Facts::none();
        }
        health.failures.iter_mut().for_each(|it| it.next_trial_at = now + PAUSES_SET_ASIDE.0);
        self.announce_health(id)
    }

    pub(super) fn announce_health(&self, id: ExecutorId) -> Facts {
        let record = &self[id];
        let (kind, message) = match record.health.problem() {
            Some((problem, _)) => (
                "executor_set_aside",
                format!("Setting {} aside: it {}.", record.name, problem.trim_end_matches('.')),
            ),
            None => ("executor_restored", format!("{} works again.", record.name)),
        };
        Facts::of(NewEvent::new(kind, KEEPER, message).of_executor(id)).and(Fact::Due(self.now))
    }
}
