//! The one way to change a group: a [`Commit`] that follows the group's newest [`Revision`].
//!
//! A writer that may not have the newest takes the group's lock first, and loads what it lacks.

mod commit;
mod journal;
mod load;
mod lock;
mod statement;
mod tables;

pub use commit::{ClockRange, Commit, Revision};
pub use journal::{Entries, News};
use slackwater_model::{GroupSpec, Time};
use slackwater_records::GroupId;
use sqlx::{Postgres, Transaction, types::Json};

use crate::{InTime, Result, Store};

/// A transaction that holds a group's lock.
pub struct GroupTransaction {
    pub(crate) transaction: Transaction<'static, Postgres>,
    id: GroupId,
    pub revision: Revision,
    /// The database's clock, read once the lock was held.
    pub now: Time,
}

impl Store {
    /// Returns `None` if the name is taken.
    pub async fn insert_group(&self, name: &str, spec: &GroupSpec, actor: &str) -> Result<Option<GroupId>> {
        let id = sqlx::query_scalar!(
            r#"WITH created AS (
                   INSERT INTO groups (name, spec) VALUES ($1, $2)
                   ON CONFLICT (name) WHERE deleted_at IS NULL DO NOTHING
                   RETURNING id
               )
               INSERT INTO events (at, group_id, kind, actor, message)
               SELECT slackwater_now(), id, 'group_created', $3, 'Created the group.' FROM created
               RETURNING group_id AS "id!: GroupId""#,
            name,
            Json(spec) as _,
            actor
        );
        id.fetch_optional(&self.pool).in_time().await
    }
}

impl GroupTransaction {
    pub async fn release(self) -> Result<()> {
        self.transaction.rollback().in_time().await
    }
}

/// One field of every row, to be bound as an array and turned back into rows by `unnest`.
pub(crate) fn column<'a, Row, Field>(rows: &'a [Row], field: impl Fn(&'a Row) -> Field) -> Vec<Field> {
    rows.iter().map(field).collect()
}
