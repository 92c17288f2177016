//! The bundled executor.

mod bad_machine;
#[cfg(target_os = "linux")]
mod descendants;
mod readers;
mod relay;
mod workers;

use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::harness::*;

/// An external executor, started by a script that finds its command in `"$@"`.
fn executor_through(app: &TestApp, script: &str) -> Command {
    wrapped(&app.executor_command(&app.url, "odd"), script)
}

fn wrapped(inner: &Command, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script, "-"]).arg(inner.get_program()).args(inner.get_args()).stdin(Stdio::null());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// Where the first task of the stage `b`, which waits at `gate`, is told to fetch from.
async fn first_input(app: &TestApp, job: &str, gate: &Gate) -> Value {
    gate.arrivals(1).await;
    let attempt = app.list(&format!("{job}/tasks?stage=b")).await[0]["attempts"][0]["id"].take();
    app.list(&format!("/attempts/{}/inputs", text(&attempt))).await.remove(0)
}

#[tokio::test]
async fn an_item_stays_text_whatever_is_in_it() {
    let app = TestApp::with_executors(1, 4).await;
    let items = ["a b", "$(touch pwned); `id`", "-n", "it's \"é\"\n{index}", "", "/x/y.tar.gz"];
    let script = r#"printf '%s|%s|%s|%s;' "$1" "$SLACKWATER_ITEM" "$2" "$(ls)""#;
    let job = app
        .submit_stage(json!({ "command": ["sh", "-c", script, "_", "{item}", "{index}"], "items": items }))
        .await;
    let expected: String =
        items.iter().enumerate().map(|(index, item)| format!("{item}|{item}|{index}|;")).collect();
    assert_eq!(app.result(&job).await, expected);
}

#[tokio::test]
async fn a_task_gets_its_own_environment_and_no_credentials() {
    let mut spec = local_group(json!({}));
    spec["launcher"]["env"] = json!({ "OF_GROUP": "1", "OF_BOTH": "group" });
    let app = TestApp::with_group(spec).await;
    let job = app.submit_stage(json!({ "command": ["env"], "env": { "OF_BOTH": "stage" } })).await;
    let environment = app.result(&job).await;

    let mut ours: Vec<_> = environment
        .lines()
        .filter_map(|line| Some(line.strip_prefix("SLACKWATER_")?.split_once('=')?.0))
        .collect();
    ours.sort_unstable();
    assert_eq!(ours, ["ATTEMPT", "INDEX", "INPUTS", "JOB", "OUTPUTS", "STAGE"]);
    assert!(environment.contains("OF_GROUP=1\n") && environment.contains("OF_BOTH=stage\n"));
    assert!(!environment.contains("CLOUD_SECRET") && !environment.contains(ADMIN_TOKEN));
}

