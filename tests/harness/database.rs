//! One private Postgres for the whole binary, and a database in it for each test.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering},
        mpsc,
    },
};

use slackwater::postgres::{Options, PrivatePostgres};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use super::block_on;

/// Its URL and binaries. It stops when this process ends, and its files are used again by the next.
static CLUSTER: LazyLock<(String, PathBuf)> = LazyLock::new(|| {
    let (started, ready) = mpsc::channel();
    std::thread::spawn(move || {
        block_on(async {
            let (dir, _lock) = (0..).find_map(claim_directory).unwrap();
            let options =
                Options { postgres_path: std::env::var_os("SLACKWATER_POSTGRES_PATH"), ..Options::default() };
            let postgres = PrivatePostgres::start(&dir, &options, &["max_connections=500"]).await.unwrap();
            let mut admin = PgConnection::connect(postgres.url()).await.unwrap();
            let left_over = sqlx::query_scalar::<_, String>(
                "SELECT datname::text FROM pg_database WHERE datname ~ '^test_'",
            );
            for name in left_over.fetch_all(&mut admin).await.unwrap() {
                run(&mut admin, format!("DROP DATABASE {name}")).await;
            }
            started.send((postgres.url().to_owned(), postgres.binaries().to_owned())).unwrap();
            std::future::pending::<()>().await;
        });
    });
    ready.recv().expect("the tests' Postgres did not start")
});

fn claim_directory(number: u32) -> Option<(PathBuf, File)> {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cluster-{number}"));
    fs::create_dir_all(&dir).unwrap();
    let lock = File::create(dir.join("lock")).unwrap();
    lock.try_lock().is_ok().then_some((dir, lock))
}

pub fn postgres_binaries() -> &'static Path {
    &CLUSTER.1
}

async fn run(connection: &mut PgConnection, sql: String) {
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.unwrap();
}

async fn administer(sql: String) {
    run(&mut PgConnection::connect(&CLUSTER.0).await.unwrap(), sql).await;
}

/// Lists every stored count that disagrees with the rows it counts.
pub const RECOUNT: &str = include_str!("recount.sql");

/// The first column of every row, which must be text.
pub async fn query(url: &str, sql: &'static str) -> Vec<String> {
    sqlx::query_scalar(sql).fetch_all(&mut PgConnection::connect(url).await.unwrap()).await.unwrap()
}

pub struct Database {
    name: String,
    pub url: String,
}

impl Database {
    pub async fn create() -> Self {
        static NUMBER: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", NUMBER.fetch_add(1, Ordering::Relaxed));
        administer(format!("CREATE DATABASE {name}")).await;
        Self { url: CLUSTER.0.replace("/postgres?", &format!("/{name}?")), name }
    }

    pub async fn execute(&self, sql: impl Into<String>) {
        run(&mut PgConnection::connect(&self.url).await.unwrap(), sql.into()).await;
    }

    /// Runs `sql` in a transaction that stays open until the connection is dropped.
    pub async fn hold_open(&self, sql: &str) -> PgConnection {
        let mut connection = PgConnection::connect(&self.url).await.unwrap();
        run(&mut connection, format!("BEGIN; {sql}")).await;
        connection
    }

    pub async fn column(&self, sql: &'static str) -> Vec<String> {
        query(&self.url, sql).await
    }

    /// Turns every server away, or lets them in again.
    pub async fn set_reachable(&self, is_reachable: bool) {
        administer(format!("ALTER DATABASE {} ALLOW_CONNECTIONS {is_reachable}", self.name)).await;
        if !is_reachable {
            administer(format!(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{}' AND application_name = 'slackwater'",
                self.name
            ))
            .await;
        }
    }

    pub async fn miscounts(&self) -> Vec<String> {
        self.column(RECOUNT).await
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        block_on(administer(format!("DROP DATABASE {} WITH (FORCE)", self.name)));
    }
}
