//! Opening the database: reach it, check its version, migrate it.

use std::time::Duration;

use slackwater_model::Time;
use sqlx::{
    ConnectOptions as _, Connection, PgConnection,
    migrate::MigrateError,
    postgres::{PgConnectOptions, PgPoolOptions},
};

use crate::{Result, Store};

pub const MIN_POSTGRES_VERSION: u32 = 14;
/// Groups write in parallel, each over one connection; more than this only adds contention.
const POOL_SIZE: u32 = 16;
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, so that an outage is a quick 503 and not a hanging request.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle longer may have outlived its server, and is pinged first.
const TRUSTED_WHILE_IDLE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Unreachable(sqlx::Error),
    #[error("it runs Postgres {0}")]
    TooOld(u32),
    #[error("its encoding is {0}")]
    NotUtf8(String),
    #[error("a newer Slackwater has migrated it (to schema version {0})")]
    TooNew(i64),
    #[error("{0}")]
    Migration(MigrateError),
}

impl Store {
    pub async fn open(options: PgConnectOptions) -> std::result::Result<Self, ConnectError> {
        let options = options.application_name("slackwater").disable_statement_logging();
        // One plain connection first: a pool would retry, and hide the cause behind a timeout.
        let connection =
            tokio::time::timeout(FIRST_CONNECT_TIMEOUT, PgConnection::connect_with(&options)).await;
        let connection =
            connection.unwrap_or_else(|_| Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into())));
        let mut connection = connection.map_err(ConnectError::Unreachable)?;
        let server = sqlx::query!(
            r#"SELECT current_setting('server_version_num')::integer / 10000 AS "major!",
                      current_setting('server_encoding') AS "encoding!""#
        );
        let server = server.fetch_one(&mut connection).await.map_err(ConnectError::Unreachable)?;
        if server.major.cast_unsigned() < MIN_POSTGRES_VERSION {
            return Err(ConnectError::TooOld(server.major.cast_unsigned()));
        }
        if !matches!(server.encoding.as_str(), "UTF8" | "SQL_ASCII") {
            return Err(ConnectError::NotUtf8(server.encoding));
        }
        sqlx::migrate!().run(&mut connection).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => ConnectError::TooNew(version),
            error => ConnectError::Migration(error),
        })?;
        connection.close().await.map_err(ConnectError::Unreachable)?;

        let pool = PgPoolOptions::new()
            .max_connections(POOL_SIZE)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(|connection, facts| {
                Box::pin(
                    async move { Ok(facts.idle_for < TRUSTED_WHILE_IDLE || connection.ping().await.is_ok()) },
                )
            });
        Ok(Self { pool: pool.connect_lazy_with(options) })
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.pool.acquire().await?.ping().await?)
    }

    /// The database's clock.
    pub async fn now(&self) -> Result<Time> {
        Ok(sqlx::query_scalar!(r#"SELECT slackwater_now() AS "now!""#).fetch_one(&self.pool).await?)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

/// Whether a server accepts connections with these options.
pub async fn is_accepting(options: &PgConnectOptions) -> bool {
    match PgConnection::connect_with(options).await {
        Ok(connection) => connection.close().await.is_ok(),
        Err(_) => false,
    }
}
