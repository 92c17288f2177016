//! Asking what an action would do.

use serde::Deserialize;
use slackwater_model::{Forecast, Problem};

use super::*;
use crate::{Error, Result};

/// The routes whose dry run has a [`Forecast`].
pub trait Foreseeable {}

impl Foreseeable for DeleteGroup {}
impl Foreseeable for StopExecutor {}
impl Foreseeable for DrainExecutor {}
impl Foreseeable for CallOffDrain {}
impl Foreseeable for CancelJob {}
impl Foreseeable for RetryJob {}
impl Foreseeable for ReleaseJobData {}
impl Foreseeable for ReleaseDataset {}
impl Foreseeable for ReleasePartition {}
impl Foreseeable for ReleasePartitions {}
impl Foreseeable for EndHold {}
impl Foreseeable for RevokeToken {}

/// The answer to a dry run.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct DryRun {
    /// What the action would do.
    pub forecast: Forecast,
}

impl<R: Foreseeable + 'static, T> Call<R, T> {
    /// What the action would do, without doing it.
    pub async fn forecast(self) -> Result<Forecast> {
        Ok(self.as_dry_run().await?.await?.forecast)
    }

    /// The call as a dry run, once it is known that the server has them. The first release would ignore the
    /// parameter on some routes, and do the action.
    pub async fn as_dry_run(self) -> Result<Call<R, DryRun>> {
        // That release also refuses this filter, which costs nothing to ask for.
        match self.client().api().list_jobs().name("").limit(1).read_as::<serde::de::IgnoredAny>().await {
            Err(Error::Refused(problem)) if problem.status == 422 => {
                let detail = "This server is too old for a dry run of this. Nothing was changed.";
                Err(Error::Refused(Problem::conflict("no_dry_run", detail)))
            }
            answer => answer.map(|_| self.query("dry_run", Some(true)).read_as()),
        }
    }
}
