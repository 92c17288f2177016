//! The latest changes of a group, for the replicas that did not make them.

use slackwater_model::Time;
use slackwater_records::{Changes, GroupId, GroupRecord};
use sqlx::PgExecutor;

use super::{Commit, GroupTransaction, Revision, statement::Statement};
use crate::{InTime, Result, Store};

/// More than a group commits between two polls of an idle replica.
const SLOTS: i64 = 1024;
/// Beyond this, loading the group is hardly slower.
const MOST_ROWS: usize = 20_000;
/// Another version may mean something else by an entry, so it is not read.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What each of some transactions saved, in order.
pub type Entries = Vec<(GroupRecord, Changes)>;

pub struct News {
    pub entries: Entries,
    /// The one that they lead to.
    pub revision: Revision,
    /// The database's clock.
    pub now: Time,
}

pub(super) fn save(statement: &mut Statement, commit: &Commit) -> sqlx::Result<()> {
    if commit.changes.rows() > MOST_ROWS {
        return Ok(());
    }
    let entry = serde_json::to_vec(&(VERSION, commit.follows.served_at, commit.group, commit.changes))
        .map_err(|error| sqlx::Error::Encode(error.into()))?;
    (statement.rows("journal", &[(commit.revision().number, entry)]).keyed_by_group())
        .key("slot", |(revision, _)| (revision % SLOTS) as i32)
        .column("revision", |(revision, _)| revision)
        .column("entry", |(_, entry)| entry.as_slice())
        .upsert();
    Ok(())
}

impl GroupTransaction {
    /// `None` unless all that came after `known` is still there.
    pub async fn changes_since(&mut self, known: Revision) -> Result<Option<Entries>> {
        match known == self.revision {
            true => Ok(Some(Vec::new())),
            false => Ok(read(&mut *self.transaction, self.id, known).await?.map(|news| news.entries)),
        }
    }
}

impl Store {
    /// The same without the lock.
    pub async fn news_since(&self, id: GroupId, known: Revision) -> Result<Option<News>> {
        read(&self.writers, id, known).await
    }
}

async fn read(executor: impl PgExecutor<'_>, id: GroupId, known: Revision) -> Result<Option<News>> {
    let row = sqlx::query!(
        r#"SELECT revision, served_at, slackwater_now() AS "now!", ARRAY(
               SELECT entry FROM generate_series($2::bigint + 1, groups.revision) AS wanted
               JOIN journal ON group_id = $1 AND slot = (wanted % $3::bigint)::integer AND journal.revision = wanted
               WHERE groups.revision <= $2 + $3 ORDER BY wanted
           ) AS "entries!"
           FROM groups WHERE id = $1"#,
        id.0,
        known.number,
        SLOTS
    );
    let Some(row) = row.fetch_optional(executor).in_time().await? else { return Ok(None) };
    let mut reached = known;
    let read = |entry: Vec<u8>| {
        let (version, follows, group, changes): (String, Time, GroupRecord, _) =
            serde_json::from_slice(&entry).ok()?;
        let is_next = version == VERSION && follows == reached.served_at;
        reached = Revision { number: reached.number + 1, served_at: group.served_at };
        is_next.then_some((group, changes))
    };
    let entries: Option<Entries> = row.entries.into_iter().map(read).collect();
    let revision = Revision { number: row.revision, served_at: row.served_at };
    Ok(entries.filter(|_| reached == revision).map(|entries| News { entries, revision, now: row.now }))
}
