//! What can be done, as methods of [`App`]. Each checks the caller's role first, then the input.

mod datasets;
mod executors;
mod groups;
mod holds;
mod jobs;
mod overview;
mod protocol;
mod reader;
mod reads;
mod tokens;

use std::time::Duration as StdDuration;

pub use datasets::Release;
pub use groups::{GroupChange, Precondition, VersionedGroup};
pub use reads::{Download, RangeRequest};
use slackwater_model::{Duration, Event, Page, limits, records::GroupId};
use slackwater_store::{EventFilter, Listing};
use tokio::time::{Instant, timeout_at};

use crate::{
    app::App,
    auth::{Permission, User},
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
        Ok(self.store.events(filter, &visible(user, listing)?).await?)
    }

    /// Reads until `is_done`, the wait is over or the server is closing, and returns the last reading.
    async fn wait_for<T, Reading: Future<Output = Result<T>>>(
        &self,
        group: GroupId,
        wait: Duration,
        read: impl Fn() -> Reading,
        is_done: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let deadline = Instant::now() + wait.min(limits::WAIT).to_std();
        let mut milestones = self.dispatch.milestones(group);
        loop {
            let reading = read().await?;
            if is_done(&reading) || Instant::now() >= deadline || self.closing.is_cancelled() {
                return Ok(reading);
            }
            let woken = timeout_at(deadline.min(Instant::now() + RECHECK_EVERY), milestones.changed());
            if let Some(Ok(Err(_))) = self.closing.run_until_cancelled(woken).await {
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
