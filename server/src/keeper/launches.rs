//! Carries out one group's committed intents to launch and to stop, each in a task of its own, so
//! that a launcher that hangs holds up nothing else.

use std::collections::HashMap;

use slackwater_launcher::Launch;
use slackwater_model::{
    Duration, ExecutorId, ExecutorState,
    records::{ExecutorRecord, GroupId, HostId},
};
use slackwater_planner::Ledger;
use tokio_util::task::AbortOnDropHandle;

use super::Launchers;
use crate::{
    dispatch::Dispatch,
    secrets::{ExecutorClaim, Purpose},
};

const FIRST_STOP_RETRY: Duration = Duration::from_millis(500);
const LONGEST_STOP_RETRY: Duration = Duration::from_mins(1);

pub struct Launches {
    dispatch: Dispatch,
    launchers: Launchers,
    host: HostId,
    under_way: HashMap<ExecutorId, Work>,
}

enum Work {
    Launch(AbortOnDropHandle<()>),
    Stop { _task: AbortOnDropHandle<()> },
}

impl Launches {
    pub fn new(dispatch: Dispatch, launchers: Launchers, host: HostId) -> Self {
        Self { dispatch, launchers, host, under_way: HashMap::new() }
    }

    /// Begins whatever the ledger calls for and is not under way. A restart, a failover and the
    /// usual case are all this one path.
    pub fn catch_up(&mut self, ledger: &Ledger) {
        let mut earlier = std::mem::take(&mut self.under_way);
        for executor in ledger.executors().filter(|executor| executor.launched_by == Some(self.host)) {
            let work = match (executor.state, earlier.remove(&executor.id)) {
                (ExecutorState::Booting, None) => Some(self.launch(ledger, executor)),
                (ExecutorState::Stopping, None) => Some(self.stop(ledger.group().id, executor.id, None)),
                (ExecutorState::Stopping, Some(Work::Launch(launch))) => {
                    Some(self.stop(ledger.group().id, executor.id, Some(launch)))
                }
                (_, work) => work,
            };
            self.under_way.extend(work.map(|work| (executor.id, work)));
        }
    }

    fn launch(&self, ledger: &Ledger, record: &ExecutorRecord) -> Work {
        let (group, executor) = (ledger.group().id, record.id);
        let launch = Launch {
            executor,
            spec: ledger.settings().launcher.clone(),
            url: self.launchers.url.clone(),
            token: self.launchers.signer.token(ExecutorClaim { purpose: Purpose::Launch, group, executor }),
            group: ledger.group().name.clone(),
            slots: record.slots,
        };
        let (dispatch, launcher) = (self.dispatch.clone(), self.launchers.local.clone());
        let is_allowed = self.launchers.allowed.iter().any(|kind| kind == launch.spec.kind());
        Work::Launch(AbortOnDropHandle::new(tokio::spawn(async move {
            let outcome = match is_allowed {
                true => launcher.launch(launch).await.map_err(|error| error.to_string()),
                false => Err(format!("the server's --launchers does not include {}", launch.spec.kind())),
            };
            if let Err(error) = outcome {
                dispatch.record(group, move |ledger| ledger.launch_failed(executor, &error)).await;
            }
        })))
    }

    fn stop(&self, group: GroupId, executor: ExecutorId, launch: Option<AbortOnDropHandle<()>>) -> Work {
        let (dispatch, launcher) = (self.dispatch.clone(), self.launchers.local.clone());
        let stop = async move {
            if let Some(launch) = launch {
                // However it ended, stopping before then would find nothing and leave the process.
                let _ = launch.await;
            }
            for failures in 1.. {
                let Err(error) = launcher.stop(executor).await.map_err(|error| error.to_string()) else {
                    break;
                };
                dispatch.record(group, move |ledger| ledger.stop_failed(executor, &error)).await;
                tokio::time::sleep(FIRST_STOP_RETRY.back_off(failures, LONGEST_STOP_RETRY).to_std()).await;
            }
            dispatch.record(group, move |ledger| ledger.stopped(executor)).await;
        };
        Work::Stop { _task: AbortOnDropHandle::new(tokio::spawn(stop)) }
    }
}
