//! What a job's spec must meet, as far as the spec alone can tell.

use super::{InputSpec, JobSpec, StageSpec};
use crate::{
    Document, Faults, ItemForm, Lifetime, check_name, command,
    document::nearest,
    limits::{self, FILLED_COMMAND_BYTES, STRING_BYTES},
};

impl Document for JobSpec {
    fn check(&self, faults: &mut Faults) {
        faults.check("group", check_name(self.group(), limits::NAME_BYTES));
        faults.label("name", self.name.as_deref());
        if self.labels.as_ref().is_some_and(|labels| labels.len() > limits::JOB_LABELS) {
            faults.add("labels", format!("must have at most {} labels", limits::JOB_LABELS));
        }
        for (name, value) in self.labels.iter().flatten() {
            let field = format!("labels.{}", crate::text::clean_head(name, limits::LABEL_BYTES));
            faults.check(
                &field,
                check_name(name, limits::NAME_BYTES).map_err(|rule| format!("has a name that {rule}")),
            );
            faults.label(&field, Some(value));
        }
        faults.positive("result_ttl", self.result_ttl.and_then(Lifetime::duration));
        if !(1..=limits::STAGES).contains(&self.stages.len()) {
            return faults.add("stages", format!("must list 1 to {} stages", limits::STAGES));
        }
        for ((position, stage), source) in self.stages.iter().enumerate().zip(self.item_sources()) {
            let field = |name: &str| format!("stages[{position}].{name}");
            let earlier = &self.stages[..position];
            faults.check(field("name"), check_name(&stage.name, limits::NAME_BYTES));
            if earlier.iter().any(|other| other.name == stage.name) {
                faults.add(field("name"), "is the name of an earlier stage");
            }
            check_items(stage, &field, faults);
            check_process(stage, source.map(|source| &self.stages[source]), &field, faults);
            check_parts(stage, &field, faults);
            check_inputs(stage.inputs.as_deref().unwrap_or_default(), earlier, &field, faults);
        }
    }
}

type Field<'a> = &'a dyn Fn(&str) -> String;

fn check_items(stage: &StageSpec, field: Field<'_>, faults: &mut Faults) {
    faults.positive(field("open_timeout"), stage.open_timeout);
    if stage.open_timeout.is_some() && !stage.is_open() {
        faults.add(field("open_timeout"), "is only for a stage that is `open`");
    }
    if let Some(columns) = &stage.columns {
        ItemForm::check_columns(columns, &field("columns"), faults);
        if stage.batched == Some(true) {
            faults.add(field("batched"), "cannot be given together with `columns`");
        }
    }
    if stage.items.is_none() && !stage.is_open() {
        if stage.item_form() != ItemForm::Plain {
            faults.add(field("items"), "is required with `columns` or `batched`");
        }
        return;
    }
    if stage.count.is_some() {
        faults.add(field("count"), "cannot be given together with `items` or `open`");
    }
    let items = stage.items.as_deref().unwrap_or_default();
    if items.len() > limits::TASKS as usize || (items.is_empty() && !stage.is_open()) {
        faults.add(field("items"), format!("must list 1 to {} items", limits::TASKS));
    }
    check_item_sizes(items, &field("items"), faults);
}

pub(super) fn check_item_sizes(items: &[String], field: &str, faults: &mut Faults) {
    for (index, _) in items.iter().enumerate().filter(|(_, item)| item.len() > limits::ITEM_BYTES) {
        faults.add(format!("{field}[{index}]"), format!("must be at most {} bytes", limits::ITEM_BYTES));
    }
}

