//! The kinds of launcher.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Map, Value};
use utoipa::ToSchema;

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
    /// A kind that a newer Slackwater has, with all of its fields.
    #[cfg(feature = "latest")]
    #[serde(skip)]
    #[non_exhaustive]
    Unknown { kind: crate::UnknownWord, fields: Map<String, Value> },
}

impl LauncherSpec {
    pub const KINDS: &[&str] = &["local", "kubernetes", "external"];

    /// With every field left out. They are set by matching on it.
    pub fn local() -> Self {
        Self::Local { command: None, env: None }
    }

    /// With every other field left out.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::Kubernetes { namespace: None, image: image.into(), pod_template: None }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local { .. } => "local",
            Self::Kubernetes { .. } => "kubernetes",
            Self::External {} => "external",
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

    pub(super) fn effective(&self) -> Self {
        match self.clone() {
            Self::Local { command, env } => Self::Local { command, env: Some(env.unwrap_or_default()) },
            other => other,
        }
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
