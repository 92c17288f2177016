//! Telling other replicas that a group has changed. Only a hint: polling covers for any that is lost.

use slackwater_records::GroupId;
use sqlx::postgres::PgListener;

use crate::{
    InTime, Result, Store,
    connect::{Pool, Sessions},
};

const CHANNEL: &str = "slackwater_groups";

pub struct Hints(PgListener);

pub enum Hint {
    /// The group has reached this revision.
    Changed(GroupId, i64),
    /// Someone has checked that hints arrive.
    Probe,
}

impl Store {
    /// Announces each group's newest revision.
    pub async fn send_hints(&self, revisions: impl IntoIterator<Item = (GroupId, i64)>) -> Result<()> {
        self.notify(&Vec::from_iter(
            revisions.into_iter().map(|(group, revision)| format!("{group} {revision}")),
        ))
        .await
    }

    pub async fn send_probe(&self) -> Result<()> {
        self.notify(&[String::new()]).await
    }

    async fn notify(&self, hints: &[String]) -> Result<()> {
        let notify =
            sqlx::query!("SELECT FROM unnest($2::text[]) AS hint, pg_notify($1, hint)", CHANNEL, hints);
        notify.execute(&self.writers).in_time().await.map(drop)
    }

    /// Behind a transaction pooler it would be some session that listens, and not this server.
    pub fn can_listen(&self) -> bool {
        self.pool.has_own_sessions()
    }

    /// Over a connection of its own, so that one that stalls takes no place in a pool.
    pub async fn listen_for_hints(&self) -> Result<Hints> {
        let pool = Pool::new(&self.pool.connect_options(), 1, Sessions::Own, &[]);
        let mut listener = PgListener::connect_with(&pool).await?;
        listener.eager_reconnect(false);
        listener.listen(CHANNEL).in_time().await?;
        Ok(Hints(listener))
    }
}

impl Hints {
    /// `None` if the connection is lost.
    pub async fn next(&mut self) -> Result<Option<Hint>> {
        let Some(notification) = self.0.try_recv().await? else { return Ok(None) };
        let changed = notification.payload().split_once(' ').and_then(|(group, revision)| {
            Some(Hint::Changed(GroupId(group.parse().ok()?), revision.parse().ok()?))
        });
        Ok(Some(changed.unwrap_or(Hint::Probe)))
    }
}
