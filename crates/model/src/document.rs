//! Reads what people write, and reports all of its faults at once.
//!
//! Serde stops at the first fault, so the JSON is first walked beside the type's own OpenAPI schema.
//! What is faulty is reported and cut out, which lets the type's rules run on the rest.

#[cfg(feature = "internal")]
pub(crate) mod tree;

use std::{
    any::TypeId,
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::{
    DatasetId, Days, Duration, ExecutorId, FieldError, Lifetime, Problem, Resources, TimeOfDay, Tolerance,
    limits, text,
};

/// A request body with rules of its own.
pub trait Document: DeserializeOwned + ToSchema + 'static {
    /// Adds the faults that the schema cannot express.
    fn check(&self, faults: &mut Faults);

    /// Parses and validates, or lists every fault in a 422.
    fn read(value: Value) -> Result<Self, Problem> {
        read_with(value, Faults::default())
    }
}

/// [`Document::read`], for a value of which some `faults` are known.
pub(crate) fn read_with<T: Document>(mut value: Value, faults: Faults) -> Result<T, Problem> {
    let schemas = Schemas::of::<T>();
    let mut walk = Walk { schemas: &schemas, faults };
    walk.value(&schemas.root, &mut value, &Path::Root);
    let mut faults = walk.faults;
    match serde_json::from_value::<T>(value) {
        Ok(document) => {
            document.check(&mut faults);
            faults.into_result().map(|()| document)
        }
        Err(error) => Err(faults
            .into_result()
            .err()
            .unwrap_or_else(|| Problem::invalid_field("body", error.to_string()))),
    }
}

/// The faults found so far, at most one for each field.
#[derive(Debug, Default)]
pub struct Faults(Vec<FieldError>);

impl Faults {
    pub fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        let field = field.into();
        if self.0.len() < limits::FAULTS && !self.has(&field) {
            self.0.push(FieldError { field, message: message.into() });
        }
    }

    /// Whether `field` or something inside it is faulty, so that a rule about it would mislead.
    pub fn has(&self, field: &str) -> bool {
        let mut rests = self.0.iter().filter_map(|fault| fault.field.strip_prefix(field));
        rests.any(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    pub fn into_result(self) -> Result<(), Problem> {
        if self.0.is_empty() { Ok(()) } else { Err(Problem::invalid(self.0)) }
    }

    /// Runs the rules of something that is inside the field `parent`.
    pub(crate) fn within(&mut self, parent: &str, check: impl FnOnce(&mut Self)) {
        let prefix = format!("{parent}.");
        let inner = |fault: &FieldError| {
            Some(FieldError { field: fault.field.strip_prefix(&prefix)?.to_owned(), ..fault.clone() })
        };
        let mut faults = Self(self.0.iter().filter_map(inner).collect());
        check(&mut faults);
        faults.0.into_iter().for_each(|fault| self.add(format!("{prefix}{}", fault.field), fault.message));
    }

    pub(crate) fn check(&mut self, field: impl Into<String>, result: Result<(), String>) {
        if let Err(message) = result {
            self.add(field, message);
        }
    }

    pub(crate) fn positive(&mut self, field: impl Into<String>, duration: Option<Duration>) {
        if duration == Some(Duration::ZERO) {
            self.add(field, "must be positive");
        }
    }

    pub(crate) fn base_url(&mut self, field: &str, url: &str) {
        self.label(field, Some(url));
        let rest = url.strip_prefix("http://").or(url.strip_prefix("https://")).unwrap_or_default();
        if rest.is_empty() || rest.contains(|c: char| c.is_whitespace() || "?#@".contains(c)) {
            self.add(field, "must be an http or https URL without a user, query or fragment");
        }
    }

    pub(crate) fn label(&mut self, field: &str, label: Option<&str>) {
        if label.is_some_and(|label| label.len() > limits::LABEL_BYTES || label.contains('\0')) {
            self.add(field, format!("must be at most {} bytes, without a NUL", limits::LABEL_BYTES));
        }
    }
}

struct Schemas {
    root: Value,
    named: HashMap<String, Value>,
}

impl Schemas {
    fn of<T: ToSchema + 'static>() -> Arc<Self> {
        static CACHE: LazyLock<Mutex<HashMap<TypeId, Arc<Schemas>>>> = LazyLock::new(Mutex::default);
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        let build = || {
            let mut named = Vec::new();
            T::schemas(&mut named);
            let named = named.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
            Arc::new(Self { root: json!(T::schema()), named })
        };
        cache.entry(TypeId::of::<T>()).or_insert_with(build).clone()
    }
}

