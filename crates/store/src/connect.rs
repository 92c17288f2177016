//! Opening the database: reach it, check that it will do, migrate it.

use std::time::Duration;

use slackwater_model::Time;
use sqlx::{
    ConnectOptions as _, Connection, PgConnection, PgPool,
    migrate::MigrateError,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use crate::{
    InTime, Result, Store,
    error::is_from_a_transaction_pooler,
    patience::{ANSWER_TIMEOUT, silence},
};

pub const MIN_POSTGRES_VERSION: u32 = 14;
pub(crate) const APPLICATION_NAME: &str = "slackwater";
/// Short, so that an outage is a quick 503 and not a hanging request.
pub(crate) const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle longer may have outlived its server, and is pinged first.
const TRUSTED_WHILE_IDLE: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// Any number will do that nothing else in the database locks.
const MIGRATION_LOCK: i64 = 7420;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(sqlx::Error),
    #[error("it runs Postgres {0}")]
    TooOld(u32),
    #[error("its encoding is {0}")]
    NotUtf8(String),
    #[error("it is behind a transaction pooler that does not keep prepared statements apart")]
    Pooled,
    #[error("a newer Slackwater has migrated it (to schema version {0})")]
    TooNew(i64),
    #[error("{0}")]
    Migration(MigrateError),
}

impl From<sqlx::Error> for ConnectError {
    fn from(error: sqlx::Error) -> Self {
        if is_from_a_transaction_pooler(&error) { Self::Pooled } else { Self::Unreachable(error) }
    }
}

impl Store {
    /// It uses up to `connections`, which must be at least two, and one more to listen for hints.
    pub async fn open(
        options: PgConnectOptions,
        connections: u32,
    ) -> std::result::Result<Self, ConnectError> {
        // Poolers refuse the setting for floats, and no column is one.
        let options =
            options.application_name(APPLICATION_NAME).extra_float_digits(None).disable_statement_logging();
        // Plain connections first: a pool would retry, and hide the cause behind a timeout. If a pooler
        // gives both the same session, the second finds the first one's statement there.
        let (mut first, second) = (connect(&options).await?, connect(&options).await?);
        second.close().await?;
        migrate(&mut first).await?;
        first.close().await?;
        Ok(Self { pool: pool(&options, connections / 2), writers: pool(&options, connections.div_ceil(2)) })
    }

    pub async fn ping(&self) -> Result<()> {
        answers(&mut *self.writers.acquire().await?).in_time().await.map(drop)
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

async fn connect(options: &PgConnectOptions) -> std::result::Result<PgConnection, ConnectError> {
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
    let mut transaction =
        connection.begin_with("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '8s'").await?;
    sqlx::query!("SELECT FROM pg_advisory_xact_lock($1)", MIGRATION_LOCK).execute(&mut *transaction).await?;
    // A migration that waited for a table would make every other replica wait behind it.
    sqlx::query!("SET LOCAL lock_timeout = '5s'").execute(&mut *transaction).await?;
    sqlx::migrate!().set_locking(false).run(&mut *transaction).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => ConnectError::TooNew(version),
        error => ConnectError::Migration(error),
    })?;
    Ok(transaction.commit().await?)
}

pub(crate) fn pool(options: &PgConnectOptions, size: u32) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false)
        .after_connect(|connection, _| Box::pin(make_durable(connection)))
        .before_acquire(|connection, facts| {
            Box::pin(async move {
                if facts.idle_for < TRUSTED_WHILE_IDLE { Ok(true) } else { answers(connection).await }
            })
        })
        // The pool's own ping has no timeout, so a silent connection would keep its place for ever.
        .after_release(|connection, _| Box::pin(answers(connection)))
        .connect_lazy_with(options.clone())
}

/// Where it is off, a crash of Postgres would lose what has been acknowledged.
async fn make_durable(connection: &mut PgConnection) -> sqlx::Result<()> {
    let set = sqlx::query!(
        "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
    );
    set.fetch_optional(&mut *connection).await?;
    answers(connection).await.map(drop)
}

/// An error makes the pool drop the connection without another word to it. After a failover one may
/// still lead to the old primary, which answers but cannot write.
async fn answers(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let is_writable =
        sqlx::query_scalar!(r#"SELECT current_setting('transaction_read_only') = 'off' AS "is_writable!""#);
    match timeout(PING_TIMEOUT, is_writable.fetch_one(connection)).await.map_err(|_| silence())?? {
        true => Ok(true),
        false => Err(sqlx::Error::Protocol("the database is read-only".to_owned())),
    }
}

/// Whether a server accepts connections with these options.
pub async fn is_accepting(options: &PgConnectOptions) -> bool {
    match PgConnection::connect_with(options).await {
        Ok(connection) => connection.close().await.is_ok(),
        Err(_) => false,
    }
}
