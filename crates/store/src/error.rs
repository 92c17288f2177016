//! What a database error means to a caller. The only place that knows SQLSTATE codes.

use sqlx::postgres::{PgDatabaseError, PgSeverity};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Postgres is away or busy. A commit that ends this way may or may not have happened.
    #[error("the database is unavailable: {0}")]
    Unavailable(sqlx::Error),
    /// A unique key was taken by someone else. Nothing was committed.
    #[error("another transaction took the same key")]
    Duplicate,
    /// The statement was wrong, which is a bug. Nothing was committed.
    #[error("{0}")]
    Refused(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
        let refusal = match &error {
            Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed => {
                return Self::Unavailable(error);
            }
            Database(database) => database.downcast_ref::<PgDatabaseError>(),
            _ => return Self::Refused(error),
        };
        // Whatever its code, a fatal error ends the connection, or is why there never was one.
        let is_fatal = matches!(refusal.severity(), PgSeverity::Fatal | PgSeverity::Panic);
        // Connection, read-only after a failover, rollback, resources, lock timeout, statement timeout, system.
        const UNAVAILABLE: [&str; 7] = ["08", "25006", "40", "53", "55P03", "57", "58"];
        match refusal.code() {
            "23505" => Self::Duplicate,
            code if is_fatal || UNAVAILABLE.iter().any(|prefix| code.starts_with(prefix)) => {
                Self::Unavailable(error)
            }
            _ => Self::Refused(error),
        }
    }
}

fn has_code(error: &sqlx::Error, codes: &[&str]) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| codes.contains(&&*code))
}

/// A prepared statement is there that this connection did not make, or one that it made is not.
pub(crate) fn is_from_a_transaction_pooler(error: &sqlx::Error) -> bool {
    has_code(error, &["42P05", "26000"])
}

pub(crate) fn is_starting_up(error: &sqlx::Error) -> bool {
    has_code(error, &["57P03"])
}

/// sqlx asks for UTC as it connects, and most builds of Postgres look that up in the system's files.
pub(crate) fn is_for_want_of_time_zones(error: &sqlx::Error) -> bool {
    has_code(error, &["22023"]) && error.to_string().contains("TimeZone")
}

impl Error {
    pub(crate) fn is_lock_timeout(&self) -> bool {
        matches!(self, Self::Unavailable(error) if has_code(error, &["55P03"]))
    }
}
