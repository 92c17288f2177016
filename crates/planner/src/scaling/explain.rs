//! The plan in words.

use slackwater_model::{ExecutorState, Origin, text::count};
use slackwater_records::DrainCause;

use super::{ExecutorView, Round, grow::Growth};

impl Round<'_> {
    pub(super) fn explain(&mut self, growth: Option<Growth>) {
        for position in self.positions(|executor| executor.state != ExecutorState::Stopping) {
            let executor = &self.snapshot.executors[position];
            if !self.plan.executor_explanations.contains_key(&executor.id) {
                self.say(position, self.explain_executor(executor));
            }
        }
        self.plan.explanation = self.explain_group(growth);
    }

    fn explain_executor(&self, executor: &ExecutorView) -> String {
        let Some(drain) = executor.drain else {
            if let (Some(why), 0) = (executor.kept_because(), executor.running) {
                return format!("Idle, but {why}.");
            }
            return match executor {
                ExecutorView { pending: Some(_), .. } => "Launched, and has not started yet.",
                ExecutorView { state: ExecutorState::Booting, .. } => "Launched, and has not registered yet.",
                ExecutorView { running: 1.., .. } => "Running tasks.",
                ExecutorView { set_aside_since: Some(_), .. } => {
                    "Set aside, and tried again from time to time."
                }
                ExecutorView { is_short_of_disk: true, .. } => {
                    "Short of disk: it gets no task that has output."
                }
                _ if executor.ending.is_some_and(|ending| ending.lacks_time) => {
                    "Idle: no task that waits could finish in the time that it has left."
                }
                ExecutorView { origin: Origin::External, .. } => {
                    "Idle, and external: the keeper leaves it alone."
                }
                _ if !self.policy.enabled => "Idle, but dynamic allocation is not enabled.",
                _ => "Idle, but nothing is scaled down while the group wants more slots.",
            }
            .to_owned();
        };
        let cause = match drain.cause {
            DrainCause::Idle => "because it was idle",
            DrainCause::Replaced => "to be replaced",
            DrainCause::OverMaximum => "because the group was above its maximum",
            DrainCause::Operator => "at an operator's request",
            DrainCause::Leaving if executor.ending.is_some_and(|it| Some(it.at) == drain.deadline) => {
                "because its time is running out"
            }
            DrainCause::Leaving => "at its own request",
        };
        let tasks = format!("{} to finish", count(executor.tasks(), "task"));
        let way_out = match executor.unplaced_bytes {
            _ if !executor.serves_data => "released, since it has no data_url to move them from",
            _ if self.has_working_store() => "moved, stored or released",
            Some(_) if self.plan.receivers.is_empty() && self.snapshot.other_pools.cheaper.is_empty() => {
                "released, or for a peer that can take data"
            }
            _ => "moved or released",
        };
        let data = format!("{} to be {way_out}", count(executor.last_copies, "partition"));
        let own = executor.own_work.as_ref().filter(|work| !work.may_stop()).map(|work| {
            let unheard = (!work.is_draining).then_some("it has yet to hear of the drain");
            work.not_yet.as_deref().or(work.kept_because.as_deref()).or(unheard)
        });
        if let Some(why) = own.flatten() {
            return format!("Draining {cause}, but not stopped yet: {why}.");
        }
        match (executor.running, executor.last_copies) {
            (0, 0) => format!("Draining {cause}."),
            (_, 0) => format!("Draining {cause}: it waits for {tasks}."),
            (0, _) => format!("Draining {cause}: it waits for {data}."),
            _ => format!("Draining {cause}: it waits for {tasks} and {data}."),
        }
    }

    fn explain_group(&self, growth: Option<Growth>) -> String {
        let (capacity, load) = (self.capacity(), self.tasks());
        let free = |is_counted: fn(&ExecutorView) -> bool| {
            self.sum(|e| if is_counted(e) { e.slots.saturating_sub(e.running) } else { 0 })
        };
        let (set_aside, short) = (
            free(|e| e.set_aside_since.is_some()),
            free(|e| e.set_aside_since.is_none() && e.is_short_of_disk),
        );
        let ending = free(|e| !e.is_usable()) - set_aside - short;
        let unusable =
            [(short, "short of disk"), (set_aside, "set aside"), (ending, "near their time limit")];
        let unusable =
            unusable.into_iter().filter(|(slots, _)| *slots > 0).map(|(slots, why)| format!("{slots} {why}"));
        let short = match Vec::from_iter(unusable).join(", ") {
            none if none.is_empty() => none,
            some => format!(" ({some})"),
        };
        let size = format!(
            "{}{short} for {}",
            count(capacity, "slot"),
            count(load + self.snapshot.paused_backlog, "task")
        );
        let reason = match growth {
            _ if !self.policy.enabled && self.snapshot.is_paused => "paused, and not scaled".to_owned(),
            _ if !self.policy.enabled => "dynamic allocation is not enabled, so it is not scaled".to_owned(),
            Some(Growth::Launched(launched)) => format!("launching {}", count(launched, "executor")),
            Some(Growth::WaitsForTimer(_)) if self.plan.memory.launch_failure.is_some() => {
                self.explain_back_off()
            }
            Some(Growth::WaitsForTimer(due)) => format!("more are launched at {due} if the demand lasts"),
            Some(Growth::AtMaximum) => format!("no further executor fits the maximum of {}", self.maximum()),
            Some(Growth::AtMaxPending) => {
                "as many executors are on their way as max_pending allows".to_owned()
            }
            Some(Growth::BackingOff) => self.explain_back_off(),
            Some(Growth::Met) => "drains were called off to meet the demand".to_owned(),
            Some(Growth::Paused) | None if self.snapshot.is_paused => {
                "paused, so nothing is assigned or launched".to_owned()
            }
            Some(Growth::Paused) | None => self.explain_rest(load),
        };
        let queue = self.explain_queue().unwrap_or_default();
        match self.positions(|executor| executor.state == ExecutorState::Draining).len() {
            0 => format!("{size}: {reason}.{queue}"),
            draining => format!("{size}: {reason}; {} draining besides.{queue}", count(draining, "executor")),
        }
    }

    fn explain_queue(&self) -> Option<String> {
        let pending = self.pending();
        let (_, why) = self.snapshot.executors[*pending.first()?].pending.as_ref()?;
        Some(match pending.len() {
            1 => format!(" An executor {why}."),
            all => format!(" Of {all} executors that have yet to start, the first {why}."),
        })
    }

    fn explain_back_off(&self) -> String {
        match &self.plan.memory.launch_failure {
            Some(failure) if failure.retry_at > self.now => {
                format!(
                    "launches fail ({} in a row), and the next is at {}",
                    failure.in_a_row, failure.retry_at
                )
            }
            _ => "launches have failed, so one executor is being tried first".to_owned(),
        }
    }

    fn explain_rest(&self, load: u64) -> String {
        let idle = self.positions(|e| {
            e.state == ExecutorState::Active && e.origin == Origin::Launched && e.running == 0
        });
        let idle = Vec::from_iter(idle.into_iter().map(|position| &self.snapshot.executors[position]));
        let holding = idle.iter().filter(|executor| executor.live_partitions > 0).count();
        let kept = idle.iter().filter(|executor| executor.kept_because().is_some()).count();
        let booting = self.positions(|e| e.state == ExecutorState::Booting).len();
        let beyond_help = self.snapshot.packing.map_or(0, |packing| packing.beyond_help);
        match self.plan.look_again_at {
            _ if self.snapshot.is_demand_stale => {
                "the demand is not known, so nothing is scaled down".to_owned()
            }
            _ if beyond_help > 0 && booting == 0 => {
                format!("a launch would not add the resources for {}", count(beyond_help, "task"))
            }
            _ if self.capacity() == 0 && self.policy.max_parallelism == Some(0) => "it is closed".to_owned(),
            _ if self.capacity() == 0 => "it grows when a task is ready".to_owned(),
            _ if booting > 0 && booting == self.pending().len() => {
                format!("waiting for {} to start", count(booting, "executor"))
            }
            _ if booting > 0 && self.snapshot.backlog + self.snapshot.unmet_demand > 0 => {
                format!(
                    "waiting up to {} for {} to register",
                    self.policy.boot_timeout,
                    count(booting - self.pending().len(), "executor")
                )
            }
            _ if idle.is_empty() && load > 0 => "there are slots for all of them".to_owned(),
            _ if idle.is_empty() => "no launched executor is idle".to_owned(),
            _ if !self.plan.to_store.is_empty() => {
                let executors = count(self.plan.to_store.len(), "executor");
                let until = if self.has_working_store() { "has their data" } else { "works again" };
                format!("{executors} kept until the store {until}")
            }
            Some(next) => format!("{} idle, and the next may leave at {next}", count(idle.len(), "executor")),
            None if holding > 0 => {
                format!("{} kept for data that is not yet released", count(holding, "executor"))
            }
            None if self.snapshot.unmet_demand > 0 => "there are slots for all of them".to_owned(),
            None if kept > 0 => format!("{} idle, but still in use", count(kept, "executor")),
            None => format!("it keeps its minimum of {}", count(self.policy.min_parallelism, "slot")),
        }
    }
}
