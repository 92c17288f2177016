//! Executors that an operator's own programs start, stop and list. docs/launchers.md has their contract.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{self, ErrorKind},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use slackwater_model::{Duration, ExecutorId, LauncherSpec, limits, text};
use tokio::{
    process::Command,
    sync::{Semaphore, mpsc::UnboundedSender},
};

use crate::{
    Error, Launch, Launcher, News, Report, program,
    roster::{Roster, Source},
};

/// Of each site. An sshd turns connections away once ten are logging in.
const CALLS_AT_ONCE: usize = 8;

/// The sites that scripts lead to. Launchers with the same `list`, `env` and `timeout` share one.
pub struct Scripts {
    installation: String,
    every: std::time::Duration,
    reports: UnboundedSender<Report>,
    sites: Mutex<HashMap<Access, Arc<Site>>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Access {
    installation: String,
    list: Vec<String>,
    env: BTreeMap<String, String>,
    timeout: Duration,
}

struct Site {
    access: Arc<Access>,
    roster: Roster,
    calls: Semaphore,
    /// Their launch failed before `start` ran, so they need no `stop`, which may be just as broken.
    never_started: Mutex<HashSet<ExecutorId>>,
}

pub struct ScriptLauncher {
    site: Arc<Site>,
    stop: Vec<String>,
}

impl Scripts {
    pub fn new(installation: String, every: std::time::Duration, reports: UnboundedSender<Report>) -> Self {
        Self { installation, every, reports, sites: Mutex::default() }
    }

    fn sites(&self) -> MutexGuard<'_, HashMap<Access, Arc<Site>>> {
        self.sites.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn access(&self, spec: &LauncherSpec) -> Option<Access> {
        let LauncherSpec::Script { list, env, timeout, .. } = spec.clone() else { return None };
        let (env, timeout) = (env.unwrap_or_default(), timeout.unwrap_or(LauncherSpec::SCRIPT_TIMEOUT));
        Some(Access { installation: self.installation.clone(), list, env, timeout })
    }

    pub fn are_same_site(&self, one: &LauncherSpec, other: &LauncherSpec) -> bool {
        let place = |spec| self.access(spec).map(|access| (access.list, access.env));
        place(one).is_some_and(|one| Some(one) == place(other))
    }

    /// `None` for another kind of launcher.
    pub fn launcher(&self, spec: &LauncherSpec) -> Option<ScriptLauncher> {
        let (LauncherSpec::Script { stop, .. }, access) = (spec, self.access(spec)?) else { return None };
        let open = |access: &Access| {
            let access = Arc::new(access.clone());
            let roster = Roster::new(access.clone(), self.every, self.reports.clone(), Vec::new());
            Arc::new(Site {
                access,
                roster,
                calls: Semaphore::new(CALLS_AT_ONCE),
                never_started: Mutex::default(),
            })
        };
        Some(ScriptLauncher {
            site: self.sites().entry(access).or_insert_with_key(open).clone(),
            stop: stop.clone(),
        })
    }

    /// Lets go of the other sites, unless a call is under way there.
    pub fn keep_only<'s>(&self, in_use: impl Iterator<Item = &'s LauncherSpec>) {
        let in_use = Vec::from_iter(in_use.filter_map(|spec| self.access(spec)));
        self.sites().retain(|access, site| in_use.contains(access) || Arc::strong_count(site) > 1);
    }
}

impl Site {
    fn never_started(&self) -> MutexGuard<'_, HashSet<ExecutorId>> {
        self.never_started.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Access {
    async fn call(&self, words: &[String], mut input: Value) -> Result<String, program::Failure> {
        let mut command = Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).env_clear();
        command.envs(program::inherited(&["TMPDIR", "SSH_AUTH_SOCK"])).envs(&self.env);
        input["installation"] = json!(self.installation);
        // The system also says "no such file" of a script whose interpreter it cannot find.
        let explain = |failure| match (failure, words.first()) {
            (program::Failure::NotRun(error), Some(file)) if error.kind() == ErrorKind::NotFound => {
                let cause =
                    format!("there is no {file}, or its #! line is wrong or ends as lines do on Windows");
                program::Failure::NotRun(io::Error::other(cause))
            }
            (failure, _) => failure,
        };
        program::run(command, format!("{input}\n").as_bytes(), self.timeout).await.map_err(explain)
    }
}

