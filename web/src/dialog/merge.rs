//! Putting one person's changes to a group on top of another's.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::Dialog;
use crate::{
    Entries,
    form::{Control, Field},
};

/// The hidden entry with what the form showed at first.
pub(super) const OPENED_WITH: &str = "opened_with";

impl Dialog {
    /// Says that `actor` has changed the group since the form was opened.
    pub fn warn_of_change(&mut self, actor: &str) {
        self.warn(&format!("{actor} has changed this group since you opened the form."));
    }

    /// Puts what was changed in `entries` on top of what is now saved, and says what the other change was.
    pub fn merge(&mut self, entries: &Entries) {
        let opened_with =
            entries.get(OPENED_WITH).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let [old, own] = [&opened_with, entries].map(|entries| {
            let mut form = self.form.clone();
            form.fill(entries);
            form
        });
        let mut has_clash = false;
        for ((saved, old), own) in self.form.fields_mut().zip(old.fields()).zip(own.fields()) {
            let merged = match (saved.value != old.value, own.value != old.value) {
                (false, _) => Some(own.value.clone()),
                (true, true) if own.value != saved.value => both(old, saved, own),
                (true, _) => Some(saved.value.clone()),
            };
            if saved.value != old.value {
                let outcome =
                    merged.as_ref().map_or(format!("you have {}", shown(own)), |_| "that is kept".to_owned());
                self.warning.push(format!("{} is now {}; {outcome}.", saved.label, shown(saved)));
            }
            has_clash |= merged.is_none();
            saved.value = merged.unwrap_or(own.value.clone());
        }
        self.warn(match has_clash {
            true => "Nothing was saved. Where you both changed a field, the form has yours in place of theirs: check it, and save it again.",
            false => "Nothing was saved. The form now has both their changes and yours: save it again.",
        });
    }
}

/// Variables are merged one by one, unless both have changed the same.
fn both(old: &Field, theirs: &Field, own: &Field) -> Option<String> {
    let variables = |field: &Field| match (&field.control, field.control.read(&field.value).ok()?) {
        (Control::Variables, Some(Value::Object(variables))) => Some(variables),
        (Control::Variables, _) => Some(Map::new()),
        _ => None,
    };
    let (old, theirs, own, mut merged) = (variables(old)?, variables(theirs)?, variables(own)?, Map::new());
    for name in BTreeSet::from_iter(theirs.keys().chain(own.keys())) {
        let value = match [&old, &theirs, &own].map(|variables| variables.get(name)) {
            [old, theirs, own] if theirs == old || theirs == own => own,
            [old, theirs, own] if own == old => theirs,
            _ => return None,
        };
        merged.extend(value.map(|value| (name.clone(), value.clone())));
    }
    Some(Control::Variables.write(&merged.into()))
}

fn shown(field: &Field) -> String {
    match (&field.control, field.value.as_str()) {
        (Control::Checkbox, "") => "off".to_owned(),
        (Control::Checkbox, _) => "on".to_owned(),
        (_, "") => "the default".to_owned(),
        (Control::Variables, lines) => lines.replace('\n', ", "),
        (_, value) => value.to_owned(),
    }
}
