//! A job as written.

#[cfg(feature = "internal")]
pub(crate) mod items;
#[cfg(feature = "internal")]
pub(crate) mod packed;
mod rules;
mod tolerance;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use tolerance::Tolerance;
use utoipa::ToSchema;

use crate::{DatasetId, Document, Duration, Faults, ItemForm, Lifetime, Resources, limits};

/// A list of stages to run in one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "group": "default",
    "stages": [
        { "name": "count", "command": ["wc", "-l", "{item}"], "items": ["/data/a.txt", "/data/b.txt"] },
        { "name": "rank", "command": ["sort", "-rn"], "inputs": [{ "stage": "count", "mode": "all" }] }
    ]
})))]
pub struct JobSpec {
    /// The group to run in; `default` if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// For people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Tasks of a job with a higher priority start first. 0 if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// How many of the job's tasks may run at a time.
    #[schema(minimum = 1)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// How long the job's data stays after it has ended; the group's setting if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_ttl: Option<Lifetime>,
    /// A task starts when what it reads is there.
    pub stages: Vec<StageSpec>,
    /// In a definition that is read back, the name of the token that submitted it. A submission ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitted_by: Option<String>,
    /// Names and values by which to list it, and to sum up usage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
}

impl JobSpec {
    pub const DEFAULT_GROUP: &str = "default";
    /// Stands for each value of an `env`, for a reader who may not submit.
    pub const HIDDEN: &str = "(hidden by Slackwater)";

    pub fn new(group: impl Into<String>, stages: Vec<StageSpec>) -> Self {
        let group = Some(group.into());
        Self {
            group,
            name: None,
            priority: None,
            max_running: None,
            on_failure: None,
            result_ttl: None,
            stages,
            submitted_by: None,
            labels: None,
        }
    }

    pub fn group(&self) -> &str {
        self.group.as_deref().unwrap_or(Self::DEFAULT_GROUP)
    }

    /// For each stage, the position of the one whose items its tasks have: its own, or that of an `each` input.
    #[doc(hidden)]
    pub fn item_sources(&self) -> Vec<Option<usize>> {
        let mut sources: Vec<Option<usize>> = Vec::new();
        for (position, stage) in self.stages.iter().enumerate() {
            let each = stage.inputs.iter().flatten().filter(|input| input.mode == Some(InputMode::Each));
            let mut inherited = each.filter_map(|input| {
                sources
                    [self.stages[..position].iter().position(|it| Some(&it.name) == input.stage.as_ref())?]
            });
            let source =
                (stage.items.is_some() || stage.is_open()).then_some(position).or_else(|| inherited.next());
            sources.push(source);
        }
        sources
    }
}

wire_enum! {
    /// What a task that has failed for good does to its job. `stop` if left out.
    OnFailure {
        /// The job fails at once, and its other tasks are cancelled.
        Stop = "stop",
        /// Every task that does not need its output still runs, and the job fails at the end.
        Continue = "continue",
    }
}

/// A number of like tasks: one for each of `items`, or `count`, or one for each partition of an
/// input read with mode `each`, or one for each part of an input read with mode `part`, or else one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct StageSpec {
    /// Unique in the job.
    pub name: String,
    /// Run without a shell. `{item}`, `{stem}` and `{index}` are replaced inside arguments. A stage without items has
    /// those of the stage that it reads with mode `each`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// One task for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Vec<String>>,
    /// This many tasks, without items.
    #[schema(minimum = 1, maximum = 10_000_000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// Offered to each task in this order, on standard input and as files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Vec<InputSpec>>,
    /// Added to each task's environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    /// An absolute path to run in; a scratch directory if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// How long one attempt may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// How often a task may fail or time out before it has failed for good. 3 if left out.
    #[schema(minimum = 1, maximum = 100)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<u32>,
    /// Whether standard output is kept as a dataset. True if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<bool>,
    /// Any JSON, for executors of your own. With it, `command` may be left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Value>,
    /// It takes more items through `POST /jobs/{id}/items` until it is closed, and may begin with none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open: Option<bool>,
    /// An open stage fails its job after this long with no news and no task running. 1h if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_timeout: Option<Duration>,
    /// Each item is the JSON text of a list of strings. An argument with `{item}` or `{stem}` is repeated for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batched: Option<bool>,
    /// Each item is the JSON text of an object with a string for each of these names, which replaces `{name}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    /// It succeeds with up to so many failed tasks. Its result, and all that is made from it, is then partial.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerate: Option<Tolerance>,
    /// Exit codes that are a success, besides 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ok_exit_codes: Option<Vec<u32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<StageFiles>,
    /// Its command is started once for each slot, and is given task after task over the worker protocol.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<bool>,
    /// What each task needs; one slot if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Each task writes this many numbered parts, for a stage that reads them with mode `part`.
    #[schema(minimum = 1, maximum = 20_000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<u32>,
    /// Each line of standard output goes to the part that the hash of this field chooses: 1 for the first, and 0 for
    /// the whole line. Without it, a task writes its parts as the files `0`, `1`, … in `$SLACKWATER_OUTPUTS`.
    #[schema(maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_by: Option<u32>,
    /// The one ASCII character between those fields; any run of spaces and tabs if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
}

