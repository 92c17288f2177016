//! Jobs, one job, and its definition.

use askama::Template;
use slackwater_model::{
    Dataset, Duration, Event, Job, JobSpec, JobState, JobUsage, Page, RetentionRule, Spread, Stage,
    StageUsage, Task, TaskCounts, TaskState,
};
use slackwater_records::{ReleaseReason, StageDefinition};

use crate::{
    Frame, Log,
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

/// A row of the table of usage: the start of its id, what it is of, and its labelled cells.
type UsageRow = (&'static str, &'static str, [(&'static str, String); 4]);

fn spreads(stage: &StageUsage) -> [UsageRow; 2] {
    let cells = |Spread { min, median, p95, max }, show: fn(u64) -> String| {
        [("Least", min), ("Median", median), ("95th percentile", p95), ("Most", max)]
            .map(|(label, it)| (label, show(it)))
    };
    [
        ("memory", "Peak memory", cells(stage.peak_memory_bytes, words::bytes)),
        ("cpu", "Processor time", cells(stage.cpu_ms, |millis| words::span(Duration::from_millis(millis)))),
    ]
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
            .with_search()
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
    pub can_be_retried: bool,
    /// Released ones too.
    pub datasets: Vec<Dataset>,
    pub usage: JobUsage,
    pub failures: Vec<FailedTask>,
    pub tasks: Page<Task>,
    pub events: Vec<Event>,
}

pub struct FailedTask {
    pub task: Task,
    /// Of its last attempt that failed.
    pub log: Log,
}

fn last_error(task: &Task) -> Option<&str> {
    let attempts = task.attempts.iter().rev().filter(|_| task.state != TaskState::Succeeded);
    attempts.filter_map(|attempt| attempt.error.as_deref()).next()
}

impl JobPage {
    fn is_open(&self) -> bool {
        self.job.stages.iter().any(|stage| stage.is_open)
    }

    /// Not one that only grows with another, as far as its viewer may know.
    fn takes_items(&self, stage: &Stage) -> bool {
        let follows = self.definitions.iter().any(|it| it.name == stage.name && it.open_timeout.is_none());
        stage.is_open && self.job.finished_at.is_none() && !follows
    }

    /// In place of a state, the tasks that have had a failure.
    pub const HAS_FAILED: &str = "with_errors";

    fn timeline(&self) -> Timeline {
        Timeline::new(&self.job, self.frame.now)
    }

    fn task_bar(&self, task: &Task) -> Bar {
        self.timeline().of_task(task, self.job.stages.iter().find(|stage| stage.name == task.stage))
    }

    fn states(&self) -> Vec<Link> {
        let states = TaskState::ALL.iter().map(|state| (state.as_str(), state.as_str()));
        let tabs = self
            .frame
            .tabs("state", [("", "all")].into_iter().chain(states).chain([(Self::HAS_FAILED, "with errors")]))
            .into_iter();
        tabs.map(|tab| Link { href: tab.href + "#tasks", ..tab }).collect()
    }

    fn dataset_of(&self, stage: &Stage) -> Option<&Dataset> {
        self.datasets.iter().find(|dataset| Some(&dataset.id) == stage.dataset.as_ref())
    }

    fn has_workers(&self, stage: &Stage) -> bool {
        self.definitions.iter().any(|definition| definition.name == stage.name && definition.has_workers)
    }

    fn command_of(&self, stage: &Stage) -> Option<String> {
        let definition = self.definitions.iter().find(|definition| definition.name == stage.name)?;
        definition.command.as_deref().map(words::command_line)
    }

    /// The outputs of its final stages, where any of one can be read, and whether that is less than a success leaves.
    fn results(&self) -> Vec<(&Dataset, bool)> {
        let has_succeeded = self.job.state == JobState::Succeeded;
        let outputs = self.job.stages.iter().filter_map(|stage| self.dataset_of(stage));
        let live = outputs.filter(|dataset| !dataset.is_intermediate && dataset.state.is_live());
        let results = live.map(|dataset| (dataset, !has_succeeded || dataset.released > 0));
        results.filter(|(dataset, is_piece)| dataset.registered > 0 || !is_piece).collect()
    }

    /// The name of a result's stage, if "the result" could be taken for another's.
    fn stage_to_name<'a>(&self, result: &'a Dataset) -> Option<&'a str> {
        let is_alone = self.datasets.iter().filter(|dataset| !dataset.is_intermediate).count() == 1;
        let is_last = self.job.stages.last().is_some_and(|stage| stage.dataset.as_ref() == Some(&result.id));
        result.stage.as_deref().filter(|_| !(is_alone && is_last))
    }

    /// The address of a task's own output, if it is there.
    fn output_of(&self, task: &Task) -> Option<String> {
        let dataset = self.dataset_of(self.job.stages.iter().find(|stage| stage.name == task.stage)?)?;
        let is_there = task.state == TaskState::Succeeded && dataset.state.is_live() && dataset.released == 0;
        (is_there && self.frame.account.may_read)
            .then(|| format!("/datasets/{}/partitions/{}", dataset.id, task.index))
    }

    fn has_parts(&self, task: &Task) -> bool {
        self.datasets
            .iter()
            .any(|dataset| dataset.stage.as_ref() == Some(&task.stage) && dataset.part_bytes > 0)
    }

    fn stage_with_files(&self) -> Option<&str> {
        let mut results = self.datasets.iter().filter(|it| it.state.is_live() && !it.is_intermediate);
        results
            .find(|it| it.part_bytes > 0 && it.parts.is_none() && self.frame.account.may_read)?
            .stage
            .as_deref()
    }

    fn is_release_pending(&self) -> bool {
        self.datasets
            .iter()
            .any(|dataset| dataset.retention.is_some_and(|it| it.rule == RetentionRule::Requested))
    }

    fn loss(&self) -> Option<String> {
        let lost = self
            .datasets
            .iter()
            .find(|dataset| dataset.release_reason == Some(ReleaseReason::Corrupted.to_string()))?;
        Some(words::without_own_id(lost.release_detail.as_ref()?, &lost.id))
    }

    fn has_data(&self) -> bool {
        self.datasets.iter().any(|dataset| dataset.state.is_live() && dataset.registered > 0)
    }

    fn bytes(&self) -> u64 {
        self.datasets.iter().map(|dataset| dataset.bytes).sum()
    }
}

#[derive(Template)]
#[template(path = "definition.html")]
pub struct DefinitionPage {
    pub frame: Frame,
    pub job: Job,
    /// After so many changes.
    pub number: u32,
    /// With the first of each stage's items. `None` if even that is too much for a page.
    pub spec: Option<JobSpec>,
}

impl DefinitionPage {
    pub const ITEMS: usize = 50;

    /// Empty if it has never been changed.
    fn versions(&self) -> Vec<Link> {
        let latest = self.job.stages.iter().map(|stage| stage.definition).max().unwrap_or(0);
        let link = |number: u32| Link {
            text: if number == 0 { "as submitted".to_owned() } else { format!("change {number}") },
            href: format!("/jobs/{}/definition?definition={number}", self.job.id),
            is_current: number == self.number,
        };
        (0..=latest).filter(|_| latest > 0).map(link).collect()
    }

    /// What leads to this version from another address.
    fn parameter(&self, separator: &str) -> String {
        if self.number == 0 { String::new() } else { format!("{separator}definition={}", self.number) }
    }

    fn text(&self) -> Option<String> {
        serde_json::to_string_pretty(self.spec.as_ref()?).ok()
    }

    fn is_cut(&self) -> bool {
        let mut stages = self.spec.iter().flat_map(|spec| &spec.stages).zip(&self.job.stages);
        stages.any(|(spec, stage)| {
            spec.items.as_ref().is_some_and(|items| items.len() < stage.tasks.total as usize)
        })
    }
}
