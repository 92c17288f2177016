use std::fs;

use nix::sys::signal::Signal;

use crate::harness::*;

pub(super) async fn only_job(app: &TestApp) -> String {
    let job = eventually("there is a job", async || app.list("/jobs").await.pop()).await;
    text(&job["id"]).to_owned()
}

async fn all_is_released(app: &TestApp) {
    until("all is released", async || app.list("/datasets").await.is_empty()).await;
    assert_eq!(app.partition_files().len(), 0);
}

pub(super) fn lines_of(app: &TestApp, name: &str) -> Vec<String> {
    fs::read_to_string(app.path(name)).unwrap_or_default().lines().map(String::from).collect()
}

#[tokio::test]
async fn interrupted_and_resumed_it_gives_what_a_loop_gives_and_repeats_only_what_failed() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    fs::create_dir(app.path("in")).unwrap();
    for number in 0..300 {
        let name = ["a b", "it's", "\"é\"", "$(x)", "-n\nline", "end "][number % 6];
        app.write(
            &format!("in/{number:03} {name}"),
            if number % 50 == 7 { "bad".to_owned() } else { format!("good {number}\n") },
        );
    }
    app.write("task", "echo \"${1:3:3}\" >>\"$2\"; grep good \"$1\"");
    let expected = app.sh("for file in in/*; do bash task \"$file\" /dev/null; done").await.stdout;

    app.sh("printf '%s\\0' in/* >list").await.ok();
    let run = Process::spawn(&mut app.script("exec slackwater run -g g -0 -- bash task {item} ran <list"));
    until("some are written", async || run.stdout().lines().count() > 20).await;
    run.signal(Signal::SIGINT);
    let (first, job) = (Outcome::of(run).await, only_job(&app).await);
    first.fails(-(Signal::SIGINT as i32), &format!("slackwater run --resume {job}"));
    assert!(expected.starts_with(&first.stdout));

    let resumed = app.cli(&format!("run --resume {job}")).await;
    resumed.fails(1, "6 of 300 items failed:\n  in/007 it's: exited with code 1\n  in/057 $(x): ");
    resumed.fails(1, "exited with code 1\nLast tried on: g-");
    assert_eq!(resumed.stdout, expected);
    let mut good: Vec<usize> = lines_of(&app, "ran")
        .iter()
        .map(|line| line.parse::<usize>().unwrap())
        .filter(|n| n % 50 != 7)
        .collect();
    good.sort_unstable();
    assert_eq!(good, Vec::from_iter((0..300).filter(|number| number % 50 != 7)));
}

#[tokio::test]
async fn results_come_in_order_while_later_items_still_run() {
    let app = TestApp::with_executors(1, 3).await;
    let gate = Gate::new(&app, "gate");
    app.write(
        "task",
        format!("[ $1 != slow ] || {{ {}; }}; echo $1; echo warning $1 >&2", gate.script("true")),
    );
    app.write("list", "\u{feff}first \r\n\r\nslow\r\nlast\r\n");
    let mut run = Process::spawn(&mut app.script("slackwater run -g g -a list -- sh task"));
    run.says("first").await;
    let job = format!("/jobs/{}", only_job(&app).await);
    until("the last has finished", async || app.read(&job).await["stages"][0]["tasks"]["succeeded"] == 2)
        .await;
    assert_eq!(run.stdout(), "first\n");

    gate.open();
    let done = Outcome::of(run).await;
    assert_eq!(done.stderr, "warning first\nwarning slow\nwarning last\n");
    assert_eq!(done.ok(), "first\nslow\nlast");
    all_is_released(&app).await;
    app.cli(&format!("run --resume {}", &job[6..])).await.fails(3, "its results have been released");
}

