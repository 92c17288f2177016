//! Warm workers, written in the shell.

use nix::sys::signal::Signal;

use crate::harness::*;

/// It does `script` for each task, with the attempt in `$a`, the item in `$item` and the whole line in `$task`.
fn worker(script: &str) -> Value {
    let whole = format!(
        r#"say() {{ printf '%s output %s\n%s\n' $a $((${{#1}} + 1)) "$1" >&4; }}
        while read -r task <&3; do
            a=${{task#*\"attempt\":\"}}; a=${{a%%\"*}}; item=${{task#*\"item\":\"}}; item=${{item%%\"*}}
            {script}
            echo $a done >&4
        done"#
    );
    json!(["sh", "-c", whole])
}

fn stage(script: &str, items: &[&str]) -> Value {
    json!({ "worker": true, "command": worker(script), "items": items })
}

async fn pids(app: &TestApp, stage: &Value) -> Vec<u32> {
    let job = app.submit_stage(stage.clone()).await;
    app.result(&job).await.lines().map(|line| line.parse().unwrap()).collect()
}

#[tokio::test]
async fn one_worker_serves_every_job_of_its_definition_and_makes_room_for_another() {
    let app = TestApp::with_executors(1, 1).await;
    let mut stage = stage("say $$", &["x"; 100]);
    let first = pids(&app, &stage).await;
    assert_eq!([first.clone(), pids(&app, &stage).await].concat(), [first[0]; 200]);
    let command =
        app.submit_stage(json!({ "command": ["sh", "-c", "! { true <&3 || true >&4; } 2>/dev/null"] })).await;
    app.ends(&command, "succeeded").await;
    assert!(is_alive(first[0]));

    stage["env"] = json!({ "MODEL": "large" });
    assert_ne!(pids(&app, &stage).await[0], first[0]);
    until("the first has ended", async || !is_alive(first[0])).await;
    let metrics = Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(ADMIN_TOKEN)).await;
    assert!(metrics.text().contains("slackwater_worker_attempts_total{group=\"g\"} 300"));
}

#[tokio::test]
async fn what_a_worker_prints_is_the_log_of_its_task_whatever_it_looks_like() {
    let app = TestApp::with_executors(1, 1).await;
    let script = r#"echo "$a fail $item"; echo "é $item" >&2; cat; say $item"#;
    let job = app.submit_stage(stage(script, &["a", "b"])).await;
    assert_eq!(app.result(&job).await, "a\nb\n");
    for task in app.list(&format!("{job}/tasks")).await {
        let (attempt, item) = (text(&task["attempts"][0]["id"]), text(&task["item"]));
        let log = app.get(&format!("/attempts/{attempt}/log")).await;
        assert_eq!(log.text(), format!("{attempt} fail {item}\né {item}\n"));
    }
    assert_eq!(app.read(&format!("{job}/spec")).await["stages"][0]["worker"], true);
    assert!(Browser::of_admin(&app).await.page(&job).await.text().contains("as warm workers"));
}

#[tokio::test]
async fn a_worker_that_goes_wrong_fails_that_attempt_alone() {
    let app = TestApp::with_executors(1, 1).await;
    for (fault, error, is_replaced) in [
        ("echo $a fail no such user >&4; continue", "no such user", false),
        ("kill -9 $$", "ended without an answer: killed by SIGKILL", true),
        ("sleep 600 & exit 0", "ended without an answer: exited with code 0", true),
        ("sleep 600", "timed out after 5s", true),
        ("echo hello >&4", "broke the protocol: \"hello\"", true),
        ("echo $a output -1 >&4", "broke the protocol", true),
        ("echo 0$a done >&4", "broke the protocol", true),
        ("head -c 70000 /dev/zero >&4", "longer than 65536 bytes", true),
        ("echo $a output 9 >&4; echo half >&4; exit 3", "exited with code 3", true),
        ("exec 4>&-; sleep 600", "closed its end", true),
    ] {
        let script = format!("[ $item != bad ] || {{ echo last words; {fault}; }}; say $$");
        let mut stage = stage(&script, &["a", "bad", "b"]);
        (stage["max_attempts"], stage["tolerate"], stage["timeout"]) = (json!(1), json!(1), json!("5s"));
        let job = app.submit_stage(stage).await;
        let pids = Vec::from_iter(app.result(&job).await.lines().map(|line| line.parse::<u32>().unwrap()));
        let attempt = app.list(&format!("{job}/tasks")).await[1]["attempts"][0].take();
        assert!(text(&attempt["error"]).contains(error), "{fault}: {attempt}");
        assert_eq!(app.get(&format!("/attempts/{}/log", text(&attempt["id"]))).await.text(), "last words\n");
        assert_eq!(
            (pids.len(), pids[0] != pids[1], !is_alive(pids[0])),
            (2, is_replaced, is_replaced),
            "{fault}"
        );
    }
    let missing =
        app.submit_stage(json!({ "worker": true, "command": ["no-such"], "max_attempts": 1 })).await;
    assert!(text(&app.ends(&missing, "failed").await["error"]).contains("cannot run no-such"));
}

#[tokio::test]
async fn a_worker_that_ends_between_two_tasks_costs_no_attempt() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(stage("say $item; echo $a done >&4; exit", &["x"; 80])).await;
    assert_eq!(app.result(&job).await, "x\n".repeat(80));
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 80]));
}

