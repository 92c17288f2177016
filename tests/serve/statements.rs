//! What Postgres is set to for our statements.

use crate::harness::*;

/// Reads from a table that is locked, and sees that the statement does not outlive the request.
pub async fn a_read_that_is_given_up_ends(database: &Database, api: &Api) {
    // Nothing in the background reads this table.
    let _lock = database.hold_open("LOCK TABLE tokens").await;
    let waiting = "SELECT pid::text FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    let waits = until("the statement waits", async || !database.column(waiting).await.is_empty());
    assert_eq!(tokio::join!(api.get("/tokens"), waits).0.status, 503);
    until("it has ended", async || database.column(waiting).await.is_empty()).await;
}

/// The settings under which a lone statement writes an event, and then a group's transaction.
pub async fn settings(database: &Database, api: &Api) -> Vec<String> {
    let note = "ALTER TABLE events ADD COLUMN IF NOT EXISTS settings text DEFAULT concat_ws(' ',
                    current_setting('synchronous_commit'), current_setting('statement_timeout'),
                    current_setting('client_connection_check_interval'))";
    database.execute(note).await;
    let group = format!("/groups/g{}", api.list("/groups").await.len());
    api.put(&group, json!({ "launcher": { "kind": "external" } })).await.expect(201);
    api.patch(&group, json!({ "paused": true })).await.expect(200);
    let newest = "SELECT DISTINCT ON (kind) settings FROM events
                  WHERE kind IN ('group_created', 'group_changed') ORDER BY kind DESC, id DESC";
    database.column(newest).await
}

#[tokio::test]
async fn a_statement_that_is_given_up_does_not_stay_in_postgres() {
    let app = TestApp::start(&[]).await;
    a_read_that_is_given_up_ends(&app.database, &app).await;
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn postgres_is_told_to_end_what_is_slow_or_abandoned_and_a_shorter_limit_is_kept() {
    let app = TestApp::start(&[]).await;
    assert_eq!(settings(&app.database, &app).await, ["on 9s 1s", "on 1min 1s"]);
    let (_server, stricter) =
        app.replica_through(&format!("{}&options=-c%20statement_timeout%3D7s", app.database.url)).await;
    assert_eq!(settings(&app.database, &stricter).await, ["on 7s 1s", "on 1min 1s"]);
}
