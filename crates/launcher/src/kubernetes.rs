//! Executors as pods.
//!
//! A pod is named by its executor's id and labelled with the installation. So creating it twice is
//! harmless, any replica can act on it, and a pod without the label is never touched.

mod access;
mod manifest;
mod proxy;
mod sighting;
mod watch;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use backon::Retryable;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use slackwater_model::ExecutorId;
use tokio::{
    sync::{OnceCell, Semaphore, mpsc::UnboundedSender},
    time::timeout,
};
use watch::Watch;

use crate::{Error, Launch, Launcher, Report};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Enough to keep an API server busy, and far below what makes it turn clients away.
const CALLS_AT_ONCE: usize = 16;
const CONFLICTS: u32 = 8;
const CONFLICT_PAUSE: Duration = Duration::from_millis(50);
/// By the time it is stopped it has nothing to save, and only needs to end its tasks.
const STOP_GRACE_SECONDS: u32 = 5;
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// The way to Kubernetes. Nothing is read or connected to until a namespace is asked for.
pub struct Cluster {
    kubeconfig: Option<PathBuf>,
    installation: String,
    reports: UnboundedSender<Report>,
    client: OnceCell<Client>,
    namespaces: Mutex<HashMap<String, Arc<PodLauncher>>>,
}

impl Cluster {
    /// Without a `kubeconfig` it looks where `kubectl` does, and then for a pod's service account.
    pub fn new(kubeconfig: Option<PathBuf>, installation: String, reports: UnboundedSender<Report>) -> Self {
        Self { kubeconfig, installation, reports, client: OnceCell::new(), namespaces: Mutex::default() }
    }

    /// The launcher for a namespace, which is watched from now on. The empty name is the server's own.
    pub async fn namespace(&self, name: &str) -> Result<Arc<PodLauncher>, Error> {
        let client = self.client.get_or_try_init(async || access::client(self.kubeconfig.as_deref())).await?;
        let name = if name.is_empty() { client.default_namespace() } else { name };
        let start = || {
            let pods = Api::namespaced(client.clone(), name);
            Arc::new(PodLauncher {
                watch: Watch::start(pods.clone(), name, &self.installation, self.reports.clone()),
                pods,
                client: client.clone(),
                namespace: name.to_owned(),
                installation: self.installation.clone(),
                calls: Semaphore::new(CALLS_AT_ONCE),
            })
        };
        let mut namespaces = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(namespaces.entry(name.to_owned()).or_insert_with(start).clone())
    }

    /// Gives up on the namespaces that cannot be watched, but for these. Otherwise a mistyped one is asked for ever.
    pub fn forget_failing_except(&self, in_use: &[&str]) {
        let Some(client) = self.client.get() else { return };
        let is_in_use = |name: &str| {
            in_use.iter().any(|used| *used == name || (used.is_empty() && name == client.default_namespace()))
        };
        let mut namespaces = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        namespaces.retain(|name, launcher| is_in_use(name) || launcher.watch.check().is_ok());
    }

    pub fn is_in_use(&self) -> bool {
        self.client.initialized()
    }

    /// Why the pods of some namespace are not being watched.
    pub fn check_watches(&self) -> Result<(), Error> {
        let namespaces = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        namespaces.values().try_for_each(|launcher| launcher.watch.check())
    }
}

/// The pods of one namespace.
pub struct PodLauncher {
    client: Client,
    pods: Api<Pod>,
    namespace: String,
    installation: String,
    watch: Watch,
    calls: Semaphore,
}

impl PodLauncher {
    /// Tells the cluster autoscaler whether it may evict this pod, unless it says so already.
    pub async fn mark(&self, executor: ExecutorId, is_safe_to_evict: bool) -> Result<(), Error> {
        if self.watch.is_safe_to_evict(executor).is_none_or(|marked| marked == is_safe_to_evict) {
            return Ok(());
        }
        let annotations = json!({ manifest::SAFE_TO_EVICT: is_safe_to_evict.to_string() });
        let patch = Patch::Merge(json!({ "metadata": { "annotations": annotations } }));
        let (name, params) = (manifest::name(executor), PatchParams::default());
        let _turn = self.calls.acquire().await;
        self.call("mark the pod", "NotFound", || self.pods.patch_metadata(&name, &params, &patch))
            .await
            .map(drop)
    }

