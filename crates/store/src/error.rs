//! What a database error means to a caller. The only place that knows SQLSTATE codes.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Postgres is away or busy. A commit that ends this way may or may not have happened.
    #[error("the database is unavailable: {0}")]
    Unavailable(sqlx::Error),
    /// A unique key was taken by someone else. Nothing was committed.
    #[error("{0}")]
    Duplicate(sqlx::Error),
    /// The statement was wrong, which is a bug. Nothing was committed.
    #[error("{0}")]
    Refused(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls, WorkerCrashed};
        let code = match &error {
            Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed => {
                return Self::Unavailable(error);
            }
            Database(database) => database.code().unwrap_or_default().into_owned(),
            _ => return Self::Refused(error),
        };
        // Connection, read-only or idle transaction, authorization, missing database, rollback,
        // resources, lock timeout, shutdown or statement timeout, system.
        const UNAVAILABLE: [&str; 10] = ["08", "25006", "25P03", "28", "3D", "40", "53", "55P03", "57", "58"];
        match code.as_str() {
            "23505" => Self::Duplicate(error),
            code if UNAVAILABLE.iter().any(|prefix| code.starts_with(prefix)) => Self::Unavailable(error),
            _ => Self::Refused(error),
        }
    }
}
