//! Why an attempt or a hand-off did not succeed.

use std::io;

use slackwater_model::PartitionCopy;

pub(crate) enum Failure {
    /// The command's own doing, which another executor would see too.
    Command(String),
    /// The cause may lie with this executor.
    Executor(String),
    Interrupted,
    InputLost {
        copy: Option<Box<PartitionCopy>>,
        error: String,
    },
}

impl Failure {
    /// Something that this executor could not do.
    pub fn here(what: &str, error: &io::Error) -> Self {
        Self::Executor(format!("{what}: {error}"))
    }
}
