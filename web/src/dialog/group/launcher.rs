//! The launcher's part of a group's form.

use crate::form::{
    Control::{self, Checkbox, Command, Json, Lines, Number, Radios, Script, Text, Variables},
    Field,
};

fn only_for(kinds: &'static str, name: &str, label: &'static str, control: Control, help: &str) -> Field {
    Field { launcher: Some(kinds), ..Field::new(format!("launcher.{name}"), label, control, help) }
}

pub(super) fn fields() -> Vec<Field> {
    let kinds = vec![
        ("local", "Processes on the server's machine, run as the server's user."),
        ("kubernetes", "One pod for each executor."),
        ("slurm", "One allocation for each executor, asked for as the server's user."),
        ("script", "Programs of your own start, stop and list the executors."),
        ("external", "You start the executors yourself. Such a group cannot scale."),
    ];
    let variables = "One NAME=value on each line. Changing the launcher replaces executors a few at a time, by draining them.";
    let template = "JSON with the metadata and spec to merge into each pod. The container without a name is the executor's.";
    let time = "Such as 4h. Give the group a store under Data, so that results outlive their allocation.";
    vec![
        Field::new("launcher.kind", "Launcher", Radios(kinds), ""),
        only_for("slurm", "time", "Time of an allocation", Text, time),
        only_for("slurm", "partition", "Partition", Text, "Default: the cluster's."),
        only_for("slurm", "account", "Account", Text, "Default: the user's."),
        only_for(
            "slurm",
            "options",
            "Options for sbatch",
            Lines,
            "One on each line, such as --constraint=avx512.",
        ),
        only_for(
            "slurm",
            "setup",
            "Setup",
            Script,
            "Bash that runs before the executor, such as module load.",
        ),
        only_for(
            "slurm",
            "max_pending",
            "Most in the queue",
            Number,
            "How many allocations may wait at a time. Default: 16.",
        ),
        only_for(
            "local slurm",
            "command",
            "Executor command",
            Command,
            "Leave it empty for the bundled executor.",
        ),
        only_for(
            "script",
            "start",
            "Start command",
            Command,
            "It starts an executor, unless that was started before.",
        ),
        only_for(
            "script",
            "stop",
            "Stop command",
            Command,
            "It ends an executor, and removes what that has left.",
        ),
        only_for(
            "script",
            "list",
            "List command",
            Command,
            "It prints every executor of which something is left.",
        ),
        only_for(
            "script",
            "timeout",
            "Command timeout",
            Text,
            "How long each of the three may run. Default: 2min.",
        ),
        only_for("local script", "env", "Environment", Variables, variables),
        only_for(
            "kubernetes",
            "image",
            "Image",
            Text,
            "Changing it replaces executors a few at a time, by draining them.",
        ),
        only_for("kubernetes", "namespace", "Namespace", Text, "Default: the server's own."),
        only_for("kubernetes", "pod_template", "Pod template", Json, template),
        Field::new("paused", "Paused", Checkbox, "A paused group assigns nothing and launches nothing."),
    ]
}
