//! What a job's spec must meet, as far as the spec alone can tell.

use super::{InputSpec, JobSpec, StageSpec};
use crate::{Document, Faults, Lifetime, check_name, command, document::nearest, limits};

impl Document for JobSpec {
    fn check(&self, faults: &mut Faults) {
        faults.check("group", check_name(self.group(), limits::NAME_BYTES));
        faults.label("name", self.name.as_deref());
        faults.positive("result_ttl", self.result_ttl.and_then(Lifetime::duration));
        if !(1..=limits::STAGES).contains(&self.stages.len()) {
            return faults.add("stages", format!("must list 1 to {} stages", limits::STAGES));
        }
        for (position, stage) in self.stages.iter().enumerate() {
            let field = |name: &str| format!("stages[{position}].{name}");
            let earlier = &self.stages[..position];
            faults.check(field("name"), check_name(&stage.name, limits::NAME_BYTES));
            if earlier.iter().any(|other| other.name == stage.name) {
                faults.add(field("name"), "is the name of an earlier stage");
            }
            check_items(stage, &field, faults);
            check_process(stage, &field, faults);
            check_inputs(stage.inputs.as_deref().unwrap_or_default(), earlier, &field, faults);
        }
    }
}

type Field<'a> = &'a dyn Fn(&str) -> String;

fn check_items(stage: &StageSpec, field: Field<'_>, faults: &mut Faults) {
    let Some(items) = &stage.items else { return };
    if stage.count.is_some() {
        faults.add(field("count"), "cannot be given together with `items`");
    }
    if !(1..=limits::TASKS as usize).contains(&items.len()) {
        faults.add(field("items"), format!("must list 1 to {} items", limits::TASKS));
    }
    for (index, _) in items.iter().enumerate().filter(|(_, item)| item.len() > limits::ITEM_BYTES) {
        faults
            .add(field(&format!("items[{index}]")), format!("must be at most {} bytes", limits::ITEM_BYTES));
    }
}

fn check_process(stage: &StageSpec, field: Field<'_>, faults: &mut Faults) {
    let arguments = stage.command.as_deref().unwrap_or_default();
    if stage.command.is_some() {
        command::check_program(&field("command"), arguments, faults);
    } else if stage.payload.is_none() && !faults.has(&field("payload")) {
        faults.add(field("command"), "is required unless there is a `payload`");
    }
    let scripts = command::script_positions(arguments);
    for (position, _) in arguments.iter().enumerate().filter(|(_, argument)| command::mentions_item(argument))
    {
        let argument = field(&format!("command[{position}]"));
        if scripts.contains(&position) {
            faults.add(
                argument,
                "is a script, where {item} or {stem} would run as code; read \"$SLACKWATER_ITEM\" in it instead",
            );
        } else if stage.items.is_none() && !faults.has(&field("items")) {
            faults.add(argument, "uses {item} or {stem}, but the stage has no `items`");
        }
    }

    command::check_env(&field("env"), stage.env.iter().flatten().map(|(name, _)| name), faults);
    if stage.cwd.as_ref().is_some_and(|cwd| !cwd.starts_with('/')) {
        faults.add(field("cwd"), "must be an absolute path");
    }
    faults.positive(field("timeout"), stage.timeout);

    let sent_with_every_task = serde_json::json!([stage.command, stage.env, stage.cwd, stage.payload]);
    if sent_with_every_task.to_string().len() > limits::STAGE_BYTES {
        faults.add(
            field(if stage.payload.is_some() { "payload" } else { "command" }),
            format!(
                "a stage's command, env and payload must together be at most {} bytes",
                limits::STAGE_BYTES
            ),
        );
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
                None => "must name an earlier stage, and this stage is the first".to_owned(),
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
            (json!({ "items": [] }), "items: must list 1 to"),
            (json!({ "items": ["a", "b\0"] }), "items[1]: must not contain a NUL"),
            (json!({ "items": ["a"], "count": 1 }), "count: cannot be given together"),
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
