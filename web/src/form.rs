//! Forms that stand for a request's JSON body.
//!
//! A field is named by its path in that body. So the API's own rules judge what was entered, and each
//! fault that they name finds its way back to its field.

mod value;

use std::collections::HashMap;

use serde_json::{Value, json};
use slackwater_model::{Faults, Problem};
pub(crate) use value::Control;

/// What a browser has posted.
pub type Entries = HashMap<String, String>;

/// The hidden entry that tells a repeated post from that of a form which was opened anew.
pub const FORM_KEY: &str = "form_key";

#[derive(Clone, Default)]
pub struct Form {
    pub(crate) sections: Vec<Section>,
    /// What the handler needs besides the body.
    pub(crate) hidden: Vec<(&'static str, String)>,
    /// Why it was refused, as far as no field says so.
    pub(crate) errors: Vec<String>,
}

#[derive(Clone, Default)]
pub(crate) struct Section {
    pub title: &'static str,
    /// Shown closed while its fields are empty.
    pub is_folded: bool,
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub(crate) struct Field {
    pub name: String,
    pub label: &'static str,
    pub help: String,
    pub control: Control,
    pub value: String,
    pub error: Option<String>,
    /// The only kinds of launcher that it means anything to, with spaces between them.
    pub launcher: Option<&'static str>,
}

impl Field {
    pub fn new(
        name: impl Into<String>,
        label: &'static str,
        control: Control,
        help: impl Into<String>,
    ) -> Self {
        Self {
            name: name.into(),
            label,
            help: help.into(),
            control,
            value: String::new(),
            error: None,
            launcher: None,
        }
    }

    pub fn with_value(self, value: impl ToString) -> Self {
        Self { value: value.to_string(), ..self }
    }

    /// If not, it must still be shown, or the browser would quietly choose another.
    pub fn is_among(&self, options: &[(String, String)]) -> bool {
        options.iter().any(|(value, _)| *value == self.value)
    }

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.name.split(['.', '[', ']']).filter(|key| !key.is_empty())
    }
}

impl Section {
    pub fn new(title: &'static str, fields: Vec<Field>) -> Self {
        Self { title, is_folded: false, fields }
    }

    pub fn folded(title: &'static str, fields: Vec<Field>) -> Self {
        Self { title, is_folded: true, fields }
    }

    pub fn is_in_use(&self) -> bool {
        self.fields.iter().any(|field| field.error.is_some() || !field.value.is_empty())
    }
}

impl Form {
    pub fn hide(&mut self, name: &'static str, value: String) {
        self.hidden.push((name, value));
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.sections.iter().flat_map(|section| &section.fields)
    }

    pub(crate) fn fields_mut(&mut self) -> impl Iterator<Item = &mut Field> {
        self.sections.iter_mut().flat_map(|section| &mut section.fields)
    }

    /// Shows `body`, leaving the other fields empty.
    pub(crate) fn show(&mut self, body: &Value) {
        for field in self.fields_mut() {
            let pointer: String = field.keys().flat_map(|key| ["/", key]).collect();
            field.value = body.pointer(&pointer).map(|value| field.control.write(value)).unwrap_or_default();
        }
    }

    pub fn fill(&mut self, entries: &Entries) {
        for field in self.fields_mut() {
            // Browsers send every line break as CRLF.
            field.value = entries.get(&field.name).map(|text| text.replace("\r\n", "\n")).unwrap_or_default();
        }
    }

    /// The body that it stands for. Empty fields are left out.
    pub fn body(&self) -> Result<Value, Problem> {
        let launcher =
            self.fields().find(|field| field.name == "launcher.kind").map(|field| field.value.as_str());
        let (mut body, mut faults) = (json!({}), Faults::default());
        let applies = |field: &&Field| {
            field.launcher.is_none_or(|kinds| kinds.split(' ').any(|kind| Some(kind) == launcher))
        };
        for field in self.fields().filter(applies) {
            match field.control.read(&field.value) {
                Ok(None) => {}
                Ok(Some(value)) => *field.keys().fold(&mut body, place) = value,
                Err(message) => faults.add(&field.name, message),
            }
        }
        faults.into_result().map(|()| body)
    }

    /// Puts each fault beside the field that it concerns.
    pub fn blame(&mut self, problem: &Problem) {
        if problem.errors.is_empty() {
            self.errors.push(
                problem
                    .detail
                    .replace("Add ?force=true", "Choose Force")
                    .replace("max_parallelism", "maximum"),
            );
        }
        // A rule may name another setting, which is known here by its label.
        let keys = self
            .fields()
            .filter_map(|field| Some((field.keys().last()?.to_owned(), field.label.to_lowercase())));
        let labels: Vec<_> = keys.filter(|(key, _)| key.contains('_')).collect();
        for fault in &problem.errors {
            let is_inside = |field: &&mut Field| {
                fault
                    .field
                    .strip_prefix(&field.name)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            };
            let Some(field) = self.fields_mut().find(is_inside) else {
                self.errors.push(format!("{} {}.", fault.field, fault.message));
                continue;
            };
            let subject = field.control.name_part(field.label, &fault.field[field.name.len()..]);
            let rule = labels
                .iter()
                .fold(fault.message.clone(), |rule, (key, label)| rule.replace(key, &format!("the {label}")));
            field.error.get_or_insert(format!("{subject} {rule}."));
        }
    }

    pub(crate) fn faulty_fields(&self) -> Vec<&Field> {
        self.fields().filter(|field| field.error.is_some()).collect()
    }
}

/// The place under `key`, made if need be. No form has more than one item in a list.
fn place<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
    if key != "0" {
        return &mut parent[key];
    }
    if parent.is_null() {
        *parent = json!([null]);
    }
    &mut parent[0]
}
