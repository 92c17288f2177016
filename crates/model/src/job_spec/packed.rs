//! A job as the server reads it, in memory of about the size of its text.
//!
//! Items and payloads never become part of its tree. The rules of [`JobSpec`] see a stand-in for each: the
//! longest item, and a string as long as the payload.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json, value::RawValue};
use sha2::{Digest, Sha256};

use super::{JobSpec, items::Items};
use crate::{
    Checksum, Faults, ItemForm, Problem, TreeSize,
    command::filled_lengths,
    document::{check_any, read_with},
    limits,
};

/// Kept as text, since as a tree it can take a hundred times the memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Payload(pub Arc<RawValue>);

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// A valid job.
#[derive(Clone, Debug)]
pub struct PackedJob {
    /// Without `items` and `payload`.
    pub spec: JobSpec,
    pub stages: Vec<PackedStage>,
    /// Of the job as it was sent, and as the first Rust client would have sent it. Empty unless asked for.
    pub fingerprints: Vec<Checksum>,
}

#[derive(Clone, Debug, Default)]
pub struct PackedStage {
    pub items: Option<Items>,
    /// The position of the stage whose items its tasks have, which may be its own.
    pub item_source: Option<usize>,
    pub payload: Option<Payload>,
    /// At most this much is sent with one of its tasks.
    pub task_bytes: usize,
}

impl PackedJob {
    /// The outer error says that `text` is not JSON, or is too much of it.
    pub fn read(
        text: &str,
        size: &mut TreeSize,
        wants_fingerprints: bool,
    ) -> serde_json::Result<Result<Self, Problem>> {
        let (mut tree, unparsed) = size.parse_job(text)?;
        let count = tree["stages"].as_array().map_or(0, Vec::len);
        let (mut stages, mut faults) = (vec![PackedStage::default(); count], Faults::default());
        for ((position, name), text) in unparsed.into_iter().filter(|(_, text)| text.get() != "null") {
            let (stage, field) = (&mut stages[position], format!("stages[{position}].{name}"));
            let fewest = usize::from(tree["stages"][position]["open"] != true);
            tree["stages"][position][name] = match name {
                "items" => stage.take_items(text, fewest, &field, &mut faults),
                _ => stage.take_payload(text, &field, &mut faults)?,
            };
        }
        let fingerprints = if wants_fingerprints { fingerprints(&mut tree, &stages)? } else { Vec::new() };
        Ok(read_with(tree, faults)
            .and_then(|spec| Self::new(spec, stages, fingerprints).with_forms_checked()))
    }

    fn with_forms_checked(self) -> Result<Self, Problem> {
        let mut faults = Faults::default();
        for (position, (stage, packed)) in self.spec.stages.iter().zip(&self.stages).enumerate() {
            let Some(source) = packed.item_source else { continue };
            let (form, command) =
                (self.spec.stages[source].item_form(), stage.command.as_deref().unwrap_or_default());
            if let Some(items) = self.stages[source].items.as_ref().filter(|_| form != ItemForm::Plain) {
                let field = if source == position { "items" } else { "command" };
                if !faults.has(&format!("stages[{source}].items")) {
                    form.check_items(
                        command,
                        items.iter(),
                        &format!("stages[{position}].{field}"),
                        &mut faults,
                    );
                }
            }
        }
        faults.into_result().map(|()| self)
    }

    /// Gives `PATH` to the commands that have none. It is no part of the job's fingerprints.
    pub fn set_default_path(&mut self, path: &str) -> Result<(), Problem> {
        if path.len() > limits::PATH_BYTES {
            return Err(Problem::invalid_field(
                "path",
                format!("must be at most {} bytes", limits::PATH_BYTES),
            ));
        }
        for (stage, packed) in self.spec.stages.iter_mut().zip(&mut self.stages) {
            if stage.command.is_some() {
                stage.env.get_or_insert_default().entry("PATH".to_owned()).or_insert_with(|| path.to_owned());
                packed.task_bytes += path.len();
            }
        }
        Ok(())
    }

