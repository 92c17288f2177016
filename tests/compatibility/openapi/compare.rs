//! Finds the changes to an OpenAPI document that would break a released client of today's server, or an SDK of
//! today's for a released server. A keyword that it does not know counts as a break if it changes.

use std::collections::BTreeSet;

use crate::{
    compatibility::document::{Form, elements, forms, members},
    harness::*,
};

const PROSE: &[&str] = &["description", "title", "example", "examples", "deprecated"];
const STRUCTURE: &[&str] = &["type", "properties", "required", "items", "additionalProperties", "enum"];
const LOWER_BOUNDS: &[&str] = &["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: &[&str] = &["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    /// It may widen.
    Sent,
    /// It may only gain optional fields, words and tagged kinds.
    Answered,
}

struct Comparison<'a> {
    old: &'a Value,
    new: &'a Value,
    /// Named schemas are compared once each way, which also ends a cycle.
    seen: BTreeSet<(Way, &'a str, &'a str, &'a str)>,
    breaks: BTreeSet<String>,
}

pub fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut comparison = Comparison { old, new, seen: BTreeSet::new(), breaks: BTreeSet::new() };
    comparison.documents();
    Vec::from_iter(comparison.breaks)
}

impl<'a> Comparison<'a> {
    fn note(&mut self, at: &str, what: &str) {
        self.breaks.insert(format!("{at} {what}"));
    }

    /// The members that both objects have, each with its place. The old one's others are noted as gone.
    fn kept(&mut self, at: &str, old: &'a Value, new: &'a Value) -> Vec<(String, &'a Value, &'a Value)> {
        let mut kept = Vec::new();
        for (name, old) in members(old) {
            match new.get(name) {
                Some(new) => kept.push((format!("{at}{name}"), old, new)),
                None => self.note(&format!("{at}{name}"), "is gone"),
            }
        }
        kept
    }

    fn documents(&mut self) {
        let (old, new) = (self.old, self.new);
        // An SDK names its types after these.
        self.kept("the schema ", &old["components"]["schemas"], &new["components"]["schemas"]);
        let security = |all: &'a Value| (&all["security"], &all["components"]["securitySchemes"]);
        if security(old) != security(new) {
            self.note("the document", "has changed its `security`");
        }
        for (path, old, new) in self.kept("", &old["paths"], &new["paths"]) {
            for (at, old, new) in self.kept(&format!("{path} "), old, new) {
                self.operations(&at, old, new);
            }
        }
    }

    fn operations(&mut self, at: &str, old: &'a Value, new: &'a Value) {
        // An SDK names its functions and modules after the first two.
        for key in ["operationId", "tags", "security"].into_iter().filter(|key| old[key] != new[key]) {
            self.note(at, &format!("has changed its `{key}`"));
        }

        let place =
            |parameter: &Value| format!("{at}, {} {}", text(&parameter["in"]), text(&parameter["name"]));
        let find = |operation: &'a Value, like: &Value| {
            elements(&operation["parameters"]).iter().find(|parameter| place(parameter) == place(like))
        };
        for old in elements(&old["parameters"]) {
            match find(new, old) {
                Some(new) => self.schemas(Way::Sent, &place(old), &old["schema"], &new["schema"]),
                None => self.note(&place(old), "is gone"),
            }
        }
        for new in elements(&new["parameters"]).iter().filter(|new| new["required"] == true) {
            if find(old, new).is_none_or(|old| old["required"] != true) {
                self.note(&place(new), "has become required");
            }
        }

        let (old_body, new_body) = (&old["requestBody"], &new["requestBody"]);
        if new_body["required"] == true && old_body["required"] != true {
            self.note(&format!("{at}, body"), "has become required");
        }
        self.each_schema(Way::Sent, &format!("{at}, body "), &old_body["content"], &new_body["content"]);

