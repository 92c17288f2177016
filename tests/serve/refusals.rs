use std::process::Command;

use crate::harness::*;

async fn refusal(flags: &[&str]) -> String {
    let data_dir = tempfile::tempdir().unwrap();
    Process::refusal(serve().arg("--data-dir").arg(data_dir.path()).args(flags)).await
}

fn serve() -> Command {
    let mut command = slackwater(&["serve"]);
    command.env("SLACKWATER_LISTEN", "127.0.0.1:0");
    command
}

#[track_caller]
pub fn assert_says(line: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| line.contains(part)), "{line}");
}

#[tokio::test]
async fn a_port_in_use() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert_says(&refusal(&["--listen", &address]).await, &[&address, "already in use", "--listen"]);
}

#[tokio::test]
async fn a_data_directory_in_use() {
    let app = TestApp::start(&[]).await;
    let line = Process::refusal(serve().arg("--data-dir").arg(app.path("data"))).await;
    assert_says(&line, &["in use by another Slackwater", "--data-dir"]);
}

#[tokio::test]
async fn an_unreachable_database_without_its_password() {
    // Bound but not listening, so that connections are refused and nobody else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let line = refusal(&["--database-url", &format!("postgres://me:hunter2@{address}/db")]).await;
    assert_says(
        &line,
        &["cannot connect to the database at", &address, "refused", "check that it is running"],
    );
    assert!(!line.contains("hunter2"));
    assert_says(&refusal(&["--database-url", "localhost/db"]).await, &["must look like postgres://"]);
}

#[tokio::test]
async fn a_database_that_is_too_old() {
    let database = Database::create().await;
    database
        .execute("CREATE FUNCTION current_setting(text) RETURNS text LANGUAGE sql AS $$SELECT '130012'$$")
        .await;
    let url = format!("{}&options=-c%20search_path%3Dpublic,pg_catalog", database.url);
    assert_says(
        &refusal(&["--database-url", &url]).await,
        &["too old", "Postgres 13", "upgrade it to 14 or later"],
    );
}

#[tokio::test]
async fn a_database_that_a_newer_version_has_migrated() {
    let mut app = TestApp::start(&[]).await;
    app.database.execute("INSERT INTO _sqlx_migrations VALUES (999, 'future', now(), true, '', 0)").await;
    assert_says(
        &refusal(&["--database-url", &app.database.url]).await,
        &["a newer Slackwater", "upgrade this Slackwater"],
    );
    // The one that was running leaves it too.
    assert_eq!(app.server.exit().await.code(), Some(1));
    assert_says(
        app.server.stderr().lines().last().unwrap(),
        &["a newer Slackwater", "upgrade this Slackwater"],
    );
}
