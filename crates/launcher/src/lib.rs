//! What starts and stops executors.
//!
//! A launcher decides nothing. It is called after the intent is committed, may be called again for
//! the same executor at any time, and must then do no harm. docs/launchers.md says what every one must do.

mod kubernetes;
mod local;
mod program;
mod roster;
mod script;
mod slurm;

use async_trait::async_trait;
pub use kubernetes::{Cluster, PodLauncher};
pub use local::LocalLauncher;
pub use script::{ScriptLauncher, Scripts};
use slackwater_model::{Duration, ExecutorId, LauncherSpec, Resources, limits};
pub use slurm::SlurmLauncher;

#[async_trait]
pub trait Launcher: Send + Sync {
    /// Starts the executor, unless it was started before.
    async fn launch(&self, launch: Launch) -> Result<(), Error>;

    /// Ends the executor and removes what it left. One that is not found counts as stopped.
    async fn stop(&self, executor: ExecutorId) -> Result<(), Error>;

    /// Every executor of which something is left. From then on each one's end is reported.
    async fn list(&self) -> Result<Vec<ExecutorId>, Error>;
}

/// An executor to start, and what it needs to know.
#[derive(Clone)]
pub struct Launch {
    pub executor: ExecutorId,
    pub spec: LauncherSpec,
    pub url: String,
    pub token: String,
    pub group: String,
    pub slots: u32,
    pub resources: Resources,
    /// How many executors its pool may have at a time.
    pub most_executors: u32,
    pub drain_timeout: Duration,
}

impl Launch {
    /// What tells an executor of its `resources`, without the prefix `SLACKWATER_`.
    fn resource_variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let counts = Vec::from_iter(self.resources.counted().map(|(name, count)| format!("{name}={count}")));
        let memory = (self.resources.memory() > 0).then(|| ("MEMORY", self.resources.memory().to_string()));
        memory.into_iter().chain((!counts.is_empty()).then(|| ("RESOURCES", counts.join(" "))))
    }

    /// All that an executor on some other machine must be told.
    fn remote_variables(&self) -> impl Iterator<Item = (String, String)> {
        let fixed = [
            ("URL", self.url.clone()),
            ("TOKEN", self.token.clone()),
            ("GROUP", self.group.clone()),
            ("SLOTS", self.slots.to_string()),
            ("LISTEN", "auto".to_owned()),
            ("GIVE_UP_AFTER", limits::OUTAGE.to_string()),
        ];
        fixed
            .into_iter()
            .chain(self.resource_variables())
            .map(|(name, value)| (format!("SLACKWATER_{name}"), value))
    }

    /// A script that is traced prints it.
    fn without_token(&self, text: &str) -> String {
        text.replace(&self.token, "…")
    }
}

/// Something that a launcher has seen of an executor.
#[derive(Clone, Debug)]
pub struct Report {
    pub executor: ExecutorId,
    pub news: News,
}

/// Each text completes "the executor …".
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    /// It waits in a queue.
    Pending(String),
    /// It has left any queue, and its machine answers.
    Running,
    /// It cannot start as things stand, but may yet.
    Stuck(String),
    /// Its machine has stopped answering, so its end would go unseen.
    OutOfTouch,
    /// It will be killed after this time.
    Leaving(String, Duration),
    Ended(String),
    /// It was killed for its use of memory, and so probably for that of a task.
    OutOfMemory(String),
}

/// Why a launcher could not act, in words for the group's operator.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The line of a log in which a program says why it gave up: the last, unless that is only advice.
fn last_words(log: &str) -> Option<&str> {
    const ADVICE: [&str; 6] = ["for more information", "try '", "usage:", "note:", "tip:", "node.js v"];
    let is_advice = |line: &str| ADVICE.iter().any(|start| line.to_lowercase().starts_with(start));
    let mut lines = log.lines().map(str::trim).filter(|line| !line.is_empty());
    let last = lines.next_back()?;
    if !is_advice(last) {
        return Some(last);
    }
    let error = lines.clone().rfind(|line| line.to_lowercase().starts_with("error"));
    error.or(lines.rfind(|line| !is_advice(line))).or(Some(last))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_last_words_are_the_cause_and_not_the_advice_after_it() {
        for (log, words) in [
            ("starting\nno such file\n\n", "no such file"),
            (
                "error: unexpected argument '-x'\n\n  tip: a\n\nUsage: b\n\nFor more information, try '--help'.\n",
                "error: unexpected argument '-x'",
            ),
            ("sleep: missing operand\nTry 'sleep --help' for more information.\n", "sleep: missing operand"),
            ("thread 'main' panicked:\nout of cheese\nnote: run with `RUST_BACKTRACE=1`\n", "out of cheese"),
            ("Usage: worker URL\n", "Usage: worker URL"),
        ] {
            assert_eq!(super::last_words(log), Some(words));
        }
    }
}
