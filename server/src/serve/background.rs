//! Starting the groups' writers, the launchers and the loops around them.

use std::sync::Arc;

use anyhow::Context;
use slackwater_launcher::{Cluster, LocalLauncher, Scripts, SlurmLauncher};
use slackwater_model::Duration;
use slackwater_planner::Server;
use slackwater_store::Store;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Options, pod_watches::CheckWatches, urls::Urls};
use crate::{
    app::App,
    chores::{Background, Chore},
    cluster_port::ClusterPort,
    data_dir::DataDir,
    dispatch::Dispatch,
    keeper::{MarkPods, RecordReports, Sweep, WatchEngines},
    launchers::Launchers,
    object_stores::{ObjectStores, SweepStores},
    prune::Prune,
    relay::Relay,
    replicas::CheckIn,
    secrets::Signer,
    traces::Traces,
    webhooks::Deliver,
};

const LONGEST_SWEEP_PAUSE: Duration = Duration::from_secs(30);
/// Listing a store costs money, so it is done once for so many other sweeps.
const SWEEPS_PER_STORE_SWEEP: u32 = 20;

pub(super) async fn start(
    options: &Options,
    store: &Store,
    data_dir: &DataDir,
    (urls, cluster_port): (&Urls, ClusterPort),
    signer: &Signer,
    closing: &CancellationToken,
    background: &Background,
) -> anyhow::Result<(Dispatch, Relay)> {
    // The Kubernetes client takes whichever TLS provider has been chosen, as this does.
    drop(slackwater_client::http_builder(false));
    let url = urls.for_executors.clone();
    let program = std::env::current_exe().context("cannot find this program's own path")?;
    let (reporter, reports) = mpsc::unbounded_channel();
    let bundled_command = vec![program.into(), "executor".into(), "start".into()];
    let (installation, list_every) = (signer.installation(), options.list_every.to_std());
    let slurm = SlurmLauncher::new(
        data_dir.slurm_jobs(),
        &installation,
        bundled_command.clone(),
        list_every,
        reporter.clone(),
    );
    let launchers = Launchers {
        slurm: Arc::new(slurm),
        scripts: Arc::new(Scripts::new(installation, list_every, reporter.clone())),
        cluster_port: Arc::new(cluster_port),
        local: Arc::new(LocalLauncher::new(
            data_dir.executors(),
            signer.installation(),
            bundled_command,
            reporter.clone(),
        )),
        cluster: Arc::new(Cluster::new(options.kubeconfig.clone(), signer.installation(), reporter)),
        allowed: options.launchers.clone(),
        url: url.clone(),
        signer: signer.clone(),
    };
    let server = Server { host: data_dir.host, heartbeat_timeout: options.heartbeat_timeout };
    let stores = ObjectStores::open(&options.stores, data_dir, &signer.installation())?;
    let dispatch = Dispatch::start(
        store.clone(),
        server,
        launchers.clone(),
        stores,
        Traces::start(store, background)?,
        closing.clone(),
        background.clone(),
    );

    let relay = Relay::new(server, urls.for_replicas.clone());
    let mut check_in = CheckIn {
        relay: relay.clone(),
        store: store.clone(),
        dispatch: dispatch.clone(),
        launcher: launchers.local.clone(),
        server,
        url,
        announced: Vec::new(),
        superseded: closing.clone(),
    };
    // Before the first request, so that this server already knows whether it is alone.
    check_in.step().await.context("cannot announce this server")?;
    background.repeat(check_in);
    background.repeat(RecordReports {
        store: store.clone(),
        dispatch: dispatch.clone(),
        background: background.clone(),
        reports,
        pending: None,
    });
    background.repeat(MarkPods { store: store.clone(), cluster: launchers.cluster.clone() });
    background.repeat(WatchEngines::new(store.clone(), dispatch.clone()));
    background.repeat(CheckWatches(launchers.cluster.clone()));
    let every = options.heartbeat_timeout.min(LONGEST_SWEEP_PAUSE).to_std().min(list_every);
    background.repeat(Sweep { store: store.clone(), launchers, every, has_failed_to_stop: false.into() });
    background.repeat(Prune {
        store: store.clone(),
        history: options.history,
        usage_history: options.usage_history,
    });
    background.repeat(Deliver::new(store.clone(), signer.clone(), dispatch.clone()));
    Ok((dispatch, relay))
}

/// Only once nothing can fail the start, since a listing that an exit cuts off is reported as the store's fault.
pub(super) fn sweep_stores(options: &Options, app: &App) {
    let every = options.heartbeat_timeout.min(LONGEST_SWEEP_PAUSE).to_std() * SWEEPS_PER_STORE_SWEEP;
    let (database, stores) = (app.store.clone(), app.dispatch.object_stores().clone());
    app.background.repeat(SweepStores { database, stores, every });
}
