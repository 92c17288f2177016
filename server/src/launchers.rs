//! The launchers that this server has, and which of them an executor belongs to.

use std::{path::Path, sync::Arc};

use slackwater_launcher::{Cluster, Error, Launch, Launcher, LocalLauncher, Scripts, SlurmLauncher};
use slackwater_model::{ExecutorId, LauncherSpec};
use slackwater_records::{ExecutorRecord, Site};

use crate::{cluster_port::ClusterPort, secrets::Signer};

/// The means of starting executors that can reach this server.
#[derive(Clone)]
pub struct Launchers {
    pub local: Arc<LocalLauncher>,
    pub cluster: Arc<Cluster>,
    pub slurm: Arc<SlurmLauncher>,
    pub scripts: Arc<Scripts>,
    /// The kinds of launcher that this server may use.
    pub allowed: Vec<String>,
    pub url: String,
    pub cluster_port: Arc<ClusterPort>,
    pub signer: Signer,
}

impl Launchers {
    /// `current` is the launcher of its pool today. A `stop` script that has been corrected is used at once.
    pub fn site_of(&self, executor: &ExecutorRecord, current: &LauncherSpec) -> Site {
        match Site::of_executor(executor.launcher, executor.namespace.clone(), executor.script.clone()) {
            Site::Script(own) if self.scripts.are_same_site(&own, current) => Site::of(current),
            own => own,
        }
    }

    pub async fn at(&self, site: &Site) -> Result<Arc<dyn Launcher>, Error> {
        Ok(match site {
            Site::Local => self.local.clone(),
            Site::Namespace(namespace) => self.cluster.namespace(namespace).await?,
            Site::Slurm => {
                // Also for the executors of an earlier server, which are looking for this one.
                self.cluster_port.urls().await?;
                self.slurm.clone()
            }
            Site::Script(spec) => {
                Arc::new(self.scripts.launcher(spec).ok_or(Error("it has no scripts".to_owned()))?)
            }
        })
    }

    pub fn allows(&self, kind: &str) -> bool {
        self.allowed.iter().any(|allowed| allowed == kind)
    }

    /// What has been left on this machine is cleared away in any case, since that runs nobody's command.
    pub fn may_look_at(&self, site: &Site) -> bool {
        *site == Site::Local || self.allows(site.kind())
    }

    pub async fn launch(&self, site: &Site, mut launch: Launch) -> Result<(), Error> {
        self.require(&launch.spec)?;
        if *site == Site::Slurm {
            launch.url = self.cluster_port.urls().await?;
        }
        self.at(site).await?.launch(launch).await
    }

    /// As much as can be known without a launch.
    pub async fn check(&self, spec: &LauncherSpec) -> Result<(), Error> {
        self.require(spec)?;
        let commands = match spec {
            LauncherSpec::Local { command: Some(command), .. } => vec![command],
            LauncherSpec::Script { start, stop, .. } => vec![start, stop],
            _ => Vec::new(),
        };
        let mut programs = commands.into_iter().filter_map(|command| command.first());
        if let Some(program) = programs.find(|it| it.contains('/') && !Path::new(it).is_file()) {
            return Err(Error(format!("there is no program {program}")));
        }
        self.at(&Site::of(spec)).await?.list().await.map(drop)
    }

    fn require(&self, spec: &LauncherSpec) -> Result<(), Error> {
        match self.allows(spec.kind()) {
            true => Ok(()),
            false => Err(Error(format!("the server's --launchers does not include {}", spec.kind()))),
        }
    }

    pub async fn stop(&self, site: &Site, executor: ExecutorId) -> Result<(), Error> {
        if matches!(site, Site::Slurm | Site::Script(_)) && !self.may_look_at(site) {
            return Ok(());
        }
        match self.at(site).await {
            Ok(launcher) => launcher.stop(executor).await,
            // This server has never had access to a cluster. If another has, its sweep removes the pod.
            Err(_) if matches!(site, Site::Namespace(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
