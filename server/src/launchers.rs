//! The launchers that this server has, and which of them an executor belongs to.

use std::{path::Path, sync::Arc};

use slackwater_launcher::{Cluster, Error, Launch, Launcher, LocalLauncher};
use slackwater_model::{ExecutorId, LauncherSpec};

use crate::secrets::Signer;

/// The means of starting executors that can reach this server.
#[derive(Clone)]
pub struct Launchers {
    pub local: Arc<LocalLauncher>,
    pub cluster: Arc<Cluster>,
    /// The kinds of launcher that this server may use.
    pub allowed: Vec<String>,
    pub url: String,
    pub signer: Signer,
}

impl Launchers {
    /// The one for the pods of a namespace, or without one for processes on this machine.
    pub async fn of(&self, namespace: Option<&str>) -> Result<Arc<dyn Launcher>, Error> {
        Ok(match namespace {
            Some(namespace) => self.cluster.namespace(namespace).await?,
            None => self.local.clone(),
        })
    }

    pub fn allows(&self, kind: &str) -> bool {
        self.allowed.iter().any(|allowed| allowed == kind)
    }

    pub async fn launch(&self, namespace: Option<&str>, launch: Launch) -> Result<(), Error> {
        self.require(&launch.spec)?;
        self.of(namespace).await?.launch(launch).await
    }

    /// As much as can be known without a launch.
    pub async fn check(&self, spec: &LauncherSpec, namespace: Option<&str>) -> Result<(), Error> {
        self.require(spec)?;
        if let LauncherSpec::Local { command: Some(command), .. } = spec
            && let Some(program) = command.first().filter(|it| it.contains('/') && !Path::new(it).is_file())
        {
            return Err(Error(format!("there is no program {program}")));
        }
        self.of(namespace).await?.list().await.map(drop)
    }

    fn require(&self, spec: &LauncherSpec) -> Result<(), Error> {
        match self.allows(spec.kind()) {
            true => Ok(()),
            false => Err(Error(format!("the server's --launchers does not include {}", spec.kind()))),
        }
    }

    pub async fn stop(&self, namespace: Option<&str>, executor: ExecutorId) -> Result<(), Error> {
        match self.of(namespace).await {
            Ok(launcher) => launcher.stop(executor).await,
            // This server has never had access to a cluster. If another has, its sweep removes the pod.
            Err(_) => Ok(()),
        }
    }
}