    fn new(mut spec: JobSpec, mut stages: Vec<PackedStage>, fingerprints: Vec<Checksum>) -> Self {
        let sources = spec.item_sources();
        let longest_items =
            Vec::from_iter(spec.stages.iter_mut().map(|it| it.items.take().unwrap_or_default()));
        for (position, (stage, packed)) in spec.stages.iter_mut().zip(&mut stages).enumerate() {
            if stage.is_open() {
                packed.items.get_or_insert_default();
            }
            packed.item_source = sources[position];
            let longest_item = &longest_items[packed.item_source.unwrap_or(position)];
            let arguments = filled_lengths(stage.command.as_deref().unwrap_or_default(), longest_item);
            let rest = json!([longest_item, stage.env, stage.cwd, stage.payload.take()]).to_string().len();
            packed.task_bytes = arguments.iter().sum::<usize>() + arguments.len() + rest;
        }
        Self { spec, stages, fingerprints }
    }
}

impl PackedStage {
    fn take_items(&mut self, text: &RawValue, fewest: usize, field: &str, faults: &mut Faults) -> Value {
        match Items::read(text, fewest, field, faults) {
            Ok(items) => json!([self.items.insert(items).longest().unwrap_or_default()]),
            Err(_) => {
                faults.add(field, "must be a list");
                Value::Null
            }
        }
    }

    fn take_payload(
        &mut self,
        text: &RawValue,
        field: &str,
        faults: &mut Faults,
    ) -> serde_json::Result<Value> {
        let bytes = match TreeSize::fitting(limits::STAGE_BYTES).parse(text.get()) {
            Ok(payload) => {
                faults.check(field, check_any(&payload));
                self.payload.insert(Payload(serde_json::value::to_raw_value(&payload)?.into())).0.get().len()
            }
            Err(error) if error.is_data() => usize::MAX,
            Err(error) => return Err(error),
        };
        let is_too_large = bytes > limits::STAGE_BYTES;
        if is_too_large {
            faults.add(
                field,
                format!("must be at most {} bytes, with the stage's command and env", limits::STAGE_BYTES),
            );
        }
        Ok(if is_too_large { Value::Null } else { "x".repeat(bytes.saturating_sub(2)).into() })
    }
}

/// An object's keys are written sorted, so their order in the request does not matter. The first Rust client
/// sent null for what was left unset, and a job that it submitted must be known again once it is upgraded.
/// Those nulls stay in `tree`, where they mean nothing.
fn fingerprints(tree: &mut Value, stages: &[PackedStage]) -> serde_json::Result<Vec<Checksum>> {
    let fingerprint = |tree: &Value| {
        let mut hasher = Hasher(Sha256::new());
        serde_json::to_writer(&mut hasher, &Whole::Job(tree, stages))
            .map(|()| Checksum(hasher.0.finalize().into()))
    };
    let as_sent = fingerprint(tree)?;
    add_nulls(tree, "group name priority max_running on_failure result_ttl");
    for stage in elements(tree, "stages") {
        add_nulls(stage, "command items count inputs env cwd timeout max_attempts output payload");
        elements(stage, "inputs").for_each(|input| add_nulls(input, "stage dataset mode"));
    }
    Ok(vec![as_sent, fingerprint(tree)?])
}

fn add_nulls(object: &mut Value, names: &str) {
    if let Value::Object(fields) = object {
        names.split(' ').for_each(|name| _ = fields.entry(name).or_insert(Value::Null));
    }
}

fn elements<'a>(object: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    object.get_mut(name).and_then(Value::as_array_mut).into_iter().flatten()
}

