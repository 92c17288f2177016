//! Learning from the launcher what has ended, and removing what no row accounts for.

use std::{sync::Arc, time::Duration};

use slackwater_launcher::{Exit, Launcher};
use slackwater_store::Store;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{
    chores::{Background, Chore},
    dispatch::Dispatch,
};

pub struct RecordExits {
    pub store: Store,
    pub dispatch: Dispatch,
    pub background: Background,
    pub exits: UnboundedReceiver<Exit>,
    /// One whose executor could not be looked up yet.
    pub pending: Option<Exit>,
}

impl Chore for RecordExits {
    const NAME: &str = "recording exits";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        if self.pending.is_none() {
            self.pending = self.exits.recv().await;
        }
        let Some(Exit { executor, how }) = self.pending.clone() else {
            anyhow::bail!("the launcher is gone")
        };
        // One that is stopping was expected to exit.
        if let Some(found) =
            self.store.executor(executor).await?.filter(|found| found.item.gone_reason.is_none())
        {
            let dispatch = self.dispatch.clone();
            self.background.spawn(async move {
                dispatch.record(found.group_id, move |ledger| ledger.exited(executor, &how)).await
            });
        }
        self.pending = None;
        Ok(Duration::ZERO)
    }
}

pub struct Sweep {
    pub store: Store,
    pub launcher: Arc<dyn Launcher>,
    pub every: Duration,
}

impl Chore for Sweep {
    const NAME: &str = "sweeping";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        // Listed before the rows are read: a row is committed before its launch, so a new one is never missed.
        let found = self.launcher.list().await?;
        let accounted_for = self.store.executors_not_gone(&found).await?;
        let mut outcome = Ok(self.every);
        for executor in found.into_iter().filter(|executor| !accounted_for.contains(executor)) {
            match self.launcher.stop(executor).await {
                Ok(()) => tracing::debug!(%executor, "removed what was left of an executor"),
                Err(error) => outcome = Err(error.into()),
            }
        }
        outcome
    }
}