/// `source` is the stage whose items it has.
fn check_process(stage: &StageSpec, source: Option<&StageSpec>, field: Field<'_>, faults: &mut Faults) {
    let arguments = stage.command.as_deref().unwrap_or_default();
    if stage.command.is_some() {
        command::check_program(&field("command"), arguments, faults);
    } else if stage.payload.is_none() && !faults.has(&field("payload")) {
        faults.add(field("command"), "is required unless there is a `payload`");
    }
    command::check_env(&field("env"), stage.env.iter().flatten().map(|(name, _)| name), faults);
    if stage.cwd.as_ref().is_some_and(|cwd| !cwd.starts_with('/')) {
        faults.add(field("cwd"), "must be an absolute path");
    }
    faults.positive(field("timeout"), stage.timeout);
    for (name, _) in stage.env.iter().flatten().filter(|(_, value)| *value == JobSpec::HIDDEN) {
        faults.add(
            field(&format!("env.{name}")),
            "was hidden from whoever read this definition; give its value",
        );
    }
    if stage
        .ok_exit_codes
        .as_ref()
        .is_some_and(|codes| codes.len() > 256 || codes.iter().any(|code| *code > 255))
    {
        faults.add(field("ok_exit_codes"), "must list at most 256 exit codes, each from 0 to 255");
    }

    let sent_with_every_task = serde_json::json!([stage.command, stage.env, stage.cwd, stage.payload]);
    if sent_with_every_task.to_string().len() > limits::STAGE_BYTES {
        return faults.add(
            field(if stage.payload.is_some() { "payload" } else { "command" }),
            format!(
                "a stage's command, env and payload must together be at most {} bytes",
                limits::STAGE_BYTES
            ),
        );
    }
    if stage.has_workers() {
        return check_worker(stage, source, field, faults);
    }
    check_placeholders(source, arguments, field, faults);
    check_lengths(stage, source.and_then(|it| it.items.as_deref()).unwrap_or_default(), field, faults);
}

fn check_worker(stage: &StageSpec, source: Option<&StageSpec>, field: Field<'_>, faults: &mut Faults) {
    let Some(arguments) = &stage.command else { return faults.add(field("worker"), "needs a `command`") };
    if stage.ok_exit_codes.is_some() {
        faults.add(field("ok_exit_codes"), "is not for a `worker`, which says itself how each task went");
    }
    let form = source.map(StageSpec::item_form).unwrap_or_default();
    for (position, argument) in arguments.iter().enumerate() {
        if command::mentions_item(argument)
            || argument.contains("{index}")
            || !form.columns_in(argument).is_empty()
        {
            let rule = "has a placeholder, but a `worker` serves many tasks and is told each one's item and index; \
                        write {literal:item} for braces of its own";
            faults.add(field(&format!("command[{position}]")), rule);
        }
    }
    check_lengths(stage, &[], field, faults);
}

fn check_placeholders(
    source: Option<&StageSpec>,
    arguments: &[String],
    field: Field<'_>,
    faults: &mut Faults,
) {
    let (scripts, form) =
        (command::script_positions(arguments), source.map(StageSpec::item_form).unwrap_or_default());
    for position in scripts.iter().filter(|_| !faults.has(&field("columns"))).collect::<Vec<_>>() {
        if let Some(name) = form.columns_in(&arguments[*position]).first() {
            let message = format!(
                "is a script, where {{{name}}} would run as code; give it after the script and read \"$1\", as in \
                 sh -c 'echo \"$1\"' sh {{{name}}}, or write {{literal:{name}}} for braces of the script's own"
            );
            faults.add(field(&format!("command[{position}]")), message);
        }
    }
    for (position, _) in arguments.iter().enumerate().filter(|(_, argument)| command::mentions_item(argument))
    {
        let argument = field(&format!("command[{position}]"));
        if scripts.binary_search(&position).is_ok() {
            faults.add(
                argument,
                "is a script, where {item} or {stem} would run as code; read \"$SLACKWATER_ITEM\" in it instead, \
                 or write {literal:item} for braces of the script's own",
            );
        } else if source.is_none() && !faults.has(&field("items")) {
            faults.add(argument, "uses {item} or {stem}, but the stage has no `items`");
        }
    }
    for position in command::scripts_with_own_index(arguments) {
        faults.add(
            field(&format!("command[{position}]")),
            "is a script whose own {index} would be replaced by the task's; write {literal:index} to keep it, \
             or read \"$SLACKWATER_INDEX\" for the task's",
        );
    }
}