/// Files that each task finds in its scratch directory. An executor fetches them once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct StageFiles {
    /// Of the job's group. Its one partition is a tar archive.
    pub dataset: DatasetId,
}

impl StageFiles {
    pub fn new(dataset: DatasetId) -> Self {
        Self { dataset }
    }
}

impl StageSpec {
    pub const DEFAULT_OPEN_TIMEOUT: Duration = Duration::from_mins(60);

    /// A stage of one task that runs `command`.
    pub fn new(name: impl Into<String>, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            name: name.into(),
            command: Some(command.into_iter().map(Into::into).collect()),
            ..Self::default()
        }
    }

    /// Runs one task for each item.
    pub fn with_items(mut self, items: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.items = Some(items.into_iter().map(Into::into).collect());
        self
    }

    /// Adds an input after those it has.
    pub fn with_input(mut self, input: InputSpec) -> Self {
        self.inputs.get_or_insert_default().push(input);
        self
    }

    pub fn keeps_output(&self) -> bool {
        self.output.unwrap_or(true)
    }

    pub fn has_workers(&self) -> bool {
        self.worker.unwrap_or(false)
    }

    pub fn is_open(&self) -> bool {
        self.open.unwrap_or(false)
    }

    #[doc(hidden)]
    pub fn item_form(&self) -> ItemForm {
        match (&self.columns, self.batched) {
            (Some(columns), _) => ItemForm::Row(columns.clone()),
            (None, Some(true)) => ItemForm::Batch,
            (None, _) => ItemForm::Plain,
        }
    }

    #[doc(hidden)]
    pub fn set_item_form(&mut self, form: &ItemForm) {
        self.batched = (*form == ItemForm::Batch).then_some(true);
        self.columns = if let ItemForm::Row(columns) = form { Some(columns.clone()) } else { None };
    }
}

/// More items for an open stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({ "stage": "count", "first_index": 2, "items": ["/data/c.txt"], "close": true })))]
pub struct NewItems {
    /// The job's first stage if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The index of the first of these items, which makes the request safe to repeat.
    #[schema(maximum = 10_000_000)]
    pub first_index: u32,
    /// With none, the request only says that more may come, or closes the stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub items: Option<Vec<String>>,
    /// These are the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub close: Option<bool>,
}

impl NewItems {
    pub fn new(first_index: u32, items: Vec<String>, close: bool) -> Self {
        Self { stage: None, first_index, items: Some(items), close: Some(close) }
    }
}

impl Document for NewItems {
    fn check(&self, faults: &mut Faults) {
        let items = self.items.as_deref().unwrap_or_default();
        if items.len() > limits::ITEMS_PER_REQUEST {
            faults.add("items", format!("must list at most {} items", limits::ITEMS_PER_REQUEST));
        }
        rules::check_item_sizes(items, "items", faults);
    }
}

/// What a stage reads: an earlier `stage` of its job, or a `dataset` of its group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct InputSpec {
    /// The name of an earlier stage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dataset: Option<DatasetId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<InputMode>,
}

impl InputSpec {
    pub fn stage(name: impl Into<String>, mode: InputMode) -> Self {
        Self { stage: Some(name.into()), dataset: None, mode: Some(mode) }
    }

    pub fn dataset(id: DatasetId, mode: InputMode) -> Self {
        Self { stage: None, dataset: Some(id), mode: Some(mode) }
    }
}

wire_enum! {
    /// How much of an input a task reads. `all` if left out.
    InputMode {
        /// Every partition.
        All = "all",
        /// The partition with the task's own index.
        Each = "each",
        /// Of every partition, the numbered part with the task's own index.
        Part = "part" if feature = "latest",
    }
}
