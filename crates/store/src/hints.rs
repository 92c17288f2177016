//! Telling other replicas that a group has changed. Only a hint: polling covers for any that is lost.

use slackwater_model::records::GroupId;
use sqlx::postgres::PgListener;

use crate::{Result, Store};

const CHANNEL: &str = "slackwater_groups";

pub struct Hints(PgListener);

impl Store {
    /// Announces each group's newest revision.
    pub async fn send_hints(&self, revisions: impl IntoIterator<Item = (GroupId, i64)>) -> Result<()> {
        let hints: Vec<_> =
            revisions.into_iter().map(|(group, revision)| format!("{group} {revision}")).collect();
        let notify =
            sqlx::query!("SELECT FROM unnest($2::text[]) AS hint, pg_notify($1, hint)", CHANNEL, &hints);
        notify.execute(&self.pool).await?;
        Ok(())
    }

    pub async fn listen_for_hints(&self) -> Result<Hints> {
        let mut listener = PgListener::connect_with(&self.pool).await?;
        listener.listen(CHANNEL).await?;
        Ok(Hints(listener))
    }
}

impl Hints {
    /// The next group and revision, or `None` if hints may have been missed.
    pub async fn next(&mut self) -> Result<Option<(GroupId, i64)>> {
        let Some(notification) = self.0.try_recv().await? else { return Ok(None) };
        let hint = notification.payload().split_once(' ');
        Ok(hint.and_then(|(group, revision)| Some((GroupId(group.parse().ok()?), revision.parse().ok()?))))
    }
}
