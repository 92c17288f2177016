//! The arguments and the script that `sbatch` is given. Neither has the token.

use std::{ffi::OsString, path::Path};

use slackwater_model::{Duration, LauncherSpec, Resources};

use crate::Launch;

/// Slurm's clock starts a moment before the script.
const HEAD_START_SECONDS: u64 = 5;
/// By default Slurm kills a cancelled job 30 seconds after its SIGTERM.
const LEAVE_WITHIN: Duration = Duration::from_secs(25);

pub(super) fn arguments(launch: &Launch, name: &str, output: &Path) -> Vec<String> {
    let LauncherSpec::Slurm { partition, account, options, .. } = &launch.spec else { return Vec::new() };
    let mut options = options.clone().unwrap_or_default();
    let (memory, mut gpus) = (launch.resources.memory(), launch.resources.get(Resources::GPU));
    // Sites differ in how a kind of GPU is asked for.
    if options.iter().any(|it| it.starts_with("--gpus") || (it.starts_with("--gres=") && it.contains("gpu")))
    {
        gpus = 0;
    }
    // Only the last of these counts.
    if let Some(others) = options.iter_mut().rfind(|it| gpus > 0 && it.starts_with("--gres=")) {
        *others += &format!(",gpu:{}", std::mem::take(&mut gpus));
    }
    let has_memory = options.iter().any(|option| option.starts_with("--mem-per-"));
    let defaults = [
        Some(format!("--cpus-per-task={}", launch.slots)),
        (memory > 0 && !has_memory).then(|| format!("--mem={}M", memory.div_ceil(1 << 20))),
        (gpus > 0).then(|| format!("--gres=gpu:{gpus}")),
        partition.as_ref().map(|partition| format!("--partition={partition}")),
        account.as_ref().map(|account| format!("--account={account}")),
    ];
    // Of two alike, the later counts. An option that lacks its value takes the first of these, and not the name.
    let fixed = [
        "--nodes=1".to_owned(),
        "--ntasks=1".to_owned(),
        format!("--time={}", seconds(&launch.spec) / 60),
        format!("--job-name={name}"),
        format!("--output={}", output.to_string_lossy().replace('%', "%%")),
        "--export=ALL".to_owned(),
        "--no-requeue".to_owned(),
        "--parsable".to_owned(),
    ];
    defaults.into_iter().flatten().chain(options.iter().cloned()).chain(fixed).collect()
}

fn seconds(spec: &LauncherSpec) -> u64 {
    spec.time_limit().map_or(0, |time| time.as_millis() / 1000)
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub(super) fn script(spec: &LauncherSpec, bundled_command: &[OsString]) -> String {
    let LauncherSpec::Slurm { setup, command, .. } = spec else { return String::new() };
    let bundled = || bundled_command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let command =
        Vec::from_iter(command.clone().unwrap_or_else(bundled).iter().map(|word| quoted(word))).join(" ");
    // `sbatch` refuses a script with the line ends of Windows.
    let setup =
        quoted(&setup.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').replace("\r\n", "\n"));
    let seconds = seconds(spec);
    // The token is put aside, so that a `setup` which prints its environment does not show it.
    format!(
        r#"#!/bin/bash
set -e
slackwater_end=${{SLURM_JOB_END_TIME:-$(($(date +%s) + {seconds}))}}
slackwater_memory=${{SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * SLURM_CPUS_ON_NODE))}}
[ "$slackwater_memory" = 0 ] || export SLACKWATER_MEMORY=${{SLACKWATER_MEMORY:-${{slackwater_memory}}MiB}}
export -n SLACKWATER_TOKEN
export SLACKWATER_LEAVE_WITHIN={LEAVE_WITHIN}
trap 'echo "the setup of the launcher failed at: $BASH_COMMAND" >&2' ERR
eval {setup}
export SLACKWATER_TOKEN SLACKWATER_TIME_LIMIT=$((slackwater_end - $(date +%s) - {HEAD_START_SECONDS}))s
exec {command}
"#
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_pool_says_what_to_ask_for_unless_an_option_does() {
        let asked = |options| {
            let launch = Launch {
                executor: "019b5673-2f40-7000-8000-000000000001".parse().unwrap(),
                spec: serde_json::from_value(json!({ "kind": "slurm", "time": "61s", "options": options }))
                    .unwrap(),
                url: String::new(),
                token: String::new(),
                group: "g".to_owned(),
                slots: 4,
                resources: Resources::new().with("memory", 1_500_000_000).with("gpu", 2).with("licence", 1),
                most_executors: 1,
                drain_timeout: Duration::ZERO,
            };
            arguments(&launch, "n", Path::new("/100%/out")).join(" ")
        };
        let rest = "--nodes=1 --ntasks=1 --time=2 --job-name=n --output=/100%%/out --export=ALL --no-requeue --parsable";
        assert_eq!(asked(json!([])), format!("--cpus-per-task=4 --mem=1431M --gres=gpu:2 {rest}"));
        assert_eq!(
            asked(json!(["--gres=tmp:10G"])),
            format!("--cpus-per-task=4 --mem=1431M --gres=tmp:10G,gpu:2 {rest}")
        );
        assert_eq!(
            asked(json!(["--gpus-per-node=a100:2", "--mem-per-cpu=1G"])),
            format!("--cpus-per-task=4 --gpus-per-node=a100:2 --mem-per-cpu=1G {rest}")
        );
    }
}
