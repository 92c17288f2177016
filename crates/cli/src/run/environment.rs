//! The variables and the directory that a run's tasks get from their caller.

use std::{collections::BTreeMap, path::Path};

use anyhow::Context;
use slackwater_executor::Caller;

use super::Options;
use crate::failure::{Exit, note};

/// How near to the caller the group's executors are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    ThisMachine,
    ServersMachine,
    Elsewhere,
}

pub(super) fn directory(options: &Options, place: Place) -> anyhow::Result<Option<String>> {
    let is_shared = place != Place::Elsewhere && options.with.is_empty();
    let Some(path) = options.cwd.as_deref().or(is_shared.then_some(Path::new("."))) else {
        return Ok(None);
    };
    let absolute = std::path::absolute(path).context("cannot tell the current directory")?.into_os_string();
    absolute.into_string().map(Some).map_err(|path| {
        Exit::Invalid.with(format!("the directory {} is not named in UTF-8; give --cwd", path.display()))
    })
}

/// A job is stored and shown, so unless asked it gets no more of the caller's variables than decide which program
/// runs and how it reads text, and those only where they mean the same.
pub(super) fn variables(options: &Options, place: Place) -> anyhow::Result<BTreeMap<String, String>> {
    let is_here = place == Place::ThisMachine;
    let own =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let is_passed = |(name, value): &(String, String)| match &**name {
        // The way that the shell came, through any links, if it is still where the tasks run.
        "PWD" => {
            let real = std::fs::canonicalize(value).ok();
            is_here
                && options.cwd.is_none()
                && !options.transfer
                && options.with.is_empty()
                && real.is_some()
                && real == std::env::current_dir().ok()
        }
        _ if options.all_env => !name.starts_with("SLACKWATER_"),
        _ => is_here && (name == "PATH" || Caller::is_locale(name)),
    };
    let (mut variables, mut kept_back): (BTreeMap<_, _>, _) = own.partition(is_passed);
    if place != Place::Elsewhere {
        variables.insert(Caller::VARIABLE.to_owned(), Caller::describe(is_here)?);
    }
    for variable in &options.env {
        let (name, value) = given_variable(variable)?;
        kept_back.remove(&name);
        variables.insert(name, value);
    }

    let has_its_own = |name: &str| {
        matches!(name, "PWD" | "PATH" | "TRACEPARENT" | "_")
            || name.starts_with("SLACKWATER_")
            || Caller::ACCOUNT_VARIABLES.contains(&name)
    };
    for name in kept_back.keys().filter(|name| !has_its_own(name) && reads(&options.command, name)) {
        note(format!("the command does not get your ${name} without --env {name}"));
    }
    Ok(variables)
}

/// The value of `--env`.
pub fn given_variable(text: &str) -> anyhow::Result<(String, String)> {
    if let Some((name, value)) = text.split_once('=') {
        return Ok((name.to_owned(), value.to_owned()));
    }
    let unset = |_| Exit::Invalid.with(format!("{text} is not set; write --env {text}=VALUE"));
    Ok((text.to_owned(), std::env::var(text).map_err(unset)?))
}

fn reads(command: &[String], name: &str) -> bool {
    let afters = command.iter().flat_map(|argument| argument.split('$').skip(1));
    afters
        .filter_map(|after| after.trim_start_matches('{').strip_prefix(name))
        .any(|rest| !rest.starts_with(|next: char| next.is_ascii_alphanumeric() || next == '_'))
}
