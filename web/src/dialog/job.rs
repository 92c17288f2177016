//! The forms that submit a job: one stage field by field, or any job as JSON.

use super::Dialog;
use crate::{
    Form, Frame,
    form::{Control, Field, Section},
    frame::Link,
    words,
};

const EXAMPLE: &str = r#"{
  "group": "GROUP",
  "stages": [
    { "name": "count", "command": ["wc", "-l", "{item}"], "items": ["/etc/group"] },
    { "name": "rank", "command": ["sort", "-rn"], "inputs": [{ "stage": "count" }] }
  ]
}"#;

impl Dialog {
    /// `key` makes posting the same form twice submit one job.
    pub fn new_job(frame: &Frame, groups: &[String], key: String) -> Self {
        let asked_for = Some(frame.here.get("group")).filter(|group| !group.is_empty());
        let group = asked_for.unwrap_or(words::example_group(groups));
        let (sections, other, text) = if frame.here.get("as") == "json" {
            let help = "The body of POST /api/v1/jobs.";
            let field =
                Field::new("job", "Job", Control::Json, help).with_value(EXAMPLE.replace("GROUP", group));
            (vec![Section::new("", vec![field])], "", "Fill in a form instead")
        } else {
            (one_stage(groups, group), "json", "Write JSON instead, for several stages")
        };
        let href = frame.here.with("as", other).to_string();
        Self {
            form: Form { sections, hidden: vec![("key", key)], ..Form::default() },
            alternative: Some(Link { text: text.to_owned(), href, is_current: false }),
            ..Self::new(frame, "Submit a job", "Submit", "/jobs")
        }
    }
}

fn one_stage(groups: &[String], group: &str) -> Vec<Section> {
    use Control::{Command, Lines, Number, Select, Text, Variables};
    let groups = groups.iter().map(|group| (group.clone(), group.clone())).collect();
    let on_failure = [("", "Stop the job"), ("continue", "Run the other tasks")];
    let on_failure = on_failure.map(|(value, text)| (value.to_owned(), text.to_owned())).into();
    let command =
        "Runs without a shell. {item}, {stem} and {index} are replaced. What it prints is the result.";
    let work = vec![
        Field::new("group", "Group", Select(groups), "Where it runs.").with_value(group),
        Field::new("name", "Name", Text, "Optional. Lists show it."),
        Field::new("stages[0].command", "Command", Command, command),
        Field::new(
            "stages[0].items",
            "Items",
            Lines,
            "One task for each line. Spaces around a line are dropped.",
        ),
        Field::new(
            "stages[0].count",
            "Count",
            Number,
            "The number of tasks, if there are no items. Default: 1.",
        ),
    ];
    let more = vec![
        Field::new("stages[0].env", "Environment", Variables, "One NAME=value on each line."),
        Field::new("stages[0].cwd", "Directory", Text, "An absolute path. Default: a scratch directory."),
        Field::new("stages[0].timeout", "Timeout", Text, "How long one attempt may take, such as 10min."),
        Field::new("stages[0].max_attempts", "Attempts", Number, "How often a task may fail. Default: 3."),
        Field::new("on_failure", "On failure", Select(on_failure), "When a task has failed for good."),
        Field::new("priority", "Priority", Number, "Higher goes first. Default: 0."),
        Field::new("max_running", "Running at most", Number, "How many of its tasks may run at a time."),
        Field::new("result_ttl", "Keep the result for", Text, "Such as 1h, or never. Default: the group's."),
    ];
    vec![Section::new("", work), Section::folded("More settings", more)]
}
