//! Listing a watch on pods that does not work among the loops that fail.

use std::{sync::Arc, time::Duration};

use slackwater_launcher::Cluster;

use crate::chores::Chore;

const CHECK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct CheckWatches(pub Arc<Cluster>);

impl Chore for CheckWatches {
    const NAME: &str = "watching pods";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        Ok(self.0.check_watches().map(|()| CHECK_EVERY)?)
    }
}
