use std::process::Command;

use crate::harness::*;

/// With Postgres's own tools.
#[tokio::test]
async fn a_dump_restores_to_a_server_that_takes_over_tokens_jobs_and_executors() {
    let mut app = TestApp::with_executors(1, 1).await;
    let finished = app.submit_stage(json!({ "command": ["echo", "before"] })).await;
    app.ends(&finished, "succeeded").await;
    let token = app.post("/tokens", json!({ "name": "kept", "role": "operator" })).await.expect(201);
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(
            postgres_binaries().join("postgres").canonicalize().unwrap().with_file_name(program),
        );
        assert!(command.args(arguments).args(["--dbname", &app.database.url]).status().unwrap().success());
    };
    let dump = app.path("slackwater.dump");
    run("pg_dump", &["--format", "custom", "--no-unlogged-table-data", "--file", dump.to_str().unwrap()]);
    let later = app.submit_stage(json!({ "command": ["echo", "after"] })).await;
    app.ends(&later, "succeeded").await;

    app.server.kill();
    app.database.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").await;
    run("pg_restore", &["--no-owner", "--single-transaction", dump.to_str().unwrap()]);
    app.restart().await;
    let restored = app.with_token(text(&token["token"]));
    restored.get(&later).await.expect(404);
    assert_eq!(restored.result(&finished).await, "before\n");
    assert_eq!(
        restored.result(&restored.submit_stage(json!({ "command": ["echo", "anew"] })).await).await,
        "anew\n"
    );
}