        for (at, old, new) in self.kept(&format!("{at}, answer "), &old["responses"], &new["responses"]) {
            self.each_schema(Way::Answered, &format!("{at}, header "), &old["headers"], &new["headers"]);
            self.each_schema(Way::Answered, &format!("{at} "), &old["content"], &new["content"]);
        }
    }

    fn each_schema(&mut self, way: Way, at: &str, old: &'a Value, new: &'a Value) {
        for (at, old, new) in self.kept(at, old, new) {
            self.schemas(way, &at, &old["schema"], &new["schema"]);
        }
    }

    fn schemas(&mut self, way: Way, at: &str, old: &'a Value, new: &'a Value) {
        let (old, new) = (forms(self.old, old), forms(self.new, new));
        let is_alike = |old: &Form, new: &Form| (old.json_type, old.tag) == (new.json_type, new.tag);
        let is_wider = |old: &Form, new: &Form| {
            way == Way::Sent
                && (new.json_type == "any" || (old.json_type, new.json_type) == ("integer", "number"))
        };
        for old in &old {
            match new.iter().find(|new| is_alike(old, new) || is_wider(old, new)) {
                Some(new) if is_alike(old, new) || new.json_type != "any" => self.forms(way, at, old, new),
                Some(wider) => self.keywords(way, at, old.schema, wider.schema),
                None => self.note(at, &format!("can no longer be `{}`", old.tag.unwrap_or(old.json_type))),
            }
        }
        for new in new.iter().filter(|new| way == Way::Answered && new.tag.is_none()) {
            if !old.iter().any(|old| is_alike(old, new)) {
                self.note(at, &format!("can now be `{}` in an answer", new.json_type));
            }
        }
    }

    fn forms(&mut self, way: Way, at: &str, old: &Form<'a>, new: &Form<'a>) {
        let names = old.name.zip(new.name);
        if old.json_type == "null"
            || names.is_some_and(|names| !self.seen.insert((way, names.0, names.1, old.json_type)))
        {
            return;
        }
        let (at, json_type) =
            (names.filter(|(old, new)| old == new).map_or(at, |(name, _)| name), old.json_type);
        let (old, new) = (old.schema, new.schema);
        self.keywords(way, at, old, new);
        match (old.get("enum"), new.get("enum")) {
            (Some(old), Some(new)) => {
                for word in elements(old).iter().filter(|word| !elements(new).contains(word)) {
                    self.note(at, &format!("has lost the word {word}"));
                }
            }
            (None, None) => {}
            (Some(_), None) if way == Way::Sent => {}
            _ => self.note(at, "has changed its `enum`"),
        }
        match json_type {
            "array" => self.schemas(way, &format!("{at}[]"), &old["items"], &new["items"]),
            "object" => self.fields(way, at, old, new),
            _ => {}
        }
    }

    fn fields(&mut self, way: Way, at: &str, old: &'a Value, new: &'a Value) {
        for (at, old, new) in self.kept(&format!("{at}."), &old["properties"], &new["properties"]) {
            self.schemas(way, &at, old, new);
        }
        let (was_required, is_required) = (elements(&old["required"]), elements(&new["required"]));
        for field in is_required.iter().filter(|field| !was_required.contains(field)).map(text) {
            let what = match way {
                Way::Sent => "has become required",
                Way::Answered => "is required, but a released server may not send it",
            };
            self.note(&format!("{at}.{field}"), what);
        }
        for field in was_required.iter().filter(|field| !is_required.contains(field)).map(text) {
            if way == Way::Answered && new["properties"].get(field).is_some() {
                self.note(&format!("{at}.{field}"), "has become optional in an answer");
            }
        }
        match (&old["additionalProperties"], &new["additionalProperties"]) {
            (Value::Bool(false), _) | (Value::Null, Value::Null) => {}
            (_, Value::Bool(false)) => self.note(at, "no longer allows other fields"),
            (old, new) => self.schemas(way, &format!("{at}.*"), old, new),
        }
    }

    fn keywords(&mut self, way: Way, at: &str, old: &Value, new: &Value) {
        for key in members(old).chain(members(new)).map(|(key, _)| key.as_str()) {
            let (old, new) = (&old[key], &new[key]);
            let bounds = old.as_f64().zip(new.as_f64());
            let is_wider = new.is_null()
                || (LOWER_BOUNDS.contains(&key) && bounds.is_some_and(|(old, new)| new < old))
                || (UPPER_BOUNDS.contains(&key) && bounds.is_some_and(|(old, new)| new > old))
                || (key == "format" && old == "int32" && new == "int64");
            let is_exempt =
                PROSE.contains(&key) || STRUCTURE.contains(&key) || (way == Way::Sent && is_wider);
            if old != new && !is_exempt {
                self.note(at, &format!("has changed its `{key}` from {old} to {new}"));
            }
        }
    }
}