#[tokio::test]
async fn inputs_come_in_order_on_standard_input_and_as_files() {
    let app = TestApp::with_executors(2, 2).await;
    let stages = json!([
        { "name": "numbers", "command": ["echo", "{index}"], "count": 12 },
        { "name": "empty", "command": ["true"] },
        { "name": "letters", "command": ["echo", "z"] },
        { "name": "both", "command": ["sh", "-c", r#"cat; cat "$SLACKWATER_INPUTS"/*"#],
          "inputs": [{ "stage": "letters" }, { "stage": "empty" }, { "stage": "numbers", "mode": "all" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    assert_eq!(app.result(&job).await.replace('\n', " "), "z 0 1 2 3 4 5 6 7 8 9 10 11 ".repeat(2));
}

#[tokio::test]
async fn a_command_may_ignore_a_large_input() {
    let app = TestApp::with_executors(1, 1).await;
    let stages = json!([
        { "name": "large", "command": ["head", "-c", "3000000", "/dev/zero"] },
        { "name": "deaf", "command": ["echo", "done"], "inputs": [{ "stage": "large" }] },
    ]);
    assert_eq!(app.result(&app.submit(json!({ "stages": stages })).await).await, "done\n");
}

#[tokio::test]
async fn a_failure_says_why_keeps_the_end_of_its_log_and_publishes_nothing() {
    let app = TestApp::with_executors(1, 1).await;
    let noisy = r"echo partial; seq 100000 >&2; printf 'nul \000 bad \377 end' >&2; exit 7";
    for (stage, error) in [
        (json!({ "command": ["/no/program"] }), "cannot run /no/program: No such file"),
        (
            json!({ "command": ["true"], "cwd": "/no/such/place" }),
            "its cwd /no/such/place is not a directory",
        ),
        (json!({ "payload": { "a": 1 } }), "the stage has only a payload"),
        (json!({ "command": ["sh", "-c", "kill -9 $$"] }), "killed by SIGKILL"),
        (json!({ "command": ["sh", "-c", noisy] }), "exited with code 7"),
    ] {
        let mut stage = stage;
        stage["max_attempts"] = json!(1);
        let ended = app.ends(&app.submit_stage(stage).await, "failed").await;
        assert!(text(&ended["error"]).contains(error), "{ended}");
    }

    let job = format!("/jobs/{}", text(&app.list("/jobs").await[0]["id"]));
    let log = app.get(&format!("/attempts/{}/log", text(&app.attempts(&job).await[0]["id"]))).await;
    assert!(log.text().ends_with("100000\nnul \u{fffd} bad \u{fffd} end") && log.body.len() < 21_000);
    assert_eq!(app.partition_files().len(), 0);
}

#[tokio::test]
async fn a_task_that_hangs_times_out_and_all_of_its_processes_end() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let script = r#"trap '' TERM; echo stuck >&2; sh -c "$0" & wait"#;
    let job = app.submit_stage(json!({ "command": ["sh", "-c", script, gate.script("true")], "timeout": "1s", "max_attempts": 1 })).await;

    app.ends(&job, "failed").await;
    let attempt = app.attempts(&job).await[0].take();
    assert_eq!((text(&attempt["outcome"]), text(&attempt["error"])), ("timed_out", "timed out after 1s"));
    let grandchild = gate.arrivals(1).await[0];
    until("its processes are dead", async || !is_alive(grandchild)).await;
}

#[tokio::test]
async fn an_argument_is_refused_at_submit_if_and_only_if_no_program_could_be_given_it() {
    let app = TestApp::with_executors(1, 1).await;
    let job =
        |bytes| json!({ "group": "g", "stages": [{ "name": "s", "command": ["true", "x".repeat(bytes)] }] });
    assert_eq!(app.post("/jobs", job(128 << 10)).await.invalid_fields(), json!(["stages[0].command[1]"]));
    app.ends(&app.submit(job((128 << 10) - 1)).await, "succeeded").await;
}

/// Fault 7. This one takes real time: the point is what a starved executor does.
#[tokio::test]
async fn tasks_that_hog_every_core_for_five_heartbeat_timeouts_run_once() {
    let app = TestApp::start(&["--heartbeat-timeout", "3s"]).await;
    let slots = std::thread::available_parallelism().unwrap().get().min(8);
    app.put("/groups/g", local_group(json!({ "executor_parallelism": slots, "max_parallelism": slots })))
        .await
        .expect(201);
    let hog = "while :; do :; done & sleep 15; kill $!";
    let job =
        app.submit_stage(json!({ "command": ["sh", "-c", hog], "count": slots, "output": false })).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; slots]));
}

/// Fault 16.
#[tokio::test]
async fn a_task_whose_answer_was_lost_runs_and_uses_no_retry() {
    let app = TestApp::with_external_group().await;
    let proxy = Proxy::to(&app.url).await;
    let _executor = app.start_executor(&mut app.executor_command(&proxy.url, "far")).await;
    proxy.cut_at(r#""start":[{"#, 1);

    let job = app.submit_stage(json!({ "command": ["echo", "once"], "max_attempts": 1 })).await;
    assert_eq!(app.result(&job).await, "once\n");
    assert!(proxy.has_cut());
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"]]));
}

#[tokio::test]
async fn an_executor_that_learns_it_is_gone_kills_its_tasks_and_deletes_its_files() {
    let app = TestApp::with_external_group().await;
    let (mut process, executor) = app.external_executor("frozen").await;
    app.result(&app.submit_stage(json!({ "command": ["echo", "data"] })).await).await;
    let gate = Gate::new(&app, "gate");
    app.submit_stage(json!({ "command": gate.command("true") })).await;
    let task = gate.arrivals(1).await[0];

    process.signal(Signal::SIGSTOP);
    until("it expires", async || {
        app.pass_with_silence_from("1min", &[&executor]).await;
        app.read(&executor).await["gone_reason"] == "heartbeat_expired"
    })
    .await;
    process.signal(Signal::SIGCONT);
    assert_eq!(process.exit().await.code(), Some(1));
    assert!(process.stderr().contains("slackwater: the server has ended this executor: "));
    assert!(!is_alive(task));
    assert_eq!(files_under(&app.path("frozen")).len(), 0);
}

#[tokio::test]
async fn partitions_are_served_only_with_the_data_key() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let stages = json!([
        { "name": "a", "command": ["echo", "secret"] },
        { "name": "b", "command": gate.command("true"), "inputs": [{ "stage": "a" }] },
    ]);
    let job = app.submit(json!({ "stages": stages })).await;
    let source = first_input(&app, &job, &gate).await;

    let fetch = |key: &str| {
        Reply::to(app.http.get(text(&source["url"])).bearer_auth(key).header("range", "bytes=2-4"))
    };
    assert_eq!(fetch(text(&source["key"])).await.text(), "cre");
    fetch(ADMIN_TOKEN).await.expect(401);
}

#[tokio::test]
async fn an_executor_that_cannot_join_says_why_in_one_line() {
    let app = TestApp::start(&[]).await;
    let refusal = Process::refusal(&mut app.executor_command(&app.url, "lost")).await;
    assert_eq!(refusal, "slackwater: cannot register: There is no group g.\n");
}

#[tokio::test]
async fn waiting_for_the_server_to_list_inputs_does_not_count_toward_a_timeout() {
    let app = TestApp::with_external_group().await;
    let proxy = Proxy::to(&app.url).await;
    let _executor = app.start_executor(&mut app.executor_command(&proxy.url, "far")).await;
    // Each lost listing is asked for again after half a second, so these outlast the timeout.
    proxy.cut_at(r#""key":"#, 5);
    let reader = json!({ "name": "b", "command": ["cat"], "inputs": [{ "stage": "a" }], "timeout": "2s", "max_attempts": 1 });
    let job =
        app.submit(json!({ "stages": [{ "name": "a", "command": ["echo", "in time"] }, reader] })).await;
    assert_eq!(app.result(&job).await, "in time\n");
    assert!(proxy.has_cut());
}
