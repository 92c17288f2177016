//! Learning from the launcher what has ended, and removing what no row accounts for.

use std::{sync::Arc, time::Duration};

use slackwater_launcher::{Exit, Launcher};
use slackwater_store::Store;
use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};

use crate::dispatch::Dispatch;

const SWEEP_EVERY: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn record_exits(store: Store, dispatch: Dispatch, mut exits: UnboundedReceiver<Exit>) {
    while let Some(Exit { executor, how }) = exits.recv().await {
        let found = loop {
            match store.executor(executor).await {
                Ok(found) => break found,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        };
        // One that is stopping was expected to exit.
        if let Some(found) = found.filter(|found| found.item.gone_reason.is_none()) {
            let recorder = dispatch.clone();
            dispatch.spawn(async move {
                recorder.record(found.group_id, move |ledger| ledger.exited(executor, &how)).await
            });
        }
    }
}

pub async fn sweep(store: Store, launcher: Arc<dyn Launcher>) {
    loop {
        if let Err(error) = sweep_once(&store, &*launcher).await {
            tracing::warn!(%error, "cannot sweep executors");
        }
        sleep(SWEEP_EVERY).await;
    }
}

async fn sweep_once(store: &Store, launcher: &dyn Launcher) -> anyhow::Result<()> {
    // Listed before the rows are read: a row is committed before its launch, so a new one is never missed.
    let found = launcher.list().await?;
    let accounted_for = store.executors_not_gone(&found).await?;
    for executor in found.into_iter().filter(|executor| !accounted_for.contains(executor)) {
        match launcher.stop(executor).await {
            Ok(()) => tracing::debug!(%executor, "removed what was left of an executor"),
            Err(error) => tracing::warn!(%executor, %error, "cannot remove what is left of an executor"),
        }
    }
    Ok(())
}
