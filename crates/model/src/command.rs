//! Commands and their placeholders. An item is only ever data: it is put inside an argument, never
//! split or quoted, and never into an argument that an interpreter would run.

pub(crate) mod item_form;
mod own_braces;
#[cfg(feature = "internal")]
pub mod typed;

use std::{collections::BTreeSet, path::Path};

use own_braces::{Language, has_own_index};

use crate::{Faults, limits};

/// After the opening brace of a placeholder, it keeps that from being replaced. The usual escapes are taken:
/// `{{index}}` and `\{index}` are a placeholder between braces, and one after a backslash.
const ESCAPE: &str = "literal:";
/// Those of one command whose scripts are looked for. Each looks through all the arguments after it.
const INTERPRETERS: usize = 32;

/// Replaces `{item}`, `{stem}` and `{index}` in one pass, so that braces in an item stay as they are.
/// `{literal:item}` becomes `{item}`, and likewise the others.
pub fn fill_placeholders(argument: &str, item: Option<&str>, index: u32) -> String {
    let mut pieces = argument.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match (piece.split_once('}'), item) {
            (Some(("item", rest)), Some(item)) => filled.extend([item, rest]),
            (Some(("stem", rest)), Some(item)) => filled.extend([stem(item), rest]),
            (Some(("index", rest)), _) => filled.extend([&index.to_string(), rest]),
            (Some((name, _)), _) if matches!(name.trim_start_matches(ESCAPE), "item" | "stem" | "index") => {
                filled.extend(["{", piece.strip_prefix(ESCAPE).unwrap_or(piece)]);
            }
            _ => filled.extend(["{", piece]),
        }
    }
    filled
}

/// The most bytes that each argument can have once it is filled in. A stem counts as its whole item.
pub(crate) fn filled_lengths(arguments: &[String], items: &[String]) -> Vec<usize> {
    let item_bytes = items.iter().map(String::len).max().unwrap_or_default();
    let length = |argument: &String| {
        let placeholders = argument.matches("{item}").count() + argument.matches("{stem}").count();
        fill_placeholders(argument, Some(""), limits::TASKS - 1).len() + placeholders * item_bytes
    };
    arguments.iter().map(length).collect()
}

fn stem(item: &str) -> &str {
    Path::new(item).file_stem().and_then(|stem| stem.to_str()).unwrap_or(item)
}

pub(crate) fn mentions_item(argument: &str) -> bool {
    argument.contains("{item}") || argument.contains("{stem}")
}

/// The positions of the arguments that an interpreter would run as code, in order. The interpreter may stand
/// anywhere, as in `timeout 5 env bash -ec SCRIPT`.
pub fn script_positions(command: &[String]) -> Vec<usize> {
    BTreeSet::from_iter(scripts(command).into_iter().map(|(position, _)| position)).into_iter().collect()
}

/// The positions of the scripts in which `{index}` is the script's own.
pub(crate) fn scripts_with_own_index(command: &[String]) -> BTreeSet<usize> {
    let own = scripts(command)
        .into_iter()
        .filter(|(position, language)| has_own_index(&command[*position], *language));
    own.map(|(position, _)| position).collect()
}

fn scripts(command: &[String]) -> BTreeSet<(usize, Language)> {
    let interpreters = command.iter().enumerate().filter_map(|(position, program)| {
        let name = program.rsplit('/').next().unwrap_or(program);
        let arguments = &command[position + 1..];
        let (language, found) = match name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '.')
        {
            "sh" | "ash" | "bash" | "dash" | "ksh" | "mksh" | "zsh" | "csh" | "tcsh" => {
                (Language::Shell, shell_script(arguments))
            }
            "fish" | "su" | "flock" => (Language::Shell, flag_values(arguments, "c", &["--command"])),
            "python" | "pypy" => {
                (Language::Python, flag_values(arguments, "c", &[]).into_iter().take(1).collect())
            }
            "perl" => (Language::Perl, flag_values(arguments, "eE", &[])),
            "ruby" | "lua" | "Rscript" => (Language::Other, flag_values(arguments, "eE", &[])),
            "node" | "nodejs" | "bun" => {
                (Language::Other, flag_values(arguments, "ep", &["--eval", "--print"]))
            }
            "php" => (Language::Other, flag_values(arguments, "r", &[])),
            "pwsh" => (Language::Shell, flag_values(arguments, "c", &["-Command"])),
            _ => return None,
        };
        Some(found.into_iter().map(move |offset| (position + 1 + offset, language)))
    });
    interpreters.take(INTERPRETERS).flatten().collect()
}

/// With `-c` among its options, a shell runs its first argument that is not an option.
fn shell_script(arguments: &[String]) -> Vec<usize> {
    let mut runs_a_string = false;
    let mut is_option_value = false;
    for (position, argument) in arguments.iter().enumerate() {
        if std::mem::take(&mut is_option_value) {
            continue;
        }
        let is_option = argument.starts_with(['-', '+']) && !argument.contains([' ', '{']);
        if !is_option {
            return if runs_a_string { vec![position] } else { Vec::new() };
        }
        let is_short = !argument.starts_with("--");
        runs_a_string |= is_short && argument.contains('c');
        is_option_value = (is_short && argument.ends_with(['o', 'O'])) || argument == "--rcfile";
    }
    Vec::new()
}

