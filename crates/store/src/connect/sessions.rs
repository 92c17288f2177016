//! What we need a session of Postgres to be set to, and whether it is ours to set.

use std::collections::HashSet;

use sqlx::{AssertSqlSafe, PgConnection};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sessions {
    /// A connection keeps one, as with Postgres itself or a pooler in session mode.
    Own,
    /// A pooler lends one for each transaction.
    Shared,
    /// The same, but the role or the database has our settings already.
    SharedAndSet,
}

/// Changes each setting that will not do, and returns a row for it. As text, so that it can travel with a `BEGIN`.
pub(super) fn settings(is_local: bool) -> String {
    format!(
        "SELECT set_config(name, value, {is_local}) FROM (VALUES
             -- Where it is off, a crash of Postgres would lose what has been acknowledged.
             ('synchronous_commit', 'on', current_setting('synchronous_commit') = 'off'),
             -- A second before we give up on an answer, since sqlx cancels nothing.
             ('statement_timeout', '9s', current_setting('statement_timeout')::interval NOT BETWEEN '1ms' AND '9s'),
             -- Ends a statement whose caller has hung up. Postgres refuses it on some other systems.
             ('client_connection_check_interval', '1s',
              current_setting('client_connection_check_interval') = '0' AND version() LIKE '%linux%')
         ) AS wanted (name, value, is_needed) WHERE is_needed"
    )
}

pub(super) fn set(command: &str, settings: &[&str]) -> String {
    settings.iter().map(|setting| format!("{command} {setting};")).collect()
}

pub(super) async fn set_up(connection: &mut PgConnection, own: &[&str]) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(format!("{}; {}", settings(false), set("SET", own))))
        .execute(connection)
        .await
        .map(drop)
}

/// No pooler says what it is. But one that lends sessions gives two connections the same, or one connection several.
pub(super) async fn find_out(connections: [&mut PgConnection; 2]) -> sqlx::Result<Sessions> {
    // The order has no period, so that a pooler which takes its sessions in turn cannot fall into step with it.
    const TURNS: [usize; 8] = [0, 1, 1, 0, 1, 0, 0, 1];
    let mut seen = [HashSet::new(), HashSet::new()];
    for turn in TURNS {
        let session = sqlx::query_scalar!(r#"SELECT pg_backend_pid() AS "pid!""#);
        seen[turn].insert(session.fetch_one(&mut *connections[turn]).await?);
    }
    if seen.iter().all(|pids| pids.len() == 1) && seen[0] != seen[1] {
        return Ok(Sessions::Own);
    }
    // Outside a transaction, this lasts only for the statement.
    let needed = sqlx::raw_sql(AssertSqlSafe(settings(true))).fetch_all(&mut *connections[0]).await?;
    Ok(if needed.is_empty() { Sessions::SharedAndSet } else { Sessions::Shared })
}
