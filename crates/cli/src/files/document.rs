//! A group or a job in JSON, YAML or TOML.

use std::{collections::BTreeMap, path::Path};

use serde_json::Value;
use slackwater_client::Error;
use slackwater_model::Problem;

use super::Input;
use crate::failure::Exit;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Json,
    Yaml,
    Toml,
}

impl Format {
    /// By its extension, or else by its first line that says anything.
    pub fn of(label: &str, text: &str) -> Self {
        let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        let first = first.unwrap_or_default();
        match Path::new(&label.to_lowercase()).extension().and_then(|extension| extension.to_str()) {
            Some("json") => Self::Json,
            Some("yaml" | "yml") => Self::Yaml,
            Some("toml") => Self::Toml,
            _ if first
                .strip_prefix('{')
                .is_some_and(|rest| !rest.trim_start().starts_with(char::is_alphabetic)) =>
            {
                Self::Json
            }
            _ if first.starts_with('[') || first.chars().find(|c| "=:".contains(*c)) == Some('=') => {
                Self::Toml
            }
            _ => Self::Yaml,
        }
    }
}

/// What a file says, as JSON. Whether that is valid is the server's to say.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    pub(super) label: String,
    /// Where fields are written, if it is under another name.
    pub(super) origins: BTreeMap<String, String>,
}

impl Document {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(&Input::read(path)?)
    }

    pub(super) fn new(input: &Input, value: Value) -> Self {
        Self { value, label: input.label.clone(), origins: BTreeMap::new() }
    }

    pub(super) fn parse(input: &Input) -> anyhow::Result<Self> {
        let text = input.text()?;
        if text.trim().is_empty() {
            return Err(Exit::Invalid.with(format!("{} is empty", input.label)));
        }
        let parsed = match Format::of(&input.label, &text) {
            Format::Json => serde_json::from_str(&text).map_err(|error| format!("JSON: {error}")),
            Format::Yaml => from_yaml(&text).map_err(|error| match error {
                serde_saphyr::Error::MultipleDocuments { .. } => {
                    "YAML for this: it has several documents, and may have one".to_owned()
                }
                error => format!("YAML: {error}"),
            }),
            Format::Toml => text.parse().map(|table| from_toml(toml::Value::Table(table))).map_err(
                |error: toml::de::Error| {
                    let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
                    format!("TOML: {} at line {line}", error.message().replace('\n', "; "))
                },
            ),
        };
        let value =
            parsed.map_err(|cause| Exit::Invalid.with(format!("{} is not valid {cause}", input.label)))?;
        Ok(Self::new(input, value))
    }

    /// Turns a refusal of this document into a list of its faults.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref() {
            Some(Error::Refused(problem)) if !problem.errors.is_empty() => self.faults(problem),
            _ => error,
        }
    }

    pub(super) fn faults(&self, problem: &Problem) -> anyhow::Error {
        let faults = problem.errors.iter().map(|fault| {
            let message = match (fault.field.as_str(), fault.message.as_str()) {
                (_, "must be a string") => "must be a string; put it in quotes",
                ("stages", unknown) if unknown.starts_with("is not a known") => {
                    "belongs to a job, which `slackwater job submit` takes"
                }
                ("launcher", unknown) if unknown.starts_with("is not a known") => {
                    "belongs to a group, which `slackwater group apply` takes"
                }
                (_, message) => message,
            };
            format!("\n  {}: {message}", self.origins.get(&fault.field).unwrap_or(&fault.field))
        });
        Exit::Invalid.with(format!("{} is not valid:{}", self.label, faults.collect::<String>()))
    }
}

fn from_yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    // `no` and `007` are text, as in YAML 1.2. There is no budget, since a job may have a million items.
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        with_snippet: false,
        budget: None,
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// By hand, since serde would turn a date into an object with a private key.
fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::Table(fields) => {
            fields.into_iter().map(|(name, value)| (name, from_toml(value))).collect()
        }
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Datetime(date) => date.to_string().into(),
        other => serde_json::json!(other),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_format_however_it_is_saved_and_named_gives_the_same_job() {
        let expected =
            json!({ "name": "café", "stages": [{ "items": ["no", "007", "2026-01-02"], "count": 2 }] });
        for (extension, text) in [
            (
                "json",
                "{\n\"name\": \"café\",\n\"stages\": [{\"items\": [\"no\", \"007\", \"2026-01-02\"], \"count\": 2}]}\n",
            ),
            ("YML", "# a job\nname: café\nstages:\n  - items: [no, 007, 2026-01-02]\n    count: 2\n"),
            ("toml", "name = 'café'\n[[stages]]\nitems = ['no', '007', 2026-01-02]\ncount = 2\n"),
        ] {
            for label in [&format!("job.{extension}"), "standard input"] {
                for input in Input::as_saved(label, text) {
                    assert_eq!(Document::parse(&input).unwrap().value, expected, "{extension}");
                }
            }
        }
    }

    #[test]
    fn a_fault_of_syntax_names_its_line() {
        for (label, text) in
            [("a.json", "{\r\n\"a\": 1,\r\n}"), ("a.yaml", "a: 1\nb: 2\na: 3"), ("a.toml", "a = 1\n\nb = c")]
        {
            let refusal = Document::parse(&Input::of(label, text)).unwrap_err().to_string();
            assert!(
                refusal.starts_with(&format!("{label} is not valid")) && refusal.contains("line 3"),
                "{refusal}"
            );
        }
    }
}
