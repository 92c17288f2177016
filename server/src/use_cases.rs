//! What can be done, as methods of [`App`]. Each checks the caller's role first, then the input.

mod acts;
mod checks;
mod datasets;
mod executors;
mod finished;
mod groups;
mod holds;
mod inputs;
mod items;
mod job_specs;
mod jobs;
mod logs;
mod mending;
mod metrics;
mod overview;
mod parts;
mod protocol;
mod reader;
mod reads;
mod results;
mod sessions;
mod stored;
mod tokens;
mod uploads;
mod usage;
mod webhooks;

use std::time::Duration as StdDuration;

pub use acts::{LOSS_GREW, Mode, Outcome};
pub use datasets::Release;
pub use groups::{GroupChange, Precondition, VersionedGroup};
pub use job_specs::{SpecChoice, SpecText};
pub use logs::LogText;
pub use parts::WhichPart;
pub use protocol::SyncReply;
pub use reads::{Download, Part, RangeRequest};
use slackwater_model::{Duration, Event, Page, limits};
use slackwater_records::GroupId;
use slackwater_store::{EventFilter, Listing};
pub use tokens::SERVER;
use tokio::time::{Instant, timeout_at};
pub use usage::{UsageQuery, usage_csv};

use crate::{
    app::App,
    auth::{Permission, User},
    dispatch::{Milestone, Topic},
    error::Result,
};

/// A waiting request looks again this often, in case a wake-up was missed.
const RECHECK_EVERY: StdDuration = StdDuration::from_secs(2);

impl App {
    pub async fn events(
        &self,
        user: &User,
        filter: &EventFilter,
        listing: Listing<i64>,
    ) -> Result<Page<Event>> {
        // What is asked for by its id may belong to an earlier group of the same name.
        let is_by_id = filter.executor.is_some() || filter.job.is_some() || filter.dataset.is_some();
        let group = listing.groups.as_ref().and_then(|groups| groups.first()).filter(|_| !is_by_id).cloned();
        Ok(self.store.events(filter, group.as_deref(), &visible(user, listing)?).await?)
    }

    /// Reads until `is_done`, the wait is over or the server is closing, and returns the last reading.
    async fn wait_for<T, Reading: Future<Output = Result<T>>>(
        &self,
        (group, topic): (GroupId, Topic),
        wait: Duration,
        concerns: impl Fn(&Milestone) -> bool,
        read: impl Fn() -> Reading,
        is_done: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let deadline = Instant::now() + wait.min(limits::WAIT).to_std();
        let mut milestones = self.dispatch.milestones(group, topic);
        loop {
            let reading = read().await?;
            if is_done(&reading) || Instant::now() >= deadline || self.closing.is_cancelled() {
                return Ok(reading);
            }
            let next = milestones.next(&concerns);
            let woken = timeout_at(deadline.min(Instant::now() + RECHECK_EVERY), next);
            if let Some(Ok(None)) = self.closing.run_until_cancelled(woken).await {
                // The group's writer has ended, so nothing more can happen.
                return read().await;
            }
        }
    }
}

/// Narrows a listing to the groups that the user may see.
fn visible<Key>(user: &User, listing: Listing<Key>) -> Result<Listing<Key>> {
    user.require(Permission::See)?;
    for group in listing.groups.iter().flatten() {
        user.require_group(group)?;
    }
    Ok(Listing { groups: listing.groups.or_else(|| user.groups.clone()), ..listing })
}
