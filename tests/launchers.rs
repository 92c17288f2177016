//! What every launcher must do, and what is particular to Slurm, to scripts and to the executors that those start.
//!
//! They look at processes through /proc.

#![cfg(target_os = "linux")]

pub mod contract;
mod script;
mod slurm;
mod ssh;
mod time_limits;
mod unreachable;

use std::{os::unix::fs::PermissionsExt, path::Path};

pub use script::of_processes;

use crate::harness::*;

/// A group that scales quickly.
fn group_of(launcher: Value, allocation: Value) -> Value {
    let mut spec = local_group(allocation);
    spec["launcher"] = launcher;
    spec
}

async fn says(app: &Api, path: &str, part: &str) -> String {
    let text =
        async || Some(text(&app.read(path).await["explanation"]).to_owned()).filter(|it| it.contains(part));
    eventually(&format!("{path} says {part:?}"), text).await
}

fn write_program(path: &Path, script: &str) {
    // Through a shell, since a file that this process has had open may be inherited for a moment, and then cannot be run.
    let mut write = std::process::Command::new("sh");
    assert!(
        write
            .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0""#])
            .arg(path)
            .arg(script)
            .status()
            .unwrap()
            .success()
    );
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn count_in(folder: &Path) -> usize {
    std::fs::read_dir(folder).into_iter().flatten().count()
}
