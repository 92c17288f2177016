//! Carries out one group's committed intents to launch and to stop, each in a task of its own, so
//! that a launcher that hangs holds up nothing else.

use std::collections::HashMap;

use slackwater_launcher::{Error, Launch};
use slackwater_model::{Duration, ExecutorId, ExecutorState, PoolSettings};
use slackwater_planner::Ledger;
use slackwater_records::{ExecutorRecord, GroupId, HostId, LauncherKind, Site};
use tokio::time::sleep;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use super::Dispatch;
use crate::{
    launchers::Launchers,
    secrets::{ExecutorClaim, Purpose},
};

const FIRST_STOP_RETRY: Duration = Duration::from_millis(500);
const LONGEST_STOP_RETRY: Duration = Duration::from_mins(1);
/// Any replica can create a pod. The others give the one that decided on it this long, and then make sure.
const HEAD_START: Duration = Duration::from_secs(3);

pub struct Launches {
    dispatch: Dispatch,
    launchers: Launchers,
    host: HostId,
    under_way: HashMap<ExecutorId, Work>,
}

enum Work {
    /// Dropping the guard calls off a launch that has not begun.
    Launch {
        task: AbortOnDropHandle<()>,
        _guard: Option<DropGuard>,
    },
    Stop {
        site: Site,
        _task: AbortOnDropHandle<()>,
    },
}

impl Launches {
    pub fn new(dispatch: Dispatch, launchers: Launchers, host: HostId) -> Self {
        Self { dispatch, launchers, host, under_way: HashMap::new() }
    }

    /// Begins whatever the ledger calls for and is not under way. A restart, a failover and the
    /// usual case are all this one path.
    pub fn catch_up(&mut self, ledger: &Ledger) {
        let (mut earlier, reaches_pods) =
            (std::mem::take(&mut self.under_way), self.launchers.allows("kubernetes"));
        for executor in ledger.executors() {
            if executor.launched_by != Some(self.host)
                && !(executor.launcher == LauncherKind::Kubernetes && reaches_pods)
            {
                continue;
            }
            let site = || self.launchers.site_of(executor, &ledger.pool_of(executor).launcher);
            let work = match (executor.state, earlier.remove(&executor.id)) {
                (ExecutorState::Booting, None) => Some(self.launch(ledger, executor, site())),
                (ExecutorState::Booting, work) => work,
                (ExecutorState::Stopping, Some(Work::Launch { task, .. })) => {
                    Some(self.stop(ledger.group().id, executor.id, site(), Some(task)))
                }
                (ExecutorState::Stopping, work) if !matches!(&work, Some(Work::Stop { site: own, .. }) if *own == site()) => {
                    Some(self.stop(ledger.group().id, executor.id, site(), None))
                }
                (_, Some(Work::Launch { task, .. })) => Some(Work::Launch { task, _guard: None }),
                (_, work) => work,
            };
            self.under_way.extend(work.map(|work| (executor.id, work)));
        }
    }

    fn launch(&self, ledger: &Ledger, record: &ExecutorRecord, site: Site) -> Work {
        let (group, executor) = (ledger.group().id, record.id);
        let PoolSettings { launcher, dynamic_allocation: policy, resources, .. } = ledger.pool_of(record);
        let launch = Launch {
            executor,
            spec: launcher.clone(),
            url: self.launchers.url.clone(),
            token: self.launchers.signer.token(ExecutorClaim { purpose: Purpose::Launch, group, executor }),
            group: ledger.group().name.clone(),
            slots: record.slots,
            resources: resources.clone(),
            most_executors: policy.max_parallelism.map_or(1, |most| most / policy.executor_parallelism),
            drain_timeout: policy.drain_timeout,
        };
        let (dispatch, launchers, called_off) =
            (self.dispatch.clone(), self.launchers.clone(), CancellationToken::new());
        let (is_own, guard) = (record.launched_by == Some(self.host), called_off.clone().drop_guard());
        let task = tokio::spawn(async move {
            if is_own {
                if let Err(Error(error)) = launchers.launch(&site, launch).await {
                    dispatch.record(group, move |ledger| ledger.launch_failed(executor, &error)).await;
                }
                return;
            }
            // A failure here says nothing of a pod that the other replica has made, so it is not recorded.
            while called_off.run_until_cancelled(sleep(HEAD_START.to_std())).await.is_some() {
                let Err(error) = launchers.launch(&site, launch.clone()).await else { break };
                tracing::warn!(%executor, %error, "cannot make sure of another replica's launch");
            }
        });
        Work::Launch { task: AbortOnDropHandle::new(task), _guard: Some(guard) }
    }

    fn stop(
        &self,
        group: GroupId,
        executor: ExecutorId,
        site: Site,
        launch: Option<AbortOnDropHandle<()>>,
    ) -> Work {
        let (dispatch, launchers, own_site) = (self.dispatch.clone(), self.launchers.clone(), site.clone());
        let stop = async move {
            if let Some(launch) = launch {
                // However it ended, stopping before then would find nothing and leave the process.
                let _ = launch.await;
            }
            for failures in 1.. {
                let Err(Error(error)) = launchers.stop(&site, executor).await else { break };
                dispatch.record(group, move |ledger| ledger.stop_failed(executor, &error)).await;
                sleep(FIRST_STOP_RETRY.back_off(failures, LONGEST_STOP_RETRY).to_std()).await;
            }
            dispatch.record(group, move |ledger| ledger.stopped(executor)).await;
        };
        Work::Stop { site: own_site, _task: AbortOnDropHandle::new(tokio::spawn(stop)) }
    }
}
