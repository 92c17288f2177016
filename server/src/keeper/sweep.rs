//! Removing the processes, pods and allocations that no row accounts for.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use slackwater_records::Site;
use slackwater_store::Store;

use crate::{chores::Chore, launchers::Launchers};

const STOPS_AT_ONCE: usize = 16;

pub struct Sweep {
    pub store: Store,
    pub launchers: Launchers,
    pub every: Duration,
    pub has_failed_to_stop: AtomicBool,
}

impl Chore for Sweep {
    const NAME: &str = "sweeping";

    /// This is also what has every replica watch every site that is in use.
    async fn step(&mut self) -> anyhow::Result<Duration> {
        // A chore that fails is run again within a second, which is too often to ask Slurm or a cloud.
        if std::mem::take(self.has_failed_to_stop.get_mut()) {
            tokio::time::sleep(self.every).await;
        }
        let (launchers, in_use) = (&self.launchers, self.store.sites_in_use().await?);
        launchers.scripts.keep_only(in_use.iter().filter_map(Site::script));
        launchers.cluster.forget_failing_except(&Vec::from_iter(in_use.iter().filter_map(Site::namespace)));
        let mut sites = vec![Site::Local];
        for site in in_use.into_iter().chain(launchers.slurm.has_jobs().then_some(Site::Slurm)) {
            if launchers.may_look_at(&site) && !sites.contains(&site) {
                sites.push(site);
            }
        }
        let outcomes = join_all(sites.iter().map(|site| self.sweep(site))).await;
        outcomes.into_iter().collect::<anyhow::Result<()>>().map(|()| self.every)
    }
}

impl Sweep {
    async fn sweep(&self, site: &Site) -> anyhow::Result<()> {
        let launcher = self.launchers.at(site).await?;
        // Listed before the rows are read: a row is committed before its launch, so a new one is never missed.
        let mut strays = launcher.list().await?;
        let accounted_for = self.store.executors_not_gone(&strays).await?;
        strays.retain(|executor| !accounted_for.contains(executor));
        let stops: Vec<_> = strays.into_iter().map(|executor| launcher.stop(executor)).collect();
        let outcomes: Vec<_> = stream::iter(stops).buffer_unordered(STOPS_AT_ONCE).collect().await;
        let outcome = outcomes.into_iter().collect::<Result<(), _>>();
        self.has_failed_to_stop.fetch_or(outcome.is_err(), Ordering::Relaxed);
        Ok(outcome?)
    }
}
