//! The kinds of launcher.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::Duration;

/// What starts and stops a group's executors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(remote = "Self", tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum LauncherSpec {
    /// Processes on the server's machine, run as the server's user.
    #[schema(title = "LocalLauncher")]
    #[cfg_attr(may_grow, non_exhaustive)]
    Local {
        /// Starts an executor of your own in place of the bundled one.
        #[serde(skip_serializing_if = "Option::is_none")]
        command: Option<Vec<String>>,
        /// Added to the executor's environment, and so to its tasks'.
        #[serde(skip_serializing_if = "Option::is_none")]
        env: Option<BTreeMap<String, String>>,
    },
    /// One pod for each executor.
    #[schema(title = "KubernetesLauncher")]
    #[cfg_attr(may_grow, non_exhaustive)]
    Kubernetes {
        /// The server's own if left out.
        #[serde(skip_serializing_if = "Option::is_none")]
        namespace: Option<String>,
        /// It must have `slackwater` on its path, unless the template gives a `command` or `args`.
        image: String,
        /// `metadata` and `spec` to merge into each pod. The container named `executor`, or without a name, is the executor's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pod_template: Option<BTreeMap<String, Value>>,
    },
    /// Nothing: someone else starts the executors.
    #[schema(title = "ExternalLauncher")]
    External {},
    /// One allocation for each executor, asked for with `sbatch` as the server's user.
    #[schema(title = "SlurmLauncher")]
    #[cfg_attr(may_grow, non_exhaustive)]
    Slurm {
        /// How long each allocation lasts, rounded up to minutes.
        time: Duration,
        #[serde(skip_serializing_if = "Option::is_none")]
        partition: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        account: Option<String>,
        /// More options for `sbatch`, each like `--constraint=avx512`.
        #[serde(skip_serializing_if = "Option::is_none")]
        options: Option<Vec<String>>,
        /// Bash that runs before the executor. What it exports reaches the tasks.
        #[serde(skip_serializing_if = "Option::is_none")]
        setup: Option<String>,
        /// Starts the executor, in place of the server's own program.
        #[serde(skip_serializing_if = "Option::is_none")]
        command: Option<Vec<String>>,
        /// How many of its allocations may wait in the queue at a time. 16 if left out.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schema(minimum = 1, maximum = 1000)]
        max_pending: Option<u32>,
    },
    /// Programs of your own, run on the server's machine as the server's user. Each gets JSON on standard input.
    #[schema(title = "ScriptLauncher")]
    #[cfg_attr(may_grow, non_exhaustive)]
    Script {
        /// Starts an executor, unless it was started before.
        start: Vec<String>,
        /// Ends an executor, and removes what it left.
        stop: Vec<String>,
        /// Prints every executor of which something is left.
        list: Vec<String>,
        /// Added to the environment of those three.
        #[serde(skip_serializing_if = "Option::is_none")]
        env: Option<BTreeMap<String, String>>,
        /// How long each may run. 2min if left out.
        #[serde(skip_serializing_if = "Option::is_none")]
        timeout: Option<Duration>,
    },
    /// A kind that a newer Slackwater has, with all of its fields.
    #[cfg(feature = "latest")]
    #[serde(skip)]
    #[non_exhaustive]
    Unknown { kind: crate::UnknownWord, fields: Map<String, Value> },
}

impl LauncherSpec {
    pub const KINDS: &[&str] = &["local", "kubernetes", "external", "slurm", "script"];
    /// Enough to grow quickly, and far below what sites allow one user.
    const MAX_PENDING: u32 = 16;
    /// Time for a cloud to start a machine.
    #[doc(hidden)]
    pub const SCRIPT_TIMEOUT: Duration = Duration::from_mins(2);

    /// With every field left out. They are set by matching on it.
    pub fn local() -> Self {
        Self::Local { command: None, env: None }
    }

    /// With every other field left out.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::Kubernetes { namespace: None, image: image.into(), pod_template: None }
    }

    /// With every other field left out.
    pub fn slurm(time: Duration) -> Self {
        Self::Slurm {
            time,
            partition: None,
            account: None,
            options: None,
            setup: None,
            command: None,
            max_pending: None,
        }
    }

    /// With every other field left out.
    pub fn script(start: Vec<String>, stop: Vec<String>, list: Vec<String>) -> Self {
        Self::Script { start, stop, list, env: None, timeout: None }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local { .. } => "local",
            Self::Kubernetes { .. } => "kubernetes",
            Self::External {} => "external",
            Self::Slurm { .. } => "slurm",
            Self::Script { .. } => "script",
            #[cfg(feature = "latest")]
            Self::Unknown { kind, .. } => kind.as_str(),
        }
    }

    /// That of its pods, if it has any. The empty name is the server's own.
    #[doc(hidden)]
    pub fn namespace(&self) -> Option<String> {
        if let Self::Kubernetes { namespace, .. } = self {
            Some(namespace.clone().unwrap_or_default())
        } else {
            None
        }
    }

    /// How long each of its executors lasts, if that is limited.
    #[doc(hidden)]
    pub fn time_limit(&self) -> Option<Duration> {
        let Self::Slurm { time, .. } = self else { return None };
        Some(Duration::from_mins(time.as_millis().div_ceil(60_000)))
    }

    /// How many of its executors may be booting at a time, if that is limited.
    #[doc(hidden)]
    pub fn max_pending(&self) -> Option<u32> {
        let Self::Slurm { max_pending, .. } = self else { return None };
        Some(max_pending.unwrap_or(Self::MAX_PENDING))
    }

    /// Without the fields that may hold credentials.
    #[cfg(feature = "internal")]
    pub fn hide_secrets(&mut self) {
        match self {
            Self::Local { command, env } => (*command, *env) = (None, None),
            Self::Kubernetes { pod_template, .. } => *pod_template = None,
            Self::Slurm { options, setup, command, .. } => (*options, *setup, *command) = (None, None, None),
            Self::Script { .. } => *self = Self::script(Vec::new(), Vec::new(), Vec::new()),
            Self::External {} | Self::Unknown { .. } => {}
        }
    }

    pub(super) fn effective(&self) -> Self {
        let mut effective = self.clone();
        match &mut effective {
            Self::Local { env, .. } => _ = env.get_or_insert_default(),
            Self::Slurm { max_pending, .. } => *max_pending = self.max_pending(),
            Self::Script { timeout, .. } => _ = timeout.get_or_insert(Self::SCRIPT_TIMEOUT),
            _ => {}
        }
        effective
    }

    pub fn can_launch(&self) -> bool {
        !matches!(self, Self::External {})
    }
}

impl Serialize for LauncherSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            #[cfg(feature = "latest")]
            Self::Unknown { fields, .. } => fields.serialize(serializer),
            known => Self::serialize(known, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for LauncherSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let fields = Map::deserialize(deserializer)?;
        match fields.get("kind").and_then(Value::as_str) {
            #[cfg(feature = "latest")]
            Some(kind) if !Self::KINDS.contains(&kind) => {
                Ok(Self::Unknown { kind: crate::UnknownWord::keep(kind), fields })
            }
            _ => Self::deserialize(Value::Object(fields)).map_err(D::Error::custom),
        }
    }
}