fn check_lengths(stage: &StageSpec, items: &[String], field: Field<'_>, faults: &mut Faults) {
    let lengths = command::filled_lengths(stage.command.as_deref().unwrap_or_default(), items);
    let too_long =
        |what: &str| format!("must be at most {STRING_BYTES} bytes {what}; pass it in a file instead");
    for (position, _) in lengths.iter().enumerate().filter(|(_, length)| **length > STRING_BYTES) {
        faults.add(field(&format!("command[{position}]")), too_long("with its placeholders replaced"));
    }
    if lengths.iter().sum::<usize>() > FILLED_COMMAND_BYTES {
        let message = format!("must be at most {FILLED_COMMAND_BYTES} bytes with its placeholders replaced");
        faults.add(field("command"), message);
    }
    for (name, _) in
        stage.env.iter().flatten().filter(|(name, value)| name.len() + 1 + value.len() > STRING_BYTES)
    {
        faults.add(field(&format!("env.{name}")), too_long("with its name"));
    }
}

fn check_parts(stage: &StageSpec, field: Field<'_>, faults: &mut Faults) {
    if stage.parts.is_some() && !stage.keeps_output() {
        faults.add(field("parts"), "cannot be given together with `output: false`");
    }
    if stage.partition_by.is_some() && stage.parts.is_none() {
        faults.add(field("parts"), "is required with `partition_by`");
    }
    let Some(separator) = &stage.separator else { return };
    if separator.len() != 1 || separator == "\n" {
        faults
            .add(field("separator"), r#"must be one ASCII character, such as "," or "\t" in double quotes"#);
    } else if stage.partition_by.is_none() {
        faults.add(field("partition_by"), "is required with `separator`");
    }
}

fn check_inputs(inputs: &[InputSpec], earlier: &[StageSpec], field: Field<'_>, faults: &mut Faults) {
    if inputs.len() > limits::STAGES {
        return faults.add(field("inputs"), format!("must list at most {} inputs", limits::STAGES));
    }
    for (position, input) in inputs.iter().enumerate() {
        let input_field = field(&format!("inputs[{position}]"));
        let name = match (&input.stage, &input.dataset) {
            (Some(name), None) => name,
            (None, Some(_)) => continue,
            _ => {
                faults.add(input_field, "must have either `stage` or `dataset`");
                continue;
            }
        };
        let message = match earlier.iter().find(|stage| stage.name == *name) {
            Some(stage) if stage.keeps_output() => continue,
            Some(_) => "names a stage with `output: false`, which leaves nothing to read".to_owned(),
            None => match nearest(name, earlier.iter().map(|stage| stage.name.as_str())) {
                Some(nearest) => format!("must name an earlier stage; the nearest is `{nearest}`"),
                None if earlier.is_empty() => {
                    "must name an earlier stage, and this stage is the first".to_owned()
                }
                None => "must name an earlier stage".to_owned(),
            },
        };
        faults.add(format!("{input_field}.stage"), message);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::document::faults_of;

    #[test]
    fn each_rule_of_a_stage_names_its_field() {
        for (change, fault) in [
            (json!({ "name": "first" }), "name: is the name of an earlier stage"),
            (json!({ "name": "a/b" }), "name: must be 1 to 63"),
            (json!({ "command": null }), "command: is required"),
            (json!({ "command": [] }), "command: must start with the program"),
            (json!({ "command": "wc -l" }), "command: must be a list"),
            (json!({ "command": ["wc", 1] }), "command[1]: must be a string"),
            (json!({ "command": ["wc", "{item}"] }), "command[1]: uses {item}"),
            (json!({ "command": ["sh", "-c", "cat {stem}"], "items": ["a"] }), "command[2]: is a script"),
            (
                json!({ "command": ["sh", "-c", "echo ${index}"] }),
                "command[2]: is a script whose own {index}",
            ),
            (
                json!({ "command": ["echo", "x".repeat(128 << 10)] }),
                "command[1]: must be at most 131071 bytes",
            ),
            (
                json!({ "command": ["echo", "{item}".repeat(4)], "items": ["a", "x".repeat(32 << 10)] }),
                "command[1]: must be at most 131071 bytes",
            ),
            (
                json!({ "command": vec!["{stem}"; 65], "items": ["x".repeat(32 << 10)] }),
                "command: must be at most 2097152 bytes",
            ),
            (json!({ "env": { "A": "x".repeat(STRING_BYTES - 1) } }), "env.A: must be at most 131071 bytes"),
            (json!({ "items": [] }), "items: must list 1 to"),
            (json!({ "items": ["a", "b\0"] }), "items[1]: must not contain a NUL"),
            (json!({ "items": ["a"], "count": 1 }), "count: cannot be given together"),
            (json!({ "open": true, "count": 1 }), "count: cannot be given together"),
            (json!({ "open_timeout": "1s" }), "open_timeout: is only for a stage that is `open`"),
            (json!({ "batched": true }), "items: is required with"),
            (json!({ "open": true, "columns": ["a", "a"] }), "columns[1]: is the name of an earlier"),
            (json!({ "open": true, "columns": ["{a}"] }), "columns[0]: must be 1 to 255 bytes"),
            (json!({ "open": true, "columns": ["a"], "batched": true }), "batched: cannot be given"),
            (
                json!({ "open": true, "columns": ["a"], "command": ["sh", "-c", "cat ${a}"] }),
                "command[2]: is a script, where {a} would run as code",
            ),
            (json!({ "count": 0 }), "count: must be a whole number from 1"),
            (json!({ "count": 1e30 }), "count: must be a whole number from 1"),
            (json!({ "env": { "A=B": "" } }), "env.A=B: must be a variable's name"),
            (json!({ "env": { "A": 1 } }), "env.A: must be a string"),
            (json!({ "cwd": "here" }), "cwd: must be an absolute path"),
            (json!({ "timeout": "0s" }), "timeout: must be positive"),
            (json!({ "max_attempts": 0 }), "max_attempts: must be a whole number from 1 to 100"),
            (json!({ "payload": { "a": ["\0"] } }), "payload: must not contain a NUL"),
            (json!({ "payload": "x".repeat(limits::STAGE_BYTES) }), "payload: a stage's command"),
            (json!({ "inputs": [{}] }), "inputs[0]: must have either"),
            (json!({ "inputs": [{ "stage": "second" }] }), "inputs[0].stage: must name an earlier stage"),
            (
                json!({ "inputs": [{ "stage": "first" }] }),
                "inputs[0].stage: names a stage with `output: false`",
            ),
            (json!({ "inputs": [{ "dataset": ".." }] }), "inputs[0].dataset: must be 1 to 128"),
            (json!({ "resources": { "memory": 8000 } }), "resources.memory: must be a size with a unit"),
            (json!({ "resources": { "slots": 0 } }), "resources.slots: must be a whole number from 1 to"),
            (json!({ "resources": { "gpu": 0.5 } }), "resources.gpu: must be a whole number from 0 to"),
            (json!({ "resources": { "GPU": 1 } }), "resources.GPU: must be named by"),
            (json!({ "resources": "gpu" }), "resources: must be an object"),
            (json!({ "parts": 0 }), "parts: must be a whole number from 1 to 20000"),
            (json!({ "parts": 2, "output": false }), "parts: cannot be given together"),
            (json!({ "partition_by": 1 }), "parts: is required with `partition_by`"),
            (json!({ "parts": 2, "partition_by": 1, "separator": "\\t" }), "separator: must be one ASCII"),
            (json!({ "parts": 2, "separator": "," }), "partition_by: is required with"),
            (
                json!({ "memory": "1G" }),
                "memory: is not a known field; those here are batched, columns, command",
            ),
            (json!({ "timout": "1s" }), "timout: is not a known field; the nearest is `timeout`"),
        ] {
            let mut stage = json!({ "name": "second", "command": ["true"] });
            stage.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
            let first = json!({ "name": "first", "command": ["true"], "output": false });
            let faults = faults_of::<JobSpec>(json!({ "stages": [first, stage] }));
            let expected = format!("stages[1].{fault}");
            assert!(matches!(&faults[..], [only] if only.starts_with(&expected)), "{fault} in {faults:?}");
        }
    }

    #[test]
    fn an_item_may_be_an_argument_of_a_script() {
        let stage = json!({ "name": "a", "command": ["sh", "-c", "cat \"$1\" >{index}", "_", "{item}"], "items": ["x"] });
        assert_eq!(faults_of::<JobSpec>(json!({ "stages": [stage] })), [""; 0]);
    }

    #[test]
    fn the_list_of_faults_is_bounded() {
        let stage = json!({ "name": "a", "command": ["true"], "items": vec![1; 500] });
        assert_eq!(faults_of::<JobSpec>(json!({ "stages": [stage] })).len(), limits::FAULTS);
    }
}
