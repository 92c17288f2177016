//! A run's command, checked for what would otherwise go wrong once for every item.

use std::path::Path;

use slackwater_model::{Document, ItemForm, JobSpec, StageSpec, nearest, script_positions, typed, words};

use super::Options;
use crate::{failure::Exit, table::printable};

/// It catches the habits of `xargs` and GNU parallel. A table's command is left as it is.
pub(super) fn for_items(options: &Options, are_rows: bool, are_batches: bool) -> anyhow::Result<Vec<String>> {
    let given = &options.command;
    if let [only] = &given[..]
        && only.contains(' ')
        && !Path::new(only).exists()
    {
        return Err(Exit::Invalid.with(
            "the command runs without a shell; write it as separate words, or as sh -c 'SCRIPT' with \"$SLACKWATER_ITEM\" in the script",
        ));
    }
    let mentions = |text: &str| given.iter().any(|word| word.contains(text));
    if options.skip_existing
        && (mentions("{index}") || options.output.iter().any(|it| it.contains("{index}")))
    {
        return Err(Exit::Invalid
            .with("--skip-existing would change every later item's {index}; use {item} or {stem}"));
    }
    if are_rows || options.worker {
        return Ok(given.clone());
    }
    let mut words = typed::with_item(given.clone())
        .map_err(|fault| Exit::Invalid.with(format!("the command {fault}")))?;
    if are_batches {
        if mentions("SLACKWATER_ITEM") {
            return Err(
                Exit::Invalid.with("with -n a script gets its items as \"$@\", and not in $SLACKWATER_ITEM")
            );
        }
        // The item was added as a script's $0 too, which only one word can be.
        if words.len() == given.len() + 2 {
            "sh".clone_into(&mut words[given.len()]);
        }
    }
    Ok(words)
}

/// A name in braces that is no column, but looks as if it were meant to be one. In a `path` any does.
pub(crate) fn slip_for_a_column<'a>(
    command: &'a [String],
    path: Option<&'a String>,
    columns: &[String],
) -> Option<&'a str> {
    let scripts = script_positions(command);
    let words = command.iter().enumerate().filter(|(position, _)| !scripts.contains(position));
    let is_known = |name: &str| {
        matches!(name, "item" | "stem" | "index")
            || name.starts_with("literal:")
            || columns.iter().any(|it| it == name)
    };
    let folded = Vec::from_iter(columns.iter().map(|column| column.to_lowercase()));
    words.map(|(_, word)| word).chain(path).find_map(|word| {
        ItemForm::names_in(word).filter(|name| !is_known(name)).find(|name| {
            let is_one_word = !name.contains(|it: char| !it.is_alphanumeric() && !"_- ".contains(it));
            let is_near = || nearest(name, folded.iter().map(String::as_str)).is_some();
            (is_one_word && (word.len() == name.len() + 2 || is_near())) || path == Some(word)
        })
    })
}

/// A command and an `--output` must use a column, and have nothing that looks like a slip for one.
pub(super) fn check_columns(options: &Options, columns: &[String]) -> anyhow::Result<()> {
    let (form, listed) = (ItemForm::Row(columns.to_vec()), printable(&columns.join(", ")));
    if let Some(name) = slip_for_a_column(&options.command, options.output.as_ref(), columns) {
        return Err(Exit::Invalid.with(format!(
            "there is no column {name}; the first row names {listed}. Write {{literal:{name}}} if it is meant as it is"
        )));
    }
    let uses_row = |word: &String| {
        !form.columns_in(word).is_empty() || word.contains("{item}") || word.contains("SLACKWATER_ITEM")
    };
    match options.command.iter().any(uses_row) {
        true => Ok(()),
        false => Err(Exit::Invalid
            .with(format!("the command uses no column as {{name}}; the first row names {listed}"))),
    }
}

/// The server's own rules, in the words of the command line.
pub(super) fn check(stage: &StageSpec) -> anyhow::Result<()> {
    let stage = stage.clone().with_items(["any"]);
    let Err(problem) = JobSpec::read(serde_json::json!({ "stages": [stage] })) else { return Ok(()) };
    let faults = problem.errors.iter().map(|fault| {
        let field = fault.field.trim_start_matches("stages[0].");
        let position =
            field.strip_prefix("command[").and_then(|rest| rest.trim_end_matches(']').parse::<usize>().ok());
        match position.and_then(|position| stage.command.as_ref()?.get(position..=position)) {
            Some(argument) => format!("{} {}", words::command_line(argument), fault.message),
            None => format!("the {field} {}", fault.message),
        }
    });
    Err(Exit::Invalid.with(faults.collect::<Vec<_>>().join("\n")))
}
