//! Watching each group's engine. Every replica does, so none has to take over from another.

use std::{collections::HashMap, time::Duration};

use slackwater_engines::{Watcher, pause_after};
use slackwater_model::EngineSpec;
use slackwater_planner::OBSERVATION_TTL;
use slackwater_records::GroupId;
use slackwater_store::Store;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{chores::Chore, dispatch::Dispatch};

const LIST_EVERY: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct WatchEngines {
    store: Store,
    dispatch: Dispatch,
    watches: HashMap<GroupId, (EngineSpec, AbortOnDropHandle<()>)>,
}

impl WatchEngines {
    pub fn new(store: Store, dispatch: Dispatch) -> Self {
        Self { store, dispatch, watches: HashMap::new() }
    }
}

impl Chore for WatchEngines {
    const NAME: &str = "watching engines";

    async fn step(&mut self) -> anyhow::Result<Duration> {
        let engines = self.store.engines().await?;
        let mut earlier = std::mem::take(&mut self.watches);
        for (group, engine) in engines {
            let kept =
                earlier.remove(&group).filter(|(watched, task)| *watched == engine && !task.is_finished());
            let start =
                || AbortOnDropHandle::new(tokio::spawn(watch(self.dispatch.clone(), group, engine.clone())));
            self.watches.insert(group, kept.unwrap_or_else(|| (engine.clone(), start())));
        }
        Ok(LIST_EVERY)
    }
}

async fn watch(dispatch: Dispatch, group: GroupId, engine: EngineSpec) {
    let (mut watcher, mut written) = (Watcher::new(&engine), None);
    loop {
        let began_at = Instant::now();
        let seen = watcher.observe().await.map_err(|error| format!("{error:#}"));
        let pause = if seen.is_ok() { pause_after(began_at.elapsed()) } else { PAUSE_AFTER_FAILURE };
        let is_known =
            |(known, at): &(_, Instant)| *known == seen && at.elapsed() < OBSERVATION_TTL.to_std() / 3;
        if !written.as_ref().is_some_and(is_known) {
            let (engine, news) = (engine.clone(), seen.clone());
            // It is not repeated, since it would be out of date by then.
            let write = dispatch.write(group, move |ledger| {
                ledger.observe_engine(&engine, &news);
                Ok(())
            });
            written = write.await.is_ok().then_some((seen, began_at));
        }
        sleep(pause).await;
    }
}
