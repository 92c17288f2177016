use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

/// PgBouncer in front of `database`, and its URL.
async fn pgbouncer(database: &Proxy, settings: &str) -> (Process, TempDir, String) {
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
    let mut command = Command::new(std::env::var("PGBOUNCER").unwrap_or("/usr/sbin/pgbouncer".to_owned()));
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
    let (_pooler, dir, url) = pgbouncer(&database, "pool_mode = transaction").await;
    let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--database-url", &url, "--data-dir"]);
    let refusal = Process::refusal(command.arg(dir.path().join("data"))).await;
    assert!(refusal.contains("transaction pooler") && refusal.contains("session mode"), "{refusal}");

    let (_pooler, _dir, url) = pgbouncer(&database, "pool_mode = session").await;
    let (_server, pooled) = app.replica_through(&url).await;
    let _executor = app.start_executor(&mut app.executor_command(&pooled.url, "e")).await;
    assert_eq!(pooled.result(&app.submit_stage(json!({ "command": ["echo", "hi"] })).await).await, "hi\n");
}
