//! The two short cuts of a group's writer: committing without the lock, and passing syncs to another replica.

use nix::sys::signal::Signal;
use reqwest::Method;

use crate::harness::*;

async fn counter(api: &Api, name: &str) -> u64 {
    let scrape = api.http.get(format!("{}/metrics", api.url)).bearer_auth(ADMIN_TOKEN);
    let (metrics, name) = (Reply::to(scrape).await, format!("slackwater_{name}_total "));
    metrics.text().lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_commit_without_the_lock_writes_nothing_once_someone_else_has_written() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let set_paused = |paused: bool| {
        format!(r#"UPDATE groups SET revision = revision + 1, spec = spec || '{{"paused": {paused}}}'"#)
    };

    // The poll may see the new revision before the sync does, and then there is no conflict.
    until("a sync has met the fence", async || {
        app.database.execute(set_paused(false)).await;
        app.patch("/groups/g", json!({ "paused": false })).await.expect(200);
        let before = counter(&app, "commit_conflicts").await;
        app.database.execute(set_paused(true)).await;
        assert_eq!(executor.take().await, Vec::<Value>::new());
        counter(&app, "commit_conflicts").await > before
    })
    .await;
    assert_eq!(app.attempts(&job).await, json!([]));

    app.database.execute(set_paused(false)).await;
    assert_eq!(executor.take().await.len(), 1);
}

/// Has an executor sync with news through each replica, and returns how many syncs each has passed on.
async fn sync_through(replicas: [&Api; 2], executors: &mut [Scripted; 2]) -> [u64; 2] {
    for executor in executors {
        executor.sync(json!({ "inventory": [] })).await;
    }
    [counter(replicas[0], "syncs_passed_on").await, counter(replicas[1], "syncs_passed_on").await]
}

#[tokio::test]
async fn syncs_go_to_the_replica_that_writes_their_group_and_are_served_without_it() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let app = TestApp::with_external_group().await;
        let (server, other) = app.replica().await;
        let mut executors = [Scripted::register(&app, 1).await, Scripted::register(&other, 1).await];
        let mut passed = [0, 0];
        until("one replica passes to the other", async || {
            passed = sync_through([&app, &other], &mut executors).await;
            passed != [0, 0]
        })
        .await;
        let (writer, follower, executor) = match passed[0] > 0 {
            true => (&server, &*app, &mut executors[0]),
            false => (&app.server, &other, &mut executors[1]),
        };

        let job = follower.submit_stage(json!({ "command": ["true"], "output": false })).await;
        let task = executor.take().await.remove(0);
        writer.signal(signal);
        executor.sync(json!({ "finished": [Scripted::success(&task)] })).await;
        assert_eq!(follower.outcomes(&job).await, json!([["succeeded"]]));
        if signal == Signal::SIGSTOP {
            writer.signal(Signal::SIGCONT);
        }
    }
}

#[tokio::test]
async fn replicas_that_cannot_reach_each_other_take_turns() {
    let app = TestApp::start(&["--replica-ip", "127.0.0.255"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let (server, other) = app.replica().await;
    let mut executors = [Scripted::register(&app, 1).await, Scripted::register(&other, 1).await];
    until("one has tried to pass a sync", async || {
        assert_eq!(sync_through([&app, &other], &mut executors).await, [0, 0]);
        (app.server.stderr() + &server.stderr()).contains("syncs cannot be passed to a replica")
    })
    .await;
}

#[tokio::test]
async fn a_sync_that_was_passed_on_is_answered_where_it_arrives_and_needs_its_token() {
    let app = TestApp::with_external_group().await;
    let executor = Scripted::register(&app, 1).await;
    let sync = |api: &Api| {
        let request = api.request(Method::POST, &format!("{}/sync", executor.path));
        Reply::to(request.header("slackwater-replica", "another").json(&json!({ "seq": 1 })))
    };
    sync(&app.with_token("none")).await.expect(401);
    let answer = sync(&executor.api).await;
    answer.expect(200);
    assert_eq!(
        [answer.header("slackwater-replica")],
        *app.database.column("SELECT host_id::text FROM replicas").await
    );
}
