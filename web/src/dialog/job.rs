//! The forms that submit a job: one stage field by field, or any job as JSON.

use serde_json::{Value, json};
use slackwater_model::{JobSpec, Problem, typed};

use super::Dialog;
use crate::{
    Entries, Frame,
    form::{Control, Field, Section},
    words,
};

const STAGE_NAME: &str = "main";
pub(super) const TOLERATE: &str = "So many tasks may fail, such as 5 or 2%. The result is then partial.";
const EXAMPLE: &str = r#"{
  "group": "GROUP",
  "stages": [
    { "name": "count", "command": ["wc", "-l", "{item}"], "items": ["/etc/group"] },
    { "name": "rank", "command": ["sort", "-rn"], "inputs": [{ "stage": "count" }] }
  ]
}"#;

/// The form that the address asks for.
#[derive(Clone)]
pub struct JobForm<'a> {
    frame: &'a Frame,
    groups: Vec<String>,
    is_json: bool,
}

impl<'a> JobForm<'a> {
    pub fn new(frame: &'a Frame, groups: Vec<String>) -> Self {
        Self { frame, groups, is_json: frame.here.get("as") == "json" }
    }

    pub fn empty(&self) -> Dialog {
        let asked_for = Some(self.frame.here.get("group")).filter(|group| !group.is_empty());
        let group = asked_for.unwrap_or(words::example_group(&self.groups));
        let (sections, switch) = if self.is_json {
            let field = Field::new("job", "Job", Control::Json, "The body of POST /api/v1/jobs.");
            (
                vec![Section::new("", vec![field.with_value(EXAMPLE.replace("GROUP", group))])],
                "Fill in a form instead",
            )
        } else {
            (one_stage(&self.groups, group), "Write JSON instead, for several stages")
        };
        let action = self
            .frame
            .here
            .without("copy")
            .without("definition")
            .with("as", if self.is_json { "json" } else { "" })
            .to_string();
        let mut dialog = Dialog {
            action,
            switch: Some(switch),
            ..Dialog::new(self.frame, "Submit a job", "Submit", "/jobs")
        };
        dialog.form.sections = sections;
        dialog
    }

    /// The job that the form's body stands for.
    pub fn job(&self, mut body: Value) -> Result<Value, Problem> {
        if self.is_json {
            return Ok(body["job"].take());
        }
        let mut stage = body["stages"].get_mut(0).map(Value::take).unwrap_or_default();
        stage["name"] = stage["name"].as_str().unwrap_or(STAGE_NAME).into();
        if let (Ok(words), true) =
            (serde_json::from_value(stage["command"].clone()), stage.get("items").is_some())
        {
            let words = typed::with_item(words)
                .map_err(|fault| Problem::invalid_field("stages[0].command", fault))?;
            stage["command"] = words.into();
        }
        body["stages"] = json!([stage]);
        Ok(body)
    }

    /// Field by field if that can say all of it, and otherwise as JSON.
    pub fn showing(&self, job: &Value) -> Dialog {
        self.as_fields(job).unwrap_or_else(|| self.as_json(job))
    }

    fn as_fields(&self, job: &Value) -> Option<Dialog> {
        let form = Self { is_json: false, ..self.clone() };
        let (mut dialog, mut job) = (form.empty(), job.clone());
        job.as_object_mut()?.entry("group").or_insert(json!(JobSpec::DEFAULT_GROUP));
        dialog.form.show(&job);
        (form.job(dialog.form.body().ok()?).ok()? == job).then_some(dialog)
    }

    fn as_json(&self, job: &Value) -> Dialog {
        let mut dialog = Self { is_json: true, ..self.clone() }.empty();
        dialog.form.show(&json!({ "job": job }));
        dialog
    }

    pub fn is_switch(entries: &Entries) -> bool {
        entries.contains_key("switch")
    }

    /// The other form with what was entered in this one, or this one with the reason why that cannot be.
    pub fn switched(&self, entries: &Entries) -> Dialog {
        let mut dialog = self.empty();
        let untouched = dialog.form.body();
        dialog.form.fill(entries);
        let body = dialog.form.body();
        if body == untouched || body == Ok(json!({})) {
            return Self { is_json: !self.is_json, ..self.clone() }.empty();
        }
        match body.and_then(|body| self.job(body)) {
            Ok(job) if !self.is_json => return self.as_json(&job),
            Ok(job) => match self.as_fields(&job) {
                Some(fields) => return fields,
                None => dialog.warn("This job has more than the form can show, so it stays as JSON."),
            },
            Err(problem) => dialog.form.blame(&problem),
        }
        dialog
    }
}

fn one_stage(groups: &[String], group: &str) -> Vec<Section> {
    use Control::{Command, Lines, Number, Select, Text, Variables};
    let groups = groups.iter().map(|group| (group.clone(), group.clone())).collect();
    let on_failure = [("", "Stop the job"), ("continue", "Run the other tasks")];
    let on_failure = on_failure.map(|(value, text)| (value.to_owned(), text.to_owned())).into();
    let command = "Runs without a shell. {item}, {stem} and {index} are replaced; with none of them, the item is added at the end.";
    let work = vec![
        Field::new("group", "Group", Select(groups), "Where it runs.").with_value(group),
        Field::new("name", "Name", Text, "Optional. Lists show it."),
        Field::new("stages[0].command", "Command", Command, command),
        Field::new(
            "stages[0].items",
            "Items",
            Lines,
            "One task for each line. Blank lines, and spaces at the end of a line, are dropped.",
        ),
        Field::new(
            "stages[0].count",
            "Count",
            Number,
            "The number of tasks, if there are no items. Default: 1.",
        ),
    ];
    let more = vec![
        Field::new("stages[0].name", "Stage", Text, format!("Its name. Default: {STAGE_NAME}.")),
        Field::new("stages[0].env", "Environment", Variables, "One NAME=value on each line."),
        Field::new("stages[0].cwd", "Directory", Text, "An absolute path. Default: a scratch directory."),
        Field::new("stages[0].resources.slots", "Slots", Number, "How many each task takes. Default: 1."),
        Field::new(
            "stages[0].resources.memory",
            "Memory",
            Text,
            "Such as 8GiB. A task that uses more is killed.",
        ),
        Field::new("stages[0].resources.gpu", "GPUs", Number, "How many each task takes."),
        Field::new("stages[0].timeout", "Timeout", Text, "How long one attempt may take, such as 10min."),
        Field::new("stages[0].max_attempts", "Attempts", Number, "How often a task may fail. Default: 3."),
        Field::new("stages[0].tolerate", "Tolerate", Number, TOLERATE),
        Field::new(
            "labels",
            "Labels",
            Variables,
            "One name=value on each line. Usage can be summed up by them.",
        ),
        Field::new("on_failure", "On failure", Select(on_failure), "When a task has failed for good."),
        Field::new("priority", "Priority", Number, "Higher goes first. Default: 0."),
        Field::new("max_running", "Running at most", Number, "How many of its tasks may run at a time."),
        Field::new("result_ttl", "Keep the result for", Text, "Such as 1h, or never. Default: the group's."),
    ];
    vec![Section::new("", work), Section::folded("More settings", more)]
}
