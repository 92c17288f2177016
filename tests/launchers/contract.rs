//! The rules of docs/launchers.md, which each launcher is put through.

use nix::sys::signal::Signal;

use super::{count_in, group_of};
use crate::harness::*;

/// So that only a launcher can tell of an end in time, and does so quickly.
pub const FLAGS: [&str; 4] = ["--heartbeat-timeout", "10min", "--list-every", "500ms"];
/// What the executors of a `broken` launcher run.
pub const BREAKS: &str = "echo no such licence >&2; exit 3";

/// The processes that were started with an executor's token, and are that executor.
fn processes_of(executor: &str) -> Vec<u32> {
    let in_token = executor.trim_start_matches("/executors/").replace('-', "");
    let is_executor =
        |pid: &u32| command_line(*pid).ends_with("slackwater\0executor\0start\0") && is_alive(*pid);
    processes_mentioning(in_token.as_ref()).into_iter().filter(is_executor).collect()
}

fn command_line(pid: u32) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).into_owned()
}

async fn keep(app: &TestApp, executors: usize) {
    app.patch("/groups/g", json!({ "dynamic_allocation": { "min_parallelism": executors } }))
        .await
        .expect(200);
}

/// `count_left` counts the executors of which the launcher has anything, such as a folder, a pod or a job.
pub async fn check(app: &mut TestApp, working: Value, broken: Value, count_left: impl Fn() -> usize) {
    let is_left = async |count| until(&format!("{count} are left"), async || count_left() == count).await;

    // One that fails says why, and leaves nothing.
    app.put("/groups/g", group_of(broken, json!({ "enabled": false }))).await.expect(201);
    app.launch(1).await;
    launch_error(app, "no such licence").await;
    app.settles_at(0).await;
    is_left(0).await;

    // A server that is killed as it launches starts none twice.
    app.put("/groups/g", group_of(working, json!({ "min_parallelism": 3 }))).await.expect(200);
    app.restart().await;
    let executors = app.settles_at(3).await;
    is_left(3).await;
    assert!(executors.iter().all(|executor| processes_of(executor).len() == 1));

    // They outlive their server, and show neither its credentials nor their own.
    app.restart().await;
    let job = app.submit_stage(json!({ "command": ["env"], "count": 3 })).await;
    let seen = app.result(&job).await;
    assert!(
        seen.contains("SLACKWATER_INDEX=2") && !seen.contains("CLOUD_SECRET") && !seen.contains("TOKEN"),
        "{seen}"
    );
    let tokens =
        Vec::from_iter(executors.iter().map(|it| it.trim_start_matches("/executors/").replace('-', "")));
    let mut lines = processes_mentioning("".as_ref()).into_iter().map(command_line);
    assert_eq!(lines.find(|line| tokens.iter().any(|token| line.contains(token))), None);
    app.delete(&format!("{job}/data")).await.expect(202);
    assert_eq!(app.settles_at(3).await, executors);

    // An end is noticed, also by a server that did not launch it.
    kill(processes_of(&executors[0])[0], Signal::SIGKILL);
    assert_eq!(app.reaches(&executors[0], "gone").await["gone_reason"], "exited");
    app.settles_at(3).await;
    is_left(3).await;

    // What no row accounts for is stopped, even if it does not go by itself.
    let (stray, id) = (processes_of(&executors[1])[0], executors[1].trim_start_matches("/executors/"));
    app.server.kill();
    kill(stray, Signal::SIGSTOP);
    app.database.execute(format!("DELETE FROM executors WHERE id = '{id}'")).await;
    app.restart().await;
    until("the stray has ended", async || !is_alive(stray)).await;
    app.round().await;
    let last = app.settles_at(3).await;
    is_left(3).await;

    keep(app, 0).await;
    app.settles_at(0).await;
    is_left(0).await;
    until("no process is left", async || last.iter().all(|executor| processes_of(executor).is_empty())).await;
}

#[tokio::test]
async fn the_local_launcher_keeps_it() {
    let mut app = TestApp::start(&FLAGS).await;
    let (homes, broken) =
        (app.path("data/executors"), json!({ "kind": "local", "command": ["sh", "-c", BREAKS] }));
    check(&mut app, json!({ "kind": "local" }), broken, || count_in(&homes)).await;
}

#[tokio::test]
async fn a_stray_is_stopped_though_its_server_was_killed_before_it_could_note_the_process() {
    let mut app = TestApp::start(&FLAGS).await;
    app.put("/groups/g", group_of(json!({ "kind": "local" }), json!({ "enabled": false }))).await.expect(201);
    app.launch(1).await;
    let executor = app.settles_at(1).await.remove(0);
    let (stray, home) = (processes_of(&executor)[0], app.home_of(&executor));
    app.server.kill();
    kill(stray, Signal::SIGSTOP);
    std::fs::remove_file(home.join("pid")).unwrap();
    app.database.execute("DELETE FROM executors".to_owned()).await;
    app.restart().await;
    until("the stray and its home are gone", async || !is_alive(stray) && !home.exists()).await;
}
