//! A job file's `params`, which `--set` overrides and `{params.NAME}` stands for. A value is only ever data.

use serde_json::{Map, Value};
use slackwater_model::{Faults, script_positions};

use crate::failure::Exit;

const PREFIX: &str = "params.";
const ESCAPE: &str = "literal:";
/// In any other field, a number is text.
const TYPED_FIELDS: [&str; 11] = [
    "count",
    "from",
    "max_attempts",
    "max_running",
    "ok_exit_codes",
    "open",
    "output",
    "payload",
    "priority",
    "to",
    "worker",
];

/// A file without `params` is left as it is, braces and all.
pub(super) fn apply(job: &mut Value, settings: &[String], faults: &mut Faults) -> anyhow::Result<()> {
    let declared = job.as_object_mut().and_then(|fields| fields.remove("params"));
    let mut params = declared.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
    if declared.as_ref().is_some_and(|declared| !declared.is_object()) {
        faults.add("params", "must give each name its default, as in `rate: 0.1`");
    }
    for setting in settings {
        let refusal = |why: String| Exit::Invalid.with(format!("--set {setting}: {why}"));
        let (name, text) =
            setting.split_once('=').ok_or_else(|| refusal("write it as NAME=VALUE".to_owned()))?;
        let value = match params.get(name).ok_or_else(|| refusal(unknown(name, &params)))? {
            Value::Array(_) => text.split(',').map(str::trim).filter(|value| !value.is_empty()).collect(),
            _ => text.into(),
        };
        params.insert(name.to_owned(), value);
    }
    for (name, _) in params.iter().filter(|(_, value)| value.is_null()) {
        faults.add(format!("{PREFIX}{name}"), format!("has no default; give it with --set {name}=VALUE"));
    }
    if declared.is_some() && !faults.has("params") {
        Filler { params: &params, faults }.fill(job, "", Use::Text);
    }
    Ok(())
}

pub(super) fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn unknown(name: &str, params: &Map<String, Value>) -> String {
    match Vec::from_iter(params.keys().map(String::as_str)).join(", ") {
        none if none.is_empty() => format!("there is no parameter {name}, since the file has no `params`"),
        names => format!("there is no parameter {name}, only {names}"),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Text,
    Typed,
    /// Of a command, in which the server replaces placeholders of its own afterwards.
    Argument,
    Script,
}

struct Filler<'a> {
    params: &'a Map<String, Value>,
    faults: &'a mut Faults,
}

impl Filler<'_> {
    fn fill(&mut self, value: &mut Value, path: &str, usage: Use) {
        if let Some(given) = self.whole(value).filter(|_| usage != Use::Script) {
            *value = converted(given, usage);
            return;
        }
        match value {
            Value::String(text) => match self.replaced(text, usage) {
                Ok(replaced) => *text = replaced,
                Err(fault) => self.faults.add(path.trim_start_matches('.'), fault),
            },
            Value::Array(list) => self.fill_list(list, path, usage),
            Value::Object(fields) => {
                for (name, value) in fields {
                    let usage = match name.as_str() {
                        _ if usage == Use::Typed || path.ends_with(".env") || path.ends_with(".product") => {
                            usage
                        }
                        "command" => Use::Argument,
                        name if TYPED_FIELDS.contains(&name) => Use::Typed,
                        _ => usage,
                    };
                    self.fill(value, &format!("{path}.{name}"), usage);
                }
            }
            _ => {}
        }
    }

    /// A parameter that is a list takes the place of one element with all of its own.
    fn fill_list(&mut self, list: &mut Vec<Value>, path: &str, usage: Use) {
        let words =
            || Vec::from_iter(list.iter().map(|word| as_text(word).unwrap_or_else(|| "{}".to_owned())));
        let scripts = if usage == Use::Argument { script_positions(&words()) } else { Vec::new() };
        for (position, mut element) in std::mem::take(list).into_iter().enumerate() {
            let is_spliced = self.whole(&element).is_some_and(Value::is_array);
            let usage = if scripts.contains(&position) { Use::Script } else { usage };
            self.fill(&mut element, &format!("{path}[{position}]"), usage);
            match element {
                Value::Array(elements) if is_spliced => list.extend(elements),
                element => list.push(element),
            }
        }
    }

    /// If `value` is nothing but a placeholder. Without quotes, YAML reads one as a mapping.
    fn whole(&self, value: &Value) -> Option<&Value> {
        let name = match value {
            Value::String(text) => text.strip_prefix('{')?.strip_suffix('}')?,
            Value::Object(fields) if fields.len() == 1 => fields.iter().find(|(_, it)| it.is_null())?.0,
            _ => return None,
        };
        self.params.get(name.strip_prefix(PREFIX)?)
    }

    fn replaced(&self, text: &str, usage: Use) -> Result<String, String> {
        let mut pieces = text.split('{');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let placeholder = piece.strip_prefix(PREFIX).and_then(|rest| rest.split_once('}'));
            match (placeholder.map(|(name, rest)| (name, self.params.get(name), rest)), usage) {
                (None, _) | (Some((_, None, _)), Use::Script) => {
                    let escaped = piece.strip_prefix(ESCAPE).filter(|rest| rest.starts_with(PREFIX));
                    filled.extend(["{", escaped.unwrap_or(piece)]);
                }
                (Some((name, None, _)), _) => return Err(unknown(name, self.params)),
                (Some((name, ..)), Use::Script) => {
                    return Err(format!(
                        "is a script, where {{{PREFIX}{name}}} would run as code; put it in `env` and read the variable"
                    ));
                }
                (Some((name, Some(value), rest)), _) => {
                    let text = as_text(value).ok_or(format!(
                        "cannot have {{{PREFIX}{name}}} inside a text, since that is a list"
                    ))?;
                    filled.extend([&escaped(&text, usage), rest]);
                }
            }
        }
        Ok(filled)
    }
}

fn converted(value: &Value, usage: Use) -> Value {
    match (value, as_text(value)) {
        (Value::Array(list), _) => list.iter().map(|value| converted(value, usage)).collect(),
        (_, Some(text)) if usage == Use::Typed => {
            text.parse().ok().filter(|it: &Value| it.is_number() || it.is_boolean()).unwrap_or(text.into())
        }
        (_, Some(text)) => escaped(&text, usage).into(),
        (_, None) => value.clone(),
    }
}

fn escaped(text: &str, usage: Use) -> String {
    let names = ["item", "stem", "index"].into_iter().filter(|_| usage == Use::Argument);
    names.fold(text.to_owned(), |text, name| {
        text.replace(&format!("{{{name}}}"), &format!("{{{ESCAPE}{name}}}"))
    })
}
