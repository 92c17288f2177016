//! What becomes of the processes that a task starts.

use nix::sys::signal::Signal;

use crate::harness::*;

const ESCAPERS: usize = 3;

/// Leaves processes at the gate that have left its group, its session, and its session, parent and variables.
fn escaping(gate: &Gate, then: &str) -> Value {
    let script =
        format!(r#"timeout 600 sh -c "$0" & setsid sh -c "$0" & (env -i setsid sh -c "$0" &); {then}"#);
    json!(["sh", "-c", script, format!("exec >/dev/null; {}", gate.script("true"))])
}

async fn all_end(pids: &[u32]) {
    until("its processes are dead", async || !pids.iter().any(|pid| is_alive(*pid))).await;
}

async fn log_of(app: &TestApp, job: &str) -> String {
    app.get(&format!("/attempts/{}/log", text(&app.attempts(job).await[0]["id"]))).await.text().to_owned()
}

#[tokio::test]
async fn every_descendant_ends_with_a_task_that_is_cancelled_times_out_or_fails() {
    let app = TestApp::with_executors(1, 4).await;
    let neighbours = Gate::new(&app, "neighbours");
    app.submit_stage(json!({ "command": escaping(&neighbours, "wait") })).await;
    let neighbours = neighbours.arrivals(ESCAPERS).await;

    for fate in ["cancel", "timeout", "failure"] {
        let (gate, end) = (Gate::new(&app, fate), Gate::new(&app, &format!("{fate}-end")));
        let timeout = if fate == "timeout" { "1h" } else { "100d" };
        let command = escaping(&gate, &end.script("exit 1"));
        let job =
            app.submit_stage(json!({ "command": command, "timeout": timeout, "max_attempts": 1 })).await;
        let pids = gate.arrivals(ESCAPERS).await;
        match fate {
            "cancel" => drop(app.post(&format!("{job}/cancel"), json!({})).await.expect(200)),
            "timeout" => app.pass("2h").await,
            _ => end.open(),
        }
        all_end(&pids).await;
    }
    assert!(neighbours.into_iter().all(is_alive));
}

#[tokio::test]
async fn every_descendant_ends_when_the_executor_is_killed() {
    let app = TestApp::with_external_group().await;
    let (mut executor, _) = app.external_executor("doomed").await;
    let gate = Gate::new(&app, "gate");
    app.submit_stage(json!({ "command": escaping(&gate, "wait") })).await;
    let pids = gate.arrivals(ESCAPERS).await;
    executor.kill();
    all_end(&pids).await;
}

#[tokio::test]
async fn a_helper_that_never_ends_is_ended_a_daemon_stays_with_the_executor_and_the_log_says_so() {
    let app = TestApp::with_external_group().await;
    let (mut executor, _) = app.external_executor("host").await;
    let script =
        "sleep 600 >/dev/null & echo $!; setsid tail -f /dev/null >/dev/null & echo $!; printf mine >&2";
    let job = app.submit_stage(json!({ "command": ["sh", "-c", script] })).await;
    let pids: Vec<u32> = app.result(&job).await.lines().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(
        log_of(&app, &job).await,
        "mine\nslackwater: ended what the command had left running and not waited for: sleep\n\
         slackwater: the command's daemons run on until this executor ends: tail\n"
    );

    app.ends(&app.submit_stage(json!({ "command": ["false"], "max_attempts": 1 })).await, "failed").await;
    assert_eq!((is_alive(pids[0]), is_alive(pids[1])), (false, true));
    executor.kill();
    all_end(&pids).await;
}

#[tokio::test]
async fn a_task_that_kills_its_parent_fails_alone_and_leaves_nothing() {
    let app = TestApp::with_executors(1, 1).await;
    let kept = app.submit_stage(json!({ "command": ["echo", "kept"] })).await;
    app.ends(&kept, "succeeded").await;
    let gate = Gate::new(&app, "gate");
    let command = json!([
        "sh",
        "-c",
        format!(": >{}/$$; kill -9 $PPID; sleep 600", app.path("gate/arrived").display())
    ]);
    let ended =
        app.ends(&app.submit_stage(json!({ "command": command, "max_attempts": 1 })).await, "failed").await;
    assert!(text(&ended["error"]).contains("its parent process died"), "{ended}");
    all_end(&gate.arrivals(1).await).await;
    assert_eq!(app.result(&kept).await, "kept\n");
}

#[tokio::test]
async fn tasks_share_a_parent_and_one_that_has_died_meanwhile_costs_no_attempt() {
    let app = TestApp::with_executors(1, 1).await;
    let stage = json!({ "command": ["sh", "-c", "echo $PPID"], "count": 2 });
    let parents = app.result(&app.submit_stage(stage.clone()).await).await;
    let parents: Vec<u32> = parents.lines().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(parents[0], parents[1]);
    kill(parents[0], Signal::SIGKILL);
    let threads = format!("/proc/{}/task", parents[0]);
    until("it is dead", async || {
        !is_alive(parents[0]) && std::fs::read_dir(&threads).map_or(0, Iterator::count) <= 1
    })
    .await;

    let job = app.submit_stage(stage).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["succeeded"]]));
}

#[tokio::test]
async fn a_task_that_reads_the_terminal_fails_at_once_with_its_own_message() {
    let app = TestApp::with_external_group().await;
    // It ends with its terminal, even when the tests run under nohup.
    let in_terminal = r#"exec env --default-signal=HUP script -qec "$(printf '%q ' "$@")" /dev/null"#;
    let _executor = app.start_executor(&mut super::executor_through(&app, in_terminal)).await;
    let job = app.submit_stage(json!({ "command": ["cat", "/dev/tty"], "max_attempts": 1 })).await;
    app.ends(&job, "failed").await;
    assert!(log_of(&app, &job).await.starts_with("cat: /dev/tty: "));
}
