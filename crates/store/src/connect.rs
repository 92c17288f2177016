//! Opening the database: reach it, check that it will do, migrate it.

mod installation;
mod pool;
mod sessions;

pub(crate) use pool::Pool;
pub(crate) use sessions::Sessions;
use slackwater_model::Time;
use sqlx::{
    ConnectOptions as _, Connection, PgConnection, migrate::MigrateError, postgres::PgConnectOptions,
};
use tokio::time::timeout;

use crate::{
    InTime, Result, Store,
    error::{is_for_want_of_time_zones, is_from_a_transaction_pooler, is_starting_up},
    patience::{ANSWER_TIMEOUT, silence},
};

pub const MIN_POSTGRES_VERSION: u32 = 14;
pub(crate) const APPLICATION_NAME: &str = "slackwater";
/// Without names for its statements, sqlx would prepare one in one of a pooler's sessions and run it in another.
const PREPARED_STATEMENTS: usize = 100;
/// Any number will do that nothing else in the database locks.
pub(crate) const MIGRATION_LOCK: i64 = 7420;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(sqlx::Error),
    #[error("it runs Postgres {0}")]
    TooOld(u32),
    #[error("its encoding is {0}")]
    NotUtf8(String),
    #[error("it does not know the time zone UTC")]
    NoTimeZones,
    #[error("it is behind a transaction pooler that does not keep prepared statements apart")]
    Pooled,
    #[error("a newer Slackwater has migrated it (to schema version {0})")]
    TooNew(i64),
    #[error("{0}")]
    Migration(MigrateError),
}

impl From<sqlx::Error> for ConnectError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            error if is_from_a_transaction_pooler(&error) => Self::Pooled,
            error if is_for_want_of_time_zones(&error) => Self::NoTimeZones,
            error => Self::Unreachable(error),
        }
    }
}

impl Store {
    /// It uses up to `connections`, which must be at least two, and one more to listen for hints.
    pub async fn open(
        options: PgConnectOptions,
        connections: u32,
    ) -> std::result::Result<Self, ConnectError> {
        let options =
            plain(options).application_name(APPLICATION_NAME).statement_cache_capacity(PREPARED_STATEMENTS);
        // Plain connections first: a pool would retry, and hide the cause behind a timeout. If a pooler
        // gives both the same session, the second finds the first one's statement there.
        let (mut first, mut second) = (connect(&options).await?, connect(&options).await?);
        let sessions = timeout(ANSWER_TIMEOUT, sessions::find_out([&mut first, &mut second]))
            .await
            .map_err(|_| silence())??;
        second.close().await?;
        migrate(&mut first).await?;
        first.close().await?;
        Ok(Self {
            pool: Pool::new(&options, connections / 2, sessions, &[]),
            writers: Pool::new(&options, connections.div_ceil(2), sessions, pool::WRITER_SETTINGS),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        pool::answers(&mut *self.writers.acquire().await?).in_time().await.map(drop)
    }

    /// Whether a newer Slackwater has migrated the database since this one opened it.
    pub async fn is_too_new(&self) -> Result<bool> {
        let own = sqlx::migrate!().iter().map(|migration| migration.version).max();
        // Not checked at compile time, since sqlx makes this table and no migration does.
        let newest = sqlx::query_scalar::<_, Option<i64>>("SELECT max(version) FROM _sqlx_migrations");
        Ok(newest.fetch_one(&self.writers).in_time().await? > own)
    }

    /// The database's clock.
    pub async fn now(&self) -> Result<Time> {
        sqlx::query_scalar!(r#"SELECT slackwater_now() AS "now!""#).fetch_one(&self.pool).in_time().await
    }

    pub async fn close(&self) {
        tokio::join!(self.pool.close(), self.writers.close());
    }
}

/// Poolers refuse the setting for floats, and no column is one.
pub(crate) fn plain(options: PgConnectOptions) -> PgConnectOptions {
    options.extra_float_digits(None).disable_statement_logging()
}

pub(crate) async fn connect(options: &PgConnectOptions) -> std::result::Result<PgConnection, ConnectError> {
    let ask = async {
        let mut connection = PgConnection::connect_with(options).await?;
        let server = sqlx::query!(
            r#"SELECT current_setting('server_version_num')::integer / 10000 AS "major!",
                      current_setting('server_encoding') AS "encoding!""#
        );
        server.fetch_one(&mut connection).await.map(|server| (connection, server))
    };
    let (connection, server) = timeout(ANSWER_TIMEOUT, ask).await.map_err(|_| silence())??;
    if server.major.cast_unsigned() < MIN_POSTGRES_VERSION {
        return Err(ConnectError::TooOld(server.major.cast_unsigned()));
    }
    if !matches!(server.encoding.as_str(), "UTF8" | "SQL_ASCII") {
        return Err(ConnectError::NotUtf8(server.encoding));
    }
    Ok(connection)
}

/// In one transaction under a lock that ends with it: sqlx's own lasts for a session, which a pooler breaks.
async fn migrate(connection: &mut PgConnection) -> std::result::Result<(), ConnectError> {
    // A role's own timeout is meant for the statements of every day.
    const BEGIN: &str =
        "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '8s'; SET LOCAL statement_timeout = 0";
    let mut transaction = connection.begin_with(BEGIN).await?;
    sqlx::query!("SELECT FROM pg_advisory_xact_lock($1)", MIGRATION_LOCK).execute(&mut *transaction).await?;
    // A migration that waited for a table would make every other replica wait behind it.
    sqlx::query!("SET LOCAL lock_timeout = '5s'").execute(&mut *transaction).await?;
    sqlx::migrate!().set_locking(false).run(&mut *transaction).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => ConnectError::TooNew(version),
        error => ConnectError::Migration(error),
    })?;
    Ok(transaction.commit().await?)
}

/// Whether a server has started. It may yet refuse these options, which no waiting would change.
pub async fn is_accepting(options: &PgConnectOptions) -> bool {
    match PgConnection::connect_with(options).await {
        Ok(connection) => connection.close().await.is_ok(),
        Err(error) => error.as_database_error().is_some() && !is_starting_up(&error),
    }
}
