//! What a `slurm` launcher must meet. The rest is judged by `sbatch`, at each launch.

use super::LauncherSpec;
use crate::{Duration, Faults, command, limits};

const SHORTEST_TIME: Duration = Duration::from_mins(1);
const ONE_EXECUTOR: &str = "an allocation is one executor on one node";
const WATCHED: &str = "Slackwater finds and follows the allocation by it";
const TIMED: &str = "the launcher's `time` says how long an allocation lasts";

/// The options of `sbatch` that a launcher cannot have, each with why.
const RESERVED: [(&str, &str); 15] = [
    ("time", TIMED),
    ("time-min", TIMED),
    ("array", ONE_EXECUTOR),
    ("nodes", ONE_EXECUTOR),
    ("ntasks", ONE_EXECUTOR),
    ("wrap", ONE_EXECUTOR),
    ("requeue", "an executor is never restarted"),
    ("job-name", WATCHED),
    ("output", WATCHED),
    ("error", WATCHED),
    ("clusters", "only the server's own cluster is watched"),
    ("export", "the executor gets its token that way; export variables in `setup`"),
    ("export-file", "the executor gets its token that way; export variables in `setup`"),
    ("wait", "`sbatch` must submit and return"),
    ("test-only", "`sbatch` must submit and return"),
];

pub(super) fn check(launcher: &LauncherSpec, faults: &mut Faults) {
    let LauncherSpec::Slurm { time, partition, account, options, setup, command, .. } = launcher else {
        return;
    };
    if *time < SHORTEST_TIME {
        faults.add("launcher.time", format!("must be at least {SHORTEST_TIME}"));
    }
    for (field, name) in [("launcher.partition", partition), ("launcher.account", account)] {
        faults.label(field, name.as_deref());
        if name.as_ref().is_some_and(|name| name.is_empty() || name.contains(char::is_whitespace)) {
            faults.add(field, "must be a name, without spaces");
        }
    }
    if options.as_ref().is_some_and(|options| options.len() > limits::SLURM_OPTIONS) {
        faults.add("launcher.options", format!("must list at most {} options", limits::SLURM_OPTIONS));
    }
    for (position, option) in options.iter().flatten().enumerate() {
        faults.check(format!("launcher.options[{position}]"), check_option(option));
    }
    if let Some(setup) = setup {
        if setup.len() > limits::SLURM_SETUP_BYTES {
            faults.add("launcher.setup", format!("must be at most {} bytes", limits::SLURM_SETUP_BYTES));
        }
        if setup.lines().any(|line| line.starts_with("#SBATCH")) {
            faults.add("launcher.setup", "has a #SBATCH line, which would be ignored; move it to `options`");
        }
    }
    command.iter().for_each(|command| command::check_program("launcher.command", command, faults));
}

fn check_option(option: &str) -> Result<(), String> {
    let name = option.split('=').next().and_then(|flag| flag.strip_prefix("--"));
    let is_name =
        |name: &&str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    let name = name
        .filter(|name| is_name(name) && !option.contains(" --"))
        .ok_or("must be one long option with its value, such as --constraint=avx512")?;
    if option.len() > limits::SLURM_OPTION_BYTES {
        return Err(format!("must be at most {} bytes", limits::SLURM_OPTION_BYTES));
    }
    // `sbatch` also takes the start of a name.
    match RESERVED.iter().find(|(reserved, _)| reserved.starts_with(name)) {
        Some((reserved, why)) => Err(format!("cannot be --{reserved}: {why}")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{GroupSpec, document::faults_of};

    fn faults(field: &str, value: Value) -> Vec<String> {
        let mut launcher = json!({ "kind": "slurm", "time": "4h" });
        launcher[field] = value;
        faults_of::<GroupSpec>(json!({ "launcher": launcher }))
    }

    #[test]
    fn what_people_bring_from_a_batch_script_is_refused_with_the_cure() {
        for (field, value, fault) in [
            ("time", json!("04:00:00"), "time: must have units in place of colons"),
            ("time", json!(240), "time: needs a unit"),
            ("time", json!("59s"), "time: must be at least 1min"),
            ("partition", json!("a, b"), "partition: must be a name"),
            ("options", json!(["-C gpu"]), "options[0]: must be one long option"),
            ("options", json!(["--qos long"]), "options[0]: must be one long option"),
            ("options", json!(["--mem=1G --qos=long"]), "options[0]: must be one long option"),
            ("options", json!(["--exclusive", "--time=10"]), "options[1]: cannot be --time:"),
            ("options", json!(["--arr=1-9"]), "options[0]: cannot be --array:"),
            ("options", json!(vec!["--nice"; 101]), "options: must list at most 100"),
            ("setup", json!("#!/bin/bash\r\n#SBATCH -p a\r\n"), "setup: has a #SBATCH line"),
            ("max_pending", json!(0), "max_pending: must be a whole number from 1"),
        ] {
            let faults = faults(field, value);
            assert!(
                matches!(&faults[..], [only] if only.starts_with(&format!("launcher.{fault}"))),
                "{faults:?}"
            );
        }
        let usual =
            json!(["--constraint=a&(b|c)", "--exclusive", "--wait-all-nodes=1", "--comment=it's mine"]);
        assert_eq!(faults("options", usual), [""; 0]);
    }
}