    /// `None` if Kubernetes refuses it for the reason `expected`.
    async fn call<T, Answer: Future<Output = kube::Result<T>>>(
        &self,
        action: &str,
        expected: &str,
        call: impl Fn() -> Answer,
    ) -> Result<Option<T>, Error> {
        // Creations under one quota race to update it, even when it has room.
        let is_lost_race = |error: &kube::Error| matches!(error, kube::Error::Api(refusal) if refusal.reason == "Conflict" && expected != "Conflict");
        let pauses = (1..=CONFLICTS).map(|conflicts| CONFLICT_PAUSE * conflicts);
        match timeout(CALL_TIMEOUT, call.retry(pauses).when(is_lost_race)).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(kube::Error::Api(refusal))) if refusal.reason == expected => Ok(None),
            Ok(Err(error)) => Err(Error(sighting::refusal(action, &self.namespace, &error))),
            Err(_) => {
                Err(Error(format!("cannot {action}: Kubernetes did not answer within {CALL_TIMEOUT:?}")))
            }
        }
    }

    /// As JSON and strictly, so that a misspelt field of a template is refused and a new one is kept.
    async fn create(&self, pod: &Value, is_dry_run: bool) -> kube::Result<Pod> {
        let request = kube::core::Request::new(self.pods.resource_url());
        let mut request = request
            .create(&PostParams::default(), pod.to_string().into())
            .map_err(kube::Error::BuildRequest)?;
        let dry_run = if is_dry_run { "&dryRun=All" } else { "" };
        let strict = format!("{}?fieldValidation=Strict{dry_run}", request.uri().path()).parse();
        *request.uri_mut() = strict.unwrap_or(request.uri().clone());
        self.client.request(request).await
    }

    async fn own_pod(&self, executor: ExecutorId) -> Result<Option<Pod>, Error> {
        let name = manifest::name(executor);
        let pod = self.call("read the pod", "NotFound", || self.pods.get(&name)).await?;
        Ok(pod.filter(|pod| pod.labels().get(manifest::INSTALLATION) == Some(&self.installation)))
    }
}

#[async_trait]
impl Launcher for PodLauncher {
    async fn launch(&self, launch: Launch) -> Result<(), Error> {
        let pod = manifest::pod(&launch, &self.installation)?;
        let watch = self.watch.until_tried().await;
        // One turn for the pod and its Secret, so that in a burst no pod waits for all the others.
        let _turn = self.calls.acquire().await;
        // The end of a pod that is not watched would go unseen. If it would be refused anyway, that says more.
        if let Err(unwatched) = watch {
            self.call("create the pod", "AlreadyExists", || self.create(&pod, true)).await?;
            return Err(unwatched);
        }
        // Looked for first if the watch knows it, since a full quota refuses even a pod that exists.
        let created = match self.watch.is_safe_to_evict(launch.executor) {
            Some(_) => Ok(None),
            None => self.call("create the pod", "AlreadyExists", || self.create(&pod, false)).await,
        };
        let pod = match created {
            Ok(Some(pod)) => pod,
            refused => match self.own_pod(launch.executor).await {
                Ok(Some(pod)) => pod,
                missing => {
                    return refused
                        .and(missing)
                        .and(Err(Error("its pod is gone, or another has its name".to_owned())));
                }
            },
        };
        // After the pod, which owns it: so Kubernetes removes it with the pod, whatever becomes of this server.
        let (secrets, params) =
            (Api::<Secret>::namespaced(self.client.clone(), &self.namespace), PostParams::default());
        let secret = manifest::secret(&launch, &pod);
        self.call("create the pod's Secret", "AlreadyExists", || secrets.create(&params, &secret))
            .await
            .map(drop)
    }

    async fn stop(&self, executor: ExecutorId) -> Result<(), Error> {
        let turn = self.calls.acquire().await;
        let Some(pod) = self.own_pod(executor).await? else { return Ok(()) };
        let params = DeleteParams {
            grace_period_seconds: Some(STOP_GRACE_SECONDS),
            preconditions: Some(Preconditions { uid: pod.uid(), resource_version: None }),
            ..DeleteParams::default()
        };
        let name = pod.name_any();
        self.call("delete the pod", "NotFound", || self.pods.delete(&name, &params)).await?;
        drop(turn);
        // The watch only says when to look; it may be behind.
        let _ = timeout(STOP_TIMEOUT, self.watch.until_gone(executor)).await;
        let _turn = self.calls.acquire().await;
        match self.own_pod(executor).await? {
            Some(pod) => {
                Err(Error(format!("pod {} is still terminating; its node may be down", pod.name_any())))
            }
            None => Ok(()),
        }
    }

    async fn list(&self) -> Result<Vec<ExecutorId>, Error> {
        self.watch.executors().await
    }
}