#[tokio::test]
async fn it_outlasts_the_server_and_can_be_taken_up_after_its_own_death() {
    let mut app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    app.write("task", format!("echo $1 >>ran; [ $1 != 2 ] || {{ {}; }}; echo $1", gate.script("true")));
    let mut first = Process::spawn(&mut app.script("exec slackwater run -g g -- sh task < <(seq 3)"));
    gate.arrivals(1).await;
    first.kill();

    let mut second =
        Process::spawn(&mut app.script(&format!("slackwater run --resume {}", only_job(&app).await)));
    second.says("1").await;
    app.server.kill();
    until("it says so", async || second.stderr().contains("waiting for the server")).await;
    gate.open();
    app.restart().await;
    assert_eq!(Outcome::of(second).await.ok(), "1\n2\n3");
    assert_eq!(lines_of(&app, "ran"), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_result_that_is_lost_before_its_turn_is_made_again() {
    let app = TestApp::with_executors(2, 1).await;
    let gate = Gate::new(&app, "gate");
    app.write("task", format!("[ $1 != 1 ] || {{ {}; }}; echo $1", gate.script("true")));
    let run = Process::spawn(&mut app.script("seq 3 | slackwater run -g g -- sh task"));
    let holder =
        async || app.list("/executors").await.into_iter().find(|executor| executor["partitions"] == 2);
    app.delete(&format!("/executors/{}", text(&eventually("two are done", holder).await["id"])))
        .await
        .expect(202);
    gate.open();
    assert_eq!(Outcome::of(run).await.ok(), "1\n2\n3");
}

#[tokio::test]
async fn a_closed_pipe_ends_the_job_and_frees_its_data() {
    let app = TestApp::with_executors(1, 2).await;
    assert_eq!(app.sh("seq 20000 | slackwater run -g g -- echo | head -n 2").await.ok(), "1\n2");
    assert_eq!(app.list("/jobs").await[0]["state"], "cancelled");
    all_is_released(&app).await;
}

#[tokio::test]
async fn output_that_cannot_be_written_is_kept_and_large_output_is_whole() {
    let app = TestApp::with_executors(1, 2).await;
    app.sh("echo 400000 | slackwater run -g g -- seq >/dev/full").await.fails(1, "The output is not whole");
    let job = only_job(&app).await;
    app.sh(&format!("slackwater run --resume {job} | head -n 1")).await.fails(0, "cut short");
    let as_json = app.cli(&format!("run --resume {job} --keep --json")).await.json();
    assert_eq!(text(&as_json["output"]).lines().count(), 400_000);
    for _ in 0..2 {
        app.sh(&format!("slackwater run --resume {job} --keep | cmp - <(seq 400000)")).await.ok();
    }
    assert_eq!(app.outcomes(&format!("/jobs/{job}")).await, json!([["succeeded"]]));
}

#[tokio::test]
async fn an_item_that_was_left_out_fails_the_run_even_if_someone_has_retried_it_since() {
    let app = TestApp::with_executors(1, 1).await;
    let reader = Gate::new(&app, "reader");
    app.write("task", "[ $1 = 2 ] && exec seq 900000; [ -e mended ] && echo 1");
    let slow = format!("seq 2 | slackwater run -g g -- sh task | {{ read -r _; {}; }}", reader.script("cat"));
    let run = Process::spawn(&mut app.script(&slow));
    reader.arrivals(1).await;
    let job = only_job(&app).await;
    app.write("mended", "");
    app.cli(&format!("job retry {job} --wait")).await.ok();
    reader.open();
    Outcome::of(run).await.fails(1, "\n  1: exited with code 1");
    assert!(app.cli(&format!("run --resume {job}")).await.ok().starts_with("1\n1\n2\n"));
}

#[tokio::test]
async fn flags_reach_the_job() {
    let app = TestApp::with_executors(1, 2).await;
    let script = r#"sh -c 'echo "$A$B$SECRET"; sleep $SLACKWATER_ITEM'"#;
    let flags = "-g g -j 1 --timeout 2s -e A=a -e B --json";
    let run = app.sh(&format!("printf '0\\n600\\n' | B=b SECRET=s slackwater run {flags} -- {script}")).await;
    run.fails(1, "600: timed out after 2s");
    let lines: Vec<Value> = run.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        (each(lines.clone(), "output"), each(lines, "state")),
        (json!(["ab\n", ""]), json!(["succeeded", "failed"]))
    );
    assert_eq!(app.list("/jobs").await[0]["max_running"], 1);

    assert_eq!(
        app.sh("echo a.txt | slackwater run -g g --no-output -- tee {stem}.made && ls *.made").await.ok(),
        "a.made"
    );
    assert_eq!(app.sh("echo a | slackwater run -g g -- bash -eo pipefail -c 'echo $0 $1'").await.ok(), "a a");
}

#[tokio::test]
async fn a_command_that_would_go_wrong_for_every_item_is_refused_before_any_runs() {
    let app = TestApp::with_external_group().await;
    for (command, saying) in [
        ("wc -l {}", "write {item} in place of {}"),
        ("'wc -l {item}'", "without a shell"),
        ("sh -c 'cat {item}'", "'cat {item}' is a script"),
    ] {
        app.sh(&format!("slackwater run -g g -- {command} <<<a")).await.fails(2, saying);
    }
    app.sh("printf 'a\\ncaf\\xe9\\n' >list; slackwater run -g g -- cat <list")
        .await
        .fails(2, "standard input, line 2: is not valid UTF-8");
    app.cli("run -- cat").await.fails(3, "There is no group default");
    app.cli("run -g g -- cat").await.fails(0, "no items");
    assert_eq!(app.list("/jobs").await, [""; 0]);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn the_hint_to_resume_reaches_the_terminal_when_ctrl_c_has_ended_the_reader_too() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    app.write("task", gate.script("true"));
    // The outer shell outlives the interrupt, as an interactive one does, and so keeps the terminal open.
    app.write("session", "trap : INT; seq 2 | slackwater run -g g -- sh task 2>&1 | tee log");
    let ctrl_c = r"until [ -e typed ]; do sleep 0.05; done; printf '\003'";
    let run =
        Process::spawn(&mut app.script(&format!("({ctrl_c}) | script -qec 'exec bash session' /dev/null")));
    gate.arrivals(1).await;
    app.write("typed", "");
    let shown = Outcome::of(run).await.stdout;
    assert!(shown.contains("slackwater run --resume "), "{shown}");
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn on_a_terminal_a_bar_shows_the_rate_the_time_left_and_the_executors() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    app.write("task", format!("[ $1 = 1 ] || {{ {}; }}; echo $1", gate.script("true")));
    let in_terminal = "TERM=xterm script -qec 'stty cols 100 rows 24; seq 2 | slackwater run -g g -- sh task >out' /dev/null";
    let run = Process::spawn(&mut app.script(in_terminal));
    let has_bar = |line: &str| line.contains(" 1/2  ") && line.contains(" left  1 executor");
    until("the bar is drawn", async || run.stdout().split('\r').any(has_bar)).await;
    gate.open();
    Outcome::of(run).await.ok();
    assert_eq!(lines_of(&app, "out"), ["1", "2"]);
}
