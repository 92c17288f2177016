//! The releases, as scripts/build-releases leaves them.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::harness::*;

#[derive(Clone, Copy)]
pub struct Release(&'static str);

impl Release {
    pub fn all() -> Vec<Self> {
        include_str!("releases.txt").split_whitespace().map(Self).collect()
    }

    pub fn file(self, name: &str) -> PathBuf {
        built(&format!("{self}/{name}"))
    }

    pub fn binary(self) -> PathBuf {
        self.file("slackwater")
    }

    pub fn document(self) -> Value {
        serde_json::from_slice(&fs::read(self.file("source/openapi/openapi.json")).unwrap()).unwrap()
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.0)
    }
}

pub fn built(name: &str) -> PathBuf {
    let path = repository().join("target/releases").join(name);
    assert!(path.exists(), "{} is missing; run scripts/build-releases", path.display());
    path
}

pub fn todays_binary() -> &'static Path {
    Path::new(BINARY)
}

/// As [`slackwater`], for any program.
pub fn command(program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    for (name, value) in slackwater(&[]).get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.args(arguments).stdin(Stdio::null());
    command
}

/// What a program prints. It must end with `code`.
pub async fn output_of(command: &mut Command, code: i32) -> String {
    let mut process = Process::spawn(command);
    assert_eq!(process.exit().await.code(), Some(code), "{command:?}: {}", process.stderr());
    process.stdout().trim_end().to_owned()
}