#[tokio::test]
async fn workers_end_when_idle_and_with_their_executor_even_if_they_would_rather_not() {
    let app = TestApp::with_external_group().await;
    let mut stubborn = stage("say $$", &["a"]);
    stubborn["command"][2] = json!(format!("trap '' TERM; {}; sleep 600", text(&stubborn["command"][2])));
    for (kept_for, signal) in [("1ms", None), ("1h", Some(Signal::SIGTERM)), ("1h", Some(Signal::SIGKILL))] {
        let mut command = app.executor_command(&app.url, kept_for);
        let (mut executor, id) = app.start_executor(command.args(["--keep-workers-for", kept_for])).await;
        let job = app.submit_stage(stubborn.clone()).await;
        let pid: u32 = app.result(&job).await.trim().parse().unwrap();
        app.delete(&format!("{job}/data?wait=10s")).await;
        signal.into_iter().for_each(|signal| executor.signal(signal));
        until("the worker has ended", async || !is_alive(pid)).await;
        if signal.is_none() {
            assert!(!executor.has_ended(), "{id}");
            executor.signal(Signal::SIGTERM);
        }
        executor.exit().await;
    }
}

#[tokio::test]
async fn a_worker_is_given_its_inputs_and_can_fetch_a_dataset() {
    let app = TestApp::with_executors(1, 1).await;
    let table = app.submit_stage(json!({ "command": ["echo", "table"] })).await;
    app.ends(&table, "succeeded").await;
    let table = app.dataset_of(&table, 0).await.replace("/datasets/", "");
    let script = format!(
        r#"input=${{task#*\"inputs\":[\"}}; echo $a fetch {table} >&4; read -r reply <&3; file=${{reply#*\"file\":\"}}
        echo $a fetch none >&4; read -r refusal <&3
        say "$item $(cat "${{input%%\"*}}") $(cat "${{file%%\"*}}") $(echo "$refusal" | cut -c 3-7)""#
    );
    let first = json!({ "name": "a", "command": ["echo", "{index}"], "items": ["x", "y"] });
    let second = json!({ "name": "b", "worker": true, "command": worker(&script), "inputs": [{ "stage": "a", "mode": "each" }] });
    let job = app.submit(json!({ "stages": [first, second] })).await;
    assert_eq!(app.result(&job).await, "x 0 table error\ny 1 table error\n");
}

#[tokio::test]
async fn what_cannot_be_a_worker_is_refused() {
    let app = TestApp::with_external_group().await;
    for (mut stage, field) in [
        (json!({ "command": ["w", "{item}"], "items": ["a"] }), "command[1]"),
        (json!({ "command": ["w", "-{index}"] }), "command[1]"),
        (json!({ "command": ["w", "{n}"], "columns": ["n"], "open": true }), "command[1]"),
        (json!({ "command": ["w"], "ok_exit_codes": [1] }), "ok_exit_codes"),
        (json!({ "payload": 1 }), "worker"),
    ] {
        (stage["name"], stage["worker"]) = (json!("s"), json!(true));
        let refused = app.post("/jobs", json!({ "group": "g", "stages": [stage] })).await;
        assert_eq!(refused.invalid_fields(), json!([format!("stages[0].{field}")]));
    }
    let mut unable = Scripted::register(&app, 1).await;
    let job = app.submit_stage(stage("true", &["a"])).await;
    assert_eq!(unable.sync(json!({})).await["start"], json!([]));
    assert!(text(&app.ends(&job, "failed").await["error"]).contains("needs the capability `workers`"));
}
