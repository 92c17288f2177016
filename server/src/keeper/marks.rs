//! Telling the cluster autoscaler which pods it would cost something to evict.

use std::{sync::Arc, time::Duration as StdDuration};

use futures_util::future::try_join_all;
use slackwater_launcher::Cluster;
use slackwater_model::Duration;
use slackwater_store::Store;

use crate::chores::Chore;

const MARK_EVERY: StdDuration = StdDuration::from_secs(1);
/// Otherwise a pod would be patched between any two of its tasks.
const SAFE_AFTER_IDLE: Duration = Duration::from_secs(10);

pub struct MarkPods {
    pub store: Store,
    pub cluster: Arc<Cluster>,
}

impl Chore for MarkPods {
    const NAME: &str = "marking pods";

    async fn step(&mut self) -> anyhow::Result<StdDuration> {
        if self.cluster.is_in_use() {
            let cluster = &self.cluster;
            let marks = self.store.pods(SAFE_AFTER_IDLE).await?.into_iter().map(|pod| async move {
                cluster.namespace(&pod.namespace).await?.mark(pod.executor, pod.is_unused).await
            });
            try_join_all(marks).await?;
        }
        Ok(MARK_EVERY)
    }
}
