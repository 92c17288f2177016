//! Items that hold several values, written as JSON: a list of them, or a row with named columns.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{ESCAPE, fill_placeholders, mentions_item};
use crate::{
    Faults,
    limits::{self, FILLED_COMMAND_BYTES, STRING_BYTES},
};

type Row = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ItemForm {
    #[default]
    Plain,
    /// An argument with `{item}` or `{stem}` is repeated for each value.
    Batch,
    /// `{name}` is the value in the column of that name.
    Row(Vec<String>),
}

impl ItemForm {
    /// A task's command. Its item must have passed [`ItemForm::check_items`].
    pub fn fill(&self, command: &[String], item: Option<&str>, index: u32) -> Vec<String> {
        let arguments = command.iter();
        match (self, item) {
            (Self::Batch, Some(item)) => {
                let values: Vec<String> = serde_json::from_str(item).unwrap_or_default();
                let each = |argument: &String| -> Vec<_> {
                    let values = values.iter().take(if mentions_item(argument) { usize::MAX } else { 1 });
                    values.map(|value| fill_placeholders(argument, Some(value), index)).collect()
                };
                arguments.flat_map(each).collect()
            }
            (Self::Row(_), Some(item)) => {
                let row = serde_json::from_str(item).unwrap_or_default();
                arguments.map(|argument| fill_from_row(argument, &row, item, index)).collect()
            }
            _ => arguments.map(|argument| fill_placeholders(argument, item, index)).collect(),
        }
    }

    /// The columns that an argument names, once for each time.
    pub fn columns_in<'a>(&self, argument: &'a str) -> Vec<&'a str> {
        let Self::Row(columns) = self else { return Vec::new() };
        Self::names_in(argument).filter(|name| columns.iter().any(|column| column == name)).collect()
    }

    /// Whatever stands between a pair of braces.
    pub fn names_in(argument: &str) -> impl Iterator<Item = &str> {
        argument.split('{').skip(1).filter_map(|piece| Some(piece.split_once('}')?.0))
    }

    pub(crate) fn check_columns(columns: &[String], field: &str, faults: &mut Faults) {
        if !(1..=limits::COLUMNS).contains(&columns.len()) {
            return faults.add(field, format!("must list 1 to {} names", limits::COLUMNS));
        }
        let mut seen = BTreeSet::new();
        for (position, name) in columns.iter().enumerate() {
            if !Self::can_name_a_column(name) {
                let rule = format!("must be 1 to {} bytes, without braces", limits::LABEL_BYTES);
                faults.add(format!("{field}[{position}]"), rule);
            } else if !seen.insert(name) {
                faults.add(format!("{field}[{position}]"), "is the name of an earlier column");
            }
        }
    }

    pub fn can_name_a_column(name: &str) -> bool {
        (1..=limits::LABEL_BYTES).contains(&name.len()) && !name.contains(['{', '}'])
    }

    /// Each must have this form, and leave `command` short enough to be started.
    pub fn check_items<'a>(
        &self,
        command: &[String],
        items: impl Iterator<Item = &'a str>,
        field: &str,
        faults: &mut Faults,
    ) {
        let (mut longest, mut most_values, mut faulty) = (0, 1, 0);
        for (position, item) in items.enumerate() {
            match self.values_in(item) {
                Ok(values) => (longest, most_values) = (item.len().max(longest), values.max(most_values)),
                Err(_) if faulty >= limits::FAULTS => return,
                Err(rule) => {
                    faults.add(format!("{field}[{position}]"), rule);
                    faulty += 1;
                }
            }
        }
        let (mut all, mut largest) = (0, 0);
        for argument in command {
            let own = argument.matches("{item}").count() + argument.matches("{stem}").count();
            let filled = (own + self.columns_in(argument).len()) * longest;
            let rest = fill_placeholders(argument, Some(""), limits::TASKS - 1).len();
            all += filled + if own > 0 { rest * most_values } else { rest };
            largest = largest.max(filled + rest);
        }
        if largest > STRING_BYTES || all > FILLED_COMMAND_BYTES {
            let rule = format!(
                "must leave each argument within {STRING_BYTES} bytes, and the command within {FILLED_COMMAND_BYTES}"
            );
            faults.add(field, rule);
        }
    }

    /// How often it repeats an argument.
    fn values_in(&self, item: &str) -> Result<usize, &'static str> {
        let is_text = |value: &String| !value.contains('\0');
        match self {
            Self::Plain => Ok(1),
            Self::Batch => (serde_json::from_str::<Vec<String>>(item).ok())
                .filter(|values| !values.is_empty() && values.iter().all(is_text))
                .map(|values| values.len())
                .ok_or("must be a JSON list of one or more strings without a NUL, as the stage is `batched`"),
            Self::Row(columns) => (serde_json::from_str::<Row>(item).ok())
                .filter(|row| row.len() == columns.len())
                .filter(|row| columns.iter().all(|column| row.get(column).is_some_and(is_text)))
                .map(|_| 1)
                .ok_or("must be a JSON object with a string without a NUL for each of the stage's `columns`"),
        }
    }
}

/// A column goes before a placeholder of the same name. Any name can be escaped, since any may be a column's.
fn fill_from_row(argument: &str, row: &Row, item: &str, index: u32) -> String {
    let mut pieces = argument.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let column = piece.split_once('}').and_then(|(name, rest)| Some([row.get(name)?.as_str(), rest]));
        match (column, piece.strip_prefix(ESCAPE).filter(|rest| rest.contains('}'))) {
            (Some(parts), _) => filled.extend(parts),
            (None, Some(escaped)) => filled.extend(["{", escaped]),
            (None, None) => filled += &fill_placeholders(&format!("{{{piece}"), Some(item), index),
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_batch_repeats_the_arguments_that_have_its_item() {
        let filled =
            ItemForm::Batch.fill(&words("cc -I{stem} {item} -o{index}"), Some(r#"["a.c","{index}.c"]"#), 7);
        assert_eq!(filled, words("cc -Ia -I{index} a.c {index}.c -o7"));
    }

    #[test]
    fn a_row_fills_its_columns_once_and_they_can_be_escaped() {
        let (form, item) = (ItemForm::Row(words("a index")), r#"{"a":"{index}","index":"x"}"#);
        let filled = form.fill(&words("{a}-{index} {literal:a} {literal:print} {print} {a"), Some(item), 7);
        assert_eq!(filled, words("{index}-x {a} {print} {print} {a"));
    }

    #[test]
    fn an_item_of_another_form_or_one_that_blows_the_command_up_is_refused() {
        let is_refused = |form: &ItemForm, command: &str, item: &str| {
            let mut faults = Faults::default();
            form.check_items(&words(command), [item].into_iter(), "items", &mut faults);
            faults.into_result().is_err()
        };
        let (batch, row) = (ItemForm::Batch, ItemForm::Row(words("a")));
        assert!(!is_refused(&batch, "{item}", r#"["a"]"#) && !is_refused(&row, "{a}", r#"{"a":""}"#));
        for item in ["a", "[]", "[1]", r#"["\u0000"]"#, r#"{"b":""}"#, r#"{"a":1}"#, r#"{"a":"","b":""}"#] {
            assert!(is_refused(&batch, "{item}", item) && is_refused(&row, "{a}", item), "{item}");
        }
        let many = serde_json::json!(vec![""; 5000]).to_string();
        assert!(is_refused(&batch, &format!("{}{{item}}", "x".repeat(1000)), &many));
        assert!(is_refused(&row, &"{a}".repeat(5), &format!(r#"{{"a":"{}"}}"#, "x".repeat(30_000))));
    }
}