#[derive(Deserialize)]
struct Listed {
    executor: ExecutorId,
    #[serde(default)]
    state: State,
    detail: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Pending,
    #[default]
    Running,
    Unknown,
    Ended,
}

fn read_list(printed: &str) -> Result<HashMap<ExecutorId, News>, Error> {
    let all: Vec<Listed> = serde_json::from_str(printed.trim_start_matches('\u{feff}')).map_err(|error| {
        Error(format!(r#"the script `list` must print JSON such as [] or [{{"executor": "ID"}}]: {error}"#))
    })?;
    let news = |Listed { executor, state, detail }| {
        let detail = detail.as_deref().and_then(program::last_lines).map(|detail| format!(": {detail}"));
        let with_detail = |what: &str| {
            text::clean_head(&format!("{what}{}", detail.unwrap_or_default()), limits::ERROR_BYTES)
        };
        let news = match state {
            State::Pending => News::Pending(with_detail("waits to start")),
            State::Running => News::Running,
            State::Unknown => News::OutOfTouch,
            State::Ended => News::Ended(with_detail("has ended")),
        };
        (executor, news)
    };
    Ok(all.into_iter().map(news).collect())
}

#[async_trait]
impl Source for Access {
    async fn look(&self) -> Result<HashMap<ExecutorId, News>, Error> {
        let printed = self.call(&self.list, json!({})).await;
        read_list(&printed.map_err(|failure| Error(failure.describe("the script `list`", str::to_owned)))?)
    }

    fn ending(&self, _: ExecutorId, was_listed: bool) -> Option<String> {
        Some(
            if was_listed {
                "is no longer listed by the script `list`"
            } else {
                "was started, but the script `list` does not show it"
            }
            .to_owned(),
        )
    }
}

#[async_trait]
impl Launcher for ScriptLauncher {
    async fn launch(&self, launch: Launch) -> Result<(), Error> {
        let LauncherSpec::Script { start, .. } = &launch.spec else {
            return Err(Error(format!("a script cannot start a `{}` executor", launch.spec.kind())));
        };
        // What cannot be listed could be neither watched nor cleared away.
        self.list().await.inspect_err(|_| _ = self.site.never_started().insert(launch.executor))?;
        let input = json!({
            "executor": launch.executor, "group": launch.group, "slots": launch.slots, "resources": launch.resources,
            "env": BTreeMap::from_iter(launch.remote_variables()),
        });
        let _turn = self.site.roster.wait_for_turn(launch.executor, self.site.calls.acquire()).await;
        // An earlier server may have said that it waits.
        self.site.roster.tell(launch.executor, News::Running);
        let started = self.site.access.call(start, input).await;
        started.map_err(|failure| {
            Error(failure.describe("the script `start`", |said| launch.without_token(said)))
        })?;
        self.site.roster.expect(launch.executor, None);
        Ok(())
    }

    async fn stop(&self, executor: ExecutorId) -> Result<(), Error> {
        if self.site.never_started().remove(&executor) {
            return Ok(());
        }
        let _turn = self.site.calls.acquire().await;
        let stopped = self.site.access.call(&self.stop, json!({ "executor": executor })).await;
        stopped.map_err(|failure| Error(failure.describe("the script `stop`", str::to_owned)))?;
        self.site.roster.forget(executor);
        Ok(())
    }

    async fn list(&self) -> Result<Vec<ExecutorId>, Error> {
        self.site.roster.executors().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "019b5673-2f40-7000-8000-000000000001";

    #[test]
    fn a_list_is_read_whole_or_not_at_all() {
        let one = |printed: String| read_list(&printed).unwrap().remove(&ID.parse().unwrap());
        assert_eq!(
            one(format!("\u{feff}[{{\"executor\": \"{ID}\", \"zone\": 1}}]\r\n")),
            Some(News::Running)
        );
        let ended = json!([{ "executor": ID, "state": "ended", "detail": "a\nb\n" }]);
        assert_eq!(one(ended.to_string()), Some(News::Ended("has ended: a / b".to_owned())));
        // Taking any of these for an empty list would end every executor.
        for printed in ["", "null", "{}", ID, r#"[{"executor": "i-0abc"}]"#, "Welcome!\n[]"] {
            assert!(read_list(printed).is_err_and(|error| error.0.contains("must print JSON")), "{printed}");
        }
    }
}