/// Where the walk is; spelled out only when there is a fault, since a job may have a million items.
enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl Path<'_> {
    fn spell(&self) -> String {
        match self {
            Self::Root => "body".to_owned(),
            Self::Field(Self::Root, name) => text::clean_head(name, limits::LABEL_BYTES),
            Self::Field(parent, name) => {
                format!("{}.{}", parent.spell(), text::clean_head(name, limits::LABEL_BYTES))
            }
            Self::Index(parent, index) => format!("{}[{index}]", parent.spell()),
        }
    }
}

struct Walk<'a> {
    schemas: &'a Schemas,
    faults: Faults,
}

pub(crate) const NO_NUL: &str = "must not contain a NUL character";

impl Walk<'_> {
    /// Returns whether what is left of `value` can be deserialized.
    fn value(&mut self, schema: &Value, value: &mut Value, path: &Path<'_>) -> bool {
        if let Some(name) = schema["$ref"].as_str().and_then(|reference| reference.rsplit('/').next()) {
            let schemas = self.schemas;
            return schemas.named.get(name).is_none_or(|schema| self.value(schema, value, path));
        }
        if let Some(choices) = schema["oneOf"].as_array() {
            return self.one_of(choices, value, path);
        }
        let kinds = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        if value.is_null() && kinds.iter().any(|kind| kind == "null") {
            return true;
        }
        let verdict = match (kinds.first().and_then(Value::as_str), value) {
            (Some("object"), Value::Object(fields)) if schema["format"] == Resources::FORMAT => {
                self.resources(fields, path)
            }
            (Some("object"), Value::Object(fields)) => return self.object(schema, fields, path),
            (Some("array"), Value::Array(items)) => {
                let mut is_sound = true;
                for (index, item) in items.iter_mut().enumerate() {
                    is_sound &= self.value(&schema["items"], item, &Path::Index(path, index));
                }
                return is_sound;
            }
            (_, value) if schema["format"] == Tolerance::FORMAT => {
                Tolerance::try_from(value.clone()).map(drop)
            }
            (Some("object"), _) => Err("must be an object".to_owned()),
            (Some("array"), _) => Err("must be a list".to_owned()),
            (Some("boolean"), value) if !value.is_boolean() => Err("must be true or false".to_owned()),
            (Some("integer"), value) => check_integer(schema, value),
            (Some("number"), value) if !value.is_number() => {
                Err("must be a number such as 0.35, with a point and without a currency".to_owned())
            }
            (Some("string"), value) => check_string(schema, value),
            (_, value) => check_any(value),
        };
        verdict.map_err(|message| self.faults.add(path.spell(), message)).is_ok()
    }

    fn resources(&mut self, fields: &mut Map<String, Value>, path: &Path<'_>) -> Result<(), String> {
        if fields.len() > limits::RESOURCES {
            return Err(format!("must name at most {} resources", limits::RESOURCES));
        }
        fields.retain(|name, value| {
            let amount = Resources::read_amount(name, value);
            amount.map_err(|rule| self.faults.add(Path::Field(path, name).spell(), rule)).is_ok()
        });
        Ok(())
    }

    /// A choice is either "this or null", or among objects told apart by their `kind`.
    fn one_of(&mut self, choices: &[Value], value: &mut Value, path: &Path<'_>) -> bool {
        let real: Vec<_> = choices.iter().filter(|choice| choice["type"] != "null").collect();
        if value.is_null() && real.len() < choices.len() {
            return true;
        }
        if let [only] = real[..] {
            return self.value(only, value, path);
        }
        let kinds: Vec<_> = real.iter().map(|choice| &choice["properties"]["kind"]["enum"][0]).collect();
        match kinds.iter().position(|kind| **kind == value["kind"]) {
            Some(position) => self.value(real[position], value, path),
            None => {
                let kind = json!({ "type": "string", "enum": kinds });
                let any_kind =
                    json!({ "type": "object", "properties": { "kind": kind }, "required": ["kind"] });
                if let Value::Object(fields) = value {
                    fields.retain(|name, _| name == "kind");
                }
                self.value(&any_kind, value, path)
            }
        }
    }

    fn object(&mut self, schema: &Value, fields: &mut Map<String, Value>, path: &Path<'_>) -> bool {
        let known = schema["properties"].as_object();
        let any_name = Some(&schema["additionalProperties"]).filter(|values| values.is_object());
        fields.retain(|name, value| {
            let path = Path::Field(path, name);
            let names = || known.into_iter().flat_map(Map::keys).map(String::as_str);
            let message = match known.and_then(|known| known.get(name)).or(any_name) {
                Some(_) if name.contains('\0') => NO_NUL.to_owned(),
                Some(schema) => return self.value(schema, value, &path),
                None => match nearest(name, names()) {
                    Some(nearest) => format!("is not a known field; the nearest is `{nearest}`"),
                    None => {
                        format!("is not a known field; those here are {}", Vec::from_iter(names()).join(", "))
                    }
                },
            };
            self.faults.add(path.spell(), message);
            false
        });
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let missing: Vec<_> = required.filter(|name| !fields.contains_key(*name)).collect();
        for name in &missing {
            self.faults.add(Path::Field(path, name).spell(), "is required");
        }
        missing.is_empty()
    }
}

