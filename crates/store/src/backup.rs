//! Copying the tables to files and back, with nothing but a connection, so that no other program has to match Postgres.
//!
//! Rows go back into the schema that they came from, which is then migrated like any other.

use std::{collections::BTreeMap, path::Path};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use slackwater_records::HostId;
use sqlx::{Connection, PgConnection, migrate::MigrateError};
use tokio::{
    fs::File,
    io::{AsyncWriteExt, BufWriter},
};

use crate::{
    ConnectError, ConnectOptions,
    connect::{MIGRATION_LOCK, connect, plain},
};

/// A role's own limits are meant for the statements of every day.
const UNHURRIED: &str = "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0";

/// What a backup says of its database besides the rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    /// The newest migration.
    pub schema: i64,
    /// The last value of each that has been used.
    sequences: BTreeMap<String, i64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has no installation of Slackwater")]
    Empty,
    #[error("it has an installation already")]
    NotEmpty,
    #[error("a newer Slackwater made the backup; restore it with that one")]
    TooNew,
    #[error("{0}")]
    Connect(#[from] ConnectError),
    #[error("{0}")]
    Database(#[from] sqlx::Error),
    #[error("{0}")]
    Migration(#[from] MigrateError),
    #[error("{0}")]
    File(#[from] std::io::Error),
}

/// Writes a file for each table into `dir`, all as of one moment. It migrates nothing.
pub async fn dump(options: ConnectOptions, dir: &Path) -> Result<Contents, Error> {
    let mut connection = connect(&plain(options)).await?;
    let mut snapshot = connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    sqlx::raw_sql(UNHURRIED).execute(&mut *snapshot).await?;
    if !has_installation(&mut snapshot).await? {
        return Err(Error::Empty);
    }
    let schema =
        sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(&mut *snapshot).await?;
    for table in tables(&mut snapshot).await? {
        let mut file = BufWriter::new(File::create(dir.join(&table)).await?);
        let mut rows = snapshot.copy_out_raw(&format!("COPY \"{table}\" TO STDOUT")).await?;
        while let Some(bytes) = rows.try_next().await? {
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
    }
    let sequences = sqlx::query!(
        r#"SELECT sequencename::text AS "name!", last_value AS "last_value!" FROM pg_sequences
           WHERE schemaname = current_schema() AND last_value IS NOT NULL"#
    );
    let sequences = sequences.map(|row| (row.name, row.last_value)).fetch_all(&mut *snapshot).await?;
    Ok(Contents { schema, sequences: sequences.into_iter().collect() })
}

/// All or nothing. `host` is the server that has the store `local` from now on.
pub async fn load(
    options: ConnectOptions,
    dir: &Path,
    contents: &Contents,
    host: HostId,
    before_commit: impl FnOnce() -> std::io::Result<()>,
) -> Result<(), Error> {
    let mut migrator = sqlx::migrate!();
    if migrator.iter().all(|migration| migration.version != contents.schema) {
        return Err(Error::TooNew);
    }
    let mut connection = connect(&plain(options)).await?;
    let mut transaction = connection.begin().await?;
    sqlx::raw_sql(UNHURRIED).execute(&mut *transaction).await?;
    sqlx::query!("SELECT FROM pg_advisory_xact_lock($1)", MIGRATION_LOCK).execute(&mut *transaction).await?;
    if has_installation(&mut transaction).await? {
        return Err(Error::NotEmpty);
    }
    let others = tables(&mut transaction).await?;
    migrator.set_locking(false).run_to(contents.schema, &mut *transaction).await?;
    for table in tables(&mut transaction).await?.into_iter().filter(|table| !others.contains(table)) {
        let file = File::open(dir.join(&table)).await?;
        let mut copy = transaction.copy_in_raw(&format!("COPY \"{table}\" FROM STDIN")).await?;
        copy.read_from(file).await?;
        copy.finish().await?;
    }
    for (name, value) in &contents.sequences {
        let set = sqlx::query_scalar!("SELECT setval(to_regclass(quote_ident($1)), $2)", name, value);
        set.fetch_one(&mut *transaction).await?;
    }
    migrator.run(&mut *transaction).await?;
    // Executors have gained and deleted copies since.
    sqlx::query!(
        "WITH asked AS (UPDATE executors SET inventory_wanted = true WHERE state IN ('active', 'draining'))
         UPDATE objects SET host_id = $1 WHERE store = 'local'",
        host.0
    )
    .execute(&mut *transaction)
    .await?;
    before_commit()?;
    Ok(transaction.commit().await?)
}

async fn has_installation(connection: &mut PgConnection) -> sqlx::Result<bool> {
    sqlx::query_scalar!(r#"SELECT to_regclass('installation') IS NOT NULL AS "exists!""#)
        .fetch_one(connection)
        .await
}

/// In the order in which they were made, so that each comes after those that it refers to.
async fn tables(connection: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    let query = sqlx::query_scalar!(
        r#"SELECT relname::text AS "name!" FROM pg_class
           WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())
             AND relkind = 'r' AND relpersistence = 'p' AND relname ~ '^[a-z][a-z_]*$'
             AND has_table_privilege(oid, 'SELECT')
           ORDER BY oid"#
    );
    query.fetch_all(connection).await
}
