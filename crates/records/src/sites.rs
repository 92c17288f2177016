//! Where executors are, as far as it takes to list and stop them.

use slackwater_model::LauncherSpec;

use crate::LauncherKind;

#[derive(Clone, Debug, PartialEq)]
pub enum Site {
    Local,
    /// The empty name is the server's own.
    Namespace(String),
    Slurm,
    Script(Box<LauncherSpec>),
}

impl Site {
    pub fn of(spec: &LauncherSpec) -> Self {
        match spec {
            LauncherSpec::Slurm { .. } => Self::Slurm,
            LauncherSpec::Script { .. } => Self::Script(Box::new(spec.clone())),
            _ => spec.namespace().map_or(Self::Local, Self::Namespace),
        }
    }

    /// From its row, since its group's launcher may have changed.
    pub fn of_executor(
        launcher: LauncherKind,
        namespace: Option<String>,
        script: Option<Box<LauncherSpec>>,
    ) -> Self {
        match (namespace, script) {
            (Some(namespace), _) => Self::Namespace(namespace),
            (_, Some(script)) => Self::Script(script),
            _ if launcher == LauncherKind::Slurm => Self::Slurm,
            _ => Self::Local,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Namespace(_) => "kubernetes",
            Self::Slurm => "slurm",
            Self::Script(_) => "script",
        }
    }

    pub fn namespace(&self) -> Option<&str> {
        if let Self::Namespace(name) = self { Some(name) } else { None }
    }

    pub fn script(&self) -> Option<&LauncherSpec> {
        if let Self::Script(spec) = self { Some(spec) } else { None }
    }
}
