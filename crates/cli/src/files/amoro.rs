//! The `dynamic-allocation.*` properties of an Apache Amoro optimizer group.

use java_properties::{LineContent, PropertiesIter};
use serde_json::{Value, json};
use slackwater_model::nearest;

use super::{Document, GroupFile, Input};
use crate::failure::Exit;

const PREFIX: &str = "dynamic-allocation.";
/// Also without the prefix, as it was before Amoro had the others.
const MINIMUM: &str = "min-parallelism";
const COUNTS: [&str; 3] = [MINIMUM, "max-parallelism", "executor-parallelism"];
const DURATIONS: [&str; 5] = [
    "scheduler-backlog-timeout",
    "sustained-backlog-timeout",
    "executor-idle-timeout",
    "scale-down-cooldown",
    "drain-timeout",
];

struct Property {
    key: String,
    value: String,
    line: Option<usize>,
}

impl Property {
    fn origin(&self) -> String {
        self.line.map_or(self.key.clone(), |line| format!("line {line}, {}", self.key))
    }
}

fn is_key(key: &str) -> bool {
    key.starts_with(PREFIX) || key == MINIMUM
}

/// Indented, the older key alone is likelier a slip in a group of our own.
pub(super) fn is_property(line: &str) -> bool {
    let key = unquote(line.split(['=', ':']).next().unwrap_or_default());
    key.starts_with(PREFIX) || (key == MINIMUM && !line.starts_with(char::is_whitespace))
}

/// `key=value` or `key: value`, as in a properties file or copied from Amoro's YAML.
pub(super) fn from_lines(input: &Input, text: &str) -> anyhow::Result<GroupFile> {
    let mut properties = Vec::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| input.fault(error.line_number().unwrap_or(1), &error.to_string()))?;
        let LineContent::KVPair(key, value) = line.content() else { continue };
        // The dash of a list in YAML reads as a key.
        let (key, value) =
            if key == "-" { value.split_once(':').unwrap_or((value, "")) } else { (&**key, &**value) };
        let value = unquote(value.split(" #").next().unwrap_or_default()).to_owned();
        properties.push(Property { key: unquote(key).to_owned(), value, line: Some(line.line_number()) });
    }
    convert(input, properties)
}

/// The properties alone, or a whole group as Amoro's API has it. `None` if it is neither.
pub(super) fn from_json(input: &Input, group: &Value) -> Option<anyhow::Result<GroupFile>> {
    let fields = [group, &group["properties"]].into_iter().filter_map(Value::as_object).flatten();
    let properties = fields.filter(|(key, _)| *key != "properties").map(|(key, value)| Property {
        key: key.clone(),
        value: value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned()),
        line: None,
    });
    let properties: Vec<_> = properties.collect();
    properties.iter().any(|property| is_key(&property.key)).then(|| convert(input, properties))
}

fn convert(input: &Input, properties: Vec<Property>) -> anyhow::Result<GroupFile> {
    if !properties.iter().any(|property| is_key(&property.key)) {
        return Err(Exit::Invalid.with(format!("{} has no {PREFIX}* property", input.label)));
    }
    let mut document = Document::new(
        input,
        json!({ "launcher": { "kind": "local" }, "dynamic_allocation": { "preset": "steady" } }),
    );
    let known = || ["enabled"].into_iter().chain(COUNTS).chain(DURATIONS);
    document.origins.extend(known().map(|setting| (field(setting), format!("{PREFIX}{setting}"))));
    let has_newer_minimum = properties.iter().any(|property| property.key == format!("{PREFIX}{MINIMUM}"));
    let (mut name, mut ignored) = (None, Vec::new());

    for (position, property) in properties.iter().enumerate() {
        let Property { key, value, .. } = property;
        let is_rival = |earlier: &&Property| earlier.key == *key && earlier.value != *value;
        if let Some(earlier) =
            properties[..position].iter().find(is_rival).filter(|_| is_key(key) || key == "name")
        {
            let (label, here, there) = (&input.label, property.origin(), earlier.origin());
            return Err(Exit::Invalid
                .with(format!("{label}, {here}: differs from {there}; give one group at a time")));
        }
        match key.strip_prefix(PREFIX).or((key == MINIMUM && !has_newer_minimum).then_some(MINIMUM)) {
            Some(setting) if known().any(|name| name == setting) => {
                document.value["dynamic_allocation"][setting.replace('-', "_")] =
                    setting_value(setting, value);
                let is_bare = DURATIONS.contains(&setting) && value.parse::<u64>().is_ok();
                let reading = if is_bare { format!(" (read as {value}ms)") } else { String::new() };
                document.origins.insert(field(setting), property.origin() + &reading);
            }
            Some(setting) => {
                ignored.push(
                    nearest(setting, known())
                        .map_or(key.clone(), |near| format!("{key} (the nearest is {near})")),
                );
            }
            None if key == MINIMUM => ignored.push(format!("{key} ({PREFIX}{MINIMUM} counts instead)")),
            None if key == "name" => name = Some(value.clone()),
            None if value.is_empty() && matches!(key.as_str(), "properties" | "optimizer_groups" | "---") => {
            }
            None => ignored.push(key.clone()),
        }
    }
    let notes = Vec::from_iter(
        (!ignored.is_empty()).then(|| format!("ignored in {}: {}", input.label, ignored.join(", "))),
    );
    Ok(GroupFile { name, document, is_allocation_only: true, notes })
}

