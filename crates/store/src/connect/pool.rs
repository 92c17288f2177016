//! Connections on which every statement has our settings, whatever lies between them and Postgres.
//!
//! A session of our own is given them once. One that a transaction pooler lends to others too must be left as it
//! was found, so there each transaction is given them, and a lone statement gets a transaction for that.

use std::{
    ops::Deref,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use sqlx::{
    AssertSqlSafe, Describe, Either, Execute, Executor, PgConnection, PgPool, Postgres, SqlSafeStr, SqlStr,
    Transaction,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions, PgQueryResult, PgRow, PgStatement, PgTypeInfo},
};
use tokio::time::timeout;

use super::sessions::{self, Sessions};
use crate::patience::silence;

/// Short, so that an outage is a quick 503 and not a hanging request.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that has been idle longer may have outlived its server, and is pinged first.
const TRUSTED_WHILE_IDLE: Duration = Duration::from_millis(500);
const PING_TIMEOUT: Duration = Duration::from_secs(1);
const BEGIN_LONE: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '8s'";
/// In a smaller pool, a connection that is kept warm would be missed.
const WARM_FROM_SIZE: u32 = 3;

pub(crate) const WRITER_SETTINGS: &[&str] = &[
    // A large commit must not fail for a limit that the database has for other work.
    "statement_timeout = '60s'",
    "lock_timeout = '500ms'",
    // The rest pin every statement to its index: the busiest tables are nearly empty when analysed, and full of dead
    // rows soon after.
    "plan_cache_mode = force_generic_plan",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    "enable_hashjoin = off",
    "enable_mergejoin = off",
    "jit = off",
];

#[derive(Clone, Debug)]
pub(crate) struct Pool {
    connections: PgPool,
    sessions: Sessions,
    /// Besides those that every session has.
    settings: &'static [&'static str],
    warm: Arc<Mutex<Option<Warm>>>,
}

/// A connection that is known to have worked, and when. Going back to the pool would cost it two round trips of checks.
type Warm = (PoolConnection<Postgres>, Instant);

impl Pool {
    pub fn new(
        options: &PgConnectOptions,
        size: u32,
        sessions: Sessions,
        settings: &'static [&'static str],
    ) -> Self {
        let connections = PgPoolOptions::new()
            .max_connections(size)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    if sessions == Sessions::Own {
                        sessions::set_up(connection, settings).await?;
                    }
                    answers(connection).await.map(drop)
                })
            })
            .before_acquire(|connection, facts| {
                Box::pin(async move {
                    if facts.idle_for < TRUSTED_WHILE_IDLE { Ok(true) } else { answers(connection).await }
                })
            })
            // The pool's own ping has no timeout, so a silent connection would keep its place for ever.
            .after_release(|connection, _| Box::pin(answers(connection)))
            .connect_lazy_with(options.clone());
        Self { connections, sessions, settings, warm: Arc::default() }
    }

    pub fn has_own_sessions(&self) -> bool {
        self.sessions == Sessions::Own
    }

    pub async fn acquire_warm(&self) -> sqlx::Result<PoolConnection<Postgres>> {
        Ok(self.take_warm().await?.0)
    }

    /// For a connection that has just written.
    pub fn keep_warm(&self, connection: PoolConnection<Postgres>) {
        self.put_warm((connection, Instant::now()));
    }

    async fn take_warm(&self) -> sqlx::Result<Warm> {
        match self.replace_warm(None).filter(|(_, since)| since.elapsed() < TRUSTED_WHILE_IDLE) {
            Some(warm) => Ok(warm),
            None => Ok((self.connections.acquire().await?, Instant::now())),
        }
    }

    fn put_warm(&self, warm: Warm) {
        if self.options().get_max_connections() >= WARM_FROM_SIZE && !self.is_closed() {
            self.replace_warm(Some(warm));
        }
    }

    fn replace_warm(&self, warm: Option<Warm>) -> Option<Warm> {
        std::mem::replace(&mut self.warm.lock().unwrap_or_else(PoisonError::into_inner), warm)
    }

    pub async fn close(&self) {
        let closed = self.connections.close();
        self.replace_warm(None);
        closed.await;
    }

    /// `begin` is a `BEGIN`, and then any `SET LOCAL` that overrides ours.
    pub async fn begin_with(&self, begin: impl SqlSafeStr) -> sqlx::Result<Transaction<'static, Postgres>> {
        let mut begin = begin.into_sql_str();
        if self.sessions != Sessions::Own {
            let (first, rest) = begin.as_str().split_once(';').unwrap_or((begin.as_str(), ""));
            let common =
                if self.sessions == Sessions::Shared { sessions::settings(true) } else { String::new() };
            let own = sessions::set("SET LOCAL", self.settings);
            begin = AssertSqlSafe(format!("{first}; {common}; {own} {rest}")).into_sql_str();
        }
        self.connections.begin_with(begin).await
    }
}

impl Deref for Pool {
    type Target = PgPool;

    fn deref(&self) -> &PgPool {
        &self.connections
    }
}

impl<'p> Executor<'p> for &'p Pool {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Either<PgQueryResult, PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        let all = async move {
            let all: Vec<_>;
            if self.sessions == Sessions::Shared {
                let mut transaction = self.begin_with(BEGIN_LONE).await?;
                all = transaction.fetch_many(query).try_collect().await?;
                transaction.commit().await?;
            } else {
                let (mut connection, since) = self.take_warm().await?;
                all = connection.fetch_many(query).try_collect().await?;
                // An old primary answers reads too, so this does not put off its next check.
                self.put_warm((connection, since));
            }
            sqlx::Result::Ok(stream::iter(all).map(Ok))
        };
        all.try_flatten_stream().boxed()
    }

    fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<PgRow>>>
    where
        'p: 'e,
        E: 'q + Execute<'q, Postgres>,
    {
        self.fetch_all(query).map_ok(|rows| rows.into_iter().next()).boxed()
    }

    fn prepare_with<'e>(
        self,
        sql: SqlStr,
        parameters: &'e [PgTypeInfo],
    ) -> BoxFuture<'e, sqlx::Result<PgStatement>>
    where
        'p: 'e,
    {
        self.connections.prepare_with(sql, parameters)
    }

    fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<Postgres>>>
    where
        'p: 'e,
    {
        self.connections.describe(sql)
    }
}

/// An error makes the pool drop the connection without another word to it. After a failover one may
/// still lead to the old primary, which answers but cannot write.
pub(super) async fn answers(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let is_writable =
        sqlx::query_scalar!(r#"SELECT current_setting('transaction_read_only') = 'off' AS "is_writable!""#);
    match timeout(PING_TIMEOUT, is_writable.fetch_one(connection)).await.map_err(|_| silence())?? {
        true => Ok(true),
        false => Err(sqlx::Error::Protocol("the database is read-only".to_owned())),
    }
}
