use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use nix::sys::signal::Signal;

use crate::harness::*;

async fn serve_privately(data_dir: &Path) -> (Process, Api) {
    let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--log-format", "json", "--data-dir"]);
    // Settings for the user's own databases must not reach the private one.
    let mut server = Process::spawn(command.arg(data_dir).envs([
        ("PGPORT", "1"),
        ("PGUSER", "other"),
        ("PGSSLMODE", "require"),
        ("PGCHANNELBINDING", "require"),
    ]));
    let url = server.says("listening on ").await;
    let token = fs::read_to_string(server.says("The admin token is in ").await).unwrap();
    (server, Api::new(&url, token.trim()))
}

fn postmaster(data_dir: &Path) -> u32 {
    fs::read_to_string(data_dir.join("postgres/data/postmaster.pid"))
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .parse()
        .unwrap()
}

#[tokio::test]
async fn a_first_start_needs_nothing_and_sigterm_leaves_nothing_running() {
    // A private parent, and a path that is too long for a socket.
    let parent = tempfile::tempdir().unwrap();
    fs::set_permissions(&parent, fs::Permissions::from_mode(0o700)).unwrap();
    let data_dir = parent.path().join("a long, \"odd\" name ".repeat(5));
    let (mut server, api) = serve_privately(&data_dir).await;

    assert_eq!(fs::metadata(data_dir.join("admin-token")).unwrap().mode() & 0o777, 0o600);
    assert_ne!(fs::metadata(data_dir.join("postgres/data")).unwrap().uid(), 0);
    let allocation = api.read("/groups/default").await["spec"]["dynamic_allocation"].take();
    assert_eq!(
        allocation,
        json!({ "enabled": true, "max_parallelism": std::thread::available_parallelism().unwrap() })
    );
    api.visit("/readyz").await.expect(200);

    // On this machine an executor finds the admin token by itself.
    api.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut command = slackwater(&["executor", "start", "--group", "g", "--url", &api.url, "--data-dir"]);
    let _executor = Process::spawn(command.arg(&data_dir).arg("--work-dir").arg(parent.path()));
    assert_eq!(api.result(&api.submit_stage(json!({ "command": ["echo", "hi"] })).await).await, "hi\n");

    let postgres = postmaster(&data_dir);
    server.signal(Signal::SIGTERM);
    assert!(server.exit().await.success());
    assert!(!is_alive(postgres));
    let logs: Vec<Value> = server.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(logs.iter().any(|line| line["kind"] == "job_succeeded" && line["group"] == "g"));
    assert!(!server.stderr().contains(&api.token) && !server.stdout().contains(&api.token));
}

#[tokio::test]
async fn the_private_postgres_survives_kill_9_of_itself_and_of_the_server() {
    let data_dir = tempfile::tempdir().unwrap();
    let data_dir = &data_dir.path().join("with, a comma");
    let (mut server, api) = serve_privately(data_dir).await;
    api.delete("/groups/default").await.expect(204);
    api.put("/groups/kept", json!({ "launcher": { "kind": "external" } })).await.expect(201);

    let first = postmaster(data_dir);
    kill(first, Signal::SIGKILL);
    until("it is started again", async || server.stderr().contains("starting it again") && !is_alive(first))
        .await;
    until("it serves again", async || {
        api.get("/groups/kept").await.status == 200
            && fs::exists(data_dir.join("postgres/data/postmaster.pid")).unwrap()
            && postmaster(data_dir) != first
    })
    .await;

    let second = postmaster(data_dir);
    server.signal(Signal::SIGSTOP);
    kill(second, Signal::SIGKILL);
    server.kill();
    let (mut server, again) = serve_privately(data_dir).await;
    assert_eq!((each(again.list("/groups").await, "name"), &again.token), (json!(["kept"]), &api.token));

    let third = postmaster(data_dir);
    server.kill();
    until("Postgres ends with its server", async || !is_alive(third)).await;
}

#[tokio::test]
async fn a_shutdown_answers_parked_syncs_and_executors_find_the_next_server_at_any_address() {
    let mut app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo survived") })).await;
    gate.arrivals(1).await;
    let parked = Scripted::register(&app, 1).await.park(&app, json!([])).await;

    app.server.signal(Signal::SIGTERM);
    assert_eq!(parked.await.unwrap().expect(200)["state"], "active");
    assert!(app.server.exit().await.success());
    assert!(!app.server.stderr().contains("cutting off"));
    gate.open();
    app.restart_elsewhere().await;
    assert_eq!(app.result(&job).await, "survived\n");
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"]]));
}