fn field(setting: &str) -> String {
    format!("dynamic_allocation.{}", setting.replace('-', "_"))
}

/// What cannot be converted stays text, for the group's own rules to refuse.
fn setting_value(setting: &str, text: &str) -> Value {
    let text = text.to_lowercase();
    if !DURATIONS.contains(&setting) {
        return text
            .parse::<i64>()
            .map(Value::from)
            .or(text.parse::<bool>().map(Value::from))
            .unwrap_or(json!(text));
    }
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    match unit.trim().trim_end_matches('s') {
        _ if unit.is_empty() => json!(format!("{number}ms")),
        "milli" | "millisecond" => json!(format!("{number}ms")),
        "µ" | "micro" | "microsecond" => json!(format!("{number}us")),
        "nano" | "nanosecond" => json!(format!("{number}ns")),
        _ => json!(text),
    }
}

fn unquote(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_in_any_of_amoros_spellings_give_the_same_group() {
        let equals = "# café\nmemory=1024\nmin-parallelism=2\ndynamic-allocation.enabled = TRUE\n\
            dynamic-allocation.max-parallelism=8\ndynamic-allocation.scheduler-backlog-timeout=90000\n\
            dynamic-allocation.drain-timeout=500 milliseconds\n";
        let yaml = "- name: g\n  properties:\n    memory: 1024\n    min-parallelism: 2 # floor\n    \"dynamic-allocation.enabled\": \"true\"\n    \
            dynamic-allocation.max-parallelism: 8\n    dynamic-allocation.scheduler-backlog-timeout: 1min 30s\n    dynamic-allocation.drain-timeout: '500'\n";
        let json = r#"{"properties": {"memory": "1024", "min-parallelism": "2", "dynamic-allocation.enabled": "true",
            "dynamic-allocation.max-parallelism": 8, "dynamic-allocation.scheduler-backlog-timeout": "90 s",
            "dynamic-allocation.drain-timeout": 500}}"#;
        let expected = json!({ "preset": "steady", "enabled": true, "min_parallelism": 2, "max_parallelism": 8,
            "scheduler_backlog_timeout": "1min 30s", "drain_timeout": "500ms" });
        for input in [equals, yaml, json].into_iter().flat_map(|text| Input::as_saved("f", text)) {
            let file = GroupFile::parse(&input).unwrap();
            assert_eq!(json!(file.spec().unwrap().dynamic_allocation), expected);
            assert_eq!(file.notes, ["ignored in f: memory"]);
        }
    }

    #[test]
    fn the_newer_minimum_wins_and_a_slip_is_pointed_out() {
        let text = "dynamic-allocation.min-parallelism=1\nmin-parallelism=2\ndynamic-allocation.enabeld=true";
        let file = GroupFile::parse(&Input::of("f", text)).unwrap();
        assert_eq!(
            file.document.value["dynamic_allocation"],
            json!({ "preset": "steady", "min_parallelism": 1 })
        );
        assert!(
            file.notes[0].contains("min-parallelism (dynamic-allocation.min-parallelism counts instead)")
        );
        assert!(file.notes[0].ends_with("enabeld (the nearest is enabled)"));
    }

    #[test]
    fn a_bad_or_repeated_value_names_its_line() {
        let refusal = |text| {
            GroupFile::parse(&Input::of("f", text)).and_then(|file| file.spec()).unwrap_err().to_string()
        };
        assert!(
            refusal("a=b\n\nmin-parallelism=many")
                .contains("line 3, min-parallelism: must be a whole number")
        );
        assert!(
            refusal("min-parallelism=1\nmin-parallelism=2")
                .starts_with("f, line 2, min-parallelism: differs from line 1")
        );
        assert!(
            refusal("dynamic-allocation.enabled=true")
                .contains("dynamic-allocation.max-parallelism: is required")
        );
    }
}
