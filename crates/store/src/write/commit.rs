//! Saving a transaction in one statement, which writes nothing unless the group is as its writer last saw it.

use std::time::Duration;

use slackwater_model::Time;
use slackwater_records::{Changes, GroupId, GroupRecord};
use sqlx::{PgConnection, types::Json};

use super::{GroupTransaction, journal, lock::BEGIN, statement::Statement, tables};
use crate::{Error, InTime, Result, Store, patience::ANSWER_TIMEOUT};

/// A commit gets this much more time for each row.
const TIME_PER_ROW: Duration = Duration::from_micros(200);
/// A statement with more may take longer than one outside a transaction is allowed.
const ROWS_PER_STATEMENT: usize = 20_000;

/// How far a group's history has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revision {
    pub number: i64,
    /// A failover can take numbers back and use them again, but not at the same time.
    pub served_at: Time,
}

/// One transaction's outcome. Its time is the group's `served_at`.
pub struct Commit<'a> {
    pub follows: Revision,
    pub group: &'a GroupRecord,
    pub changes: &'a Changes,
    /// Whether other replicas will want it from the journal.
    pub is_for_journal: bool,
}

/// What the database's clock must show for a transaction that did not read it to stand.
pub type ClockRange = std::ops::RangeInclusive<Time>;

impl GroupTransaction {
    /// Returns the database's clock.
    pub async fn commit(mut self, commit: Commit<'_>) -> Result<Time> {
        let now = commit.save(&mut self.transaction, None).await?;
        let now = now.ok_or(Error::Refused(sqlx::Error::RowNotFound))?;
        self.transaction.commit().in_time().await.map(|()| now)
    }
}

impl Store {
    /// Whether a session has the settings that a commit needs, without a transaction to give them to.
    pub fn can_commit_without_lock(&self) -> bool {
        self.writers.has_own_sessions()
    }

    /// Commits in one round trip, and returns the database's clock. With `None` nothing was written, because
    /// someone else has written the group or holds its lock, or because the clock is not within `clock`.
    pub async fn commit_if_current(&self, commit: Commit<'_>, clock: ClockRange) -> Result<Option<Time>> {
        let saved = if commit.changes.rows() <= ROWS_PER_STATEMENT {
            let mut connection = self.writers.acquire_warm().in_time().await?;
            commit.save(&mut connection, Some(clock)).await.inspect(|_| self.writers.keep_warm(connection))
        } else {
            let mut transaction = self.writers.begin_with(BEGIN).in_time().await?;
            match commit.save(&mut transaction, Some(clock)).await {
                Ok(now) => transaction.commit().in_time().await.map(|()| now),
                Err(error) => Err(error),
            }
        };
        saved.or_else(|error| if error.is_lock_timeout() { Ok(None) } else { Err(error) })
    }

    /// The same for a transaction that has changed nothing, but has answers to give.
    pub async fn confirm_current(
        &self,
        id: GroupId,
        revision: Revision,
        clock: ClockRange,
    ) -> Result<Option<Time>> {
        let now = sqlx::query_scalar!(
            r#"SELECT slackwater_now() AS "now!" FROM groups WHERE id = $1 AND revision = $2 AND served_at = $3"#,
            id.0,
            revision.number,
            revision.served_at
        );
        Ok(now.fetch_optional(&self.writers).in_time().await?.filter(|now| clock.contains(now)))
    }
}

impl Commit<'_> {
    /// The group's, once this is committed.
    pub fn revision(&self) -> Revision {
        Revision { number: self.follows.number + 1, served_at: self.group.served_at }
    }

    async fn save(&self, connection: &mut PgConnection, clock: Option<ClockRange>) -> Result<Option<Time>> {
        let mut statement = Statement::new(|statement| self.update_group(statement, clock));
        tables::save(&mut statement, self.changes)?;
        tables::usage(&mut statement, &self.group.name, &self.changes.usage);
        if self.is_for_journal {
            journal::save(&mut statement, self)?;
        }
        // An executor's loss can drop millions of copies, and a release as many pieces.
        let Changes { copies, pieces, .. } = self.changes;
        let add_chunk = |statement: &mut Statement, number| {
            tables::copies(statement, copies.chunks(ROWS_PER_STATEMENT).nth(number).unwrap_or_default());
            tables::pieces(statement, pieces.chunks(ROWS_PER_STATEMENT).nth(number).unwrap_or_default());
        };
        add_chunk(&mut statement, 0);
        let save = async {
            let now = statement.into_query()?.fetch_optional(&mut *connection).await?;
            for number in
                (1..copies.len().max(pieces.len()).div_ceil(ROWS_PER_STATEMENT)).filter(|_| now.is_some())
            {
                let mut statement = Statement::new(|_| "SELECT".to_owned());
                add_chunk(&mut statement, number);
                statement.into_query()?.fetch_one(&mut *connection).await?;
            }
            Ok::<_, sqlx::Error>(now)
        };
        save.within(ANSWER_TIMEOUT + TIME_PER_ROW * self.changes.rows() as u32).await
    }

    fn update_group(&self, statement: &mut Statement, clock: Option<ClockRange>) -> String {
        let (group, (writer, writer_seen_at)) = (self.group, self.group.writer.unzip());
        let (earliest, latest) = clock.map(ClockRange::into_inner).unzip();
        format!(
            "UPDATE groups
             SET revision = revision + 1, spec = coalesce({}, spec), version = {}, launcher_version = {},
                 deleted_at = {}, served_at = {}, writer = {}, writer_seen_at = {}, next_round_at = {},
                 last_round_at = {}, memory = {}, meter = {}, backlog = {}, waiting_since = {}, explanation = {}
             WHERE id = {} AND revision = {} AND served_at = {} AND tstzrange({}, {}, '[]') @> slackwater_now()
             RETURNING id AS group_id, served_at AS now",
            statement.bind(self.changes.spec_changed.then_some(Json(&group.spec))),
            statement.bind(group.version),
            statement.bind(group.launcher_version),
            statement.bind(group.deleted_at),
            statement.bind(group.served_at),
            statement.bind(writer),
            statement.bind(writer_seen_at),
            statement.bind(group.next_round_at),
            statement.bind(group.last_round_at),
            statement.bind(Json(&group.memory)),
            statement.bind(Json(&group.meter)),
            statement.bind(group.backlog.cast_signed()),
            statement.bind(group.waiting_since),
            statement.bind(&group.explanation),
            statement.bind(group.id),
            statement.bind(self.follows.number),
            statement.bind(self.follows.served_at),
            statement.bind(earliest),
            statement.bind(latest),
        )
    }
}
