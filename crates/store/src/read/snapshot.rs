//! Transactions for reading one page of a job or a dataset, however large that is.

use sqlx::{Postgres, Transaction};

use crate::{InTime, Result, Store};

/// A job or dataset may be newer than the statistics. Postgres then takes it for small, and would
/// read and sort all of it. The plan settings make it follow the index and stop with the page.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '8s';
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off;
    SET LOCAL jit = off";

impl Store {
    /// Call it within [`detached`].
    pub(super) async fn snapshot(&self) -> Result<Transaction<'static, Postgres>> {
        Ok(self.pool.begin_with(BEGIN).await?)
    }
}

/// Works in a task of its own, so that a caller who hangs up cannot leave a transaction open.
pub(crate) async fn detached<T: Send + 'static>(
    read: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    tokio::spawn(read.in_time()).await.map_err(|_| sqlx::Error::WorkerCrashed)?
}
