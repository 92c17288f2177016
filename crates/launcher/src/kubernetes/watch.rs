//! One watch on this installation's pods in a namespace, which reports what becomes of them.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::WatchParams,
    runtime::watcher::{self, Event, watcher},
};
use slackwater_model::ExecutorId;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{CALL_TIMEOUT, manifest, sighting};
use crate::{Error, News, Report};

/// Short, since an exit goes unnoticed meanwhile, and there is only one watch for each namespace.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// The API server ends a watch after this, so a connection that works is never silent for longer.
const WATCH_SECONDS: u32 = 15;
/// A second later kube would open another watch without a word, however often that happens.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);
const SILENCE: &str = "Kubernetes did not answer";

pub(super) struct Watch {
    namespace: String,
    known: watch::Receiver<Known>,
    _task: AbortOnDropHandle<()>,
}

/// How the latest try went, once one has ended.
type Outcome = Option<Result<(), String>>;

#[derive(Default)]
struct Known {
    pods: HashMap<ExecutorId, Seen>,
    listing: Outcome,
    /// A Role may allow listing and not watching, and a proxy may pass only the one.
    watching: Outcome,
}

#[derive(Default)]
struct Seen {
    is_safe_to_evict: bool,
    reported: Option<News>,
    /// The listing that is under way has yet to name it.
    is_in_doubt: bool,
}

impl Watch {
    pub fn start(
        pods: Api<Pod>,
        namespace: &str,
        installation: &str,
        reports: UnboundedSender<Report>,
    ) -> Self {
        let (sender, known) = watch::channel(Known::default());
        let labels = format!("{}={installation}", manifest::INSTALLATION);
        let follow = async move {
            for is_retry in std::iter::once(false).chain(std::iter::repeat(true)) {
                follow(&pods, &labels, is_retry, &sender, &reports).await;
                sleep(RETRY_PAUSE).await;
            }
        };
        Self { namespace: namespace.to_owned(), known, _task: AbortOnDropHandle::new(tokio::spawn(follow)) }
    }

    /// `None` if it knows of no such pod.
    pub fn is_safe_to_evict(&self, executor: ExecutorId) -> Option<bool> {
        self.known.borrow().pods.get(&executor).map(|seen| seen.is_safe_to_evict)
    }

    /// Fails while the watch is known not to work.
    pub fn check(&self) -> Result<(), Error> {
        self.known.borrow().watching.clone().unwrap_or(Ok(())).map_err(|cause| self.failure(&cause))
    }

    /// Fails unless the watch turns out to work.
    pub async fn until_tried(&self) -> Result<(), Error> {
        self.outcome(|known| &known.watching).await
    }

    pub async fn until_gone(&self, executor: ExecutorId) {
        // The sender lives as long as this does.
        let _ = self
            .known
            .clone()
            .wait_for(|known| known.listing.is_some() && !known.pods.contains_key(&executor))
            .await;
    }

    pub async fn executors(&self) -> Result<Vec<ExecutorId>, Error> {
        self.outcome(|known| &known.listing).await?;
        Ok(self.known.borrow().pods.keys().copied().collect())
    }

    async fn outcome(&self, of: fn(&Known) -> &Outcome) -> Result<(), Error> {
        // The sender lives as long as this does, so without an outcome the time has run out.
        let _ = timeout(CALL_TIMEOUT, self.known.clone().wait_for(|known| of(known).is_some())).await;
        let outcome = of(&self.known.borrow()).clone();
        outcome.unwrap_or(Err(SILENCE.to_owned())).map_err(|cause| self.failure(&cause))
    }

    fn failure(&self, cause: &str) -> Error {
        Error(format!("cannot watch the pods of namespace {}: {cause}", self.namespace))
    }
}

/// Lists the pods, and watches them until something fails. So while only listing works, it is a poll.
async fn follow(
    pods: &Api<Pod>,
    labels: &str,
    is_retry: bool,
    known: &watch::Sender<Known>,
    reports: &UnboundedSender<Report>,
) {
    let config = watcher::Config::default().labels(labels).timeout(WATCH_SECONDS);
    let mut events = pin!(watcher(pods.clone(), config));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::InitDone) => {
                known.send_modify(|known| known.apply(Event::InitDone, reports));
                let tried = timeout(CALL_TIMEOUT, try_to_watch(pods, labels, is_retry)).await;
                let tried =
                    tried.map_or(Err(SILENCE.to_owned()), |tried| tried.map_err(|error| cause(&error)));
                known.send_modify(|known| known.watching = Some(tried.clone()));
                if tried.is_err() {
                    return;
                }
            }
            Ok(event) => known.send_modify(|known| known.apply(event, reports)),
            Err(watcher::Error::InitialListFailed(error)) => {
                let failure = Some(Err(cause(&error)));
                return known
                    .send_modify(|known| (known.listing, known.watching) = (failure.clone(), failure));
            }
            // One broken connection is no fault. The next try shows whether there is one.
            Err(_) => return,
        }
    }
}

/// kube's watcher never tells that a watch has begun, so a brief one is opened beside it.
async fn try_to_watch(pods: &Api<Pod>, labels: &str, is_retry: bool) -> kube::Result<()> {
    // No pod has this name, so none is sent again.
    let params = WatchParams::default().labels(labels).fields("metadata.name=none").timeout(1);
    let events = pods.watch(&params, "0").await?;
    // Seeing it end takes a second, for which the first launch should not wait.
    if is_retry { events.try_for_each(async |_| Ok(())).await } else { Ok(()) }
}

fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        error => format!("Kubernetes cannot be reached: {}", sighting::root_cause(error)),
    }
}

impl Known {
    fn apply(&mut self, event: Event<Pod>, reports: &UnboundedSender<Report>) {
        // With nobody listening the server is shutting down, and the next one finds out by itself.
        let report = |executor, news| drop(reports.send(Report { executor, news }));
        match event {
            Event::Init => self.pods.values_mut().for_each(|seen| seen.is_in_doubt = true),
            Event::Apply(pod) | Event::InitApply(pod) => self.see(&pod, false, report),
            Event::Delete(pod) => self.see(&pod, true, report),
            Event::InitDone => {
                for (executor, _) in self.pods.extract_if(|_, seen| seen.is_in_doubt) {
                    report(executor, News::Ended("had its pod deleted".to_owned()));
                }
                self.listing = Some(Ok(()));
            }
        }
    }

    fn see(&mut self, pod: &Pod, is_deleted: bool, report: impl Fn(ExecutorId, News)) {
        let Some(executor) = manifest::executor_of(&pod.name_any()) else { return };
        let seen = self.pods.entry(executor).or_default();
        seen.is_in_doubt = false;
        seen.is_safe_to_evict =
            pod.annotations().get(manifest::SAFE_TO_EVICT).is_some_and(|value| value == "true");
        let is_back = seen.reported == Some(News::OutOfTouch);
        let news = sighting::news(pod, is_deleted).or(is_back.then_some(News::Running));
        if let Some(news) = news.filter(|news| seen.reported.as_ref() != Some(news)) {
            report(executor, seen.reported.insert(news).clone());
        }
        if is_deleted {
            self.pods.remove(&executor);
        }
    }
}
