//! How jobs and stages are shown.

use slackwater_model::{Duration, Job, JobUsage, Spread, Stage, StageUsage, words};

use crate::{
    session::Show,
    table::{self, Row, or_dash, when},
};

fn goes(job: &Job) -> Option<String> {
    let gone = job.result_gone.as_deref().map(|reason| format!("gone ({})", words::gone(reason)));
    gone.or_else(|| job.retention.map(|retention| words::goes(&retention, table::now())))
}

fn needs(job: &Job) -> Option<String> {
    let shaped =
        job.stages.iter().filter_map(|stage| Some(format!("{}: {}", stage.name, stage.resources.as_ref()?)));
    Some(Vec::from_iter(shaped).join("; ")).filter(|needs| !needs.is_empty())
}

impl Row for Job {
    const COLUMNS: &[&str] = &["ID", "GROUP", "STATE", ">DONE", ">FAILED", "SUBMITTED", "DATA GOES", "NAME"];

    fn cells(&self) -> Vec<String> {
        let sum = |of: fn(&Stage) -> u32| self.stages.iter().map(of).sum::<u32>();
        vec![
            self.id.to_string(),
            self.group.clone(),
            words::job_state(self).to_owned(),
            format!("{}/{}", sum(|stage| stage.tasks.succeeded), sum(|stage| stage.tasks.total)),
            sum(|stage| stage.tasks.failed).to_string(),
            when(self.created_at),
            or_dash(goes(self)),
            or_dash(self.name.as_ref()),
        ]
    }
}

impl Show for Job {
    fn text(&self) -> String {
        let head = table::fields([
            ("Job", Some(self.id.to_string())),
            ("Name", self.name.clone()),
            ("Group", Some(self.group.clone())),
            ("State", Some(words::job_state(self).to_owned())),
            ("Error", self.error.as_deref().map(|error| words::without_log_path(error).to_owned())),
            ("Missing", self.is_partial.then(|| words::what_is_missing(self))),
            ("Waiting", self.waiting.as_ref().map(|waiting| waiting.detail.clone())),
            (if self.result_gone.is_some() { "Result" } else { "Data goes" }, goes(self)),
            ("Needs", needs(self)),
            ("Submitted", Some(when(self.created_at))),
            ("By", self.submitted_by.clone()),
            (
                "Labels",
                self.labels
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .reduce(|all, next| all + ", " + &next),
            ),
            ("Trace", self.trace_id.clone()),
            ("Priority", Some(self.priority).filter(|it| *it != 0).map(|it| it.to_string())),
            (
                "Definition",
                self.stages
                    .iter()
                    .map(|it| it.definition)
                    .max()
                    .filter(|it| *it > 0)
                    .map(|it| it.to_string()),
            ),
            (
                "Took",
                self.finished_at
                    .map(|end| words::span(end.since(self.retried_at.unwrap_or(self.created_at)))),
            ),
        ]);
        format!("{head}\n\n{}", table::of(&self.stages))
    }

    fn is_final(&self) -> bool {
        self.finished_at.is_some()
    }
}

impl Row for Stage {
    const COLUMNS: &[&str] = &[
        "STAGE",
        ">TASKS",
        ">QUEUED",
        ">RUNNING",
        ">SUCCEEDED",
        ">FAILED",
        ">CANCELLED",
        "DATASET",
        "WAITS FOR",
    ];

    fn cells(&self) -> Vec<String> {
        let tasks = self.tasks;
        let counts =
            [tasks.total, tasks.queued, tasks.running, tasks.succeeded, tasks.failed, tasks.cancelled];
        let counts = counts.iter().map(u32::to_string);
        [format!("{}{}", self.name, if self.is_open { " (open)" } else { "" })]
            .into_iter()
            .chain(counts)
            .chain([
                or_dash(self.dataset.as_ref()),
                or_dash(self.waiting.as_ref().map(|waiting| waiting.reason)),
            ])
            .collect()
    }
}

impl Show for JobUsage {
    fn text(&self) -> String {
        if self.stages.is_empty() {
            "No attempt has been measured yet.".to_owned()
        } else {
            table::of(&self.stages)
        }
    }
}

impl Row for StageUsage {
    const COLUMNS: &[&str] = &[
        "STAGE",
        ">ATTEMPTS",
        ">MEMORY MIN",
        ">MEDIAN",
        ">P95",
        ">MAX",
        ">CPU MIN",
        ">MEDIAN",
        ">P95",
        ">MAX",
    ];

    fn cells(&self) -> Vec<String> {
        let all = |Spread { min, median, p95, max }| [min, median, p95, max];
        let cpu = all(self.cpu_ms).map(|millis| words::span(Duration::from_millis(millis)));
        let memory = all(self.peak_memory_bytes).map(table::bytes);
        [self.stage.clone(), self.attempts.to_string()].into_iter().chain(memory).chain(cpu).collect()
    }
}
