//! Removing the processes and pods that no row accounts for.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream};
use slackwater_store::Store;

use crate::{chores::Chore, launchers::Launchers};

const STOPS_AT_ONCE: usize = 16;

pub struct Sweep {
    pub store: Store,
    pub launchers: Launchers,
    pub every: Duration,
}

impl Chore for Sweep {
    const NAME: &str = "sweeping";

    /// This is also what has every replica watch every namespace that is in use.
    async fn step(&mut self) -> anyhow::Result<Duration> {
        let namespaces =
            if self.launchers.allows("kubernetes") { self.store.namespaces().await? } else { Vec::new() };
        self.launchers.cluster.forget_failing_except(&namespaces);
        let places = [None].into_iter().chain(namespaces.into_iter().map(Some));
        let outcomes = join_all(places.map(|namespace| self.sweep(namespace))).await;
        outcomes.into_iter().collect::<anyhow::Result<()>>().map(|()| self.every)
    }
}

impl Sweep {
    async fn sweep(&self, namespace: Option<String>) -> anyhow::Result<()> {
        let launcher = self.launchers.of(namespace.as_deref()).await?;
        // Listed before the rows are read: a row is committed before its launch, so a new one is never missed.
        let mut strays = launcher.list().await?;
        let accounted_for = self.store.executors_not_gone(&strays).await?;
        strays.retain(|executor| !accounted_for.contains(executor));
        let stops: Vec<_> = strays.into_iter().map(|executor| launcher.stop(executor)).collect();
        let outcomes: Vec<_> = stream::iter(stops).buffer_unordered(STOPS_AT_ONCE).collect().await;
        Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
    }
}
