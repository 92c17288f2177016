//! Between the text in a control and the JSON that it stands for. Writing and reading again gives the same.

use serde_json::{Map, Value, json};
use slackwater_model::{TreeSize, limits, typed};

use crate::words;

#[derive(Clone)]
pub(crate) enum Control {
    Text,
    Number,
    Checkbox,
    /// Values, each with its text.
    Select(Vec<(String, String)>),
    /// Values, each with what it means.
    Radios(Vec<(&'static str, &'static str)>),
    /// Separated by commas or spaces.
    Names,
    /// Split into arguments as a shell would.
    Command,
    /// One string on each line.
    Lines,
    /// One string of several lines.
    Script,
    /// One `NAME=value` on each line.
    Variables,
    Json,
}

impl Control {
    pub(crate) fn write(&self, value: &Value) -> String {
        let text = match (self, value) {
            (_, Value::Null) | (Self::Checkbox, Value::Bool(false)) => return String::new(),
            (Self::Json, _) => return format!("{value:#}"),
            (Self::Script, Value::String(text)) => return text.replace("\r\n", "\n"),
            (_, Value::String(text)) => return text.replace(['\r', '\n'], ""),
            (Self::Command, Value::Array(arguments)) => words::command_line(
                &arguments.iter().filter_map(Value::as_str).map(str::to_owned).collect::<Vec<_>>(),
            ),
            (Self::Lines, Value::Array(lines)) => {
                return Vec::from_iter(lines.iter().filter_map(Value::as_str)).join("\n").replace('\r', "");
            }
            (Self::Variables, Value::Object(variables)) if variables.is_empty() => return String::new(),
            (Self::Variables, Value::Object(variables)) => {
                let lines = variables
                    .iter()
                    .map(|(name, value)| format!("{name}={}", value.as_str().unwrap_or_default()));
                lines.collect::<Vec<_>>().join("\n")
            }
            _ => return value.to_string(),
        };
        // What the plain form cannot carry through a browser, such as a line break in a value, is shown as JSON.
        let survives = !text.contains('\r') && (matches!(self, Self::Variables) || !text.contains('\n'));
        if survives && self.read(&text).is_ok_and(|read| read.as_ref() == Some(value)) {
            text
        } else {
            value.to_string()
        }
    }

    pub(crate) fn read(&self, text: &str) -> Result<Option<Value>, String> {
        let trimmed = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if trimmed.is_empty() {
            return Ok(None);
        }
        let is_separator = |c: char| {
            c == '\n' || (!matches!(self, Self::Lines | Self::Variables) && (c == ',' || c.is_whitespace()))
        };
        if !matches!(self, Self::Json) && trimmed.split(is_separator).count() > limits::BODY_VALUES {
            return Err(format!(
                "must have at most {} entries here; the command line and the API take more items",
                limits::BODY_VALUES
            ));
        }
        let as_json = || TreeSize::of_body().parse(trimmed);
        let lines = || {
            (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(_, line)| !line.trim().is_empty())
        };
        Ok(Some(match self {
            Self::Text | Self::Select(_) | Self::Radios(_) => json!(trimmed),
            Self::Script => json!(text),
            Self::Number => as_json().ok().filter(Value::is_number).unwrap_or(json!(trimmed)),
            Self::Checkbox => json!(true),
            Self::Names => trimmed.split([',', ' ']).filter(|name| !name.is_empty()).collect(),
            Self::Command => as_json()
                .ok()
                .filter(Value::is_array)
                .map_or_else(|| typed::split(trimmed).map(Value::from), Ok)?,
            Self::Lines => lines().map(|(_, line)| line.trim_end()).collect(),
            Self::Variables => {
                as_json().ok().filter(Value::is_object).map_or_else(|| variables(lines()), Ok)?
            }
            Self::Json => as_json().map_err(|error| format!("is not JSON: {error}"))?,
        }))
    }

    /// What to call the part of a field's value that `path`, such as `[2]`, leads to.
    pub(super) fn name_part(&self, label: &str, path: &str) -> String {
        let position = path.trim_matches(['[', ']']).parse::<usize>();
        match (self, position) {
            _ if path.is_empty() => label.to_owned(),
            (Self::Command, Ok(position)) => format!("Word {}", position + 1),
            (_, Ok(position)) => format!("Entry {}", position + 1),
            _ => path.trim_start_matches('.').to_owned(),
        }
    }
}

fn variables<'a>(lines: impl Iterator<Item = (usize, &'a str)>) -> Result<Value, String> {
    let variable = |(number, line): (usize, &str)| {
        let (name, value) = typed::variable(line).map_err(|fault| format!("line {number} {fault}"))?;
        Ok((name, json!(value)))
    };
    lines.map(variable).collect::<Result<Map<_, _>, String>>().map(Value::Object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_stored_comes_back_from_its_control_unchanged() {
        let awkward = [
            "", " a ", "it's", "\"", "|", "a\nb", "a\rb", "#x", "$HOME", "\\", "[1]", "{}", "é=è", "\u{feff}",
        ];
        for text in awkward {
            let values = [
                (Control::Command, json!(["run", text])),
                (Control::Command, json!([text])),
                (Control::Variables, json!({ "A": text, "B": "b" })),
            ];
            for (control, value) in values {
                assert_eq!(control.read(&control.write(&value)), Ok(Some(value)));
            }
        }
        assert_eq!(Control::Command.write(&json!(["wc", "-l", "{item}", "a b"])), "wc -l {item} 'a b'");
    }

    #[test]
    fn what_cannot_be_meant_is_refused() {
        assert!(Control::Command.read("cat {item} | wc").unwrap_err().contains("without a shell"));
        assert_eq!(Control::Command.read("sh -c 'a | b'"), Ok(Some(json!(["sh", "-c", "a | b"]))));
        assert!(Control::Variables.read("A=1\n\nB").unwrap_err().contains("line 3"));
    }
}
