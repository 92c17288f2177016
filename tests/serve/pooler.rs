use std::process::Command;

use tempfile::TempDir;

use super::statements::{a_read_that_is_given_up_ends, settings};
use crate::harness::*;

const LISTENERS: &str =
    "SELECT query FROM pg_stat_activity WHERE datname = current_database() AND query ~ '^LISTEN'";

fn installed() -> Command {
    Command::new(std::env::var("PGBOUNCER").unwrap_or("/usr/sbin/pgbouncer".to_owned()))
}

fn new() -> Command {
    Command::new(repository().join("tests/serve/new-pgbouncer.sh"))
}

/// PgBouncer in front of `database`, and its URL.
async fn pgbouncer(mut command: Command, database: &Proxy, settings: &str) -> (Process, TempDir, String) {
    let (dir, target) = (tempfile::tempdir().unwrap(), url::Url::parse(&database.url).unwrap());
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let server = format!(
        "host=127.0.0.1 port={} dbname={} user=slackwater",
        target.port().unwrap(),
        &target.path()[1..]
    );
    let own =
        format!("listen_addr = {host}\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}");
    std::fs::write(dir.path().join("ini"), format!("[databases]\npooled = {server}\n[pgbouncer]\n{own}\n"))
        .unwrap();
    command.args(nix::unistd::geteuid().is_root().then_some("--user=nobody")).arg(dir.path().join("ini"));
    let process = Process::spawn(&mut command);
    until("it listens", async || std::net::TcpStream::connect(&address).is_ok()).await;
    (process, dir, format!("postgres://slackwater@{address}/pooled?sslmode=disable"))
}

#[tokio::test]
#[ignore = "needs PgBouncer, which .ci/run installs"]
async fn a_pool_of_sessions_works_and_one_that_mixes_up_prepared_statements_is_refused() {
    let app = TestApp::with_external_group().await;
    let database = Proxy::to_database(&app.database.url).await;
    let (_pooler, dir, url) = pgbouncer(installed(), &database, "pool_mode = transaction").await;
    let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--database-url", &url, "--data-dir"]);
    let refusal = Process::refusal(command.arg(dir.path().join("data"))).await;
    assert!(refusal.contains("transaction pooler") && refusal.contains("session mode"), "{refusal}");

    let (_pooler, _dir, url) = pgbouncer(installed(), &database, "pool_mode = session").await;
    let (_server, pooled) = app.replica_through(&url).await;
    let _executor = app.start_executor(&mut app.executor_command(&pooled.url, "e")).await;
    assert_eq!(pooled.result(&app.submit_stage(json!({ "command": ["echo", "hi"] })).await).await, "hi\n");
    until("both servers listen", async || {
        // A listener's last statement stays on show.
        app.database.column(LISTENERS).await.len() == 2
    })
    .await;
}

async fn alter_database(app: &TestApp, settings: &[&str]) {
    for setting in settings {
        let alter = format!(
            "DO $$BEGIN EXECUTE format('ALTER DATABASE %I SET {setting}', current_database()); END$$"
        );
        app.database.execute(alter).await;
    }
}

/// A sync parks for ten minutes here, so only the poll can answer it.
#[tokio::test]
#[ignore = "needs Debian, from which it unpacks a newer PgBouncer"]
async fn a_pool_of_transactions_works_by_polling_and_its_sessions_are_left_as_they_were() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    alter_database(&app, &["synchronous_commit = off"]).await;
    let database = Proxy::to_database(&app.database.url).await;
    // The last is for this test's own connections.
    let mode =
        "pool_mode = transaction\nserver_round_robin = 1\nignore_startup_parameters = extra_float_digits";
    let (_pooler, _dir, url) = pgbouncer(new(), &database, mode).await;
    let (server, pooled) = app.replica_through(&url).await;

    let _executor = app.start_executor(&mut app.executor_command(&pooled.url, "e")).await;
    let job = app.submit_stage(json!({ "command": ["echo", "{item}"], "items": ["a", "b"] })).await;
    assert_eq!(pooled.result(&job).await, "a\nb\n");
    let theirs =
        "SELECT concat_ws(' ', current_setting('synchronous_commit'), current_setting('statement_timeout'),
                                   (SELECT count(*) FROM pg_listening_channels()))";
    for _ in 0..20 {
        assert_eq!(query(&url, theirs).await, ["off 0 0"]);
    }
    assert_eq!(settings(&app.database, &pooled).await, ["on 9s 1s", "on 1min 1s"]);
    a_read_that_is_given_up_ends(&app.database, &pooled).await;
    assert!(server.stderr().contains("found by polling") && !server.stderr().contains("listening"));
    until("no loop fails", async || pooled.visit("/readyz").await.text() == "ok\n").await;
}

#[tokio::test]
#[ignore = "needs Debian, from which it unpacks a newer PgBouncer"]
async fn behind_a_pool_of_transactions_a_database_with_our_settings_needs_no_further_statement() {
    let app = TestApp::start(&[]).await;
    alter_database(&app, &["statement_timeout = 9000", "client_connection_check_interval = 1000"]).await;
    let database = Proxy::to_database(&app.database.url).await;
    let (_pooler, _dir, url) = pgbouncer(new(), &database, "pool_mode = transaction").await;
    let (server, pooled) = app.replica_through(&url).await;
    database.stall_at("set_config", 1);
    assert_eq!(settings(&app.database, &pooled).await, ["on 9s 1s", "on 1min 1s"]);
    assert!(!database.has_stalled() && server.stderr().contains("found by polling"));
}