/// A part of the tree, written with the items and payloads that its stand-ins are for.
enum Whole<'a> {
    Job(&'a Value, &'a [PackedStage]),
    Stages(&'a Value, &'a [PackedStage]),
    Stage(&'a Value, &'a PackedStage),
    Items(&'a Items),
    Payload(&'a Payload),
    Plain(&'a Value),
}

impl Serialize for Whole<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Job(Value::Object(fields), stages) => {
                serializer.collect_map(fields.iter().map(|(name, value)| {
                    (name, if name == "stages" { Self::Stages(value, stages) } else { Self::Plain(value) })
                }))
            }
            Self::Stages(Value::Array(list), stages) => serializer
                .collect_seq(list.iter().zip(stages).map(|(value, stage)| Self::Stage(value, stage))),
            Self::Stage(Value::Object(fields), stage) => {
                serializer.collect_map(fields.iter().map(|(name, value)| {
                    let whole = match (name.as_str(), &stage.items, &stage.payload) {
                        ("items", Some(items), _) => Self::Items(items),
                        ("payload", _, Some(payload)) => Self::Payload(payload),
                        _ => Self::Plain(value),
                    };
                    (name, whole)
                }))
            }
            Self::Items(items) => items.serialize(serializer),
            Self::Payload(payload) => payload.serialize(serializer),
            Self::Job(value, _) | Self::Stages(value, _) | Self::Stage(value, _) | Self::Plain(value) => {
                value.serialize(serializer)
            }
        }
    }
}

struct Hasher(Sha256);

impl std::io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Document, document::faults_of};

    fn read(job: &str) -> Result<PackedJob, Problem> {
        PackedJob::read(job, &mut TreeSize::of_body(), true).unwrap()
    }

    #[test]
    fn it_finds_the_same_faults_as_reading_the_whole_tree() {
        let deep = (0..40).fold(json!(1), |inner, _| json!([inner]));
        for change in [
            json!({ "items": ["a", "é\n"], "payload": { "b": [1.5, null] } }),
            json!({ "items": null, "payload": null }),
            json!({ "items": [] }),
            json!({ "items": "a" }),
            json!({ "items": ["a", 1, { "a": 1 }, "\0"] }),
            json!({ "items": ["a", "x".repeat(limits::ITEM_BYTES + 1)] }),
            json!({ "items": ["a"], "count": 2 }),
            json!({ "command": null, "payload": 0 }),
            json!({ "command": null, "payload": ["\0"] }),
            json!({ "payload": deep }),
            json!({ "payload": "x".repeat(limits::STAGE_BYTES - 10) }),
        ] {
            let mut stage = json!({ "name": "s", "command": ["true"] });
            stage.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let job = json!({ "stages": [{ "name": "first", "command": ["true"] }, stage] });
            let errors = read(&job.to_string()).err().map(|problem| problem.errors).unwrap_or_default();
            let found =
                Vec::from_iter(errors.iter().map(|error| format!("{}: {}", error.field, error.message)));
            assert_eq!(found, faults_of::<JobSpec>(job));
        }
    }

    #[test]
    fn a_fingerprint_is_that_of_the_sorted_json_with_and_without_nulls() {
        let sent =
            r#"{ "stages": [{ "payload": { "z": 1, "a": "\u00e9" }, "name": "s", "items": ["a\u0062"] }] }"#;
        let with_nulls = json!({
            "group": null, "name": null, "priority": null, "max_running": null, "on_failure": null, "result_ttl": null,
            "stages": [{
                "name": "s", "items": ["ab"], "payload": { "a": "é", "z": 1 }, "command": null, "count": null,
                "inputs": null, "env": null, "cwd": null, "timeout": null, "max_attempts": null, "output": null,
            }],
        });
        assert!(JobSpec::read(with_nulls.clone()).is_ok());
        let hash = |job: Value| Checksum(Sha256::digest(job.to_string()).into());
        assert_eq!(
            read(sent).unwrap().fingerprints,
            [serde_json::from_str(sent).unwrap(), with_nulls].map(hash)
        );
    }

    #[test]
    fn a_command_that_an_item_would_blow_up_is_refused() {
        let stage =
            json!({ "name": "s", "command": vec!["{item}"; 100], "items": ["a", "x".repeat(30_000)] });
        let refusal = read(&json!({ "stages": [stage] }).to_string()).unwrap_err();
        assert_eq!(
            refusal.detail,
            "stages[0].command: must be at most 2097152 bytes with its placeholders replaced"
        );
    }
}
