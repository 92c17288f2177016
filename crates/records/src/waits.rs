//! Why tasks wait: what the planner has found, and the words for it.
//!
//! What holds for a whole group is kept with the group, so that a pause does not rewrite every job.

use serde::{Deserialize, Serialize};
use slackwater_model::{Resources, Time, WaitReason, Waiting, WaitingTasks, text::count};

use crate::{TaskRecord, Tries};

/// What keeps a task, or a stage's next task, from starting.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    Slot,
    /// It would rather have one on an executor where it has not been tried.
    SlotElsewhere,
    Delay {
        until: Time,
        failures: u32,
    },
    MaxRunning,
    /// The position of a stage that it reads.
    Stage {
        position: u32,
    },
    /// The position of a stage that has yet to make the task's own partition.
    Partition {
        position: u32,
    },
    /// The position of a stage that must read more of this one first.
    Reader {
        position: u32,
    },
    Holder,
    Cancel,
    Items,
    /// It has no task left, and `store_when` is `always`.
    Store,
}

impl Wait {
    /// What one task waits for, if that is more than its stage does.
    pub fn of_task(task: &TaskRecord, now: Time) -> Option<Self> {
        match *task {
            TaskRecord::Requeued { tries: Tries { failures, .. }, not_before } if not_before > now => {
                Some(Self::Delay { until: not_before, failures })
            }
            TaskRecord::AwaitingHolder { .. } => Some(Self::Holder),
            TaskRecord::SentAhead(_) => Some(Self::Slot),
            _ => None,
        }
    }

    pub fn explain(self, stage_has_output: bool, needs: Option<&Resources>, job: &Circumstances) -> Waiting {
        let Circumstances { group, explanation, .. } = job;
        let (reason, detail) = match self {
            Self::Cancel => {
                (WaitReason::Cancelling, "The job is being cancelled, and starts nothing more.".to_owned())
            }
            Self::Items => (WaitReason::Items, "It is open, and waits for more items.".to_owned()),
            Self::Store => {
                let failure = job.store_error.as_ref().map(|error| format!(" The last try failed: {error}"));
                (
                    WaitReason::Store,
                    format!(
                        "It has run, and waits until the store has its result.{}",
                        failure.unwrap_or_default()
                    ),
                )
            }
            Self::Stage { position } => (
                WaitReason::Input,
                format!("It waits for stage {} to finish.", job.stages[position as usize]),
            ),
            Self::Partition { position } => (
                WaitReason::Input,
                format!("It waits for its partition of stage {}.", job.stages[position as usize]),
            ),
            Self::Reader { position } => (
                WaitReason::Readers,
                format!("It waits for stage {} to catch up.", job.stages[position as usize]),
            ),
            Self::Holder => (
                WaitReason::Input,
                "A task could not fetch an input, and waits to learn whether its holder still has it."
                    .to_owned(),
            ),
            Self::Delay { until, failures } => {
                let cause = match failures {
                    0 => "an interruption".to_owned(),
                    _ => count(failures, "failed attempt"),
                };
                (WaitReason::RetryDelay, format!("After {cause}, the next try is at {until}."))
            }
            _ if job.is_paused => (WaitReason::Paused, format!("It waits until group {group} is resumed.")),
            Self::MaxRunning => {
                let most = count(job.max_running.unwrap_or_default(), "task");
                (WaitReason::MaxRunning, format!("The job may run only {most} at a time (max_running)."))
            }
            _ if job.owner_cap.is_some() => {
                let most = count(job.owner_cap.unwrap_or_default(), "slot");
                (
                    WaitReason::OwnerCap,
                    format!("The jobs of its owner may take only {most} of {group} at a time."),
                )
            }
            _ if job.is_short_of_disk && stage_has_output => (
                WaitReason::Disk,
                format!("Every executor of {group} is short of disk. Release data, or add disk."),
            ),
            Self::Slot | Self::SlotElsewhere => {
                let elsewhere =
                    if self == Self::Slot { "" } else { ", if possible where it has not been tried" };
                let failure =
                    job.launch_error.as_ref().map(|error| format!(" The last launch failed: {error}"));
                let failure = failure.unwrap_or_default();
                let (reason, what) = needs.map_or((WaitReason::Slot, "a slot".to_owned()), |needs| {
                    (WaitReason::Resources, format!("an executor with {needs} free"))
                });
                (reason, format!("It waits for {what}{elsewhere}, and {group} has {explanation}{failure}"))
            }
        };
        let until = if let Self::Delay { until, .. } = self { Some(until) } else { None };
        Waiting { reason, detail, until }
    }
}