fn check_integer(schema: &Value, value: &mut Value) -> Result<(), String> {
    // To JSON Schema 16.0 is an integer, and some programs write it so; to serde it is not.
    if let Some(number) = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0) {
        *value = json!(number as i64);
    }
    let minimum = schema["minimum"].as_i64().unwrap_or(i32::MIN.into());
    let maximum = schema["maximum"].as_i64().unwrap_or(i32::MAX.into());
    match value.as_i64() {
        Some(number) if (minimum..=maximum).contains(&number) => Ok(()),
        _ => Err(format!("must be a whole number from {minimum} to {maximum}")),
    }
}

fn check_string(schema: &Value, value: &Value) -> Result<(), String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return Err(format!("must be one of {}", choices.join(", ")));
    }
    let format = schema["format"].as_str();
    let text = match value {
        Value::String(text) if text.contains('\0') => return Err(NO_NUL.to_owned()),
        Value::String(text) => text,
        Value::Number(number) if format.is_some_and(|format| format.starts_with("time-span")) => {
            return Err(format!("needs a unit, such as \"{number}s\" or \"{number}ms\""));
        }
        _ if format == Some("time-of-day") => return Err(TimeOfDay::RULE.to_owned()),
        _ => return Err("must be a string".to_owned()),
    };
    match format {
        Some("time-span") => text.parse::<Duration>().map(drop),
        Some("time-span-or-never") => text.parse::<Lifetime>().map(drop),
        Some("time-of-day") => text.parse::<TimeOfDay>().map(drop),
        Some("days") => text.parse::<Days>().map(drop),
        Some("dataset-id") => text.parse::<DatasetId>().map(drop),
        Some("store-name") => text.parse::<crate::StoreName>().map(drop),
        Some("uuid") => text.parse::<ExecutorId>().map(drop).map_err(|_| "must be a UUID".to_owned()),
        _ => Ok(()),
    }
}

/// For a field that may be any JSON.
pub(crate) fn check_any(value: &Value) -> Result<(), String> {
    if depth(value) > limits::PAYLOAD_DEPTH {
        return Err(format!("must be nested at most {} levels deep", limits::PAYLOAD_DEPTH));
    }
    if contains_nul(value) { Err(NO_NUL.to_owned()) } else { Ok(()) }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn contains_nul(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains('\0'),
        Value::Array(items) => items.iter().any(contains_nul),
        Value::Object(fields) => {
            fields.iter().any(|(name, value)| name.contains('\0') || contains_nul(value))
        }
        _ => false,
    }
}

/// The known name that `name` is likeliest to be a slip for, unless all are far off.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = text::clean_head(name, limits::LABEL_BYTES).to_lowercase();
    let is_near = |known: &&str| {
        let is_part = name.len().min(known.len()) >= 3 && (known.contains(&name) || name.contains(known));
        is_part || strsim::osa_distance(&name, known) <= (name.len() / 3).max(1)
    };
    let likeness = |known: &str| strsim::jaro_winkler(&name, known);
    known.filter(is_near).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// The faults of `value` as a `T`, one `field: message` each.
#[cfg(test)]
pub(crate) fn faults_of<T: Document>(value: Value) -> Vec<String> {
    let errors = T::read(value).err().map(|problem| problem.errors).unwrap_or_default();
    errors.into_iter().map(|error| format!("{}: {}", error.field, error.message)).collect()
}
