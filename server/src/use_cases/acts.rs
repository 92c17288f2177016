//! Actions that may cost work or data: done outright, tried in a dry run, or done if they cost what was agreed.

use serde::Serialize;
use slackwater_model::{Forecast, Problem};
use slackwater_planner::{Act, Consent};
use slackwater_records::GroupId;

use crate::{app::App, auth::User, error::Result};

/// The code of the refusal when an action would cost more than was agreed.
pub const LOSS_GREW: &str = "loss_grew";

#[derive(Clone, Debug)]
pub enum Mode {
    Do,
    DryRun,
    DoWith(Box<Consent>),
}

impl Mode {
    pub fn of(is_dry_run: bool) -> Self {
        if is_dry_run { Self::DryRun } else { Self::Do }
    }

    /// The forecast if this is a dry run, and `None` if the action is to go ahead.
    pub(super) fn check(
        &self,
        forecast: impl FnOnce() -> std::result::Result<Forecast, Problem>,
    ) -> std::result::Result<Option<Forecast>, Problem> {
        match self {
            Self::Do => Ok(None),
            Self::DryRun => forecast().map(Some),
            Self::DoWith(consent) if consent.covers(&forecast()?) => Ok(None),
            Self::DoWith(_) => Err(Problem::conflict(LOSS_GREW, "It would now cost more than was agreed.")),
        }
    }
}

/// What an action was done to. After a dry run it is unchanged, and has a forecast.
#[derive(Serialize)]
pub struct Outcome<T> {
    #[serde(flatten)]
    pub item: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forecast: Option<Forecast>,
}

impl<T> Outcome<T> {
    pub fn into_parts(self) -> (T, Forecast) {
        (self.item, self.forecast.unwrap_or_default())
    }
}

impl App {
    /// The check and the action are one transaction, so the loss cannot grow in between.
    pub(super) async fn act(
        &self,
        user: &User,
        group: GroupId,
        act: Act,
        mode: Mode,
    ) -> Result<Option<Forecast>> {
        let (ended_job, actor) =
            (if let Act::Retry(job, _) = act { Some(job) } else { None }, user.name.clone());
        let write = self.dispatch.write_with_job(group, ended_job, move |ledger| {
            match mode.check(|| ledger.forecast(&act))? {
                None => ledger.act(&act, &actor).map(|()| None),
                forecast => Ok(forecast),
            }
        });
        write.await
    }
}
