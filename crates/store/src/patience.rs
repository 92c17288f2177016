//! Giving up on a database that has gone silent. TCP alone would wait for many minutes.

use std::{io::ErrorKind, time::Duration};

use futures_util::{FutureExt, future::Map};
use tokio::time::{Timeout, error::Elapsed, timeout};

use crate::{Error, Result};

/// Far longer than any bounded statement takes.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Named, since the compiler cannot prove an `async fn` of a trait to be `Send` around a borrowed query.
type Timed<F, T, E> =
    Map<Timeout<F>, fn(std::result::Result<std::result::Result<T, E>, Elapsed>) -> Result<T>>;

pub(crate) trait InTime<T, E: Into<Error>>:
    Future<Output = std::result::Result<T, E>> + Sized
{
    fn in_time(self) -> Timed<Self, T, E> {
        self.within(ANSWER_TIMEOUT)
    }

    fn within(self, limit: Duration) -> Timed<Self, T, E> {
        timeout(limit, self).map(|answer| answer.map_err(|_| silence())?.map_err(Into::into))
    }
}

impl<T, E: Into<Error>, F: Future<Output = std::result::Result<T, E>>> InTime<T, E> for F {}

pub(crate) fn silence() -> sqlx::Error {
    sqlx::Error::Io(ErrorKind::TimedOut.into())
}
