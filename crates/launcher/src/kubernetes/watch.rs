//! One watch on this installation's pods in a namespace, which reports what becomes of them.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use slackwater_model::ExecutorId;
use tokio::sync::{mpsc::UnboundedSender, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{manifest, sighting};
use crate::{News, Report};

/// Short, since an exit goes unnoticed meanwhile, and there is only one watch for each namespace.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A connection that has gone silent is noticed when the API server fails to end the watch after this.
const WATCH_SECONDS: u32 = 60;

pub(super) struct Watch {
    known: watch::Receiver<Known>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Known {
    pods: HashMap<ExecutorId, Seen>,
    /// How the latest listing went, once one has ended.
    listing: Option<Result<(), String>>,
}

#[derive(Default)]
struct Seen {
    is_safe_to_evict: bool,
    reported: Option<News>,
    /// The listing that is under way has yet to name it.
    is_in_doubt: bool,
}

impl Watch {
    pub fn start(pods: Api<Pod>, installation: &str, reports: UnboundedSender<Report>) -> Self {
        let (sender, known) = watch::channel(Known::default());
        let config = watcher::Config::default().labels(&format!("{}={installation}", manifest::INSTALLATION));
        let follow = async move {
            let mut events = pin!(watcher(pods, config.timeout(WATCH_SECONDS)));
            while let Some(event) = events.next().await {
                let has_failed = event.is_err();
                sender.send_modify(|known| known.apply(event, &reports));
                if has_failed {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        };
        Self { known, _task: AbortOnDropHandle::new(tokio::spawn(follow)) }
    }

    /// `None` if it knows of no such pod.
    pub fn is_safe_to_evict(&self, executor: ExecutorId) -> Option<bool> {
        self.known.borrow().pods.get(&executor).map(|seen| seen.is_safe_to_evict)
    }

    pub fn cannot_list(&self) -> bool {
        matches!(self.known.borrow().listing, Some(Err(_)))
    }

    pub async fn until_gone(&self, executor: ExecutorId) {
        // The sender lives as long as this does.
        let _ = self
            .known
            .clone()
            .wait_for(|known| known.listing.is_some() && !known.pods.contains_key(&executor))
            .await;
    }

    pub async fn executors(&self) -> Result<Vec<ExecutorId>, String> {
        let mut known = self.known.clone();
        let known =
            known.wait_for(|known| known.listing.is_some()).await.map_err(|error| error.to_string())?;
        known.listing.clone().transpose().map(|_| known.pods.keys().copied().collect())
    }
}

impl Known {
    fn apply(&mut self, event: watcher::Result<Event<Pod>>, reports: &UnboundedSender<Report>) {
        // With nobody listening the server is shutting down, and the next one finds out by itself.
        let report = |executor, news| drop(reports.send(Report { executor, news }));
        match event {
            Ok(Event::Init) => self.pods.values_mut().for_each(|seen| seen.is_in_doubt = true),
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => self.see(&pod, false, report),
            Ok(Event::Delete(pod)) => self.see(&pod, true, report),
            Ok(Event::InitDone) => {
                for (executor, _) in self.pods.extract_if(|_, seen| seen.is_in_doubt) {
                    report(executor, News::Ended("had its pod deleted".to_owned()));
                }
                self.listing = Some(Ok(()));
            }
            Err(error @ watcher::Error::InitialListFailed(_)) => {
                self.listing = Some(Err(sighting::root_cause(&error)))
            }
            // The watcher resumes where it was, or lists again.
            Err(_) => {}
        }
    }

    fn see(&mut self, pod: &Pod, is_deleted: bool, report: impl Fn(ExecutorId, News)) {
        let Some(executor) = manifest::executor_of(&pod.name_any()) else { return };
        let seen = self.pods.entry(executor).or_default();
        seen.is_in_doubt = false;
        seen.is_safe_to_evict =
            pod.annotations().get(manifest::SAFE_TO_EVICT).is_some_and(|value| value == "true");
        let is_back = seen.reported == Some(News::OutOfTouch);
        let news = sighting::news(pod, is_deleted).or(is_back.then_some(News::BackInTouch));
        if let Some(news) = news.filter(|news| seen.reported.as_ref() != Some(news)) {
            report(executor, seen.reported.insert(news).clone());
        }
        if is_deleted {
            self.pods.remove(&executor);
        }
    }
}
