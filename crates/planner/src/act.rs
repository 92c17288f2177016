//! What a person can ask for that may cost work or data, and so can be tried in a dry run first.

mod summary;

use slackwater_model::{DatasetId, Duration, ExecutorId, Forecast, HoldId, JobId, TokenId};

use crate::Mend;

#[derive(Clone, Debug)]
pub enum Act {
    Drain {
        executor: ExecutorId,
        timeout: Option<Duration>,
    },
    CallOffDrain(ExecutorId),
    Stop(ExecutorId),
    Cancel {
        job: JobId,
        grace: Duration,
    },
    /// One that has ended must have been [restored](crate::Ledger::restore_jobs).
    Retry(JobId, RetryTerms),
    Release {
        datasets: Vec<DatasetId>,
        force: bool,
    },
    ReleasePartitions {
        dataset: DatasetId,
        indexes: Vec<u32>,
        force: bool,
    },
    /// A release may be waiting for it.
    EndHold {
        dataset: DatasetId,
        hold: HoldId,
    },
    DeleteGroup {
        force: bool,
    },
    /// What the revocation of a token means for one group.
    RevokeToken(TokenId),
}

/// What a retry takes on besides the tasks of an ended job that failed, never ran or have lost their output.
#[derive(Clone, Debug, Default)]
pub struct RetryTerms {
    /// The failed tasks of a job that still runs.
    pub while_running: bool,
    /// Those whose results were released one by one.
    pub remake_released: bool,
    pub mend: Box<Mend>,
}

impl Act {
    /// The forecast for several groups together.
    pub fn sum(&self, forecasts: impl IntoIterator<Item = Forecast>) -> Forecast {
        let mut sum = Forecast::default();
        for one in forecasts {
            sum.interrupted_tasks += one.interrupted_tasks;
            sum.rerun_tasks += one.rerun_tasks;
            sum.ended_jobs += one.ended_jobs;
            sum.cancelled_tasks += one.cancelled_tasks;
            sum.stopped_executors += one.stopped_executors;
            sum.blocking_holds += one.blocking_holds;
            sum.blocking_jobs += one.blocking_jobs;
            sum.broken_holds += one.broken_holds;
            sum.executors_with_own_work += one.executors_with_own_work;
            let data = [
                (&mut sum.lost_now, one.lost_now),
                (&mut sum.lost_later, one.lost_later),
                (&mut sum.moved, one.moved),
            ];
            for (sum, one) in data {
                sum.partitions += one.partitions;
                sum.bytes += one.bytes;
                sum.datasets += one.datasets;
            }
        }
        Forecast { summary: self.summary(&sum), ..sum }
    }
}

/// The loss that a person has seen and agreed to.
#[derive(Clone, Debug, Default)]
pub struct Consent {
    pub seen: Forecast,
    /// They have been told that it grows. Without this, a busy group's action could never be confirmed.
    pub allows_more_of_the_same: bool,
}

impl Consent {
    pub fn covers(&self, forecast: &Forecast) -> bool {
        let losses = |it: &Forecast| {
            let (now, later) = (it.lost_now, it.lost_later);
            [
                it.interrupted_tasks,
                it.rerun_tasks,
                it.ended_jobs,
                it.cancelled_tasks,
                it.stopped_executors,
                it.broken_holds,
                it.executors_with_own_work,
                now.partitions,
                now.datasets,
                // What was to go later may go now, but not unannounced.
                now.partitions + later.partitions,
                now.datasets + later.datasets,
            ]
        };
        let mut pairs = losses(forecast).into_iter().zip(losses(&self.seen));
        pairs.all(|(now, seen)| now <= seen || (self.allows_more_of_the_same && seen > 0))
    }
}
