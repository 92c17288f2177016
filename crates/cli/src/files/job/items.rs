//! Items that a job file does not list: the paths that match a glob, the lines of a file, or the points of a sweep.

use std::path::Path;

use serde_json::{Map, Value, json};
use slackwater_model::limits;

use super::{Place, params::as_text};
use crate::{
    files::items::{Format, List},
    run::command::slip_for_a_column,
    table::printable,
};

/// With the names of their columns, if they are rows.
type Items = (Option<Vec<String>>, Vec<String>);

pub(super) fn expand(stage: &mut Value, place: &Place<'_>) -> Result<(), String> {
    let Some(source) = stage["items"].as_object() else { return Ok(()) };
    let (columns, items) =
        match Vec::from_iter(source.iter().map(|(kind, value)| (kind.as_str(), value)))[..] {
            [("glob", Value::String(pattern))] => (None, matches(pattern, place)?),
            [("file", Value::String(path))] => lines(&place.folder.join(path))?,
            [("product", Value::Object(lists))] => product(lists)?,
            _ => return Err(
                "must be a list, or have one of `glob: PATTERN`, `file: PATH` and `product: {NAME: LIST}`"
                    .into(),
            ),
        };
    stage["items"] = items.into();
    if let Some(columns) = columns {
        let command = Vec::from_iter(stage["command"].as_array().into_iter().flatten().filter_map(as_text));
        if let Some(name) = slip_for_a_column(&command, None, &columns) {
            let listed = printable(&columns.join(", "));
            return Err(format!(
                "has no column {name}, only {listed}; write {{literal:{name}}} in the command if it is meant as it is"
            ));
        }
        stage["columns"] = columns.into();
    }
    Ok(())
}

/// As in a shell, they are sorted, and `*` matches no leading dot.
fn matches(pattern: &str, place: &Place<'_>) -> Result<Vec<String>, String> {
    let whole = Path::new(&glob::Pattern::escape(&place.folder.to_string_lossy())).join(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&whole.to_string_lossy(), options)
        .map_err(|error| format!("has a bad glob: {}", error.msg))?;
    let item = |file: glob::GlobResult| {
        let path = place.path_to(&file.map_err(|error| error.to_string())?).into_os_string();
        path.into_string().map_err(|path| format!("matches {}, which is not named in UTF-8", path.display()))
    };
    match found.take(limits::TASKS as usize + 1).map(item).collect::<Result<Vec<_>, _>>()? {
        none if none.is_empty() => {
            Err(format!("has a glob that matches nothing in {}", place.folder.display()))
        }
        items => Ok(items),
    }
}

fn lines(path: &Path) -> Result<Items, String> {
    let format = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref()
    {
        Some("csv") => Format::Csv,
        Some("tsv") => Format::Tsv,
        _ => Format::Lines,
    };
    let read = || {
        let (columns, items) = List::open(path)?.read(format)?;
        anyhow::Ok((columns, items.take(limits::TASKS as usize + 1).collect::<anyhow::Result<Vec<_>>>()?))
    };
    match read().map_err(|error| error.to_string())? {
        (_, none) if none.is_empty() => Err(format!("names {}, which has no items", path.display())),
        items => Ok(items),
    }
}

/// The names are taken in alphabetical order, and the last one varies fastest.
fn product(lists: &Map<String, Value>) -> Result<Items, String> {
    let mut rows = vec![Map::new()];
    for (name, list) in lists {
        let values = values(list).filter(|values| !values.is_empty()).ok_or_else(|| {
            format!(
                "must give {name} a list of strings or numbers, or whole numbers as `{{from: 1, to: 10}}`"
            )
        })?;
        if rows.len().saturating_mul(values.len()) > limits::POINTS {
            return Err(format!("must be a product of at most {} points", limits::POINTS));
        }
        let with = |row: &Map<String, Value>, value: &String| {
            row.clone().into_iter().chain([(name.clone(), json!(value))]).collect()
        };
        rows = rows.iter().flat_map(|row| values.iter().map(move |value| with(row, value))).collect();
    }
    Ok((
        Some(lists.keys().cloned().collect()),
        rows.into_iter().map(|row| Value::from(row).to_string()).collect(),
    ))
}

fn values(list: &Value) -> Option<Vec<String>> {
    match list {
        Value::Array(values) => values.iter().map(as_text).collect(),
        Value::Object(range) if range.len() == 2 => {
            let numbers = list["from"].as_i64()?..=list["to"].as_i64()?;
            Some(numbers.take(limits::POINTS + 1).map(|number| number.to_string()).collect())
        }
        one => Some(vec![as_text(one)?]),
    }
}
