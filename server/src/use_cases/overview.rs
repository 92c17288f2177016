//! How groups are doing: their history, and what is wrong.

use std::collections::HashMap;

use slackwater_model::{Duration, Group, History, Page, Problem, limits};
use slackwater_records::{GroupSummary, Steps, Trouble};
use slackwater_store::Listing;

use super::visible;
use crate::{
    app::App,
    auth::{Permission, User},
    error::Result,
};

const SHORTEST_RANGE: Duration = Duration::from_mins(1);
/// Longer than a lock is waited for, so that a busy group does not show as broken.
const LATE_AFTER: Duration = Duration::from_secs(15);
const UNSERVED_AFTER: Duration = Duration::from_mins(1);
/// Long enough to be seen on the next working day.
const LOSSES_SHOWN_FOR: Duration = Duration::from_mins(24 * 60);
const TROUBLES_OF_A_KIND: i64 = 5;

impl App {
    pub async fn group_history(&self, user: &User, name: &str, range: Duration) -> Result<History> {
        self.find_group(user, Permission::See, name).await?;
        if !(SHORTEST_RANGE..=limits::HISTORY_RANGE).contains(&range) {
            let rule = format!("must be from {SHORTEST_RANGE} to {}", limits::HISTORY_RANGE);
            return Err(Problem::invalid_field("range", rule).into());
        }
        let history =
            self.store.histories(&[name.to_owned()], Steps::new(range, self.store.now().await?)).await?.pop();
        Ok(history.ok_or_else(|| Problem::not_found("group", name))?.1)
    }

    pub async fn group_summaries(
        &self,
        user: &User,
        listing: Listing<String>,
        range: Duration,
    ) -> Result<Page<GroupSummary>> {
        let Page { items, next_cursor } = self.groups(user, listing).await?;
        let names: Vec<_> = items.iter().map(|group| group.name.clone()).collect();
        let mut statuses: HashMap<_, _> = self.store.group_statuses(&names).await?.into_iter().collect();
        let steps = Steps::new(range, self.store.now().await?);
        let mut histories: HashMap<_, _> = self.store.histories(&names, steps).await?.into_iter().collect();
        let summarize = |group: Group| {
            Some(GroupSummary {
                status: statuses.remove(&group.name)?,
                history: histories.remove(&group.name)?,
                group,
            })
        };
        Ok(Page { items: items.into_iter().filter_map(summarize).collect(), next_cursor })
    }

    /// In one group, or in all that the user may see.
    pub async fn troubles(&self, user: &User, group: Option<&str>) -> Result<Vec<Trouble>> {
        let groups = group.map(|group| vec![group.to_owned()]);
        let groups = visible(user, Listing::<()> { groups, after: None, limit: 0 })?.groups;
        let now = self.store.now().await?;
        Ok(self
            .store
            .troubles(
                groups.as_deref(),
                now - LATE_AFTER,
                now - UNSERVED_AFTER,
                now - LOSSES_SHOWN_FOR,
                TROUBLES_OF_A_KIND,
            )
            .await?)
    }
}
