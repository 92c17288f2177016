//! Taking a group's lock, even from a replica that has frozen while it held it.

use std::time::Duration;

use slackwater_records::{GroupId, Records};
use tokio::time::Instant;

use super::{GroupTransaction, Revision};
use crate::{InTime, Result, Store, connect::APPLICATION_NAME};

pub(super) const BEGIN: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '8s'";
const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '8s'";

const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// Covers getting a connection, and one wait for the lock.
const TRY_TIMEOUT: Duration = Duration::from_secs(4);
/// A working replica never keeps Postgres waiting this long for its next statement.
const FROZEN_AFTER_SECONDS: f64 = 4.0;

impl Store {
    /// Returns `None` if there is no such group.
    pub async fn lock_group(&self, id: GroupId) -> Result<Option<GroupTransaction>> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match self.try_to_lock(id).within(TRY_TIMEOUT).await {
                Err(error) if error.is_lock_timeout() && Instant::now() < deadline => {
                    self.evict_frozen_holders().await?
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_to_lock(&self, id: GroupId) -> Result<Option<GroupTransaction>> {
        let mut transaction = self.writers.begin_with(BEGIN).await?;
        let row = sqlx::query!(
            r#"-- Materialized, so that the clock is read after any wait for the lock.
               WITH locked AS MATERIALIZED (SELECT revision, served_at FROM groups WHERE id = $1 FOR NO KEY UPDATE)
               SELECT revision, served_at, slackwater_now() AS "now!" FROM locked"#,
            id.0
        );
        let row = row.fetch_optional(&mut *transaction).await?;
        Ok(row.map(|row| GroupTransaction {
            transaction,
            id,
            revision: Revision { number: row.revision, served_at: row.served_at },
            now: row.now,
        }))
    }

    /// Postgres's own timeouts end neither a session that has sent half a message nor one that reads no answer.
    async fn evict_frozen_holders(&self) -> Result<()> {
        let evict = sqlx::query!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND usename = current_user AND application_name = $1
               AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
               AND state_change < clock_timestamp() - $2 * interval '1 s'
               -- Which session has a row's lock is not on show, but which has any in the table is.
               AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'groups'::regclass AND mode <> 'AccessShareLock')",
            APPLICATION_NAME,
            FROZEN_AFTER_SECONDS
        );
        evict.fetch_all(&self.writers).in_time().await.map(drop)
    }

    /// A group's live state and its revision, without the lock.
    pub async fn peek_at_group(&self, id: GroupId) -> Result<Option<(Records, Revision)>> {
        let mut transaction = self.writers.begin_with(BEGIN_SNAPSHOT).in_time().await?;
        let row = sqlx::query!(
            r#"SELECT revision, served_at, slackwater_now() AS "now!" FROM groups WHERE id = $1"#,
            id.0
        );
        let Some(row) = row.fetch_optional(&mut *transaction).in_time().await? else { return Ok(None) };
        let revision = Revision { number: row.revision, served_at: row.served_at };
        let mut snapshot = GroupTransaction { transaction, id, revision, now: row.now };
        let records = snapshot.load().await?;
        snapshot.release().await.map(|()| Some((records, revision)))
    }
}