/// What the words for a [`Wait`] take from its job and its group.
#[derive(Clone, Debug)]
pub struct Circumstances {
    /// Their names, by position.
    pub stages: Vec<String>,
    pub max_running: Option<u32>,
    /// If its owner has reached one.
    pub owner_cap: Option<u32>,
    pub group: String,
    pub is_paused: bool,
    pub is_short_of_disk: bool,
    /// Why the group has its size.
    pub explanation: String,
    pub launch_error: Option<String>,
    pub store_error: Option<String>,
}

/// Queued tasks, by what their own jobs make them wait for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    /// They could start now.
    pub runnable: u64,
    /// So many of those have output.
    pub needing_disk: u64,
    /// And so many have `resources`.
    pub needing_resources: u64,
    pub ahead_of_readers: u64,
    pub over_max_running: u64,
    /// No job has a share of these, which only [`Queue::with_capped`] counts.
    pub over_owner_cap: u64,
    /// They wait on an executor for a slot there.
    pub ahead: u64,
    pub delayed: u64,
    pub without_input: u64,
    pub cancelling: u64,
}

impl Queue {
    /// Takes a job's share out of a sum, and puts its new one in.
    pub fn replace(&mut self, old: Self, new: Self) {
        self.runnable = self.runnable + new.runnable - old.runnable;
        self.needing_disk = self.needing_disk + new.needing_disk - old.needing_disk;
        self.needing_resources = self.needing_resources + new.needing_resources - old.needing_resources;
        self.ahead_of_readers = self.ahead_of_readers + new.ahead_of_readers - old.ahead_of_readers;
        self.over_max_running = self.over_max_running + new.over_max_running - old.over_max_running;
        self.ahead = self.ahead + new.ahead - old.ahead;
        self.delayed = self.delayed + new.delayed - old.delayed;
        self.without_input = self.without_input + new.without_input - old.without_input;
        self.cancelling = self.cancelling + new.cancelling - old.cancelling;
    }

    /// With so many of the runnable tasks held back by their owners' caps.
    #[must_use]
    pub fn with_capped(self, tasks: u64) -> Self {
        let runnable = self.runnable - tasks;
        Self { runnable, over_owner_cap: tasks, needing_disk: self.needing_disk.min(runnable), ..self }
    }

    /// Reasons for which no task waits are left out.
    pub fn by_reason(self, is_paused: bool, is_short_of_disk: bool) -> Vec<WaitingTasks> {
        let short = if is_short_of_disk { self.needing_disk } else { 0 };
        let shaped = self.needing_resources.min(self.runnable - short);
        let ready = match is_paused {
            true => vec![(
                WaitReason::Paused,
                self.runnable + self.ahead + self.over_max_running + self.over_owner_cap,
            )],
            false => vec![
                (WaitReason::Slot, self.runnable - short - shaped + self.ahead),
                (WaitReason::Resources, shaped),
                (WaitReason::Disk, short),
                (WaitReason::MaxRunning, self.over_max_running),
                (WaitReason::OwnerCap, self.over_owner_cap),
            ],
        };
        let others = [
            (WaitReason::RetryDelay, self.delayed),
            (WaitReason::Input, self.without_input),
            (WaitReason::Readers, self.ahead_of_readers),
            (WaitReason::Cancelling, self.cancelling),
        ];
        let all = ready.into_iter().chain(others).filter(|(_, tasks)| *tasks > 0);
        all.map(|(reason, tasks)| WaitingTasks { reason, tasks }).collect()
    }
}
