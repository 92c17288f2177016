//! Jobs, one job, and one attempt.

use askama::Template;
use slackwater_model::{
    Attempt, Dataset, Event, GroupStatus, Job, JobState, Page, Stage, Task, TaskCounts, TaskState,
    records::{ReleaseReason, StageDefinition},
};

use crate::{
    Frame,
    filters::Filters,
    frame::Link,
    timeline::{Bar, Timeline, by_state},
    words,
};

/// The counts of all of a job's stages together.
pub(crate) fn all_tasks(job: &Job) -> TaskCounts {
    let sum = |amount: fn(&TaskCounts) -> u32| job.stages.iter().map(|stage| amount(&stage.tasks)).sum();
    TaskCounts {
        total: sum(|tasks| tasks.total),
        queued: sum(|tasks| tasks.queued),
        running: sum(|tasks| tasks.running),
        succeeded: sum(|tasks| tasks.succeeded),
        failed: sum(|tasks| tasks.failed),
        cancelled: sum(|tasks| tasks.cancelled),
    }
}

#[derive(Template)]
#[template(path = "jobs.html")]
pub struct JobsPage {
    pub frame: Frame,
    pub groups: Vec<String>,
    pub jobs: Page<Job>,
}

impl JobsPage {
    fn filter_bar(&self) -> Filters<'_> {
        Filters::new(&self.frame, &self.groups, "all", JobState::ALL.iter().map(|state| state.as_str()))
    }

    fn took(&self, job: &Job) -> String {
        words::span(Timeline::new(job, self.frame.now).length())
    }
}

#[derive(Template)]
#[template(path = "job.html")]
pub struct JobPage {
    pub frame: Frame,
    pub job: Job,
    /// Empty for someone who may not see commands.
    pub definitions: Vec<StageDefinition>,
    /// While none of its tasks runs, since the group then has the reason.
    pub group_status: Option<GroupStatus>,
    /// Released ones too.
    pub datasets: Vec<Dataset>,
    pub failures: Vec<FailedTask>,
    pub tasks: Page<Task>,
    pub events: Vec<Event>,
}

pub struct FailedTask {
    pub task: Task,
    /// Of its last attempt, for someone who may read it.
    pub log: Option<String>,
}

impl JobPage {
    fn timeline(&self) -> Timeline {
        Timeline::new(&self.job, self.frame.now)
    }

    fn task_bar(&self, task: &Task) -> Bar {
        self.timeline().of_task(task, self.job.stages.iter().find(|stage| stage.name == task.stage))
    }

    fn states(&self) -> Vec<Link> {
        let states = TaskState::ALL.iter().map(|state| (state.as_str(), state.as_str()));
        let tabs = self.frame.tabs("state", [("", "all")].into_iter().chain(states)).into_iter();
        tabs.map(|tab| Link { href: tab.href + "#tasks", ..tab }).collect()
    }

    fn dataset_of(&self, stage: &Stage) -> Option<&Dataset> {
        self.datasets.iter().find(|dataset| Some(&dataset.id) == stage.dataset.as_ref())
    }

    fn command_of(&self, stage: &Stage) -> Option<String> {
        let definition = self.definitions.iter().find(|definition| definition.name == stage.name)?;
        definition.command.as_deref().map(words::command_line)
    }

    /// The result, if all of it can be read.
    fn result(&self) -> Option<&Dataset> {
        let dataset = self.dataset_of(self.job.stages.last()?)?;
        (self.job.state == JobState::Succeeded && dataset.is_complete && dataset.released == 0)
            .then_some(dataset)
    }

    fn loss(&self) -> Option<String> {
        let lost = self
            .datasets
            .iter()
            .find(|dataset| dataset.release_reason.as_deref() == Some(ReleaseReason::Corrupted.as_str()))?;
        Some(words::without_own_id(lost.release_detail.as_ref()?, &lost.id))
    }

    fn can_be_retried(&self) -> bool {
        match self.job.state {
            JobState::Running => false,
            JobState::Succeeded => {
                self.result().is_none() && self.job.stages.last().is_some_and(|stage| stage.dataset.is_some())
            }
            JobState::Failed | JobState::Cancelled => true,
        }
    }

    fn has_data(&self) -> bool {
        self.datasets.iter().any(|dataset| dataset.state.is_live() && dataset.registered > 0)
    }

    fn bytes(&self) -> u64 {
        self.datasets.iter().map(|dataset| dataset.bytes).sum()
    }
}

#[derive(Template)]
#[template(path = "attempt.html")]
pub struct AttemptPage {
    pub frame: Frame,
    pub attempt: Attempt,
    pub job: Job,
    /// For someone who may read it.
    pub log: Option<String>,
}

impl AttemptPage {
    fn took(&self) -> String {
        words::span(self.attempt.finished_at.unwrap_or(self.frame.now).since(self.attempt.started_at))
    }
}
