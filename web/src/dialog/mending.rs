//! The dialogs that change a job: a retry, and its turn.

use slackwater_model::{Forecast, Job, words::count};

use super::{Dialog, job::TOLERATE};
use crate::{
    Frame,
    form::{Control, Field, Section},
    pages::all_tasks,
};

const MAX_RUNNING: &str = "How many of the job's tasks may run at a time; 0 for any number.";

impl Dialog {
    pub fn retry_job(frame: &Frame, job: &Job, forecast: &Forecast) -> Self {
        let tasks = all_tasks(job);
        let remade = forecast.rerun_tasks.saturating_sub((tasks.total - tasks.succeeded).into());
        let has_read_a_part =
            job.stages.iter().any(|it| it.is_partial && it.tasks.succeeded == it.tasks.total);
        let mut dialog = Self::about_job(frame, "Retry", job)
            .foreseeing(forecast)
            .saying_if(remade > 0, format!("That includes {}, whose output is gone.", count(remade, "finished task")))
            .saying_if(
                has_read_a_part && tasks.failed > 0,
                "If any of the failed ones succeeds, the stages that did without it run again, and their output is replaced.",
            );
        dialog.form.sections.push(Section::folded("Change what is left", changes(job)));
        dialog
    }

    pub fn change_job(frame: &Frame, job: &Job) -> Self {
        let most = job.max_running.unwrap_or(0);
        Self::about_job(frame, "Change", job).saying("Tasks that run already go on.").asking(vec![
            Field::new(
                "priority",
                "Priority",
                Control::Number,
                format!("Higher goes first. It is {}.", job.priority),
            ),
            Field::new(
                "max_running",
                "Running at most",
                Control::Number,
                format!("{MAX_RUNNING} It is {most}."),
            ),
        ])
    }
}

fn changes(job: &Job) -> Vec<Field> {
    use Control::{Checkbox, Command, Lines, Number, Select, Text, Variables};
    let named = job.stages.iter().map(|stage| (stage.name.clone(), stage.name.clone()));
    let stages = [(String::new(), "The one with failed tasks".to_owned())].into_iter().chain(named).collect();
    let stage =
        (job.stages.len() > 1).then(|| Field::new("stage", "Stage", Select(stages), "The one to change."));
    let fields = [
        Field::new(
            "command",
            "Command",
            Command,
            "Write {item} where the item goes. What is left empty stays as it is.",
        ),
        Field::new(
            "env",
            "Environment",
            Variables,
            "One NAME=value on each line, added to those that it has.",
        ),
        Field::new("timeout", "Timeout", Text, "How long one attempt may take, such as 1h, or never."),
        Field::new(
            "only_timed_out",
            "Only those that timed out",
            Checkbox,
            "Other failed tasks stay failed.",
        ),
        Field::new("resources.memory", "Memory", Text, "What each task needs, such as 8GiB."),
        Field::new("max_attempts", "Attempts", Number, "How often a task may fail."),
        Field::new("tolerate", "Tolerate", Number, TOLERATE),
        Field::new("max_running", "Running at most", Number, MAX_RUNNING),
        Field::new(
            "skip",
            "Skip",
            Lines,
            "Items that are not to run, one on each line. The result is then partial.",
        ),
        Field::new("skip_failed", "Skip all that have failed", Checkbox, ""),
    ];
    stage.into_iter().chain(fields).collect()
}
