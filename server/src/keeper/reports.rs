//! Writing down what the launchers have seen.

use std::time::Duration;

use slackwater_launcher::{News, Report};
use slackwater_store::Store;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::{
    chores::{Background, Chore},
    dispatch::Dispatch,
};

pub struct RecordReports {
    pub store: Store,
    pub dispatch: Dispatch,
    pub background: Background,
    pub reports: UnboundedReceiver<Report>,
    /// One whose executor could not be looked up yet.
    pub pending: Option<Report>,
}

impl Chore for RecordReports {
    const NAME: &str = "recording exits";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        if self.pending.is_none() {
            self.pending = self.reports.recv().await;
        }
        let Some(Report { executor, news }) = self.pending.clone() else {
            anyhow::bail!("the launchers are gone")
        };
        // One that is stopping was expected to end.
        if let Some(found) =
            self.store.executor(executor).await?.filter(|found| found.item.gone_reason.is_none())
        {
            let dispatch = self.dispatch.clone();
            self.background.spawn(async move {
                let record = dispatch.record(found.group_id, move |ledger| match &news {
                    News::Pending(why) => ledger.note_pending(executor, why),
                    News::Running => ledger.note_started(executor),
                    News::Stuck(why) => ledger.note_stuck(executor, why),
                    News::OutOfTouch => ledger.note_out_of_touch(executor),
                    News::Leaving(why, time_left) => ledger.note_eviction(executor, why, *time_left),
                    News::Ended(how) => ledger.exited(executor, how),
                    News::OutOfMemory(how) => ledger.ran_out_of_memory(executor, how),
                });
                record.await
            });
        }
        self.pending = None;
        Ok(Duration::ZERO)
    }
}
