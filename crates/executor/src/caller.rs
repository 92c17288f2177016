//! What a command would inherit from the caller of `slackwater run`, beyond the variables that a stage can name.
//!
//! It travels in one variable of the stage, which servers and other executors pass on untouched.

use std::{collections::BTreeMap, io, process::Command};

use nix::{
    sys::stat::{Mode, umask},
    unistd::geteuid,
};
use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setpriority_process, setrlimit};
use serde::{Deserialize, Serialize};

const LIMITS: [(&str, Resource); 9] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("memlock", Resource::Memlock),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("stack", Resource::Stack),
];

#[derive(Default, Deserialize, Serialize)]
pub struct Caller {
    umask: Option<u16>,
    machine: Option<Machine>,
}

/// What means nothing on another machine.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Machine {
    niceness: i32,
    /// Soft and hard; null is unlimited.
    limits: BTreeMap<String, [Option<u64>; 2]>,
    user: u32,
    account: BTreeMap<String, String>,
}

impl Caller {
    pub const VARIABLE: &str = "SLACKWATER_CALLER";
    /// These hold only for an executor that runs as the same user.
    pub const ACCOUNT_VARIABLES: [&str; 5] = ["HOME", "LOGNAME", "SHELL", "TMPDIR", "USER"];

    /// Whether a variable decides how text and times are read and written, which it also does by being unset.
    pub fn is_locale(name: &str) -> bool {
        matches!(name, "LANG" | "LANGUAGE" | "TZ") || name.starts_with("LC_")
    }

    /// This process, as the value of [`Self::VARIABLE`].
    pub fn describe(is_same_machine: bool) -> io::Result<String> {
        // Only setting it tells what it was.
        let mask = umask(Mode::S_IRWXG | Mode::S_IRWXO);
        umask(mask);
        let limit = |(name, resource): (&str, _)| {
            let Rlimit { current, maximum } = getrlimit(resource);
            (name.to_owned(), [current, maximum])
        };
        let variable = |name: &&str| Some(((*name).to_owned(), std::env::var(name).ok()?));
        let machine = Machine {
            niceness: getpriority_process(None)?,
            limits: LIMITS.map(limit).into(),
            user: geteuid().as_raw(),
            account: Self::ACCOUNT_VARIABLES.iter().filter_map(variable).collect(),
        };
        let caller = Self { umask: Some(mask.bits() as _), machine: is_same_machine.then_some(machine) };
        Ok(serde_json::to_string(&caller)?)
    }

    pub(crate) fn read(description: Option<&str>) -> Result<Self, String> {
        let caller = description.map_or(Ok(Self::default()), serde_json::from_str);
        caller
            .map_err(|error| format!("its {} is not as `slackwater run` writes it: {error}", Self::VARIABLE))
    }

    /// Keeps the executor's own variables from standing in for the caller's. The stage has the caller's locale.
    pub(crate) fn set_variables(&self, command: &mut Command) {
        let Some(machine) = &self.machine else { return };
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(Self::is_locale)) {
            command.env_remove(name);
        }
        if machine.user == geteuid().as_raw() {
            command.envs(&machine.account);
        }
    }

    /// Makes this process like the caller for good, but never more favoured than it was.
    pub(crate) fn imitate(&self) -> io::Result<()> {
        if let Some(mask) = self.umask {
            umask(Mode::from_bits_truncate(mask as _));
        }
        let Some(machine) = &self.machine else { return Ok(()) };
        if machine.niceness > getpriority_process(None)? {
            setpriority_process(None, machine.niceness)?;
        }
        for (name, resource) in LIMITS {
            let Some(wanted) = machine.limits.get(name) else { continue };
            let ceiling = getrlimit(resource).maximum;
            let [current, maximum] = wanted.map(|limit| limit.into_iter().chain(ceiling).min());
            setrlimit(resource, Rlimit { current, maximum })?;
        }
        Ok(())
    }
}