/// The values of a flag, whether they follow it or are joined to it.
fn flag_values(arguments: &[String], letters: &str, long_flags: &[&str]) -> Vec<usize> {
    let values = arguments.iter().enumerate().filter_map(|(position, argument)| {
        let flags = argument.strip_prefix('-')?;
        let is_cluster = flags.chars().all(|flag| flag.is_ascii_alphanumeric());
        if long_flags.contains(&argument.as_str()) || (is_cluster && flags.ends_with(|f| letters.contains(f)))
        {
            return Some(position + 1).filter(|next| *next < arguments.len());
        }
        let is_joined = flags.starts_with(|flag| letters.contains(flag))
            || long_flags.iter().any(|flag| argument.starts_with(&format!("{flag}=")));
        is_joined.then_some(position)
    });
    values.collect()
}

pub(crate) fn check_program(field: &str, command: &[String], faults: &mut Faults) {
    if command.first().is_none_or(String::is_empty) {
        faults.add(field, "must start with the program to run");
    }
}

pub(crate) fn check_env<'a>(field: &str, names: impl Iterator<Item = &'a String>, faults: &mut Faults) {
    for name in names {
        if name.is_empty() || name.contains('=') {
            faults.add(format!("{field}.{name}"), "must be a variable's name: not empty, and without `=`");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_once_and_other_braces_stay() {
        let filled = fill_placeholders("{index}:{stem}:{item}:{x}{", Some("/a/{index} b.tar.gz"), 7);
        assert_eq!(filled, "7:{index} b.tar:/a/{index} b.tar.gz:{x}{");
        assert_eq!(fill_placeholders("{{index}}", None, 0), "{0}");
    }

    #[test]
    fn an_escaped_placeholder_is_written_as_it_is_and_so_can_the_escape_be() {
        let escaped = "${literal:index} {literal:item} {literal:literal:stem} {literal:other} {literal:index";
        let filled = "${index} {item} {literal:stem} {literal:other} {literal:index";
        assert_eq!([Some("a"), None].map(|item| fill_placeholders(escaped, item, 7)), [filled; 2]);
    }

    #[test]
    fn a_scripts_own_index_is_told_from_the_placeholder() {
        let is_own = |command: &str| {
            !scripts_with_own_index(&Vec::from_iter(command.splitn(3, ' ').map(String::from))).is_empty()
        };
        for own in [
            "bash -c echo ${index}",
            r#"python3 -c for index in range(3): print(f"row {index}")"#,
            "python3 -c index = 7; print(rf'''it's {index}''')",
            r#"python3 -c print("{index}".format(index=7))"#,
            r#"sh -c python3 -c "index=7; print(f\"{index}\")""#,
            "perl -e print $row{index}",
            "perl -e print $row->{index}",
            r##"ruby -e index = 7; puts "#{index}""##,
            "node -e const {index} = row; console.log(index)",
        ] {
            assert!(is_own(own), "{own}");
        }
        for placeholder in [
            "sh -c seq {index}00 > out.$${index}; echo $a{index}",
            r#"sh -c index=1; cp index.html "{index}"; cut -f"{index}""#,
            "bash -c echo ${literal:index}",
            r#"python3 -c table.to_csv("part-{index}.csv", index=False); print(f"{table}")"#,
            r#"python3 -c print(f"{name}-{index}")"#,
            r#"python3 -c index = {index}; print(f"{index}")"#,
            "perl -e print {index} + index($a, $b)",
            "node -e console.log(rows[{index}].index)",
            "awk -- {print ${index}}",
        ] {
            assert!(!is_own(placeholder), "{placeholder}");
        }
    }

    #[test]
    fn a_command_of_nothing_but_interpreters_has_each_script_once() {
        let command = Vec::from_iter(["lua", "-e", "S"].repeat(1000).into_iter().map(String::from));
        assert_eq!(script_positions(&command).len(), 1000);
    }

    #[test]
    fn scripts_are_found_wherever_the_interpreter_stands() {
        for (command, expected) in [
            ("sh|-c|S", &[2][..]),
            ("/bin/bash|-euo|pipefail|-c|S|_|{item}", &[4]),
            ("bash|-c|-e|--|S", &[4]),
            ("timeout|5|env|A=1|zsh|-lc|S", &[6]),
            ("python3.11|-u|-c|S|{item}", &[3]),
            ("python|-cprint('{item}')", &[1]),
            ("perl|-ne|S|-e|S|{item}", &[2, 4]),
            ("node|--eval=S", &[1]),
            ("sh|script.sh|-c|{item}", &[]),
            ("wc|-c|{item}", &[]),
            ("sh|-c", &[]),
        ] {
            let arguments: Vec<_> = command.split('|').map(String::from).collect();
            assert_eq!(script_positions(&arguments), expected, "{command}");
        }
    }
}
