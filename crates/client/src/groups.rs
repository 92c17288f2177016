//! Groups and their events.

use slackwater_model::{Event, Group, GroupSpec, GroupStatus, Page};

use crate::{Client, Result};

impl Client {
    /// Creates or replaces a group.
    pub async fn put_group(&self, name: &str, spec: &GroupSpec) -> Result<Group> {
        self.api().put_group(name, spec).await
    }

    /// A group's settings.
    pub async fn group(&self, name: &str) -> Result<Group> {
        self.api().get_group(name).await
    }

    /// Every group that the token may see.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        self.api().list_groups().all().await
    }

    /// What a group is doing now.
    pub async fn group_status(&self, name: &str) -> Result<GroupStatus> {
        self.api().get_group_status(name).await
    }

    /// Deletes a group. With `force`, its jobs are cancelled, its data released and its executors stopped.
    pub async fn delete_group(&self, name: &str, force: bool) -> Result<()> {
        self.api().delete_group(name).force(force).await
    }

    /// The latest events of a group, newest first.
    pub async fn events(&self, group: &str) -> Result<Page<Event>> {
        self.api().list_events().group(group).await
    }
}
